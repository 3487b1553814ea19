"""From raw pixels to class probabilities. Validation, testing and prediction all come here."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nas_jax.architecture import Architecture, Shape, lay_out
from nas_jax.nn.compiling import KEPT_PROGRAMS, compiler_options, host_threads
from nas_jax.nn.engines import EngineName
from nas_jax.nn.forward import logits
from nas_jax.nn.weights import Variables

BATCHES_PER_CALL = 32  # a call's scratch memory is new, and takes time to touch
VALUES_PER_CALL = 2**24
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
    images: Any,
    rows: np.ndarray,
) -> np.ndarray:
    """Scores `images[rows]` in float32. With no rows, it only compiles the usual program.

    Every batch is padded to one size, so one program serves any number of images.
    """
    classes = variables["params"]["head.kernel"].shape[-1]
    is_cpu = jax.default_backend() == "cpu"
    size = _batch_size(architecture, images.shape[1:], classes, 2**15 if is_cpu else 2**17)
    per_call = min(
        max(VALUES_PER_CALL // (size * math.prod(images.shape[1:])), 1), BATCHES_PER_CALL
    )
    weights = jax.device_put(variables["params"] | variables["batch_stats"])
    if is_cpu and 0 < len(rows) <= size // 4:  # the time would all go to compiling
        single = _single_program(architecture, classes)
        return np.concatenate([single(weights, moments, images[row][None]) for row in rows])

    program, threads = _program(architecture, classes), min(host_threads(), MOST_THREADS)

    def score(batches: np.ndarray) -> np.ndarray:
        pixels = np.zeros((per_call, size, *images.shape[1:]), images.dtype)
        pixels[: len(batches)] = images[batches]
        scores = program(weights, moments, pixels, np.uint32(len(batches)))
        return np.asarray(scores)[: len(batches)]

    batches = np.resize(rows, (math.ceil(len(rows) / size), size))
    calls = min(threads * math.ceil(len(batches) / (threads * per_call)), len(batches))
    score(batches[:0])  # compiles, which each thread would otherwise do for itself
    # Whole batches side by side use the cores better than XLA's dividing of each operation.
    with ThreadPoolExecutor(threads) as pool:
        scores = list(pool.map(score, np.array_split(batches, max(calls, 1))))
    return np.concatenate(scores).reshape(-1, classes)[: len(rows)]


@functools.lru_cache(maxsize=KEPT_PROGRAMS)
def _batch_size(architecture: Architecture, shape: Shape, classes: int, pixels: int) -> int:
    """Few enough images to stay in the cache, but enough to repay a pass over the weights."""
    layout = lay_out(architecture, shape, classes)
    own = max(math.prod(shape[:2]), math.prod(architecture.working_size(shape)))
    repaying = 8 * layout.parameters // layout.activations
    return int(np.clip(max(pixels // own, repaying), 4, pixels >> 10))


def _scores(
    architecture: Architecture,
    classes: int,
    engine: EngineName | None,
    weights: dict[str, Array],
    moments: Moments,
    pixels: Array,
) -> Array:
    found, _ = logits(architecture, classes, weights, standardize(pixels, moments), engine=engine)
    return jax.nn.log_softmax(found)


@functools.lru_cache(maxsize=KEPT_PROGRAMS)
def _program(architecture: Architecture, classes: int) -> Callable[..., Array]:
    def score(weights: dict[str, Array], moments: Moments, pixels: Array, count: Array) -> Array:
        def one_batch(index: Array, scores: Array) -> Array:
            found = _scores(architecture, classes, None, weights, moments, pixels[index])
            return lax.dynamic_update_index_in_dim(scores, found, index, 0)

        empty = jnp.zeros((*pixels.shape[:2], classes), np.float32)
        scores: Array = lax.fori_loop(np.uint32(0), count, one_batch, empty)
        return scores

    return jax.jit(score, compiler_options=compiler_options(host_threads()))


@functools.lru_cache(maxsize=KEPT_PROGRAMS)
def _single_program(architecture: Architecture, classes: int) -> Callable[..., Array]:
    score = functools.partial(_scores, architecture, classes, "stock")
    return jax.jit(score, compiler_options={"xla_backend_optimization_level": 0})
