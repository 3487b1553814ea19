"""The features of a frozen prefix, which are computed once for all the trials that have it.

They are files beside the shared images, so every worker of a machine maps one copy.
"""

import contextlib
import dataclasses
import hashlib
import math
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax
import msgspec
import numpy as np

from nas_jax.architecture import Architecture, Recipe, lay_out
from nas_jax.data import Dataset
from nas_jax.data.dataset import class_weights
from nas_jax.processes import memory
from nas_jax.runs.messages import Trial
from nas_jax.training.batches import Stream
from nas_jax.training.features import Divided, prefix_features

BATCH = 32  # images in a file
MOST_VIEWS = 4  # of an image that is augmented
FEWEST_MAPPED_BYTES = 2**21  # each map holds a descriptor
TRIAL_BYTES, MOST_BYTES, MEMORY_SHARE = 2**29, 2**31, 1 / 4  # the last two are for all trials


class Shared(NamedTuple):
    """A trial, recast as one of the network's top on the features."""

    top: Architecture
    recipe: Recipe
    data: Dataset  # whose validation rows are the images' own
    rows: np.ndarray  # to train on
    frozen: dict[str, np.ndarray]
    image_seconds: float  # that the prefix takes


class _Mapped:
    """Stands for a data set's images, of which it holds some rows, a batch to a file."""

    def __init__(self, batches: list[np.ndarray], places: np.ndarray) -> None:
        self._batches, self._places = batches, places
        self.shape, self.dtype = (len(places), *batches[0].shape[1:]), batches[0].dtype

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        places = self._places[rows]
        found = [self._batches[place // BATCH][place % BATCH] for place in places.flat]
        return np.array(found, self.dtype).reshape(*places.shape, *self.shape[1:])


def share(
    trial: Trial,
    start: dict[str, np.ndarray],
    data: Dataset,
    scored: np.ndarray,
    folder: Path,
    on_progress: Callable[[], None],
) -> Shared | None:
    """None if they do not fit the bound or the disk; the trial then computes them as it goes."""
    recipe = trial.candidate.recipe
    divided = prefix, top = Divided.after(trial.candidate.architecture, recipe.frozen)
    shape = lay_out(prefix, data.shape, data.classes).layers[-1].input
    most = len(data.train) * (MOST_VIEWS if recipe.augmentation or recipe.balance else 1)
    count = min(trial.steps * recipe.batch_size, most)
    if 4 * math.prod(shape) * (count + len(scored)) > TRIAL_BYTES:
        return None

    frozen = {path: start[path] for path in divided.frozen_paths(data)}
    # One order for all trials, so that a longer one only adds to the files of a shorter.
    labels = data.labels[data.train]
    stream = Stream(len(labels), 0, class_weights(labels)[labels] if recipe.balance else None)
    length = BATCH * math.ceil(count / BATCH)
    first = length if trial.parent is not None and count < most else 0  # beyond its parent's
    chosen, noise = stream.between(first, first + length)
    padded = np.resize(scored, BATCH * math.ceil(len(scored) / BATCH))
    try:
        store = _Store(folder, prefix, frozen, data, on_progress)
        files = [
            *store.batches(padded, np.zeros(len(padded), np.uint32), ()),
            *store.batches(data.train[chosen], noise, recipe.augmentation),
        ]
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)  # the run's own files need the room
        return None
    store.make_room()

    places = np.zeros(len(data.labels) + count, int)
    rows = len(data.labels) + np.arange(count)
    places[scored], places[rows] = np.arange(len(scored)), len(padded) + np.arange(count)
    mapped: Any = _Mapped([file["features"] for file in files], places)
    features = dataclasses.replace(
        data,
        images=mapped,
        labels=np.concatenate([data.labels, labels[chosen[:count]]]),
        scale=msgspec.structs.replace(data.scale, mean=(0.0,), deviation=(1.0,)),
    )
    plain = msgspec.structs.replace(
        recipe,
        frozen=0,
        augmentation=(),
        balance=False,
        first_cycle=recipe.first_cycle * len(data.train) / count,  # it is counted in epochs
    )
    seconds = statistics.median(float(file["seconds"][0]) for file in files) / BATCH
    return Shared(top, plain, features, rows, frozen, seconds)


class _Store:
    def __init__(
        self,
        folder: Path,
        prefix: Architecture,
        weights: dict[str, np.ndarray],
        data: Dataset,
        on_progress: Callable[[], None],
    ) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._prefix, self._data = folder, prefix, data
        self._weights, self._on_progress = jax.device_put(weights), on_progress
        self._key = hashlib.sha256(msgspec.json.encode(prefix))
        for array in weights.values():
            self._key.update(array.data)

    def batches(self, rows: np.ndarray, noise: np.ndarray, kinds: Any) -> Iterator[np.ndarray]:
        """Workers that want the same ones each compute those that no other has begun."""
        wanted = list(zip(rows.reshape(-1, BATCH), noise.reshape(-1, BATCH), strict=True))
        found = {}
        for place, batch in enumerate(wanted):
            with contextlib.suppress(filelock.Timeout):
                found[place] = self._batch(*batch, kinds, blocking=False)
        for place, batch in enumerate(wanted):
            yield found[place] if place in found else self._batch(*batch, kinds, blocking=True)

    def make_room(self) -> None:
        """Drops the least lately used. A trial that has mapped a file keeps its content."""
        room = min(MOST_BYTES, MEMORY_SHARE * memory())
        with contextlib.suppress(FileNotFoundError):  # another worker is doing the same
            found = [(path.stat(), path) for path in self._folder.glob("*.npy")]
            for status, path in sorted(found, key=lambda pair: -pair[0].st_mtime_ns):
                if (room := room - status.st_size) < 0:
                    with filelock.FileLock(path.with_suffix(".lock")):
                        path.unlink()

    def _batch(self, rows: np.ndarray, noise: np.ndarray, kinds: Any, blocking: bool) -> np.ndarray:
        key = self._key.copy()
        key.update(rows.tobytes() + noise.tobytes() + repr(kinds).encode())
        path = self._folder / f"{key.hexdigest()[:32]}.npy"
        with filelock.FileLock(path.with_suffix(".lock"), blocking=blocking):
            if not path.exists():
                self._compute(path, rows, noise, kinds)
            path.touch()
            is_large = path.stat().st_size >= FEWEST_MAPPED_BYTES
            return np.asarray(np.load(path, mmap_mode="r" if is_large else None))

    def _compute(self, path: Path, rows: np.ndarray, noise: np.ndarray, kinds: Any) -> None:
        began = time.monotonic()
        found = prefix_features(self._prefix, self._weights, self._data, rows, noise, kinds)
        batch = np.empty(
            BATCH, [("features", np.float32, found.shape[1:]), ("seconds", np.float32)]
        )
        batch["features"], batch["seconds"] = found, time.monotonic() - began
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            np.save(file, batch)
        partial.replace(path)
        self._on_progress()
