"""What the test split shows beyond its accuracy. It is stored, so that a report needs no data."""

import io
import math
from collections import Counter

import msgspec
import numpy as np
from PIL import Image

from nas_jax.data import Dataset
from nas_jax.runs.messages import Tested

MOST_MISTAKES, PICTURE_SIDE = 18, 128
Z = 1.959964  # of a 95% interval


class Mistake(msgspec.Struct, frozen=True):
    image: str
    label: int
    guess: int
    probability: float
    png: bytes


class Details(msgspec.Struct, frozen=True):
    """`test_details.json`."""

    weights_digest: str
    confusion: list[tuple[int, int, int]]  # the true class, the guess, and a count that is not 0
    mean_probability: float  # of the guesses
    mistakes: list[Mistake]  # the most confident


def details_of(tested: Tested, data: Dataset, weights_digest: str) -> Details:
    labels, chances = data.labels[data.test].tolist(), np.array(tested.probabilities)
    wrong = np.flatnonzero(np.array(tested.guesses) != labels)
    mistakes = []
    for place in wrong[np.argsort(-chances[wrong], kind="stable")[:MOST_MISTAKES]]:
        row = data.test[place]
        name = data.names[row] if data.names else f"image {row}"
        picture = _png(data.images[row], data.scale.highest_peak)
        guess, chance = tested.guesses[place], tested.probabilities[place]
        mistakes.append(Mistake(name, labels[place], guess, chance, picture))
    pairs = Counter(zip(labels, tested.guesses, strict=True))
    confusion = sorted((*pair, count) for pair, count in pairs.items())
    return Details(weights_digest, confusion, float(chances.mean()), mistakes)


def interval_of(tested: Tested, data: Dataset) -> tuple[float, float]:
    """A group's images, or an image's copies, count for as many as their agreement allows."""
    units = (data.fingerprints if data.groups is None else data.groups)[data.test]
    is_right = np.array(tested.guesses) == data.labels[data.test]
    accuracy, count = float(is_right.mean()), len(is_right)
    residuals = np.bincount(np.unique(units, return_inverse=True)[1], is_right - accuracy)
    if (groups := len(residuals)) == 1 or accuracy in (0, 1):
        return wilson_interval(accuracy, groups)
    variance = max(float(np.square(residuals).sum()), 1e-30) / count**2 * groups / (groups - 1)
    effective = min(is_right.var() / variance, count)
    if groups < count:  # Korn and Graubard's allowance for a variance from few groups
        from scipy.special import stdtrit

        effective *= (Z / stdtrit(groups - 1, 0.975)) ** 2
    return wilson_interval(accuracy, max(effective, groups))


def wilson_interval(accuracy: float, count: float) -> tuple[float, float]:
    spread = Z * math.sqrt(count * accuracy * (1 - accuracy) + Z**2 / 4)
    low, high = ((count * accuracy + Z**2 / 2 + x) / (count + Z**2) for x in (-spread, spread))
    return abs(round(float(low), 6)), round(float(high), 6)


def _png(image: np.ndarray, peak: float) -> bytes:
    values = image.astype(np.float32)
    values = values if values.shape[2] == 3 else values.mean(2)
    black = min(values.min(), 0)
    shown = np.clip((values - black) / ((peak - black) or 1), 0, 1) * 255
    picture, output = Image.fromarray(shown.round().astype(np.uint8)), io.BytesIO()
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    picture.save(output, "PNG")
    return output.getvalue()
