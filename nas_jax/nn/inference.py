"""From raw pixels to class probabilities. Validation, testing and prediction all come here."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nas_jax.architecture import Architecture
from nas_jax.nn.compiling import compiler_options, host_threads
from nas_jax.nn.forward import logits
from nas_jax.nn.weights import Variables

BATCHES_PER_CALL = 32  # a call's scratch memory is new, and takes time to touch
MOST_THREADS = 16  # each has scratch memory of its own

Moments = tuple[np.ndarray, np.ndarray]
"""The mean and the deviation of each channel."""


def standardize(pixels: Array, moments: Moments) -> Array:
    mean, deviation = (moment.reshape(1, 1, 1, -1) for moment in moments)
    return (pixels.astype(np.float32) - mean) / deviation


def log_probabilities(
    architecture: Architecture,
    variables: Variables,
    moments: Moments,
    images: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Scores `images[rows]` in float32.

    Every batch is padded to one size, so one program serves all and an image's result does not
    depend on the others.
    """
    classes = variables["params"]["head.kernel"].shape[-1]
    pixels_per_batch = 2**15 if jax.default_backend() == "cpu" else 2**17
    size = int(np.clip(pixels_per_batch // math.prod(images.shape[1:3]), 4, pixels_per_batch >> 10))
    program, threads = _program(architecture, classes), min(host_threads(), MOST_THREADS)
    weights = jax.device_put(variables["params"] | variables["batch_stats"])

    def score(batches: np.ndarray) -> np.ndarray:
        pixels = np.zeros((BATCHES_PER_CALL, size, *images.shape[1:]), images.dtype)
        pixels[: len(batches)] = images[batches]
        return np.asarray(program(weights, moments, pixels, np.uint32(len(batches))))[
            : len(batches)
        ]

    batches = np.resize(rows, (math.ceil(len(rows) / size), size))
    calls = min(threads * math.ceil(len(batches) / (threads * BATCHES_PER_CALL)), len(batches))
    score(batches[:0])  # compiles, which each thread would otherwise do for itself
    # Whole batches side by side use the cores better than XLA's dividing of each operation.
    with ThreadPoolExecutor(threads) as pool:
        scores = list(pool.map(score, np.array_split(batches, max(calls, 1))))
    return np.concatenate(scores).reshape(-1, classes)[: len(rows)]


@functools.lru_cache(maxsize=2)
def _program(architecture: Architecture, classes: int) -> Callable[..., Array]:
    def score(weights: dict[str, Array], moments: Moments, pixels: Array, count: Array) -> Array:
        def one_batch(index: Array, scores: Array) -> Array:
            found, _ = logits(architecture, classes, weights, standardize(pixels[index], moments))
            return lax.dynamic_update_index_in_dim(scores, jax.nn.log_softmax(found), index, 0)

        empty = jnp.zeros((*pixels.shape[:2], classes), np.float32)
        scores: Array = lax.fori_loop(np.uint32(0), count, one_batch, empty)
        return scores

    return jax.jit(score, compiler_options=compiler_options(host_threads()))
