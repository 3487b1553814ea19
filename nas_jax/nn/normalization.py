"""Batch normalisation, in two halves. Their gradients are by hand, so that only `x` is kept."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from nas_jax.nn.products import apart


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def moments(x: Array, device_axis: str | None) -> tuple[Array, Array]:
    """Each channel's mean and variance over the batches of all devices, in at least float32."""
    return _moments(x, device_axis)[0]


def _moments(x: Array, device_axis: str | None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    wide, count = _widened(x), x.size // x.shape[-1]
    mean = _total(wide) / count
    variance = _total(jnp.square(wide - _spread(apart(mean), x))) / count
    if device_axis:
        means, variances = lax.all_gather(jnp.stack([mean, variance]), device_axis, axis=1)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0)
    return (mean, variance), (x, mean)


def _moments_gradient(
    device_axis: str | None, saved: tuple[Array, Array], gradients: tuple[Array, Array]
) -> tuple[Array]:
    (x, mean), (to_mean, to_variance) = saved, gradients
    factors = jnp.stack([to_mean, 2 * to_variance]) * (x.shape[-1] / x.size)
    shift, slope = apart(lax.pmean(factors, device_axis) if device_axis else factors)
    return (
        (_spread(shift, x) + _spread(slope, x) * (_widened(x) - _spread(mean, x))).astype(x.dtype),
    )


moments.defvjp(_moments, _moments_gradient)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def normalize(x: Array, mean: Array, gain: Array, bias: Array, relu: bool) -> Array:
    return _normalize(x, mean, gain, bias, relu)[0]


def _normalize(
    x: Array, mean: Array, gain: Array, bias: Array, relu: bool
) -> tuple[Array, tuple[Array, ...]]:
    gain = apart(gain)
    y = (_widened(x) - _spread(mean, x)) * _spread(gain, x) + _spread(bias, x)
    return (jnp.maximum(y, 0) if relu else y).astype(x.dtype), (x, mean, gain, bias)


def _normalize_gradients(
    relu: bool, saved: tuple[Array, ...], gradient: Array
) -> tuple[Array, Array, Array, Array]:
    x, mean, gain, bias = saved
    # Each use has its own copy of the mean, or XLA would store the centred values to share them.
    first, second = lax.optimization_barrier((mean, mean))
    gradient = gradient.astype(gain.dtype)
    if relu:
        is_open = (_widened(x) - _spread(first, x)) * _spread(gain, x) + _spread(bias, x) > 0
        gradient = apart(jnp.where(is_open, gradient, 0))
    to_bias, to_gain = _total(gradient), _total(gradient * (_widened(x) - _spread(second, x)))
    return (gradient * _spread(gain, x)).astype(x.dtype), -to_bias * gain, to_gain, to_bias


normalize.defvjp(_normalize, _normalize_gradients)


def _widened(x: Array) -> Array:
    return x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x


def _spread(channels: Array, x: Array) -> Array:
    return lax.broadcast(channels, x.shape[:-1])


def _total(x: Array) -> Array:
    return lax.reduce_sum(x, range(x.ndim - 1))
