"""The order in which a training sees its images."""

import functools

import numpy as np


def stream(count: int, seed: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Places `start` to `stop` of an endless run of shuffled epochs over `count` images.

    Returns each place's image and its noise. Batches run on across the end of an epoch, so every
    batch is full, no image is dropped, and a resume needs only the step.
    """
    places = np.arange(start, stop)
    images, noise = np.empty(len(places), np.int64), np.empty(len(places), np.uint32)
    for epoch in range(start // count, -(-stop // count)):
        inside = slice(max(epoch * count - start, 0), (epoch + 1) * count - start)
        order, epoch_noise = _epoch(count, seed, epoch)
        images[inside] = order[places[inside] % count]
        noise[inside] = epoch_noise[places[inside] % count]
    return images, noise


@functools.lru_cache(maxsize=16)
def _epoch(count: int, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, epoch, 1])
    return rng.permutation(count), rng.integers(2**32, size=count, dtype=np.uint32)
