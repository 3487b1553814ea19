"""What prediction and evaluation give."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from nas_jax.files import csv_text


class Predictions(NamedTuple):
    class_names: tuple[str, ...]
    probabilities: np.ndarray  # (images, classes)
    images: Sequence[str | int]  # the files' names, or the arrays' rows

    @property
    def labels(self) -> list[str]:
        return [self.class_names[index] for index in self.probabilities.argmax(1)]

    def to_csv(self, header: bool = True) -> str:
        chances = (f"{chance:.6f}" for chance in self.probabilities.max(1))
        rows = zip(self.images, self.labels, chances, strict=True)
        return csv_text(("image", "label", "probability") * header, rows)


class Evaluation(msgspec.Struct, frozen=True):
    """`confusion` has a row for each true class and a column for each predicted one."""

    accuracy: float
    images: int
    left_out: int
    classes: tuple[str, ...]
    confusion: list[list[int]]
