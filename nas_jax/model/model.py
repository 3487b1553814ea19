"""A trained network with all that it needs to label raw pixels."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import safetensors.numpy

from nas_jax import data, nn
from nas_jax.architecture import Architecture, Layout, lay_out
from nas_jax.errors import InputError
from nas_jax.files import read_json, write_atomically, write_json
from nas_jax.model.results import Evaluation, Predictions
from nas_jax.pretrained import Provenance

FORMAT = 1
SEEN = "seen_images"

Progress = Callable[[str], None] | None


class Manifest(msgspec.Struct, frozen=True):
    """The content of `model.json`."""

    format: int
    architecture: Architecture
    shape: tuple[int, int, int]
    resizes: bool
    scale: data.PixelScale
    class_names: tuple[str, ...]
    weights_digest: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    from_files: bool = False
    pretrained: Provenance | None = None
    label_column: str | None = None


def weights_file(folder: Path, digest: str) -> Path:
    return folder / f"weights-{digest}.safetensors"


def read_weights(folder: Path, digest: str) -> bytes:
    file = weights_file(folder, digest)
    if not file.is_file() or _digest(content := file.read_bytes()) != digest:
        raise InputError(f"{file} is missing or damaged")
    return content


def saved_digest(folder: Path) -> str | None:
    """Of the weights of the model that is there, if one is."""
    if not (folder / "model.json").exists():
        return None
    digest = read_json(folder / "model.json", Manifest, FORMAT).weights_digest
    return digest if weights_file(folder, digest).exists() else None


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
    temperature: float = 1.0  # which the logits are divided by
    from_files: bool = False  # which decides the kind of hash in `seen`
    pretrained: Provenance | None = None
    label_column: str | None = None

    def save(self, folder: Path) -> str:
        """Returns the weights' digest.

        The manifest names its weights and is replaced last, so the folder is whole at all times.
        """
        content = safetensors.numpy.save(self.weights | {SEEN: self.seen})
        fields = self.architecture, self.shape, self.resizes, self.scale, self.class_names
        others = self.temperature, self.from_files, self.pretrained, self.label_column
        manifest = Manifest(FORMAT, *fields, _digest(content), *others)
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
        weights = safetensors.numpy.load(read_weights(folder, manifest.weights_digest))
        seen = weights.pop(SEEN)
        layout = lay_out(manifest.architecture, manifest.shape, len(manifest.class_names))
        shapes = {name: weight.shape for name, weight in layout.weights.items()}
        if shapes != {name: array.shape for name, array in weights.items()}:
            raise InputError(f"{folder / 'model.json'} describes another network than its weights")
        fields = manifest.shape, manifest.resizes, manifest.scale, manifest.class_names
        others = manifest.temperature, manifest.from_files, manifest.pretrained
        return cls(manifest.architecture, weights, *fields, seen, *others, manifest.label_column)

    @property
    def layout(self) -> Layout:
        return lay_out(self.architecture, self.shape, len(self.class_names))

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """Calibrated, of images that have the model's own shape and scale."""
        model = self.architecture, nn.nest(self.layout, self.weights), self.scale.moments
        scores = nn.log_probabilities(*model, images, np.arange(len(images)))
        return nn.probabilities_at(self.temperature, scores)

    def stream(
        self, source: data.Source, skip_bad: bool = False, progress: Progress = None
    ) -> Iterator[Predictions]:
        """As `predict`, in parts, so that memory does not grow with the number of files."""
        for chunk in self._chunks(source, False, skip_bad, progress):
            yield Predictions(self.class_names, self.probabilities(chunk.images), chunk.names)

    def predict(
        self, source: data.Source, skip_bad: bool = False, progress: Progress = None
    ) -> Predictions:
        """Labels the source's test split if it has one, and otherwise every image."""
        parts = list(self.stream(source, skip_bad, progress))
        names = [name for part in parts for name in part.images]
        return Predictions(
            self.class_names, np.concatenate([x.probabilities for x in parts]), names
        )

    def evaluate(
        self,
        source: data.Source,
        skip_bad: bool = False,
        progress: Progress = None,
        label: str | None = None,
    ) -> Evaluation:
        """Scores what `predict` labels, less the images that the model was trained or chosen on."""
        parts = []
        for chunk in self._chunks(source, True, skip_bad, progress, label):
            hashed = chunk.images.astype(self.scale.dtype) if self.from_files else chunk.images
            prints, guesses = data.fingerprints(hashed, self.from_files), np.full(len(hashed), -1)
            if (is_new := ~np.isin(prints, self.seen)).any():
                guesses[is_new] = self.probabilities(chunk.images[is_new]).argmax(1)
            parts.append((prints, chunk.splits, chunk.labels, guesses))
        prints, splits, labels, guesses = map(np.concatenate, zip(*parts, strict=True))
        # As in a run, a training image that is also a validation image is left out.
        is_copy = (splits == "train") & np.isin(prints, prints[splits == "val"])
        if not len(rows := np.flatnonzero((guesses >= 0) & ~is_copy)):
            raise InputError(
                f"the model was trained or selected on all {len(prints)} of these images"
            )
        counts = np.zeros((len(self.class_names),) * 2, int)
        np.add.at(counts, (labels[rows], guesses[rows]), 1)  # scikit-learn takes a second to import
        accuracy, left_out = float(counts.trace() / len(rows)), len(prints) - len(rows)
        return Evaluation(accuracy, len(rows), left_out, self.class_names, counts.tolist())

    def _chunks(
        self,
        source: data.Source,
        with_labels: bool,
        skip_bad: bool,
        progress: Progress,
        label: str | None = None,
    ) -> Iterator[data.Chunk]:
        form = data.Form(self.shape, self.resizes, self.scale, self.class_names, self.label_column)
        return data.stream(source, form, with_labels, skip_bad, progress or (lambda _: None), label)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
