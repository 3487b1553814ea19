"""Reads a tensorflow-datasets name through a child process.

Preparing a set needs TensorFlow, which would take a GPU's memory and seconds of this process's
start, so all of TFDS runs in `nas_jax.data.tfds_child`.
"""

import tempfile
from pathlib import Path

import numpy as np

from nas_jax.data.arrays import Archive
from nas_jax.data.pixels import Size
from nas_jax.errors import InputError, RunError
from nas_jax.processes import start_module


def read_tfds(name: str, size: Size | None) -> dict[str, np.ndarray]:
    hidden = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "2"}
    with tempfile.TemporaryDirectory() as folder:
        arrays, refusal = Path(folder, "arrays.npz"), Path(folder, "refusal.txt")
        arguments = [name, *map(str, size or (0, 0)), str(arrays), str(refusal)]
        with start_module("nas_jax.data.tfds_child", arguments, hidden) as child:
            try:
                child.wait()
            finally:
                child.kill()
        if refusal.exists():
            raise InputError(refusal.read_text(encoding="utf-8"))
        if child.returncode:
            raise RunError(f"tensorflow-datasets failed on {name} with status {child.returncode}")
        with arrays.open("rb") as file, Archive(file) as loaded:
            return dict(loaded)
