"""Convolution by small Winograd tiles on both axes, a piece at a time so that it stays in cache.

The transforms are a few multiply-adds a number, whatever the map's size, so this suits narrow
layers and large maps. Maps are (height, width, batch, channels), and the stride is one.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nas_jax.nn.bilinear import Bilinear, Edges, toom_cook
from nas_jax.nn.products import apart, turned

PIECE_VALUES = 2**17  # of a transformed piece, if it can be that small
FEWEST_TILES = 128  # in a piece; fewer would make poor use of the weights that they load

Tile = tuple[int, int]
"""The height and width of the outputs that are made together."""


class _Piece(NamedTuple):
    """One row of tiles of some images. Its height's transforms have the padding folded in."""

    first_image: Array
    first_read: Array
    first_written: Array
    inputs: Array
    outputs: Array


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def by_tiles(x: Array, kernel: Array, padding: Edges, tile: Tile) -> Array:
    """The padding must be less than the kernel's size."""
    return _convolve(x, kernel, padding, tile)[0]


def _forward(
    x: Array, kernel: Array, padding: Edges, tile: Tile
) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(x, kernel, padding, tile)[0], (x, kernel)


def _gradients(
    padding: Edges, tile: Tile, saved: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    # The input's gradient is a convolution too, and the kernel's shares its transform.
    x, kernel = saved
    reach, ((top, bottom), (left, right)) = len(kernel) - 1, padding
    opposite = (reach - top, reach - bottom), (reach - left, reach - right)
    return _convolve(gradient, kernel, opposite, tile, x)


by_tiles.defvjp(_forward, _gradients)


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)  # equal layers are traced once
def _convolve(
    source: Array, kernel: Array, padding: Edges, tile: Tile, x: Array | None = None
) -> tuple[Array, Array]:
    """Given the layer's input `x`, it runs backwards and also returns the kernel's gradient."""
    size, (height, width, batch, inputs), dtype = len(kernel), source.shape, source.dtype
    outputs, out_width = kernel.shape[3 if x is None else 2], width + sum(padding[1]) - size + 1
    down = toom_cook(height, size, padding[0], 1, tile[0])
    across = toom_cook(tile[1] + size - 1, size, (0, 0), 1, tile[1])
    columns, points = -(-out_width // tile[1]), down.points * across.points
    images = _images_per_piece(batch, columns, points * math.sqrt(inputs * outputs))
    to_points = np.kron(down.taps, across.taps)[:, :: 1 if x is None else -1].astype(dtype)
    weights = (to_points @ kernel.reshape(size**2, -1)).reshape(points, *kernel.shape[2:])

    def rows_of(values: Array, first: Array, count: int, image: Array) -> Array:
        flat, channels = values.reshape(*values.shape[:2], -1), values.shape[3]
        corner, shape = (first, np.int32(0), image * channels), (count, flat.shape[1])
        return lax.dynamic_slice(
            flat, corner, (*shape, images * channels), allow_negative_indices=False
        )

    def step(carried: tuple[Array, ...], piece: _Piece) -> tuple[tuple[Array, ...], None]:
        result, to_weights, padded, padded_x = carried
        rows = rows_of(source, piece.first_read, piece.inputs.shape[1], piece.first_image)
        # Written between standing zeros, since a pass that pads is not vectorised.
        half = _mix(piece.inputs, jnp.unstack(rows), 0)
        padded = apart(lax.dynamic_update_slice_in_dim(padded, half, padding[1][0], 1))
        blocks = padded.reshape(down.points, -1, tile[1], images * inputs)
        places = (divmod(place, tile[1]) for place in range(across.points))
        taps = [blocks[:, block : block + columns, place] for block, place in places]
        spectrum = apart(_mix(across.inputs, taps, 1)).reshape(points, -1, inputs)

        mixed = spectrum @ (weights if x is None else weights.mT)
        mixed = mixed.reshape(down.points, across.points, columns, -1)
        half = apart(_mix(across.outputs, jnp.unstack(mixed, axis=1), 2))
        half = half.reshape(down.points, columns * tile[1], -1)[:, :out_width]
        corner = piece.first_written, np.int32(0), piece.first_image * outputs
        result = lax.dynamic_update_slice(
            result, _mix(piece.outputs, jnp.unstack(half), 0), corner, allow_negative_indices=False
        )
        if x is not None:
            rows = rows_of(x, piece.first_written, len(piece.outputs), piece.first_image)
            if out_width % tile[1]:
                rows = padded_x = apart(lax.dynamic_update_slice_in_dim(padded_x, rows, 0, 1))
            to_tiles = jnp.einsum("ip,jq->pqij", piece.outputs, across.outputs.astype(dtype))
            seen = to_tiles.reshape(points, -1) @ _tiles_last(rows, tile[1], outputs)
            to_weights += seen.reshape(points, outputs, -1) @ spectrum
        return (result, to_weights, padded, padded_x), None

    padded_width = (columns - (1 - size) // tile[1]) * tile[1]
    start: tuple[Array, ...] = (
        lax.empty((len(down.outputs), out_width, batch * outputs), dtype),
        jnp.zeros_like(weights),
        jnp.zeros((down.points, padded_width, images * inputs), dtype),
        jnp.zeros((min(tile[0], len(down.outputs)), columns * tile[1], images * outputs), dtype),
    )
    pieces = _pieces(down, tile[0], padding[0][0], range(0, batch, images), dtype)
    (result, to_weights, *_), _ = lax.scan(step, start, pieces)
    to_kernel = to_points.T @ to_weights.reshape(points, -1)
    return result.reshape(*result.shape[:2], batch, outputs), to_kernel.reshape(kernel.shape)


def _mix(matrix: Array | np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """Multiplies the stacked parts by a small matrix, in one pass that also gathers them."""
    # Broadcast only implicitly, or a scan round this would store the constants at full size.
    shape = [-1 if i == axis else 1 for i in range(parts[0].ndim + 1)]
    terms = (
        lax.mul(column.astype(part.dtype).reshape(shape), lax.expand_dims(part, (axis,)))
        for column, part in zip(matrix.T, parts, strict=True)
    )
    return functools.reduce(lax.add, terms)


def _tiles_last(rows: Array, tile: int, channels: int) -> Array:
    """A row for each place in a tile, which runs over the channels and then over the tiles."""
    height, _, values = rows.shape
    places = rows.reshape(height, -1, tile, values).transpose(0, 2, 1, 3)
    places = apart(places.reshape(height * tile, -1, values))
    return apart(turned(places.reshape(height * tile, -1, channels))).reshape(height * tile, -1)


def _images_per_piece(batch: int, columns: int, tile_values: float) -> int:
    wanted = min(max(PIECE_VALUES / tile_values, FEWEST_TILES) / columns, batch)
    return next(n for n in range(math.ceil(wanted), batch + 1) if batch % n == 0)


def _pieces(down: Bilinear, tile: int, before: int, images: range, dtype: np.dtype) -> _Piece:
    height, out_height = down.inputs.shape[1], len(down.outputs)
    read, written = min(down.points, height), min(tile, out_height)
    inputs = down.inputs.reshape(down.points, -1, height).astype(dtype)
    outputs = down.outputs.reshape(out_height, down.points, -1).astype(dtype)
    pieces = []
    for image in images:
        # Upwards, since a last row of tiles that is cut short writes zeros over the one above.
        for row in reversed(range(inputs.shape[1])):
            top = min(max(row * tile - before, 0), height - read)
            out = min(row * tile, out_height - written)
            matrices = inputs[:, row, top : top + read], outputs[out : out + written, :, row]
            pieces.append((np.int32(image), np.int32(top), np.int32(out), *matrices))
    return _Piece(*(jnp.asarray(np.array(field)) for field in zip(*pieces, strict=True)))
