"""Convolution for CPUs, as matrix products. Maps are (height, width, batch, channels)."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from nas_jax.nn import costs
from nas_jax.nn.bilinear import Edges
from nas_jax.nn.products import apart, product, turned_product, widened
from nas_jax.nn.tiles import by_tiles
from nas_jax.nn.transforms import by_strips, by_transforms

# With this few input channels, copying out the patches is cheaper than any transform.
FEW_CHANNELS = 4
LARGE_STEM = 5  # a kernel's side


def convolve(x: Array, kernel: Array, stride: int, padding: Edges) -> Array:
    """Cross-correlates `x` with a (size, size, inputs, outputs) kernel."""
    # Fused with the reshapes in here, the layers around would be slowed by index arithmetic.
    return apart(_convolve(widened(apart(x)), widened(kernel), stride, padding)).astype(x.dtype)


def _convolve(x: Array, kernel: Array, stride: int, padding: Edges) -> Array:
    # On a map smaller than the kernel, its outer taps meet nothing but padding.
    reached = (
        side + sum(edges) - len(kernel) for side, edges in zip(x.shape, padding, strict=False)
    )
    idle = min(min(edges) - reach for edges, reach in zip(padding, reached, strict=True))
    if 0 < idle < len(kernel) / 2:
        (top, bottom), (left, right) = padding
        padding = (top - idle, bottom - idle), (left - idle, right - idle)
        kernel = apart(kernel[idle:-idle, idle:-idle])
    size, _, inputs, outputs = kernel.shape
    if inputs <= FEW_CHANNELS and size > 1:
        is_large = size >= LARGE_STEM and stride > 1
        return (_large_stem if is_large else _by_patches)(x, kernel, stride, padding)
    if size < 2 * stride:
        return _by_windows(x, kernel, stride, padding)
    height, width, batch, _ = x.shape
    layer = costs.Layer(height, width, batch, inputs, outputs, size, stride, padding)
    if tile := costs.best_tile(layer):
        return by_tiles(x, kernel, padding, tile)
    for axis in 0, 1:
        if x.shape[axis] > max(costs.LONGEST_SIDE, 6 * size, 2 * stride):
            return by_strips(_convolve, axis, x, kernel, stride, padding)
    return by_transforms(x, kernel, *costs.best_transforms(layer))


def windows(x: Array, axis: int, size: int, stride: int) -> list[Array]:
    """For each place in a sliding window, what it meets along one axis."""
    span = x.shape[axis] - size + 1
    return [lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(size)]


def _by_patches(x: Array, kernel: Array, stride: int, padding: Edges) -> Array:
    size = len(kernel)

    # Channels go first so that each copy is of whole batches.
    planes = jnp.pad(x.transpose(3, 0, 1, 2), ((0, 0), *padding, (0, 0)))
    # Unfused, this compiles 2 * size copies and not size ** 2.
    columns = apart(jnp.stack(windows(planes, 2, size, stride)))
    patches = jnp.stack(windows(columns, 2, size, stride))
    matrix = kernel.reshape(-1, kernel.shape[-1])
    planes = apart(apart(patches).reshape(len(matrix), -1))
    return turned_product(planes, matrix).reshape(*patches.shape[3:], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _large_stem(x: Array, kernel: Array, stride: int, padding: Edges) -> Array:
    """Where no gradient needs the patches, the stock convolution saves writing them out."""
    return apart(stock(apart(x.transpose(2, 0, 1, 3)), kernel, stride, padding)).transpose(
        1, 2, 0, 3
    )


_large_stem.defvjp(
    lambda x, kernel, stride, padding: jax.vjp(
        functools.partial(_by_patches, stride=stride, padding=padding), x, kernel
    ),
    lambda _, __, pull_back, gradient: pull_back(gradient),
)


def stock(x: Array, kernel: Array, stride: int, padding: Edges) -> Array:
    """XLA's own, of maps that are (batch, height, width, channels)."""
    order = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=order)


def _by_windows(x: Array, kernel: Array, stride: int, padding: Edges) -> Array:
    """For 1x1 and strided windows, which overlap too little for a transform to save anything."""
    size, reach = len(kernel), (len(kernel) - 1) // stride
    height, width = ((x.shape[i] + sum(padding[i]) - size) // stride + 1 for i in (0, 1))
    widths = [
        (before, (count + reach) * stride - side - before, 0)
        for side, (before, _), count in zip(x.shape, padding, (height, width), strict=False)
    ]
    padded = lax.pad(x, jnp.zeros((), x.dtype), [*widths, (0, 0, 0), (0, 0, 0)])
    # Cut into blocks, the map needs no strided slice, whose gradient is slow.
    blocks = padded.reshape(height + reach, stride, width + reach, stride, *x.shape[2:])
    offsets = [divmod(offset, stride) for offset in range(size)]
    taps = [blocks[i : i + height, a, j : j + width, b] for i, a in offsets for j, b in offsets]
    # As two plain matrices, the product has quicker gradients.
    matrix = kernel.reshape(-1, kernel.shape[-1])
    rows = apart(jnp.concatenate(taps, -1)).reshape(-1, len(matrix))
    return product(rows, matrix).reshape(height, width, x.shape[2], -1)
