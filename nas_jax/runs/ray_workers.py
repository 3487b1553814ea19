"""Workers on a Ray cluster. Ray places them, carries their messages and notices lost nodes."""

import contextlib
import queue
import secrets
import threading
import time
from collections.abc import Iterator
from multiprocessing import connection
from pathlib import Path
from typing import Any

import msgspec
import ray
from ray.exceptions import GetTimeoutError, OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nas_jax.errors import InputError
from nas_jax.runs import launch, relay
from nas_jax.runs.launch import End, Setup
from nas_jax.runs.messages import Fit, Job
from nas_jax.runs.pool import Reach, Site

PART_BYTES = 2**26
RETRY_SECONDS, CLEANING_SECONDS = 3.0, 1.5
POLL_SECONDS, PLACING_SECONDS = 1.0, 15.0

_Actor: Any = ray.remote(relay.Relay)


class Cluster(Site):
    """Each worker is an actor that holds one core, or one accelerator."""

    platform: str

    def __init__(self, platform: str | None) -> None:
        offered = [kind for kind in ("gpu", "tpu", "cpu") if _amounts(kind)]
        if not offered or (platform and platform not in offered):
            raise InputError(f"the Ray cluster has no node with a {(platform or 'cpu').upper()}")
        self.platform, self._token = platform or offered[0], secrets.token_hex(8)
        self._parts: dict[str, relay.Parts] = {}
        self._nodes_with_copies: set[str] = set()
        self._lock, self._is_closed = threading.Lock(), False
        self._threads: list[threading.Thread] = []

    def start(self, setup: Setup) -> "RayLink":
        link = RayLink(self, setup, self._amount(setup))
        self._threads = [x for x in self._threads if x.is_alive()] + [link.thread]
        return link

    def new_actor(self, amount: int) -> Any:
        by_platform: dict[str, dict[str, Any]] = {
            "cpu": {"num_cpus": amount},
            "gpu": {"num_cpus": 0, "num_gpus": amount},
            "tpu": {"num_cpus": 0, "resources": {"TPU": amount}},
        }
        # One thread waits for events, and the other can ask for a checkpoint meanwhile.
        return _Actor.options(max_concurrency=2, **by_platform[self.platform]).remote()

    def capacity(self, setup: Setup) -> float:
        amount = self._amount(setup)
        return sum(held // amount for held in _amounts(self.platform))

    def reach(self) -> Reach:
        amounts, is_cpu = _amounts(self.platform), self.platform == "cpu"
        most, unit = max(amounts, default=1), "cores" if is_cpu else f"{self.platform.upper()}s"
        title = f"a Ray cluster (nodes: {len(amounts)}, {unit}: {sum(amounts)})"
        return Reach(title, most, 1, most) if is_cpu else Reach(title, 1, most, 1)

    def place_of(self, folder: str, actor: Any, node: str) -> str:
        """Where that actor's worker finds the data, which goes to each other node once."""
        if node == relay.node_id():
            return folder
        name = Path(folder).name  # the data's digest
        with self._lock:
            self._nodes_with_copies.add(node)
            if name not in self._parts:
                self._parts[name] = list(self._put(Path(folder)))
        return str(ray.get(actor.fetch.remote(self._token, name, self._parts[name])))

    def close(self) -> None:
        """No thread may call Ray once it is shut down, or Ray would start a cluster for it."""
        self._is_closed, until = True, time.monotonic() + RETRY_SECONDS
        for thread in self._threads:
            thread.join(max(until - time.monotonic(), 0))
        drop = ray.remote(num_cpus=0, max_retries=0)(relay.drop_copies)
        places = (NodeAffinitySchedulingStrategy(x, soft=False) for x in self._nodes_with_copies)
        tasks = [drop.options(scheduling_strategy=x).remote(self._token) for x in places]
        ray.wait(tasks, num_returns=len(tasks), timeout=CLEANING_SECONDS)

    def _put(self, folder: Path) -> Iterator[tuple[str, Any]]:
        """Ray's store spills to disk what memory cannot hold."""
        for path in filter(Path.is_file, folder.iterdir()):  # each node makes its own features
            with path.open("rb") as file:
                while part := file.read(PART_BYTES):
                    if self._is_closed:
                        raise OSError("the run has ended")
                    yield path.name, ray.put(part)

    def _amount(self, setup: Setup) -> int:
        if self.platform == "cpu":
            return min(setup.threads, max(_amounts("cpu"), default=1))
        return setup.reserved


class RayLink:
    """A thread waits on the actor, and passes its events into a pipe like a local worker's."""

    def __init__(self, cluster: Cluster, setup: Setup, amount: int) -> None:
        self.setup, self._cluster, self._amount = setup, cluster, amount
        self._actor = cluster.new_actor(amount)
        self.connection, self._far_end = connection.Pipe()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._end = End("was lost", is_own=False)
        self._stopped = threading.Event()
        self.thread = threading.Thread(target=self._attend, daemon=True)
        self.thread.start()

    def send(self, job: Job) -> None:
        self._jobs.put(job)

    def ask_to_save(self) -> None:
        self._actor.ask_to_save.remote()

    def receive(self) -> bytes | End:
        try:
            return self.connection.recv_bytes()
        except EOFError:
            return self._end

    def is_spent(self) -> bool:
        return False  # the actor replaces its own process

    def stop(self) -> None:
        self._stopped.set()
        self._jobs.put(None)
        self.connection.close()
        ray.kill(self._actor)

    def _attend(self) -> None:
        with self._far_end:
            try:
                self._serve()
            except OutOfMemoryError:
                self._end = End("was killed by Ray for its node's memory")
            except GetTimeoutError:
                self._end = End("stopped answering", is_own=False)
            except (RayError, OSError) as error:
                cause = error.cause if isinstance(error, RayTaskError) else error
                self._end = End(f"was lost ({_gist(cause)})", is_own=False)
                self._stopped.wait(RETRY_SECONDS)  # Ray may not yet know that the node is gone

    def _serve(self) -> None:
        node, places = self._place(), {}
        while node and self._pass_on_events() and (job := self._next_job()):
            if (name := Path(job.data).name) not in places or node == relay.node_id():
                places[name] = self._cluster.place_of(job.data, self._actor, node)
            message = msgspec.msgpack.encode(msgspec.structs.replace(job, data=places[name]))
            _answer(self._actor.send.remote(message, isinstance(job, Fit)))

    def _place(self) -> str | None:
        """Returns its node. A training settles for fewer cores if other jobs hold some."""
        arguments = self.setup._replace(platform=self._cluster.platform), relay.versions()
        started, began = self._actor.start.remote(*arguments), time.monotonic()
        while not self._stopped.is_set():
            with contextlib.suppress(GetTimeoutError):
                return str(ray.get(started, timeout=POLL_SECONDS))
            is_divisible = self._cluster.platform == "cpu" and self._amount > 1
            if is_divisible and time.monotonic() - began > PLACING_SECONDS:
                ray.kill(self._actor)
                self._amount //= 2
                self._actor = self._cluster.new_actor(self._amount)
                started, began = self._actor.start.remote(*arguments), time.monotonic()
        return None

    def _next_job(self) -> Job | None:
        """Meanwhile it asks after the actor, so that no job goes to a node that is long gone."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self._jobs.get(timeout=POLL_SECONDS)
            _answer(self._actor.__ray_ready__.remote())

    def _pass_on_events(self) -> bool:
        """Until none is due. Returns whether the worker lives."""
        is_due = True
        while is_due:
            message, is_due = _answer(self._actor.receive.remote())
            if isinstance(message, End):
                self._end = message
                return False
            if message:
                self._far_end.send_bytes(message)
        return True


def _amounts(platform: str) -> list[int]:
    """Of each living node that has any."""
    amounts = (int(x["Resources"].get(platform.upper(), 0)) for x in ray.nodes() if x["Alive"])
    return [amount for amount in amounts if amount]


def _answer(call: Any) -> Any:
    return ray.get(call, timeout=launch.STALLED_SECONDS)


def _gist(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2].strip()[:200]
