"""Joins arrays, and takes them apart again without adding to what is compiled."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nas_jax.nn.products import apart


@jax.custom_vjp
def stack(arrays: list[Array]) -> Array:
    return jnp.stack(arrays)


def unstack(stacked: Array) -> list[Array]:
    return cut(stacked.ravel(), [stacked.shape[1:]] * len(stacked))


def cut(flat: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    """The places are hidden from XLA, which then compiles one update for each shape, not array."""
    sizes = list(map(math.prod, shapes))
    starts = (apart(jnp.asarray(start, np.uint32)) for start in np.cumsum([0, *sizes[:-1]]))
    return [
        lax.dynamic_slice_in_dim(flat, start, size).reshape(shape)
        for start, size, shape in zip(starts, sizes, shapes, strict=True)
    ]


stack.defvjp(lambda arrays: (jnp.stack(arrays), None), lambda _, gradient: (unstack(gradient),))
