"""Workers on a Ray cluster. Ray places them, carries their messages and notices lost nodes."""

import contextlib
import queue
import secrets
import threading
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
RETRY_SECONDS, CLEANING_SECONDS = 3.0, 2.0

_Actor: Any = ray.remote(relay.Relay)


class Cluster(Site):
    """Each worker is an actor that holds one core, or one accelerator."""

    def __init__(self, platform: str | None) -> None:
        offered = [kind for kind in ("gpu", "tpu", "cpu") if _amounts(kind)]
        if not offered or (platform and platform not in offered):
            raise InputError(f"the Ray cluster has no node with a {(platform or 'cpu').upper()}")
        self.platform, self._token = platform or offered[0], secrets.token_hex(8)
        self._parts: dict[str, relay.Parts] = {}
        self._nodes_with_copies: set[str] = set()
        self._lock = threading.Lock()

    def start(self, setup: Setup) -> "RayLink":
        amount = self._amount(setup)
        by_platform: dict[str, dict[str, Any]] = {
            "cpu": {"num_cpus": amount},
            "gpu": {"num_cpus": 0, "num_gpus": amount},
            "tpu": {"num_cpus": 0, "resources": {"TPU": amount}},
        }
        wanted = by_platform[self.platform]
        # One thread waits for events, and the other can ask for a checkpoint meanwhile.
        return RayLink(self, setup, _Actor.options(max_concurrency=2, **wanted).remote())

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
                self._parts[name] = [x for path in Path(folder).iterdir() for x in _put(path)]
        return str(ray.get(actor.fetch.remote(self._token, name, self._parts[name])))

    def close(self) -> None:
        drop = ray.remote(num_cpus=0, max_retries=0)(relay.drop_copies)
        places = (NodeAffinitySchedulingStrategy(x, soft=False) for x in self._nodes_with_copies)
        tasks = [drop.options(scheduling_strategy=x).remote(self._token) for x in places]
        ray.wait(tasks, num_returns=len(tasks), timeout=CLEANING_SECONDS)

    def _amount(self, setup: Setup) -> int:
        if self.platform == "cpu":
            return min(setup.threads, max(_amounts("cpu"), default=1))
        return setup.reserved


class RayLink:
    """A thread waits on the actor, and passes its events into a pipe like a local worker's."""

    def __init__(self, cluster: Cluster, setup: Setup, actor: Any) -> None:
        self.setup, self._cluster, self._actor = setup, cluster, actor
        self.connection, self._far_end = connection.Pipe()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._end = End("was lost", is_own=False)
        self._stopped = threading.Event()
        threading.Thread(target=self._attend, daemon=True).start()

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
        actor, setup = self._actor, self.setup._replace(platform=self._cluster.platform)
        node, places = self._when_placed(actor.start.remote(setup, relay.versions())), {}
        while node and self._pass_on_events() and (job := self._jobs.get()):
            if (name := Path(job.data).name) not in places or node == relay.node_id():
                places[name] = self._cluster.place_of(job.data, actor, node)
            message = msgspec.msgpack.encode(msgspec.structs.replace(job, data=places[name]))
            is_trial = isinstance(job, Fit) and not job.send_checkpoints
            ray.get(actor.send.remote(message, is_trial), timeout=launch.STALLED_SECONDS)

    def _when_placed(self, started: Any) -> str | None:
        while not self._stopped.is_set():
            with contextlib.suppress(GetTimeoutError):
                return str(ray.get(started, timeout=1.0))
        return None

    def _pass_on_events(self) -> bool:
        """Until none is due. Returns whether the worker lives."""
        is_due = True
        while is_due:
            message, is_due = ray.get(self._actor.receive.remote(), timeout=launch.STALLED_SECONDS)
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


def _put(path: Path) -> relay.Parts:
    """Ray's store spills to disk what memory cannot hold."""
    with path.open("rb") as file:
        return [(path.name, ray.put(part)) for part in iter(lambda: file.read(PART_BYTES), b"")]


def _gist(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2].strip()[:200]
