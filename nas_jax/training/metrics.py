"""How well a network labels held-out images, in all and class by class."""

import math

import numpy as np

from nas_jax.data import Dataset
from nas_jax.nn.temperature import best_temperature, loss_at

FEWEST_TO_MISS = 3  # held-out images of a class; with fewer, missing them all may be chance
RANKING_RANGE, CALIBRATION_RANGE = 4.0, 20.0  # of temperatures, either side of 1


def sample(data: Dataset, rows: np.ndarray, most: int | None) -> np.ndarray:
    """About `most` of the rows, from each class alike, so that rare ones are all there."""
    if most is None or len(rows) <= most:
        return rows
    shuffled = np.random.default_rng(0).permutation(rows)
    grouped = shuffled[np.argsort(data.labels[shuffled], kind="stable")]
    labels = data.labels[grouped]
    places = np.arange(len(rows)) - np.searchsorted(labels, labels)
    return np.sort(grouped[np.argsort(places, kind="stable")[: max(most, data.classes)]])


class Metrics:
    """From the log probabilities of `rows`, which stand for all the rows of `whole`.

    The balanced figures give each class the same weight.
    """

    def __init__(
        self, scores: np.ndarray, data: Dataset, rows: np.ndarray, whole: np.ndarray
    ) -> None:
        labels, self.scores, self.guesses = data.labels[rows], scores, scores.argmax(1)
        counts, whole_counts, guessed = (
            np.bincount(x, minlength=data.classes)
            for x in (labels, data.labels[whole], self.guesses)
        )
        self._natural, self._even = whole_counts[labels] / counts[labels], 1 / counts[labels]
        self._own = scores[np.arange(len(rows)), labels].astype(float)
        self.loss = float(-np.average(self._own, weights=self._natural))
        self.accuracy = float(np.average(self.guesses == labels, weights=self._natural))
        self.balanced_accuracy = float(np.average(self.guesses == labels, weights=self._even))
        is_ignored = data.rare_classes & (counts >= FEWEST_TO_MISS) & (guessed == 0)
        self.ignored_classes = int(is_ignored.sum())

    def balanced_loss(self) -> float:
        """At its best temperature, so that label smoothing costs nothing."""
        temperature = best_temperature(self.scores, self._own, self._even, RANKING_RANGE)
        return loss_at(temperature, self.scores, self._own, self._even)

    def temperature(self) -> float:
        """Labels are doubted as by Platt, or a small set with no mistake would teach certainty."""
        count, classes = self.scores.shape
        others = (self.scores.sum(1) - self._own) / (classes - 1)
        targets = self._own + (others - self._own) / (count + 2)
        found = best_temperature(self.scores, targets, self._natural, CALIBRATION_RANGE)
        return round(found, 4) if math.isfinite(self.loss) else 1.0
