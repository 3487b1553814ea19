"""Reads an experiment's data as a run would."""

from nas_jax.data import Dataset, Source
from nas_jax.options import DataOptions
from nas_jax.progress import to_stderr
from nas_jax.runs import origin


def load(source: Source, image_size: int | None = None) -> Dataset:
    return origin.load(source, DataOptions(image_size=image_size), to_stderr)
