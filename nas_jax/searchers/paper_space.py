"""The GSA paper's space of plain CNNs. Its lost limits are those of psoCNN's code."""

import dataclasses
import math

import numpy as np

from nas_jax.architecture import (
    Activation,
    Architecture,
    Candidate,
    Conv,
    Dense,
    Dropout,
    Norm,
    Part,
    Pool,
    Recipe,
    Sequence,
    Shape,
)
from nas_jax.searchers.space import Item, Items, Kind, Point, Slots, Space

MIN_DEPTH = 3


def pool_limit(shape: Shape) -> int:
    """The number of halvings that bring the shorter side to 4 or less."""
    return max(math.ceil(math.log2(min(shape[:2]) / 4)), 0)


def without_surplus_pools(features: Items, limit: int) -> Items:
    pools = [place for place, item in enumerate(features) if item.kind != "C"]
    return tuple(item for place, item in enumerate(features) if place not in pools[limit:])


@dataclasses.dataclass(frozen=True)
class PaperSpace(Space):
    """A point is a feature part of C, M and A layers, and a dense part of F layers."""

    shape: Shape
    max_depth: int  # counting the output layer
    dense_odds: float
    batch_norm: bool
    dropout: float

    def draw(self, rng: np.random.Generator) -> Point:
        feature_slots, dense_slots = self.lists
        features = [feature_slots.kind("C").draw(rng)]
        dense: list[Item] = []
        for _ in range(rng.integers(MIN_DEPTH, self.max_depth + 1) - 2):
            if dense or rng.random() < self.dense_odds:
                dense.append(dense_slots.draw_item(rng))
                continue
            item = feature_slots.draw_item(rng)
            is_full = sum(layer.kind != "C" for layer in features) == pool_limit(self.shape)
            features.append(feature_slots.kind("C").draw(rng) if is_full else item)
        return tuple(features), tuple(dense)

    def repair(self, point: Point, rng: np.random.Generator) -> Point:
        features, dense = without_surplus_pools(point[0], pool_limit(self.shape)), point[1]
        convolution, hidden = self.lists[0].kind("C"), self.max_depth - 1
        if not features or features[0].kind != "C":
            features = (convolution.draw(rng), *features)
        features = features[:hidden]
        dense = dense[: hidden - len(features)]
        if len(features) + len(dense) + 1 < MIN_DEPTH:
            features = (*features, convolution.draw(rng))
        return features, dense

    def candidate(self, point: Point) -> Candidate:
        layers = [layer for item in point[0] + point[1] for layer in self._layers(item)]
        if self.dropout:
            layers = [*layers[1:], Dropout(self.dropout)]  # not on the image, but before the output
        architecture = Architecture(Sequence(tuple(layers)))
        return Candidate(architecture, Recipe(schedule="constant"), (self.shape[0], self.shape[1]))

    def _layers(self, item: Item) -> list[Part]:
        if item.kind in "MA":
            return [Pool("max" if item.kind == "M" else "average")]
        width, bias = int(item.numbers[0]), not self.batch_norm
        layer = (
            Dense(width, bias) if item.kind == "F" else Conv(width, int(item.numbers[1]), bias=bias)
        )
        dropout = [Dropout(self.dropout)] if self.dropout else []
        return [*dropout, layer, *([Norm()] if self.batch_norm else []), Activation()]


def paper_space(
    shape: Shape,
    odds: tuple[float, float, float] = (0.6, 0.3, 0.1),
    max_depth: int = 20,
    max_maps: int = 256,
    max_kernel: int = 7,
    max_units: int = 300,
    batch_norm: bool = True,
    dropout: float = 0.5,
) -> PaperSpace:
    """`odds` are those of a convolution, a pool and a dense layer. The paper's own are equal."""
    convolution = Kind("C", (range(1, max_maps + 1), range(3, max_kernel + 1)), odds[0])
    pools = Kind("M", odds=odds[1] / 2), Kind("A", odds=odds[1] / 2)
    features = Slots((convolution, *pools), 1, max_depth - 1)
    dense = Slots((Kind("F", (range(1, max_units + 1),)),), 0, max_depth - 2, align="right")
    return PaperSpace((features, dense), shape, max_depth, odds[2] / sum(odds), batch_norm, dropout)
