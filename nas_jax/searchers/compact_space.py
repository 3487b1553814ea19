"""The space of GSA and its rivals: plain CNNs that all train quickly on a CPU.

A convolution's number is a base width, which doubles after each of the first two pools, so that
every layer costs about the same. Large images get a strided first layer.
"""

import dataclasses
import math

import numpy as np

from nas_jax.architecture import (
    Activation,
    Architecture,
    Candidate,
    Conv,
    Dense,
    Norm,
    Part,
    Pool,
    Recipe,
    Sequence,
    Shape,
)
from nas_jax.searchers.paper_space import pool_limit, without_surplus_pools
from nas_jax.searchers.space import Item, Kind, Point, Slots, Space

BASE_WIDTHS = (8, 16, 24, 32)
KERNELS = (3, 5)
UNITS = (64, 128, 256)
RATES = (2e-3, 4e-3, 8e-3)
BATCH_SIZE = 32  # on a CPU a short trial gets further, in equal time, than with 64
WARMUP_STEPS = 50  # with none, a short trial mostly measures who survives a high rate
MIN_CONVOLUTIONS, MAX_CONVOLUTIONS = 2, 6
MAX_RUN = 2  # of convolutions on one large map
MAX_GROWTH = 4
SMALL_SIDE, LARGEST_SIDE = 8, 40  # of the last map and of the first


@dataclasses.dataclass(frozen=True)
class CompactSpace(Space):
    """A point is a feature part, up to one dense layer, and a learning rate."""

    shape: Shape
    stride: int  # of the first layer
    min_pools: int
    max_pools: int

    def repair(self, point: Point, rng: np.random.Generator) -> Point:
        given, *others = point
        convolution = self.lists[0].kind("C")
        if not given or given[0].kind != "C":
            given = (convolution.draw(rng), *given)
        missing = MIN_CONVOLUTIONS - sum(item.kind == "C" for item in given)
        given += tuple(convolution.draw(rng) for _ in range(missing))

        features: list[Item] = []
        convolutions = run = 0
        for item in given:
            if item.kind != "C" and run:  # a pool straight after a pool is dropped
                features.append(item)
                run = 0
            elif item.kind == "C" and convolutions < MAX_CONVOLUTIONS:
                if run == MAX_RUN and len(features) - convolutions < self.min_pools:
                    features.append(Item("M"))
                    run = 0
                features.append(item)
                convolutions, run = convolutions + 1, run + 1
        features += [Item("M")] * (self.min_pools - (len(features) - convolutions))
        return super().repair(
            (without_surplus_pools(tuple(features), self.max_pools), *others), rng
        )

    def candidate(self, point: Point) -> Candidate:
        features, dense, (rate,) = point
        layers: list[Part] = []
        growth = 1
        for item in features:
            if item.kind != "C":
                layers.append(Pool("max" if item.kind == "M" else "average", kernel=2))
                growth = min(2 * growth, MAX_GROWTH)
                continue
            base, kernel = map(int, item.numbers)
            stride = 1 if layers else self.stride
            layers += Conv(base * growth, kernel + stride - 1, stride), Norm(), Activation()
        for item in dense:
            layers += Dense(int(item.numbers[0])), Norm(), Activation()
        recipe = Recipe(
            "adamw",
            rate.numbers[0],
            BATCH_SIZE,
            weight_decay=0.1,
            dropout=0.2,
            warmup_steps=WARMUP_STEPS,
        )
        return Candidate(
            Architecture(Sequence(tuple(layers))), recipe, (self.shape[0], self.shape[1])
        )


def first_stride(shape: Shape) -> int:
    return math.ceil(math.sqrt(shape[0] * shape[1]) / LARGEST_SIDE)


def compact_space(shape: Shape) -> CompactSpace:
    stride = first_stride(shape)
    first_map = tuple(-(-side // stride) for side in shape[:2])
    max_pools = pool_limit(first_map)
    halvings = math.ceil(math.log2(math.sqrt(math.prod(first_map)) / SMALL_SIDE))
    min_pools = min(max(halvings, 0), max_pools)
    kinds = Kind("C", (BASE_WIDTHS, KERNELS), 0.65), Kind("M", odds=0.25), Kind("A", odds=0.1)
    lists = (
        Slots(kinds, MIN_CONVOLUTIONS, MAX_CONVOLUTIONS + max_pools),
        Slots((Kind("F", (UNITS,)),), 0, 1, align="right"),
        Slots((Kind("rate", (RATES,)),)),
    )
    return CompactSpace(lists, shape, stride, min_pools, max_pools)
