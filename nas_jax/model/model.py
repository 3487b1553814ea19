"""A trained network with all that it needs to label raw pixels."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import safetensors.numpy

from nas_jax import data, nn
from nas_jax.architecture import Architecture, lay_out
from nas_jax.errors import InputError
from nas_jax.files import csv_text, read_json, write_atomically, write_json

FORMAT = 1
SEEN = "seen_images"


class Manifest(msgspec.Struct, frozen=True):
    """The content of `model.json`."""

    format: int
    architecture: Architecture
    shape: tuple[int, int, int]
    resizes: bool
    scale: data.PixelScale
    class_names: tuple[str, ...]
    weights_digest: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]


def weights_file(folder: Path, digest: str) -> Path:
    return folder / f"weights-{digest}.safetensors"


class Predictions(NamedTuple):
    class_names: tuple[str, ...]
    probabilities: np.ndarray  # (images, classes)

    @property
    def labels(self) -> list[str]:
        return [self.class_names[index] for index in self.probabilities.argmax(1)]

    def to_csv(self) -> str:
        chances = (f"{chance:.6f}" for chance in self.probabilities.max(1))
        rows = zip(range(len(self.probabilities)), self.labels, chances, strict=True)
        return csv_text(("image", "label", "probability"), rows)


class Evaluation(msgspec.Struct, frozen=True):
    """`confusion` has a row for each true class and a column for each predicted one."""

    accuracy: float
    images: int
    left_out: int
    classes: tuple[str, ...]
    confusion: list[list[int]]


@dataclasses.dataclass(frozen=True)
class Model:
    """`weights` are keyed by path. `seen` holds a hash of each training and validation image."""

    architecture: Architecture
    weights: dict[str, np.ndarray] = dataclasses.field(repr=False)
    shape: tuple[int, int, int]
    resizes: bool
    scale: data.PixelScale
    class_names: tuple[str, ...]
    seen: np.ndarray = dataclasses.field(repr=False)

    def save(self, folder: Path) -> str:
        """Returns the weights' digest.

        The manifest names its weights and is replaced last, so the folder is whole at all times.
        """
        content = safetensors.numpy.save(self.weights | {SEEN: self.seen})
        fields = self.architecture, self.shape, self.resizes, self.scale, self.class_names
        manifest = Manifest(FORMAT, *fields, _digest(content))
        file = weights_file(folder, manifest.weights_digest)
        write_atomically(file, content)
        write_json(folder / "model.json", manifest)
        for stale in set(folder.glob("weights-*.safetensors")) - {file}:
            stale.unlink()
        return manifest.weights_digest

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """`path` is a model's folder, or the run folder that holds one."""
        folder = Path(path).expanduser()
        if (folder / "model" / "model.json").exists():
            folder /= "model"
        if not (folder / "model.json").exists():
            raise InputError(f"{folder} holds no model: there is no model.json in it")
        manifest = read_json(folder / "model.json", Manifest, FORMAT)
        file = weights_file(folder, manifest.weights_digest)
        if not file.is_file() or _digest(content := file.read_bytes()) != manifest.weights_digest:
            raise InputError(f"{file} is missing or damaged")
        weights = safetensors.numpy.load(content)
        seen = weights.pop(SEEN)
        layout = lay_out(manifest.architecture, manifest.shape, len(manifest.class_names))
        shapes = {name: weight.shape for name, weight in layout.weights.items()}
        if shapes != {name: array.shape for name, array in weights.items()}:
            raise InputError(f"{folder / 'model.json'} describes another network than its weights")
        fields = manifest.shape, manifest.resizes, manifest.scale, manifest.class_names
        return cls(manifest.architecture, weights, *fields, seen)

    def predict(self, source: data.Source) -> Predictions:
        """Labels the source's test split if it has one, and otherwise every image."""
        _, images = self._read(source, with_labels=False)
        return Predictions(self.class_names, np.exp(self._score(images, np.arange(len(images)))))

    def evaluate(self, source: data.Source) -> Evaluation:
        """Scores what `predict` labels, less the images that the model was trained or chosen on."""
        from sklearn.metrics import confusion_matrix

        given, images = self._read(source, with_labels=True)
        labels = np.concatenate(
            [
                data.encode(given.labels_of(split), self.class_names, f"y_{split}")
                for split in given.splits_to_score()
            ]
        )
        prints = data.fingerprints(images)
        is_scored = ~np.isin(prints, self.seen)
        if given.splits_to_score() == ["train", "val"]:
            # As in a run, a training image that is also a validation image is left out.
            boundary = len(given.images["train"])
            is_scored[:boundary] &= ~np.isin(prints[:boundary], prints[boundary:])
        rows = np.flatnonzero(is_scored)
        if not len(rows):
            raise InputError(
                f"the model was trained or selected on all {len(images)} of these images"
            )
        guesses = self._score(images, rows).argmax(1)
        counts: Any = confusion_matrix(labels[rows], guesses, labels=range(len(self.class_names)))
        accuracy, left_out = float(counts.trace() / len(rows)), len(images) - len(rows)
        return Evaluation(accuracy, len(rows), left_out, self.class_names, counts.tolist())

    def _read(self, source: data.Source, with_labels: bool) -> tuple[data.Given, np.ndarray]:
        given = data.read(source, self.shape[0] if self.resizes else None, with_labels)
        images = np.concatenate([given.images[split] for split in given.splits_to_score()])
        if images.shape[1:] != self.shape:
            raise InputError(
                f"the model takes images of shape {self.shape}, but the data holds {len(images)} "
                f"of shape {images.shape[1:]}"
            )
        self.scale.require_match(images, "the data")
        return given, images

    def _score(self, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        layout = lay_out(self.architecture, self.shape, len(self.class_names))
        variables = nn.nest(layout, self.weights)
        return nn.log_probabilities(self.architecture, variables, self.scale.moments, images, rows)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
