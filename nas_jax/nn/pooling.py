"""Pools. Maps are (height, width, batch, channels)."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nas_jax.nn.bilinear import Edges
from nas_jax.nn.convolution import windows
from nas_jax.nn.products import along, apart

LARGEST_AT_ONCE = 3  # a larger maximum goes one axis at a time
Pair = tuple[int, int]


def average_pool(x: Array, kernel: int, stride: int, padding: Edges) -> Array:
    def averages(axis: int) -> np.ndarray:
        size, (before, after) = x.shape[axis], padding[axis]
        starts = np.arange(-before, size + after - kernel + 1, stride)[:, None]
        inside = (starts <= np.arange(size)) & (np.arange(size) < starts + kernel)
        return inside / inside.sum(1, keepdims=True)

    return apart(along(1, averages(1), along(0, averages(0), apart(x))))


def max_pool(x: Array, kernel: int, stride: int, padding: Edges) -> Array:
    """Among equal values the gradient goes to the first in reading order, as in PyTorch."""
    if any(map(any, padding)):
        x = apart(jnp.pad(x, (*padding, (0, 0), (0, 0)), constant_values=-jnp.inf))
    if kernel <= LARGEST_AT_ONCE:
        return _maximum(x, x.shape[:2], (kernel, kernel), (stride, stride))
    x = _maximum(x, x.shape[:2], (1, kernel), (1, stride))
    return _maximum(x, x.shape[:2], (kernel, 1), (stride, 1))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _maximum(x: Array, sides: Pair, kernel: Pair, stride: Pair) -> Array:
    return _forward(x, sides, kernel, stride)[0]


def _forward(x: Array, sides: Pair, kernel: Pair, stride: Pair) -> tuple[Array, Array]:
    rows = windows(x, 0, kernel[0], stride[0])
    best, *others = (tap for row in rows for tap in windows(row, 1, kernel[1], stride[1]))
    place = jnp.zeros(best.shape, np.int32)
    for offset, other in enumerate(others, 1):
        place = jnp.where(other > best, offset, place)
        best = jnp.maximum(best, other)
    return apart(best), apart(place.astype(np.min_scalar_type(len(others) + 1)))


def _backward(
    sides: Pair, kernel: Pair, stride: Pair, place: Array, gradient: Array
) -> tuple[Array]:
    # The input is cut into blocks of `stride`; window i covers the blocks from i onwards.
    blocks = [-(-side // step) for side, step in zip(sides, stride, strict=True)]
    reach = [(size - 1) // step for size, step in zip(kernel, stride, strict=True)]
    shape = blocks[0], stride[0], blocks[1], stride[1], place[0, 0].size

    def padded(values: Array) -> Array:
        widths = [(reach[i], blocks[i] - values.shape[i]) for i in (0, 1)]
        flat = apart(values).reshape(*values.shape[:2], -1)
        return apart(jnp.pad(flat, (*widths, (0, 0)))) if any(map(any, widths)) else flat

    def term(places: Array, gradients: Array, down: int, across: int) -> Array:
        row, column = np.ogrid[: stride[0], : stride[1]]
        row, column = row + down * stride[0], column + across * stride[1]
        inside = (row < kernel[0]) & (column < kernel[1])
        own = np.where(inside, row * kernel[1] + column, kernel[0] * kernel[1])
        top, left = reach[0] - down, reach[1] - across
        chosen, values = (
            lax.broadcast_in_dim(
                v[top : top + blocks[0], left : left + blocks[1]], shape, (0, 2, 4)
            )
            for v in (places, gradients)
        )
        is_own = chosen == lax.broadcast_in_dim(own.astype(places.dtype), shape, (1, 3))
        return jnp.where(is_own, values, 0)

    both = padded(place), padded(gradient)
    shifts = itertools.product(range(reach[0] + 1), range(reach[1] + 1))
    total = apart(functools.reduce(jnp.add, (term(*both, *shift) for shift in shifts)))
    total = total.reshape(blocks[0] * stride[0], blocks[1] * stride[1], *gradient.shape[2:])
    return (total[: sides[0], : sides[1]],)


_maximum.defvjp(_forward, _backward)
