"""Gives jobs to long-lived workers, wherever they are. They share no file of the run folder."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import connection
from typing import Any, NamedTuple, Protocol, Self

import msgspec

from nas_jax.errors import InputError, RunError
from nas_jax.nn.compiling import KEPT_PROGRAMS
from nas_jax.runs.estimates import Cost
from nas_jax.runs.launch import End, Launched, Setup
from nas_jax.runs.messages import Advanced, Alive, Event, Failed, Job, Ready

MOST_OWN_ENDS, MOST_ENDS = 2, 20  # of a job's workers, since its last checkpoint
SPARE_STARTS = 2  # that may fail in a row, beyond one for each worker
REMINDER_SECONDS, FRESH_SECONDS = 20.0, 120.0
AT_ONCE = Cost(math.inf, 0)


class Link(Protocol):
    """The way to one worker. Its first event is `Ready`."""

    setup: Setup
    connection: connection.Connection  # readable when there is something to receive

    def send(self, job: Job) -> None: ...
    def ask_to_save(self) -> None: ...
    def receive(self) -> bytes | End: ...
    def is_spent(self) -> bool: ...
    def stop(self) -> object: ...


class Reach(NamedTuple):
    """Of workers that a run does not lay over this machine itself."""

    title: str
    cores: int  # these two for one training
    accelerators: int
    sharing: int  # the most workers that draw on one memory


class Site:
    """Where workers run. This one is this machine."""

    platform: str | None = None  # unless JAX is left to choose

    def start(self, setup: Setup) -> Link:
        return Launched(setup)

    def capacity(self, setup: Setup) -> float:
        """How many such workers it has room for now."""
        return math.inf

    def reach(self) -> Reach | None:
        return None


@dataclasses.dataclass(eq=False)
class _Task:
    key: Any
    make_job: Callable[[], Job]
    refresh: bool
    program: Hashable
    cost: Cost
    ends: list[End] = dataclasses.field(default_factory=list)
    fresh_until: float = 0.0  # it waits for a fresh worker, whose place another job may take


class _Worker:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.task: _Task | None = None
        self.ready: Ready | None = None
        self.is_used = False
        self.programs: collections.deque[Hashable] = collections.deque(maxlen=KEPT_PROGRAMS)


class Pool:
    """Runs one job at a time on each worker, the costliest first.

    A job whose worker dies, hangs or runs out of memory runs once more, in a fresh worker.
    """

    def __init__(
        self,
        setups: Sequence[Setup | Launched],
        site: Site | None = None,
        say: Callable[[str], None] | None = None,
    ) -> None:
        self._site, self._say = site or Site(), say or (lambda _: None)
        self._workers = [_Worker(given) for given in setups if not isinstance(given, Setup)]
        self._unstarted = [given for given in setups if isinstance(given, Setup)]
        self._backlog: list[_Task] = []
        self._events: list[tuple[Any, Event]] = []
        self._failed_starts, self._capacity, self._waited = 0, math.inf, 0.0
        self._has_started = False
        self.is_intact = True  # unless an interruption has cut a message in two
        # The memory that is left beside jobs of these sizes, where several runs share the pool.
        self.free_memory: Callable[[list[int]], float] = lambda _: math.inf
        self._fill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.arrange([])

    @property
    def size(self) -> int:
        """It grows as a cluster does."""
        return int(min(len(self._workers), max(self._capacity, 1)))

    @property
    def idle(self) -> int:
        return max(self.size - len(self._backlog) - len(self._running()), 0)

    def reach(self) -> Reach | None:
        return self._site.reach()

    def describe(self) -> Ready:
        """Waits for a worker to say what it runs on."""
        while not (found := next((x.ready for x in self._workers if x.ready), None)):
            self._listen(1.0)
        return found

    def arrange(self, setups: Sequence[Setup]) -> None:
        """Leaves exactly these workers, all idle. Jobs in progress are abandoned."""
        self._unstarted, kept = list(setups), []
        for worker in sorted(self._workers, key=lambda worker: not worker.ready):
            if worker.task is None and worker.link.setup in self._unstarted:
                self._unstarted.remove(worker.link.setup)
                kept.append(worker)
        unwanted = [worker.link for worker in self._workers if worker not in kept]
        with ThreadPoolExecutor(len(unwanted) or 1) as threads:  # each takes time to die
            list(threads.map(lambda link: link.stop(), unwanted))
        self._workers, self._backlog, self._events = kept, [], []
        if setups:
            self._fill()

    def abandon(self, is_unwanted: Callable[[Any], bool]) -> None:
        """The jobs with such keys."""
        self._backlog = [task for task in self._backlog if not is_unwanted(task.key)]
        for worker in list(self._workers):
            if worker.task and is_unwanted(worker.task.key):
                self._replace(worker)

    def is_warm(self, program: Hashable) -> bool:
        """Whether an idle worker was lately given a job under that name, and so has it compiled."""
        return any(worker.task is None and program in worker.programs for worker in self._workers)

    def submit(
        self,
        key: Hashable,
        make_job: Callable[[], Job],
        refresh: bool = True,
        program: Hashable = None,
        cost: Cost = AT_ONCE,
    ) -> None:
        """`make_job` is called when a worker is free for it, and again for a retry."""
        self._backlog.append(_Task(key, make_job, refresh, program, cost))
        self._dispatch()

    def ask_to_save(self) -> None:
        """Each long training sends a checkpoint as soon as it can."""
        for worker in self._workers:
            if worker.task:
                worker.link.ask_to_save()

    def wait(self, timeout: float) -> list[tuple[Any, Event]]:
        """The events that come within `timeout` seconds, each with its job's key."""
        self._dispatch()
        self._listen(timeout)
        events, self._events = self._events, []
        return events

    def _running(self) -> list[_Task]:
        return [worker.task for worker in self._workers if worker.task]

    def _fill(self) -> None:
        """One more than there is room for, which waits for the next node and so asks for it."""
        if setups := [worker.link.setup for worker in self._workers] or self._unstarted:
            self._capacity = self._site.capacity(setups[0])
        while self._unstarted and len(self._workers) <= self._capacity:
            self._workers.append(_Worker(self._site.start(self._unstarted.pop(0))))

    def _dispatch(self) -> None:
        for task in sorted(self._backlog, key=lambda task: (not task.ends, -task.cost.work)):
            sizes = [other.cost.memory for other in self._running()]
            if not self._idle() or (sizes and task.cost.memory > self.free_memory(sizes)):
                return
            if not (worker := self._worker_for(task)):
                continue
            if task.program is not None and task.program not in worker.programs:
                worker.programs.append(task.program)
            job = task.make_job()
            worker.task, worker.is_used, self.is_intact = task, True, False
            self._backlog.remove(task)
            worker.link.send(job)
            self.is_intact = True

    def _idle(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.ready and not worker.task]

    def _worker_for(self, task: _Task) -> _Worker | None:
        if time.monotonic() < task.fresh_until:
            fresh = next((worker for worker in self._idle() if not worker.is_used), None)
            if not fresh and self._count_ready() >= self.size:  # so none is on its way
                self._replace(self._idle()[0])
            return fresh
        for worker in sorted(self._idle(), key=lambda worker: task.program not in worker.programs):
            if not (task.refresh and worker.is_used and worker.link.is_spent()):
                return worker
            self._replace(worker)
        return None

    def _count_ready(self) -> int:
        return sum(worker.ready is not None for worker in self._workers)

    def _listen(self, timeout: float) -> None:
        workers: dict[object, _Worker] = {x.link.connection: x for x in self._workers}
        began, ends = time.monotonic(), [worker.link.connection for worker in self._workers]
        for end in connection.wait(ends, max(timeout, 0)):
            worker, self.is_intact = workers[end], False
            message = worker.link.receive()
            self.is_intact = True
            if isinstance(message, End):
                self._lose(worker, message)
            else:
                self._take(worker, msgspec.msgpack.decode(message, type=Event))
        self._waited = 0 if self._count_ready() else self._waited + time.monotonic() - began
        if self._waited > REMINDER_SECONDS:
            self._waited = 0
            self._say("Waiting for a worker to start, or for room on the cluster")

    def _take(self, worker: _Worker, event: Event) -> None:
        task, platform = worker.task, worker.link.setup.platform or self._site.platform
        if isinstance(event, Ready):
            worker.ready, self._failed_starts, self._has_started = event, 0, True
            self._fill()
        elif isinstance(event, Failed) and platform and not self._has_started:
            raise InputError(
                f"platform={platform}: JAX finds no such device. BUILD.md says how to "
                f"install for one, and platform=cpu does without. {event.error}".strip()
            )
        elif isinstance(event, Failed) and event.status == "crashed":
            self._lose(worker, End(f"failed with {event.error}"))
        elif task and not isinstance(event, Alive):
            self._events.append((task.key, event))
            if not isinstance(event, Advanced):
                worker.task = None
            elif event.checkpoint:
                task.ends.clear()

    def _lose(self, worker: _Worker, end: End) -> None:
        self._failed_starts += not worker.ready
        if not worker.ready and self._failed_starts > len(self._workers) + SPARE_STARTS:
            if len(self._workers) == 1 or not self._count_ready():
                raise RunError(f"a worker could not start: it {end.cause}")
            self._say(f"A worker {end.cause} as it started, so the others go on without it")
            worker.link.stop()
            self._workers.remove(worker)
            return
        self._replace(worker)
        self._fill()
        if not (task := worker.task):
            self._say(f"A worker {end.cause}, so another starts")
            return
        task.ends.append(end)
        if sum(x.is_own for x in task.ends) == MOST_OWN_ENDS:
            error = f"{MOST_OWN_ENDS} workers ended on it; the last {end.cause}"
            self._events.append((task.key, Failed("crashed", error)))
        elif len(task.ends) == MOST_ENDS:  # which is no fault of the candidate's
            raise RunError(f"one job has lost {MOST_ENDS} workers; the last {end.cause}")
        else:
            self._say(f"A worker {end.cause}, so its job runs again")
            task.fresh_until = time.monotonic() + FRESH_SECONDS * end.is_own
            self._backlog.append(task)

    def _replace(self, worker: _Worker) -> None:
        worker.link.stop()
        self._workers[self._workers.index(worker)] = _Worker(self._site.start(worker.link.setup))
