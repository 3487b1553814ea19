"""Batch normalisation in training, with one hand-written gradient for it and a following ReLU."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4, 5))
def normalize_batch(
    x: Array, scale: Array, bias: Array, epsilon: float, relu: bool, device_axis: str | None
) -> tuple[Array, Array, Array]:
    """Returns the output, and the mean and variance over the batches of all devices.

    The statistics carry no gradient of their own: they are for the running averages.
    """
    return _forward(x, scale, bias, epsilon, relu, device_axis)[0]


def normalize(
    x: Array, scale: Array, bias: Array, mean: Array, variance: Array, epsilon: float, relu: bool
) -> Array:
    rows = _rows(x, scale)
    y = (rows - mean[None]) * (scale * lax.rsqrt(variance + epsilon))[None] + bias[None]
    return (jnp.maximum(y, 0) if relu else y).reshape(x.shape).astype(x.dtype)


def _rows(x: Array, like: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).astype(like.dtype)


def _forward(
    x: Array, scale: Array, bias: Array, epsilon: float, relu: bool, device_axis: str | None
) -> tuple[tuple[Array, Array, Array], tuple[Array, ...]]:
    rows = _rows(x, scale)
    mean = rows.mean(0)
    variance = jnp.square(rows - mean[None]).mean(0)
    if device_axis:
        means, variances = lax.all_gather(jnp.stack([mean, variance]), device_axis, axis=1)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0)
    y = normalize(x, scale, bias, mean, variance, epsilon, relu)
    return (y, mean, variance), (x, scale, bias, mean, variance)


def _backward(
    epsilon: float,
    relu: bool,
    device_axis: str | None,
    saved: tuple[Array, ...],
    gradients: tuple[Array, Array, Array],
) -> tuple[Array, Array, Array]:
    x, scale, bias, mean, variance = saved
    inverse = lax.rsqrt(variance + epsilon)
    gradient, centred = _rows(gradients[0], scale), _rows(x, scale) - mean[None]
    if relu:
        gradient = jnp.where(centred * (scale * inverse)[None] + bias[None] > 0, gradient, 0)
    to_bias, to_scale = gradient.sum(0), (gradient * centred).sum(0) * inverse
    means = jnp.stack([to_bias, to_scale * inverse]) / len(gradient)
    if device_axis:
        means = lax.pmean(means, device_axis)
    to_x = (gradient - means[:1] - centred * means[1:]) * (scale * inverse)[None]
    return to_x.reshape(x.shape).astype(x.dtype), to_scale, to_bias


normalize_batch.defvjp(_forward, _backward)
