"""One pool for several runs, so that one run's waiting is another's turn."""

import collections
import concurrent.futures
import contextlib
import queue
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self, TypeVar

from nas_jax import stopping
from nas_jax.checking import checked
from nas_jax.errors import InputError, RunError
from nas_jax.options import SearchOptions
from nas_jax.progress import to_stderr
from nas_jax.runs.estimates import Cost
from nas_jax.runs.launch import Setup
from nas_jax.runs.machine import Machine
from nas_jax.runs.messages import Advanced, Event, Fit, Job, Ready
from nas_jax.runs.pool import AT_ONCE, Pool, Reach
from nas_jax.runs.sites import own_pool

T = TypeVar("T")
R = TypeVar("R")

MOST_WORKERS, MOST_RUNS = 1024, 256
TURN_SECONDS = 0.02


class SharedPool:
    """Workers that `search` and `train` take as `pool`, from any number of threads.

    Of all the runs' waiting jobs the costliest starts first. Each training has one device.
    """

    def __init__(
        self,
        *,
        workers: int | None = None,
        platform: str | None = None,
        ray_address: str | None = None,
        progress: Callable[[str], None] | None = to_stderr,
    ) -> None:
        given = {"workers": workers, "platform": platform, "ray_address": ray_address}
        self._options, self._progress = checked(given, SearchOptions), progress
        self._requests: queue.SimpleQueue[Callable[[Pool], None]] = queue.SimpleQueue()
        self.is_open = self.is_interrupted = False
        self.failure: Exception | None = None

    def __enter__(self) -> Self:
        options = self._options
        with contextlib.ExitStack() as stack:
            stack.enter_context(stopping.on_signals())
            self._pool = pool = stack.enter_context(own_pool(None, options, self._progress))
            machine = Machine(pool.describe(), options, pool.reach())
            pool.arrange(machine.trial_setups(options.workers, MOST_WORKERS))
            pool.free_memory = lambda sizes: machine.free_memory(sizes, pool.size)
            self.found, self.size = machine.found, pool.size
            # The pool minds the memory, over all runs.
            self.reach = Reach(f"a shared pool on {machine.describe()}", 1, 1, 1)
            self.is_open, server = True, threading.Thread(target=self._serve, daemon=True)
            server.start()
            stack.callback(server.join)
            stack.callback(setattr, self, "is_open", False)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def map(self, run: Callable[[T], R], items: Iterable[T], at_once: int | None = None) -> list[R]:
        """Calls `run` on each item, side by side. An error or an interruption stops them all."""
        unbegun, calls = collections.deque(items), []
        running: set[concurrent.futures.Future[R]] = set()
        with concurrent.futures.ThreadPoolExecutor(at_once or MOST_RUNS) as threads:
            try:
                while unbegun or running:
                    while unbegun and len(running) < (at_once or self.size + 1):  # which may grow
                        calls.append(threads.submit(run, unbegun.popleft()))
                        running.add(calls[-1])
                    done, running = concurrent.futures.wait(running, 1, "FIRST_COMPLETED")
                    for call in done:
                        call.result()
            except BaseException:
                self.is_interrupted = True
                threads.shutdown(cancel_futures=True)
                self.is_interrupted = False
                raise
        return [call.result() for call in calls]

    def share(self) -> "Share":
        if not self.is_open:
            raise InputError("pool is not open: use it within `with nas_jax.SharedPool() as pool`")
        return Share(self)

    def request(self, action: Callable[[Pool], None]) -> None:
        """Only one thread touches the pool."""
        self._requests.put(action)

    def _serve(self) -> None:
        try:
            while self.is_open:
                while not self._requests.empty():
                    self._requests.get()(self._pool)
                for (inbox, key), event in self._pool.wait(TURN_SECONDS):
                    inbox.put((key, event))
                self.size = self._pool.size
        except Exception as error:  # the runs raise it
            self.failure = error


class Share:
    """What one run sees of a shared pool."""

    is_intact = True

    def __init__(self, shared: SharedPool) -> None:
        self._shared, self._submitted, self._was_interrupted = shared, 0, False
        self._inbox: queue.SimpleQueue[tuple[Any, Event]] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.arrange([])

    @property
    def size(self) -> int:
        return self._shared.size

    @property
    def idle(self) -> int:
        return max(self.size - self._submitted, 0)

    def reach(self) -> Reach:
        return self._shared.reach

    def describe(self) -> Ready:
        return self._shared.found

    def arrange(self, setups: Sequence[Setup]) -> None:
        """The workers stay as they are. This run's jobs are abandoned."""
        former, self._inbox, self._submitted = self._inbox, queue.SimpleQueue(), 0
        self._shared.request(lambda pool: pool.abandon(lambda key: key[0] is former))

    def is_warm(self, program: Hashable) -> bool:
        return False

    def submit(
        self,
        key: Hashable,
        make_job: Callable[[], Job],
        refresh: bool = True,
        program: Hashable = None,
        cost: Cost = AT_ONCE,
    ) -> None:
        job = make_job()  # so that a fault in making it is this run's alone

        def latest() -> Job:
            with contextlib.suppress(InputError, OSError):
                return make_job()
            return job

        self._submitted += 1
        tagged, refresh = (self._inbox, key), isinstance(job, Fit)  # no run has a worker to itself
        self._shared.request(lambda pool: pool.submit(tagged, latest, refresh, program, cost))

    def ask_to_save(self) -> None:
        self._shared.request(Pool.ask_to_save)

    def wait(self, timeout: float) -> list[tuple[Any, Event]]:
        if self._shared.is_interrupted and not self._was_interrupted:
            self._was_interrupted = True
            raise KeyboardInterrupt
        if self._shared.failure or not self._shared.is_open:
            raise RunError(f"the shared pool has stopped: {self._shared.failure or 'it is closed'}")
        try:
            key, event = self._inbox.get(timeout=min(max(timeout, 0), 0.2))
        except queue.Empty:
            return []
        self._submitted -= not isinstance(event, Advanced)
        return [(key, event)]
