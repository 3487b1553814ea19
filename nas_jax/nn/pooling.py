"""Pools. Maps are (height, width, batch, channels)."""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nas_jax.nn.bilinear import Edges
from nas_jax.nn.convolution import windows
from nas_jax.nn.products import along, apart

LARGEST_AT_ONCE = 3  # a larger maximum goes one axis at a time


class _Slide(NamedTuple):
    """How a window moves along one axis."""

    side: int
    kernel: int = 1
    stride: int = 1
    padding: tuple[int, int] = (0, 0)

    @property
    def blocks(self) -> int:
        """The input is cut into blocks of `stride` places."""
        return -(-self.side // self.stride)

    @property
    def shifts(self) -> range:
        """Block i lies in the windows i - shift."""
        before = self.padding[0]
        return range(-before // self.stride, (self.kernel - 1 - before) // self.stride + 1)


def average_pool(x: Array, kernel: int, stride: int, padding: Edges) -> Array:
    def averages(axis: int) -> np.ndarray:
        size, (before, after) = x.shape[axis], padding[axis]
        starts = np.arange(-before, size + after - kernel + 1, stride)[:, None]
        inside = (starts <= np.arange(size)) & (np.arange(size) < starts + kernel)
        return inside / inside.sum(1, keepdims=True)

    return apart(along(1, averages(1), along(0, averages(0), apart(x))))


def max_pool(x: Array, kernel: int, stride: int, padding: Edges) -> Array:
    """Among equal values the gradient goes to the first in reading order, as in PyTorch."""
    down, across = (_Slide(x.shape[axis], kernel, stride, padding[axis]) for axis in (0, 1))
    if kernel <= LARGEST_AT_ONCE:
        return _maximum(x, down, across)
    x = _maximum(x, _Slide(len(x)), across)
    return _maximum(x, down, _Slide(x.shape[1]))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _maximum(x: Array, down: _Slide, across: _Slide) -> Array:
    return _forward(x, down, across)[0]


def _forward(x: Array, down: _Slide, across: _Slide) -> tuple[Array, Array]:
    if any(down.padding + across.padding):
        widths = down.padding, across.padding, (0, 0), (0, 0)
        x = apart(jnp.pad(x, widths, constant_values=-jnp.inf))
    rows = windows(x, 0, down.kernel, down.stride)
    best, *others = (tap for row in rows for tap in windows(row, 1, across.kernel, across.stride))
    place = jnp.zeros(best.shape, np.int32)
    for offset, other in enumerate(others, 1):
        place = jnp.where(other > best, offset, place)
        best = jnp.maximum(best, other)
    return apart(best), apart(place.astype(np.min_scalar_type(len(others) + 1)))


def _backward(down: _Slide, across: _Slide, place: Array, gradient: Array) -> tuple[Array]:
    shape = down.blocks, down.stride, across.blocks, across.stride, place[0, 0].size

    def padded(values: Array) -> Array:
        widths = [
            (slide.shifts[-1], slide.blocks - count - slide.shifts[0], 0)
            for slide, count in zip((down, across), values.shape, strict=False)
        ]
        flat = apart(values).reshape(*values.shape[:2], -1)
        return apart(lax.pad(flat, np.zeros((), flat.dtype), [*widths, (0, 0, 0)]))

    def term(both: tuple[Array, Array], up: int, back: int) -> Array:
        """What each value gets from one of its windows."""
        row = np.arange(down.stride)[:, None] + down.padding[0] + up * down.stride
        column = np.arange(across.stride) + across.padding[0] + back * across.stride
        inside = (row >= 0) & (row < down.kernel) & (column >= 0) & (column < across.kernel)
        own = np.where(inside, row * across.kernel + column, down.kernel * across.kernel)
        top, left = down.shifts[-1] - up, across.shifts[-1] - back
        chosen, gradients = (
            lax.broadcast_in_dim(x[top:, left:][: down.blocks, : across.blocks], shape, (0, 2, 4))
            for x in both
        )
        is_own = chosen == own.astype(place.dtype)[None, :, None, :, None]
        return jnp.where(is_own, gradients, 0)

    both, shifts = (padded(place), padded(gradient)), itertools.product(down.shifts, across.shifts)
    total = apart(functools.reduce(jnp.add, (term(both, *shift) for shift in shifts)))
    total = total.reshape(down.blocks * down.stride, -1, *gradient.shape[2:])
    return (total[: down.side, : across.side],)


_maximum.defvjp(_forward, _backward)
