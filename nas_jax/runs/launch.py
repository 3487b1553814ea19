"""Starts a worker process. This imports no JAX, so that a driver can do it first of all."""

import os
from multiprocessing import connection
from typing import NamedTuple, Self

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


class Setup(NamedTuple):
    """How a worker process is started."""

    platform: str | None = None
    threads: int = 1
    cpu_devices: int = 1
    accelerator: int | None = None  # the only one that it sees
    shares_gpu: bool = False


def training_setup(options: RunOptions, threads: int | None = None) -> Setup:
    threads = threads or cores()
    return Setup(options.platform, threads, options.devices or min(threads, MOST_CPU_DEVICES))


class Launched:
    """A worker process, and our end of its pipe."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.connection, theirs = connection.Pipe()
        with theirs:
            end, environment = theirs.fileno(), cache_environment() | worker_environment(setup)
            self.process = start_module("nas_jax.runs.worker", [str(end)], environment, [end])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> int:
        self.process.kill()
        self.connection.close()
        return self.process.wait()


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
