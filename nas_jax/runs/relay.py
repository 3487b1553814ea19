"""What a Ray actor does: it keeps a worker process on its node, and a copy of the images.

Training stays in that process, so its allocator, its crashes and its hangs are as on one machine.
"""

import importlib.metadata
import os
import shutil
import tempfile
from pathlib import Path

import filelock
import msgspec
import ray

from nas_jax.caches import drop_abandoned, mark_in_use
from nas_jax.runs.launch import End, Launched, Setup

ANSWER_SECONDS = 5.0
PREFIX = "nas_jax-data-"

Parts = list[tuple[str, "ray.ObjectRef[bytes]"]]
"""The pieces of some files in order, each as its file's name and its place in Ray's store."""


def versions() -> dict[str, str]:
    """Those that must be the same on every node."""
    return {name: importlib.metadata.version(name) for name in ("nas_jax", "jax")}


def node_id() -> str:
    return str(ray.get_runtime_context().get_node_id())


class Relay:
    def start(self, setup: Setup, driver: dict[str, str]) -> str:
        """Returns its node's id."""
        if versions() != driver:
            raise RuntimeError(f"its node has {versions()}, but the driver has {driver}")
        self._worker = Launched(setup)
        return node_id()

    def fetch(self, token: str, name: str, parts: Parts) -> str:
        """Returns the node's folder of these files. Only its first actor to ask downloads them."""
        root = _root(token)
        with filelock.FileLock(root.with_name(f"nas_jax-{os.getuid()}.lock")):
            root.mkdir(0o700, exist_ok=True)
            mark_in_use(os.open(root, os.O_RDONLY))
            drop_abandoned(root.parent.glob(f"{PREFIX}*"))
        with filelock.FileLock(root / "lock"):
            if not (root / name).exists():
                shutil.rmtree(partial := root / "partial", ignore_errors=True)
                partial.mkdir()
                for file_name, part in parts:
                    with (partial / file_name).open("ab") as file:
                        file.write(ray.get(part))
                partial.rename(root / name)
        return str(root / name)

    def send(self, job: bytes, refresh: bool) -> None:
        if refresh and self._worker.is_spent():
            self._worker.stop()
            self._worker = Launched(self._worker.setup)
        self._worker.send(msgspec.Raw(job))

    def ask_to_save(self) -> None:
        self._worker.ask_to_save()

    def receive(self) -> tuple[bytes | End | None, bool]:
        """Any message that comes soon, and whether more are due."""
        worker = self._worker
        message = worker.receive() if worker.connection.poll(ANSWER_SECONDS) else None
        return message, worker.answers_due > 0


def drop_copies(token: str) -> None:
    shutil.rmtree(_root(token), ignore_errors=True)


def _root(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"{PREFIX}{token}-{node_id()[:8]}")
