"""Dropout whose masks are a hash of each example's noise and each value's position.

JAX's own generator costs more than a convolution on a CPU. A hash also makes an example's mask
the same in every memory layout, and however the batch is spread over devices.
"""

import math
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Bits = TypeVar("Bits", Array, np.ndarray)


def dropout(x: Array, rate: ArrayLike, noise: Array, salt: int, batch_axis: int) -> Array:
    """`noise` holds one uint32 for each example, and `salt` sets this layer apart from others."""
    example_shape = tuple(1 if axis == batch_axis else size for axis, size in enumerate(x.shape))
    positions = jnp.arange(math.prod(example_shape), dtype=np.uint32).reshape(example_shape)
    keys = lax.broadcast_in_dim(scramble(noise ^ np.uint32(salt)), x.shape, (batch_axis,))
    threshold = jnp.asarray(rate * 2**24).astype(np.uint32)
    kept = scramble(keys + positions) >> 8 >= threshold
    return jnp.where(kept, x * jnp.asarray(1 / (1 - rate), x.dtype), 0)


def scramble(bits: Bits) -> Bits:
    """MurmurHash3's finaliser: each input bit flips each output bit half of the time."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
