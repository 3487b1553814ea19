"""Convolution by dense transforms of whole axes. Maps are (height, width, batch, channels).

In that order, transforming either spatial axis is a product on a reshape and moves no data. This
takes the fewest products over channels, so it suits wide layers and large kernels.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from nas_jax.nn.bilinear import Bilinear, Edges
from nas_jax.nn.products import along, product

# Above this many numbers, the transformed maps and weights are better made a row at a time.
CACHED_VALUES = 2**23
STRIP = 14


def by_transforms(x: Array, kernel: Array, down: Bilinear, across: Bilinear) -> Array:
    batch, (inputs, outputs) = x.shape[2], kernel.shape[2:]
    rows, taps = along(0, down.inputs, x), along(0, down.taps, kernel)

    def convolve_row(row_and_taps: tuple[Array, Array]) -> Array:
        row, row_taps = row_and_taps
        spectrum = along(0, across.inputs, row).reshape(across.points, -1, inputs)
        mixed = product(spectrum, along(0, across.taps, row_taps))
        return along(0, across.outputs, mixed.reshape(across.products, batch, outputs))

    per_row = across.products * batch * (inputs + outputs) + 2 * across.points * inputs * outputs
    if down.products * per_row > CACHED_VALUES:
        # Recomputing a row's transforms in cache beats storing them for the backward pass.
        rows = lax.map(jax.checkpoint(convolve_row, prevent_cse=False), (rows, taps))
    else:
        spectrum = along(1, across.inputs, rows).reshape(down.points, across.points, -1, inputs)
        mixed = product(spectrum, along(1, across.taps, taps))
        rows = along(1, across.outputs, mixed.reshape(down.products, -1, batch, outputs))
    return along(0, down.outputs, rows)


def by_strips(
    convolve: Callable[[Array, Array, int, Edges], Array],
    axis: int,
    x: Array,
    kernel: Array,
    stride: int,
    padding: Edges,
) -> Array:
    """A dense transform's cost per pixel grows with the side, so a long one is cut up."""
    size, (before, after) = len(kernel), padding[axis]
    length = (x.shape[axis] + before + after - size) // stride + 1
    count = -(-length // -(-max(STRIP, 2 * size) // stride))
    outputs = -(-length // count)
    step, overlap = outputs * stride, size - stride

    # Each strip is one block of the padded map and the start of the next.
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = before, (count + 1) * step - before - x.shape[axis], 0
    padded = lax.pad(x, jnp.zeros((), x.dtype), widths)
    blocks = jnp.moveaxis(padded.reshape(*x.shape[:axis], -1, step, *x.shape[axis + 1 :]), axis, 0)
    starts = lax.slice_in_dim(blocks[1:], 0, max(overlap, 0), axis=axis + 1)
    strips = jnp.concatenate([blocks[:-1], starts], axis + 1)

    inner = ((0, 0), padding[1]) if axis == 0 else (padding[0], (0, 0))
    done = jnp.moveaxis(
        lax.map(lambda strip: convolve(strip, kernel, stride, inner), strips), 0, axis
    )
    joined = done.reshape(*done.shape[:axis], -1, *done.shape[axis + 2 :])
    return lax.slice_in_dim(joined, 0, length, axis=axis)
