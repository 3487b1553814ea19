"""A network's weights: how they start, and their flat form for storage."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from nas_jax.architecture import Layout, Weight

Variables = dict[str, dict[str, Any]]
"""Flax's collections, `params` and `batch_stats`, each keyed by path."""


def collection_of(weight: Weight) -> str:
    return "params" if weight.trained else "batch_stats"


def sample(weight: Weight, source: np.random.Generator | jax.Array) -> Any:
    """Draws from a NumPy generator or from a JAX key."""
    noise: Any
    is_normal = weight.noise == "normal"
    if isinstance(source, np.random.Generator):
        noise = (source.standard_normal if is_normal else source.random)(weight.shape, np.float32)
    else:
        draw = jax.random.normal if is_normal else jax.random.uniform
        noise = draw(source, weight.shape, np.float32)
    drawn = weight.constant + weight.spread * (noise if is_normal else 2 * noise - 1)
    if weight.pattern != "identity":
        return drawn
    # As many filters as there are inputs pass one on, and the rest are drawn.
    identity, centre = np.zeros(weight.shape, np.float32), (weight.shape[0] - 1) // 2
    np.fill_diagonal(identity[centre, centre], 1)
    return identity + drawn * ~identity.any((0, 1, 2), keepdims=True)


def initial_weights(layout: Layout, seed: int, given: Mapping[str, Any] | None = None) -> Variables:
    """Drawn in NumPy, since compiling `Network.init` would take longer than many trials."""
    rng, given = np.random.default_rng(seed), given or {}
    missing = {path: weight for path, weight in layout.weights.items() if path not in given}
    return nest(layout, {**given, **{path: sample(x, rng) for path, x in missing.items()}})


def nest(layout: Layout, arrays: Mapping[str, Any]) -> Variables:
    variables: Variables = {"params": {}, "batch_stats": {}}
    for path, weight in layout.weights.items():
        variables[collection_of(weight)][path] = arrays[path]
    return variables


def flatten(variables: Variables) -> dict[str, np.ndarray]:
    """Contiguous host arrays by path, as safetensors needs them."""
    return {
        path: np.ascontiguousarray(array)
        for collection in variables.values()
        for path, array in collection.items()
    }
