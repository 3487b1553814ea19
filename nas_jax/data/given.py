"""A source's images and labels, in the splits that it came with."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nas_jax.data import stored
from nas_jax.data.dataset import fingerprints
from nas_jax.data.image_cache import Loaded
from nas_jax.data.notes import Note
from nas_jax.data.stored import Pixels
from nas_jax.errors import InputError

SPLITS = ("train", "val", "test")
NO_LABELS = "no image has a label: put each class in a folder of its own, or give a table"


class Given(NamedTuple):
    """A split may lack labels, which prediction does not need. Rows count through all splits."""

    images: dict[str, Pixels]
    labels: dict[str, np.ndarray]
    class_names: tuple[str, ...] | None
    notes: tuple[Note, ...]
    groups: np.ndarray | None = None
    names: Sequence[str] = ()  # of the files, if the images come from any
    loaded: Loaded | None = None  # then `images` are views of its array

    def labels_of(self, split: str) -> np.ndarray:
        if split not in self.labels:
            missing = f"the data has x_{split} but not its labels, y_{split}"
            raise InputError(NO_LABELS if self.names else missing)
        return self.labels[split]

    def title_of(self, split: str) -> str:
        return f"the {split} split" if self.names else f"y_{split}"

    def name_of(self, row: int) -> str:
        return self.names[row] if self.names else f"image {row}"

    def origins(self) -> np.ndarray:
        return np.repeat(list(self.images), [len(part) for part in self.images.values()])

    def joined(self) -> tuple[Pixels, np.ndarray]:
        """All the images, and their fingerprints."""
        if self.loaded:
            return self.loaded.images, np.array(self.loaded.facts.fingerprints, "<u8")
        images = stored.joined(list(self.images.values()))
        return images, fingerprints(images)


def splits_to_score(splits: Collection[str]) -> list[str]:
    return ["test"] if "test" in splits else [split for split in SPLITS if split in splits]
