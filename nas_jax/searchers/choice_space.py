"""What the spaces of `auto` share: a list of layers, and named choices that hold the recipe."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from nas_jax.architecture import Recipe, Shape
from nas_jax.searchers.space import Item, Items, Kind, Point, Slots, Space

AUGMENTATIONS = ("colour", "cutout", "flip", "scale", "shift", "turn")


@dataclasses.dataclass(frozen=True)
class ChoiceSpace(Space):
    """A point is a list of blocks, and then one item for each of `names`."""

    shape: Shape
    names: tuple[str, ...]

    def point(self, blocks: Items, choices: Mapping[str, Any]) -> Point:
        """A choice is a kind's name or a number. An augmentation that is not named is off."""
        values = ((name, choices.get(name, 0)) for name in self.names)
        return blocks, *(
            (Item(value) if isinstance(value, str) else Item(name, (value,)),)
            for name, value in values
        )

    def choices(self, point: Point) -> dict[str, Any]:
        return {
            name: item.numbers[0] if item.numbers else item.kind
            for name, (item,) in zip(self.names, point[1:], strict=True)
        }

    def size_at(self, side: int) -> tuple[int, int]:
        return size_at(self.shape, side)


def size_at(shape: Shape, side: int) -> tuple[int, int]:
    """In the proportions of `shape`, with this longer side."""
    height, width = (max(round(n * side / max(shape[:2])), 1) for n in shape[:2])
    return height, width


def recipe_of(chosen: Mapping[str, Any], **others: Any) -> Recipe:
    return Recipe(
        chosen["optimizer"],
        chosen["rate"],
        chosen["batch_size"],
        chosen["weight_decay"],
        augmentation=tuple(name for name in AUGMENTATIONS if chosen[name]),  # type: ignore[misc]
        label_smoothing=chosen["label_smoothing"],
        **others,
    )


def slots_of(choices: Mapping[str, tuple[Any, ...]]) -> tuple[Slots, ...]:
    return tuple(
        Slots(tuple(map(Kind, values)) if isinstance(values[0], str) else (Kind(name, (values,)),))
        for name, values in choices.items()
    )
