"""Starts and watches a worker process. This imports no JAX, so that a driver can do it first."""

import contextlib
import os
import threading
from multiprocessing import connection
from typing import Any, NamedTuple, Self

import msgspec
import psutil

from nas_jax.options import RunOptions
from nas_jax.processes import cores, start_module
from nas_jax.runs.program_cache import cache_environment

# Blocks under the threshold are kept, since XLA frees and takes them again within a step. Larger
# ones are mapped in huge pages, which is nearly as quick, and so cannot pile up in the heap.
ALLOCATOR = (
    f"glibc.malloc.mmap_threshold={2**25}:glibc.malloc.trim_threshold={2**40}"
    ":glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1"
)
MOST_CPU_DEVICES = 16  # each adds to the time of sharing a batch's statistics
# A worker hangs if it sends nothing for the first time while it is idle, or else for the second.
STALLED_SECONDS, SILENT_SECONDS, IDLE_SHARE = 60.0, 1800.0, 0.01
# A worker that has kept this much is replaced between trials.
SPENT_BYTES = {"cpu": 5 * 2**28, "gpu": 2**32, "tpu": 2**35}
SAVE_NOW = b""


class Setup(NamedTuple):
    """How a worker process is started."""

    platform: str | None = None
    threads: int = 1
    cpu_devices: int = 1
    accelerator: int | None = None  # the only one that it sees
    shares_gpu: bool = False
    reserved: int = 1  # a cluster's accelerators


class End(NamedTuple):
    """Of a worker."""

    cause: str
    is_own: bool = True  # and not its node's, so that its job may be to blame


class _Heading(msgspec.Struct):
    """What is needed here of any event."""

    type: str
    platform: str | None = None


def training_setup(options: RunOptions, threads: int | None = None) -> Setup:
    threads = threads or cores()
    return Setup(options.platform, threads, options.devices or min(threads, MOST_CPU_DEVICES))


class Launched:
    """A worker process, and our end of its pipe. One that hangs is killed."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.connection, theirs = connection.Pipe()
        with theirs:
            end, environment = theirs.fileno(), cache_environment() | worker_environment(setup)
            self.process = start_module("nas_jax.runs.worker", [str(end)], environment, [end])
        self.answers_due, self._heard, self._platform = 1, 0, ""
        self._hang: str | None = None
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def send(self, job: Any) -> None:
        self.answers_due += 1
        self._send(msgspec.msgpack.encode(job))

    def ask_to_save(self) -> None:
        self._send(SAVE_NOW)

    def receive(self) -> bytes | End:
        try:
            message = self.connection.recv_bytes()
        except (EOFError, OSError):
            status = self.stop()
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            return End(self._hang or f"died with {cause}")
        heading = msgspec.msgpack.decode(message, type=_Heading)
        self._heard, self._platform = self._heard + 1, heading.platform or self._platform
        self.answers_due -= heading.type not in ("Advanced", "Alive")
        return message

    def is_spent(self) -> bool:
        if self.process.poll() is not None:
            return True
        memory = psutil.Process(self.process.pid).memory_info()
        kept: int = memory.rss - getattr(memory, "shared", 0)
        return bool(self._platform) and kept > SPENT_BYTES[self._platform]

    def stop(self) -> int:
        self._stopped.set()
        self.process.kill()
        self.connection.close()
        return self.process.wait()

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # a dead worker is noticed on reading
            self.connection.send_bytes(message)

    def _watch(self) -> None:
        """Counts its own ticks and not the clock, which runs on while a machine sleeps."""
        tick, silent, stalled, heard, used = STALLED_SECONDS / 20, 0.0, 0.0, 0, 0.0
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(self.process.pid)
            while not self._stopped.wait(tick):
                before, used = used, sum(process.cpu_times()[:2])
                is_awaited = self.answers_due and heard == self._heard
                heard = self._heard
                silent = silent + tick if is_awaited and not self.connection.poll() else 0
                stalled = stalled + tick if silent and used - before < IDLE_SHARE * tick else 0
                if stalled >= STALLED_SECONDS or silent >= SILENT_SECONDS:
                    self._hang = f"hung for {silent:.0f} s"
                    self.process.kill()


def worker_environment(setup: Setup) -> dict[str, str]:
    environment = {
        "GLIBC_TUNABLES": ALLOCATOR,
        "PJRT_NPROC": str(setup.threads),
        "JAX_NUM_CPU_DEVICES": str(setup.cpu_devices),
        "JAX_ENABLE_X64": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }
    if setup.shares_gpu:  # JAX would otherwise take most of its memory, and give none back
        environment["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
    if setup.platform:
        environment["JAX_PLATFORMS"] = setup.platform.replace("gpu", "cuda")
    if setup.accelerator is not None:
        variable = "TPU_VISIBLE_CHIPS" if setup.platform == "tpu" else "CUDA_VISIBLE_DEVICES"
        visible = os.environ.get(variable)  # a cluster's scheduler may have chosen already
        index = setup.accelerator
        environment[variable] = visible.split(",")[index] if visible else str(index)
        if setup.platform == "tpu":
            environment |= {"TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1", "TPU_PROCESS_BOUNDS": "1,1,1"}
    return environment
