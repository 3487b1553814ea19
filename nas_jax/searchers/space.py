"""What searchers see of a search space: lists of slots, and nothing about layers."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from nas_jax.architecture import Candidate

T = TypeVar("T")


class Item(NamedTuple):
    """What fills one slot: a kind, and a value from each of that kind's ranges."""

    kind: str
    numbers: tuple[int | float, ...] = ()


Items = tuple[Item, ...]
Point = tuple[Items, ...]
"""One tuple of items for each of the space's lists."""


class Kind(NamedTuple):
    """One choice for a slot. Each range lists the allowed values of one number, in order."""

    name: str
    ranges: tuple[Sequence[float], ...] = ()
    odds: float = 1.0

    def draw(self, rng: np.random.Generator) -> Item:
        return Item(self.name, tuple(pick(values, rng) for values in self.ranges))


class Slots(NamedTuple):
    """A list of slots. Lists of different lengths are compared from the side that `align` names."""

    kinds: tuple[Kind, ...]
    shortest: int = 1
    longest: int = 1
    align: Literal["left", "right"] = "left"

    def kind(self, name: str) -> Kind:
        return next(kind for kind in self.kinds if kind.name == name)

    def draw_item(self, rng: np.random.Generator) -> Item:
        return pick(self.kinds, rng, [kind.odds for kind in self.kinds]).draw(rng)


@dataclasses.dataclass(frozen=True)
class Space:
    """A subclass says what its points mean, and may narrow how they are drawn and repaired."""

    lists: tuple[Slots, ...]

    def __post_init__(self) -> None:
        def plain(kind: Kind) -> Kind:  # NumPy's numbers would end up in layers and recipes
            return kind._replace(
                ranges=tuple(
                    tuple(x.tolist()) if isinstance(x, np.ndarray) else x for x in kind.ranges
                )
            )

        lists = tuple(slots._replace(kinds=tuple(map(plain, slots.kinds))) for slots in self.lists)
        object.__setattr__(self, "lists", lists)

    def draw(self, rng: np.random.Generator) -> Point:
        point = tuple(
            tuple(
                slots.draw_item(rng) for _ in range(rng.integers(slots.shortest, slots.longest + 1))
            )
            for slots in self.lists
        )
        return self.repair(point, rng)

    def repair(self, point: Point, rng: np.random.Generator) -> Point:
        """Makes any mixture of points valid, and leaves a valid point as it is."""
        return tuple(
            items[: slots.longest]
            + tuple(slots.draw_item(rng) for _ in range(slots.shortest - len(items)))
            for slots, items in zip(self.lists, point, strict=True)
        )

    def candidate(self, point: Point) -> Candidate:
        raise NotImplementedError


def pick(options: Sequence[T], rng: np.random.Generator, odds: Sequence[float] | None = None) -> T:
    """Unlike `Generator.choice`, returns the option itself and not a NumPy copy."""
    chances = None if odds is None else np.divide(odds, sum(odds))
    return options[rng.choice(len(options), p=chances)]
