"""Difference, velocity, update, crossover and mutation over lists of varying length."""

import enum
import math
from collections.abc import Sequence

import numpy as np

from nas_jax.searchers.space import Item, Items, Point, Slots, Space, pick


class Mark(enum.Enum):
    KEEP = 0
    DELETE = -1


Slot = Item | None
Change = Item | Mark


def align(slots: Slots, *lists: Items) -> list[tuple[Slot, ...]]:
    """Pads the lists to one length with empty slots."""
    length = max(map(len, lists))
    gaps = [(None,) * (length - len(items)) for items in lists]
    is_left = slots.align == "left"
    return [(*x, *gap) if is_left else (*gap, *x) for x, gap in zip(lists, gaps, strict=True)]


def difference(guide: Sequence[Slot], position: Sequence[Slot]) -> tuple[Change, ...]:
    """`guide - position`. Only kinds are compared.

    >>> difference([Item("C", (48,)), Item("A"), None], [Item("C", (32,)), Item("M"), Item("M")])
    (<Mark.KEEP: 0>, Item(kind='A', numbers=()), <Mark.DELETE: -1>)
    """
    return tuple(
        Mark.KEEP if (theirs and theirs.kind) == (ours and ours.kind) else theirs or Mark.DELETE
        for theirs, ours in zip(guide, position, strict=True)
    )


def velocity(
    to_global: Sequence[Change],
    to_own: Sequence[Change],
    draws: Sequence[float],
    global_pull: float,
) -> tuple[Change, ...]:
    """Each slot follows the global best if its draw is at most Cg, and its own best otherwise."""
    return tuple(
        first if draw <= global_pull else second
        for first, second, draw in zip(to_global, to_own, draws, strict=True)
    )


def update(position: Sequence[Slot], changes: Sequence[Change]) -> Items:
    """Applies a velocity and closes the gaps."""
    slots = (old if new is Mark.KEEP else new for old, new in zip(position, changes, strict=True))
    return tuple(slot for slot in slots if isinstance(slot, Item))


def approach(slots: Slots, item: Item, guide: Item, rng: np.random.Generator) -> Item:
    """Moves each number a random part of the way to the guide's, in steps of its range."""
    numbers = []
    for values, ours, theirs in zip(
        slots.kind(item.kind).ranges, item.numbers, guide.numbers, strict=True
    ):
        start, goal = values.index(ours), values.index(theirs)
        numbers.append(values[start + math.floor(rng.random() * (goal - start) + 0.5)])
    return Item(item.kind, tuple(numbers))


def crossover(space: Space, first: Point, second: Point, rng: np.random.Generator) -> Point:
    """Joins a non-empty prefix of one parent's first list to a suffix of the other's.

    Each other list comes whole from either parent.
    """
    front, back = pick(((first[0], second[0]), (second[0], first[0])), rng)
    cut = rng.integers(min(len(front), 1), len(front) + 1)
    # In a list of fixed length a slot's place is its meaning, so both are cut alike.
    is_fixed = space.lists[0].shortest == space.lists[0].longest
    joined = front[:cut] + back[cut if is_fixed else rng.integers(len(back) + 1) :]
    others = (pick(pair, rng) for pair in zip(first[1:], second[1:], strict=True))
    return space.repair((joined, *others), rng)


def mutate(space: Space, point: Point, rng: np.random.Generator) -> Point:
    """Inserts, deletes or redraws one item, at equal odds, anywhere that its list allows."""
    lists = list(enumerate(zip(space.lists, point, strict=True)))
    edits = [  # each is (list, start, items removed, items added)
        [
            (i, at, 0, 1)
            for i, (s, x) in lists
            if s.shortest < s.longest
            for at in range(len(x) + 1)
        ],
        [(i, at, 1, 0) for i, (s, x) in lists if s.shortest < s.longest for at in range(len(x))],
        [(i, at, 1, 1) for i, (_, x) in lists for at in range(len(x))],
    ]
    index, start, removed, added = pick(pick([kind for kind in edits if kind], rng), rng)
    new = tuple(space.lists[index].draw_item(rng) for _ in range(added))
    edited = point[index][:start] + new + point[index][start + removed :]
    return space.repair((*point[:index], edited, *point[index + 1 :]), rng)


def nudge(space: Space, point: Point, chance: float, rng: np.random.Generator) -> Point:
    """By `chance` each item takes another kind, or moves one number a step along its range."""

    def nudged(slots: Slots, item: Item) -> Item:
        if not item.numbers or (len(slots.kinds) > 1 and rng.random() < 0.5):
            return slots.draw_item(rng)
        numbers, which = list(item.numbers), rng.integers(len(item.numbers))
        values = slots.kind(item.kind).ranges[which]
        place = values.index(numbers[which])
        steps = [step for step in (place - 1, place + 1) if 0 <= step < len(values)]
        numbers[which] = values[pick(steps or [place], rng)]
        return Item(item.kind, tuple(numbers))

    lists = (
        tuple(nudged(slots, item) if rng.random() < chance else item for item in items)
        for slots, items in zip(space.lists, point, strict=True)
    )
    return space.repair(tuple(lists), rng)
