"""Writes an export, once it has been loaded again and found to agree with the model."""

import importlib.util
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import safetensors.numpy

from nas_jax.data import Dataset
from nas_jax.data.pixels import fit
from nas_jax.errors import InputError, RunError
from nas_jax.export.common import SIGNATURE
from nas_jax.export.torch_module import module_source
from nas_jax.export.torch_twin import torch_weights
from nas_jax.files import write_atomically
from nas_jax.model import Model

TOLERANCE = 1e-4  # of each probability
# Where the model is sure, only logarithms can differ.
LOG_TOLERANCE, LEAST_PROBABILITY = 0.01, 1e-30
CHECKED_IMAGES = 8

Predictor = Callable[[np.ndarray], np.ndarray]


class Measurement(msgspec.Struct, frozen=True):
    bytes: int
    milliseconds: float  # for one image, on one thread
    validation_accuracy: float


class Export(msgspec.Struct, frozen=True):
    files: tuple[str, ...]
    largest_difference: float  # from the model's probabilities, before any quantising
    before: Measurement | None = None  # of quantising
    after: Measurement | None = None

    def explain(self) -> str:
        lines = [
            f"Wrote {' and '.join(self.files)}",
            f"{'Before quantising, its' if self.after else 'Its'} probabilities are within "
            f"{self.largest_difference:.1e} of predict's",
        ]
        if self.before and self.after:
            lines.append(f"{'':<9}{'Size':>14}{'Latency':>14}{'Validation accuracy':>22}")
            lines += [
                f"{name:<9}{x.bytes / 1000:>11,.1f} kB{x.milliseconds:>11.3f} ms"
                f"{x.validation_accuracy:>22.2%}"
                for name, x in (("float32", self.before), ("int8", self.after))
            ]
        return "\n".join(lines)


class Format(NamedTuple):
    """Each file has `SIGNATURE` near its start, or a second export will not replace it."""

    needs: tuple[str, ...]  # modules, of the extra that has its name
    paths: Callable[[str], list[Path]]  # from the output that is given
    made: Callable[[Model], tuple[list[bytes], Predictor]]  # the files, and they as loaded again


def _onnx_paths(given: str) -> list[Path]:
    output = Path(given).expanduser()
    return [output / "model.onnx" if output.is_dir() or given.endswith("/") else output]


def _as_onnx(model: Model) -> tuple[list[bytes], Predictor]:
    from nas_jax.export import onnx_graph, onnx_running

    content = onnx_graph.onnx_model(model).SerializeToString()
    return [content], onnx_running.predictor(content)


def _torch_paths(given: str) -> list[Path]:
    output = Path(given).expanduser()
    source = output if output.suffix == ".py" else output / "model.py"
    return [source, source.with_suffix(".safetensors")]


def _as_torch(model: Model) -> tuple[list[bytes], Predictor]:
    source = module_source(model).encode()
    weights = safetensors.numpy.save(torch_weights(model.weights), {"producer": SIGNATURE})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_bytes(source)
        Path(folder, "model.safetensors").write_bytes(weights)
        module = runpy.run_path(f"{folder}/model.py")["load"]().requires_grad_(False)
    return [source, weights], lambda pixels: module(pixels).numpy()


FORMATS = {
    "onnx": Format(("onnx", "onnxruntime"), _onnx_paths, _as_onnx),
    "torch": Format(("torch",), _torch_paths, _as_torch),
}


def destinations(form: str, given: str) -> list[Path]:
    """Refuses at once what would fail later, or would replace a file that is not an export."""
    if missing := [name for name in FORMATS[form].needs if not importlib.util.find_spec(name)]:
        raise InputError(f"this export needs {missing[0]}: install this package's '{form}' extra")
    paths = FORMATS[form].paths(given)
    for path in paths:
        if not next(folder for folder in path.absolute().parents if folder.exists()).is_dir():
            raise InputError(f"output={given}: {path} would lie inside a file")
        if path.exists() and not _is_replaceable(path):
            raise InputError(f"{path} exists and is not an export; choose another output")
    return paths


def export(model: Model, form: str, paths: list[Path], calibration: Dataset | None) -> Export:
    """With data to calibrate on, an ONNX export is quantised."""
    contents, predictor = FORMATS[form].made(model)
    done = Export(tuple(map(str, paths)), _difference(model, predictor))
    if calibration:
        from nas_jax.export import onnx_running

        both = contents[0], onnx_running.quantized(contents[0], model, calibration)
        before, after = (
            Measurement(len(x), *onnx_running.latency_and_accuracy(x, calibration)) for x in both
        )
        contents, done = [both[1]], msgspec.structs.replace(done, before=before, after=after)
    for path, content in zip(paths, contents, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    return done


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(200)
    return not start or SIGNATURE.encode() in start


def _difference(model: Model, predictor: Predictor) -> float:
    images = _made_up_images(model)
    ours, theirs = model.probabilities(images), predictor(images)
    difference = float(np.abs(ours - theirs).max())
    found, wanted = (np.log(np.maximum(x, LEAST_PROBABILITY)) for x in (theirs, ours))
    if not (difference <= TOLERANCE and np.allclose(found, wanted, LOG_TOLERANCE, LOG_TOLERANCE)):
        raise RunError(
            f"the export disagrees with the model, by up to {difference:.1e} in a probability, "
            "so nothing was written"
        )
    return difference


def _made_up_images(model: Model) -> np.ndarray:
    """Blotches, from coarse to fine, with the training images' brightness and contrast."""
    rng, (mean, deviation) = np.random.default_rng(0), model.scale.moments
    sides = np.geomspace(2, max(model.shape[:2]), CHECKED_IMAGES).astype(int)
    noises = (rng.standard_normal((side, side, model.shape[2]), np.float32) for side in sides)
    images: np.ndarray = mean + deviation * np.stack([fit(x, model.shape[:2]) for x in noises])
    return images
