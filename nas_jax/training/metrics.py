"""How well a network labels held-out images, in all and class by class."""

from typing import NamedTuple

import numpy as np

from nas_jax.data import Dataset

FEWEST_TO_MISS = 3  # held-out images of a class; with fewer, missing them all may be chance
SHARPENINGS = np.geomspace(0.25, 4, 13, dtype=np.float32)


class Metrics(NamedTuple):
    """The balanced figures give each class the same weight."""

    loss: float
    accuracy: float
    balanced_loss: float  # at its best temperature, so that label smoothing costs nothing
    balanced_accuracy: float
    ignored_classes: int  # that are rare, and never predicted


def sample(data: Dataset, rows: np.ndarray, most: int | None) -> np.ndarray:
    """About `most` of the rows, from each class alike, so that rare ones are all there."""
    if most is None or len(rows) <= most:
        return rows
    shuffled = np.random.default_rng(0).permutation(rows)
    grouped = shuffled[np.argsort(data.labels[shuffled], kind="stable")]
    labels = data.labels[grouped]
    places = np.arange(len(rows)) - np.searchsorted(labels, labels)
    return np.sort(grouped[np.argsort(places, kind="stable")[: max(most, data.classes)]])


def measure(scores: np.ndarray, data: Dataset, rows: np.ndarray, whole: np.ndarray) -> Metrics:
    """From the log probabilities of `rows`, which stand for all the rows of `whole`."""
    labels, guesses = data.labels[rows], scores.argmax(1)
    counts, whole_counts, guessed = (
        np.bincount(x, minlength=data.classes) for x in (labels, data.labels[whole], guesses)
    )
    natural, even = whole_counts[labels] / counts[labels], 1 / counts[labels]
    own, is_right = scores[np.arange(len(rows)), labels].astype(float), guesses == labels

    def sharpened_loss(factor: float) -> float:
        best = scores.max(1, keepdims=True)
        totals = np.exp(factor * (scores - best)).sum(1)
        return float(np.average(np.log(totals) + factor * (best[:, 0] - own), weights=even))

    return Metrics(
        float(-np.average(own, weights=natural)),
        float(np.average(is_right, weights=natural)),
        min(map(sharpened_loss, SHARPENINGS)),
        float(np.average(is_right, weights=even)),
        int((data.rare_classes & (counts >= FEWEST_TO_MISS) & (guessed == 0)).sum()),
    )
