"""The filters of a whitening stem, which come from the images and are never trained."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nas_jax.architecture import Layout
from nas_jax.data import Dataset
from nas_jax.data.pixels import scaled

SAMPLED_IMAGES, SAMPLED_PATCHES = 200, 100_000
FLOOR = 5e-4  # of variance, so that directions with none are not blown up


def whitening_filters(
    layout: Layout, data: Dataset, rows: np.ndarray, size: tuple[int, int]
) -> dict[str, np.ndarray]:
    """By path. The patches' principal directions, largest first, each followed by its negative."""
    filters = {}
    for path, weight in layout.weights.items():
        if weight.pattern == "whitening":
            values, vectors = np.linalg.eigh(_covariance(data, rows, size, weight.shape[0]))
            directions = (vectors / np.sqrt(values.clip(0) + FLOOR)[None])[:, ::-1]
            pairs = np.stack([directions, -directions], -1).reshape(len(values), -1)
            columns = np.arange(weight.shape[-1]) % pairs.shape[1]
            filters[path] = pairs[:, columns].reshape(weight.shape).astype(np.float32)
    return filters


def _covariance(data: Dataset, rows: np.ndarray, size: tuple[int, int], side: int) -> np.ndarray:
    count = min(SAMPLED_IMAGES, math.ceil(SAMPLED_PATCHES / math.prod(size)), len(rows))
    chosen = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
    mean, deviation = data.scale.moments
    images = (np.stack([scaled(data.images[row], size) for row in chosen]) - mean) / deviation
    images = np.pad(images, [(0, 0), *((0, max(side - n, 0)) for n in size), (0, 0)])
    windows = sliding_window_view(images, (side, side), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
    step = max(math.isqrt(math.prod(size) // SAMPLED_PATCHES), 1)  # of a very large image
    patches = windows[:, ::step, ::step].reshape(-1, side * side * images.shape[-1]).astype(float)
    covariance: np.ndarray = patches.T @ patches / len(patches)
    return covariance
