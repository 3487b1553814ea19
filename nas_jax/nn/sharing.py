"""Gradients over devices that share a batch."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from nas_jax.nn.products import apart, turned
from nas_jax.nn.stacking import cut

FEWEST_ALONE = 2**17  # weights; for fewer, one more meeting of the devices costs more than a copy

Multiply = Callable[[Array, Array], Array]


def dense(multiply: Multiply, x: Array, kernel: Array, device_axis: str | None) -> Array:
    """For a large kernel the devices swap their few examples, and each finds the mean gradient."""
    if device_axis and _is_gathered(kernel, len(x), device_axis):
        return _gathering(multiply, device_axis, x, kernel)
    return multiply(x, kernel)


def averaged(gradients: dict[str, Array], examples: int, device_axis: str) -> dict[str, Array]:
    """Averages those that `dense` has not. Each device had so many examples."""
    own = {k: x for k, x in gradients.items() if not _is_gathered(x, examples, device_axis)}
    # CPU devices meet once for each array, so the small ones go as one.
    small = {path: own.pop(path) for path in list(own) if own[path].size < FEWEST_ALONE}
    if small:
        joined = lax.pmean(jnp.concatenate([apart(x).ravel() for x in small.values()]), device_axis)
        small = dict(zip(small, cut(joined, [x.shape for x in small.values()]), strict=True))
    return {**gradients, **lax.pmean(own, device_axis), **small}


def _is_gathered(kernel: Array, examples: int, device_axis: str) -> bool:
    # Each device then multiplies out the whole batch, which a small one makes cheap.
    is_small_batch = examples * lax.axis_size(device_axis) <= min(*kernel.shape, 128)
    return kernel.ndim == 2 and kernel.size >= FEWEST_ALONE and is_small_batch


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _gathering(multiply: Multiply, device_axis: str, x: Array, kernel: Array) -> Array:
    return multiply(x, kernel)


def _gradients(
    multiply: Multiply, device_axis: str, operands: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    x, kernel = operands
    own = jnp.concatenate([x, gradient / lax.axis_size(device_axis)], 1)
    inputs, gradients = jnp.split(lax.all_gather(own, device_axis, tiled=True), [len(kernel)], 1)
    return gradient @ kernel.T, turned(inputs) @ gradients


_gathering.defvjp(lambda multiply, _, x, kernel: (multiply(x, kernel), (x, kernel)), _gradients)
