"""The order in which a training sees its images."""

import functools

import numpy as np


class Stream:
    """An endless run of shuffled epochs over `count` images, which `weights` may repeat or skip.

    Batches run on across the end of an epoch, so every batch is full, no image is dropped, and a
    resume needs only the step.
    """

    def __init__(self, count: int, seed: int, weights: np.ndarray | None = None) -> None:
        self._count, self._seed = count, seed
        self._bounds = None if weights is None else weights.cumsum() * (count / weights.sum())
        self._sides = np.random.default_rng([seed, 0, 2]).integers(2, size=count, dtype=np.uint32)
        self._epoch = functools.lru_cache(maxsize=2)(self._draw_epoch)

    def between(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Each place's image and its noise, whose lowest bit alternates for an image by epoch."""
        count, places = self._count, np.arange(start, stop)
        images, noise = np.empty(len(places), np.int64), np.empty(len(places), np.uint32)
        for epoch in range(start // count, -(-stop // count)):
            inside = slice(max(epoch * count - start, 0), (epoch + 1) * count - start)
            order, epoch_noise = self._epoch(epoch)
            images[inside] = order[places[inside] % count]
            noise[inside] = epoch_noise[places[inside] % count]
        return images, noise

    def _draw_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self._seed, epoch, 1])
        order = rng.permutation(self._count)
        noise = rng.integers(2**32, size=self._count, dtype=np.uint32)
        noise = noise & ~np.uint32(1) | self._sides[order] ^ np.uint32(epoch % 2)
        if self._bounds is not None:  # evenly spaced draws, so each image gets nearly its due
            order = np.searchsorted(self._bounds[:-1], order + rng.random())
        return order, noise
