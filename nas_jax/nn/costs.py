"""Chooses a convolution's algorithm by counting, never by timing: one seed gives one result.

Costs are nanoseconds, forwards and back, fitted to random layers on one core. Only their
ratios matter, and those follow from the balance of arithmetic and memory that most CPUs share.
"""

import functools
import itertools
import math
from typing import NamedTuple

from nas_jax.nn.bilinear import REAL_POINTS, Bilinear, Edges, fourier, toom_cook

LONGEST_SIDE = 80  # that is transformed whole; a longer one costs what half this would
LONGEST_TILE = 8  # with its overlap; on both axes, a longer one loses too much precision
LANES = 16  # channels are multiplied in whole vectors

PRODUCT = 0.042  # of one channel by another
DENSE_TERM, DENSE_WEIGHT = 0.0285, 0.48
TILE_VALUE, TILE_TERM, TILE_WEIGHT = 0.07, 0.047, 0.82
TILE_COMPILING = 250_000  # their longer compiling, spread over a thousand steps


class Layer(NamedTuple):
    height: int
    width: int
    batch: int
    inputs: int
    outputs: int
    size: int
    stride: int
    padding: Edges

    def length(self, axis: int) -> int:
        """Of the output, before any stride."""
        return (self.height, self.width)[axis] + sum(self.padding[axis]) - self.size + 1


@functools.lru_cache(maxsize=1024)
def best_tile(layer: Layer) -> tuple[int, int] | None:
    """None if dense transforms are cheaper, or tiles cannot serve."""
    if layer.stride > 1 or max(map(max, layer.padding)) >= layer.size:
        return None
    sides = range(2, LONGEST_TILE - layer.size + 2)
    tiles = itertools.product(sides, sides)
    best = min(tiles, key=lambda tile: _tile_cost(layer, tile), default=None)
    height, width = (
        n if n <= LONGEST_SIDE else max(LONGEST_SIDE // 2, layer.size) for n in layer[:2]
    )
    part = layer._replace(height=height, width=width)
    dense = _dense_cost(part, *best_transforms(part)) * layer.height * layer.width / height / width
    return best if best and _tile_cost(layer, best) + TILE_COMPILING < dense else None


@functools.lru_cache(maxsize=1024)
def best_transforms(layer: Layer) -> tuple[Bilinear, Bilinear]:
    """A DFT down the height, and across the width a DFT or Winograd tiles."""
    size, stride, padding = layer.size, layer.stride, layer.padding
    down = fourier(layer.height, size, padding[0], stride, layer.length(0))
    forms = [fourier(layer.width, size, padding[1], stride, layer.length(1))]
    for tile in range(2, min(layer.length(1), len(REAL_POINTS) - size + 1) + 1):
        forms.append(toom_cook(layer.width, size, padding[1], stride, tile))
    return down, min(forms, key=lambda across: _dense_cost(layer, down, across))


def _tile_cost(layer: Layer, tile: tuple[int, int]) -> float:
    points = math.prod(side + layer.size - 1 for side in tile)
    count = layer.batch * points * math.prod(-(-layer.length(i) // tile[i]) for i in (0, 1))
    passes = (
        TILE_VALUE * (layer.inputs + layer.outputs) + TILE_TERM * math.prod(tile) * layer.inputs
    )
    return count * (_mixing(layer) + passes) + TILE_WEIGHT * points * layer.inputs * layer.outputs


def _dense_cost(layer: Layer, down: Bilinear, across: Bilinear) -> float:
    terms = layer.width * (layer.height + across.products) * (layer.inputs + layer.outputs)
    per_row = across.products * _mixing(layer) + DENSE_TERM * terms
    weights = DENSE_WEIGHT * across.points * layer.inputs * layer.outputs
    return down.points * (layer.batch * per_row + weights)


def _mixing(layer: Layer) -> float:
    return PRODUCT * math.prod(n + -n % LANES for n in (layer.inputs, layer.outputs))
