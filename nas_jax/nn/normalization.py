"""Batch normalisation, in two halves, so that a max pool can come between them."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from nas_jax.nn.products import apart, widened


def moments(x: Array, device_axis: str | None) -> tuple[Array, Array]:
    """Each channel's mean and variance over the batches of all devices, in at least float32.

    The variance is from the mean square, as in Flax: centring first would take twice as long.
    """
    wide, count = widened(x), x.size // x.shape[-1]
    totals = apart(jnp.stack([_total(wide), _total(wide * wide)]))
    mean, square = (lax.pmean(totals, device_axis) if device_axis else totals) / count
    return mean, jnp.maximum(square - mean * mean, 0)


def normalize(x: Array, mean: Array, gain: Array, bias: Array, relu: bool) -> Array:
    return _rescale(x, apart(jnp.stack([gain, bias - mean * gain])), relu)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _rescale(x: Array, line: Array, relu: bool) -> Array:
    """The gradient is by hand, so that nothing but `x` is kept for it."""
    y = widened(x) * _spread(line[0], x) + _spread(line[1], x)
    return (jnp.maximum(y, 0) if relu else y).astype(x.dtype)


def _gradients(relu: bool, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (x, line), gradient = saved, widened(gradient)
    if relu:
        # From a copy of the line, or XLA would store the forward pass's values to use them again.
        gradient = apart(jnp.where(_rescale(widened(x), apart(line), False) > 0, gradient, 0))
    to_line = jnp.stack([_total(gradient * widened(x)), _total(gradient)])
    return (gradient * _spread(line[0], x)).astype(x.dtype), to_line


_rescale.defvjp(lambda x, line, relu: (_rescale(x, line, relu), (x, line)), _gradients)


def _spread(channels: Array, x: Array) -> Array:
    return lax.broadcast(channels, x.shape[:-1])


def _total(x: Array) -> Array:
    return lax.reduce_sum(x, range(x.ndim - 1))
