"""Long-lived worker processes on this machine. They share nothing with the run folder's files."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from multiprocessing import connection
from typing import Any, Self

import msgspec
import psutil

from nas_jax.errors import InputError, RunError
from nas_jax.nn.compiling import KEPT_PROGRAMS
from nas_jax.runs.launch import Launched, Setup
from nas_jax.runs.messages import Advanced, Event, Failed, Job, Ready

# A worker that has kept this much is replaced between trials.
SPENT_BYTES = {"cpu": 5 * 2**28, "gpu": 2**32, "tpu": 2**35}


@dataclasses.dataclass
class _Task:
    key: Any
    make_job: Callable[[], Job]
    is_retry: bool = False


class _Worker:
    def __init__(self, given: Setup | Launched) -> None:
        launched = Launched(given) if isinstance(given, Setup) else given
        self.setup, self.connection, self.stop = launched.setup, launched.connection, launched.stop
        self._process = launched.process
        self.task: _Task | None = None
        self.ready: Ready | None = None
        self.programs: collections.deque[Hashable] = collections.deque(maxlen=KEPT_PROGRAMS)

    def begin(self, task: _Task) -> None:
        self.task, message = task, msgspec.msgpack.encode(task.make_job())
        with contextlib.suppress(OSError):  # a dead worker is noticed on reading
            self.connection.send_bytes(message)

    def receive(self) -> Event | None:
        """None if the process has died."""
        try:
            event: Event = msgspec.msgpack.decode(self.connection.recv_bytes(), type=Event)
        except (EOFError, OSError):
            return None
        if isinstance(event, Ready):
            self.ready = event
        return event

    def is_spent(self) -> bool:
        if self._process.poll() is not None:
            return True
        memory = psutil.Process(self._process.pid).memory_info()
        kept: int = memory.rss - getattr(memory, "shared", 0)
        return self.ready is not None and kept > SPENT_BYTES[self.ready.platform]


class Pool:
    """Runs one job at a time on each worker. A job whose worker dies runs once more."""

    def __init__(self, setups: Sequence[Setup | Launched]) -> None:
        self._workers = [_Worker(setup) for setup in setups]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.arrange([])

    @property
    def size(self) -> int:
        return len(self._workers)

    @property
    def idle(self) -> int:
        return sum(worker.task is None for worker in self._workers)

    def describe(self) -> Ready:
        """Waits for the first worker to say what it runs on."""
        worker = self._workers[0]
        event = worker.ready or worker.receive()
        if isinstance(event, Ready):
            return event
        if isinstance(event, Failed) and worker.setup.platform:
            raise InputError(
                f"platform={worker.setup.platform}: JAX finds no such device. BUILD.md says how to "
                f"install for one. {event.error}".strip()
            )
        cause = event.error if isinstance(event, Failed) else f"exit status {worker.stop()}"
        raise RunError(f"a worker could not start: {cause}")

    def arrange(self, setups: Sequence[Setup]) -> None:
        """Leaves exactly these workers, all idle. Jobs in progress are abandoned."""
        wanted, kept = list(setups), []
        for worker in self._workers:
            if worker.task is None and worker.setup in wanted:
                wanted.remove(worker.setup)
                kept.append(worker)
            else:
                worker.stop()
        self._workers = kept + [_Worker(setup) for setup in wanted]

    def is_warm(self, program: Hashable) -> bool:
        """Whether an idle worker was lately given a job under that name, and so has it compiled."""
        return any(worker.task is None and program in worker.programs for worker in self._workers)

    def submit(
        self,
        key: Hashable,
        make_job: Callable[[], Job],
        refresh: bool = True,
        program: Hashable = None,
    ) -> None:
        """Needs an idle worker. `make_job` is called again for a retry."""
        idle = (worker for worker in self._workers if worker.task is None)
        worker = max(idle, key=lambda worker: program in worker.programs)
        if refresh and worker.is_spent():
            worker = self._replace(worker)
        if program is not None and program not in worker.programs:
            worker.programs.append(program)
        worker.begin(_Task(key, make_job))

    def wait(self, timeout: float) -> list[tuple[Any, Event]]:
        """The events that come within `timeout` seconds, each with its job's key."""
        busy = {worker.connection: worker for worker in self._workers if worker.task}
        events: list[tuple[Any, Event]] = []
        for readable in connection.wait(list(busy), max(timeout, 0)):
            worker = next(busy[end] for end in busy if end is readable)
            task, event = worker.task, worker.receive()
            assert task is not None
            if event is None or (isinstance(event, Failed) and worker.ready is None):
                status, worker = worker.stop(), self._replace(worker)
                if not task.is_retry:
                    worker.begin(dataclasses.replace(task, is_retry=True))
                    continue
                cause = f"signal {-status}" if status < 0 else f"exit status {status}"
                event = event or Failed("crashed", f"its worker died twice, last with {cause}")
            if not isinstance(event, Ready):
                worker.task = task if isinstance(event, Advanced) else None
                events.append((task.key, event))
        return events

    def _replace(self, worker: _Worker) -> _Worker:
        worker.stop()
        fresh = self._workers[self._workers.index(worker)] = _Worker(worker.setup)
        return fresh
