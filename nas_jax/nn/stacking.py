"""Stacks the weights of equal blocks, and takes their gradients apart again."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nas_jax.nn.products import apart


@jax.custom_vjp
def stack(arrays: list[Array]) -> Array:
    return jnp.stack(arrays)


def unstack(stacked: Array) -> list[Array]:
    """The places are hidden from XLA, which then compiles one update for all, and not one each."""
    places = (apart(jnp.asarray(place, np.uint32)) for place in range(len(stacked)))
    return [lax.dynamic_index_in_dim(stacked, place, keepdims=False) for place in places]


stack.defvjp(lambda arrays: (jnp.stack(arrays), None), lambda _, gradient: (unstack(gradient),))
