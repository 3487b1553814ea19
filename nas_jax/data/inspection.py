"""Describes a source as a run would see it."""

from collections import Counter
from collections.abc import Iterable

import msgspec
import numpy as np

from nas_jax.data.given import Given
from nas_jax.data.labels import in_natural_order
from nas_jax.data.notes import Note
from nas_jax.data.splits import split
from nas_jax.errors import InputError

MOST_SIZES = 5


class Inspection(msgspec.Struct, frozen=True):
    """If a run could not split the data, the splits are those that were given."""

    classes: tuple[str, ...]
    images: int  # that can be read
    splits: dict[str, int]
    counts: dict[str, dict[str, int]]  # by class, and then by split
    shape: tuple[int, ...]  # that a run uses
    dtype: str
    sizes: dict[str, int]  # the files' own, as HEIGHTxWIDTH, commonest first
    groups: int | None
    notes: tuple[str, ...]
    problems: tuple[Note, ...]

    def explain(self) -> str:
        sizes = [f"{count} of {size}" for size, count in self.sizes.items()]
        more = f", and {len(sizes) - MOST_SIZES} other sizes" * (len(sizes) > MOST_SIZES)
        width = max(map(len, (*self.classes, "Class"))) + 2
        rows = [(name, counts.values()) for name, counts in self.counts.items()]
        table: list[tuple[str, Iterable[object]]]
        table = [("Class", self.splits), *rows, ("All", self.splits.values())]
        lines = [
            f"{self.images} images in {len(self.classes)} classes: "
            f"{', '.join(sizes[:MOST_SIZES])}{more}",
            f"A run sees them as {'x'.join(map(str, self.shape))}, of {self.dtype}",
            *self.notes,
            "",
            *(f"{name:<{width}}" + "".join(f"{x:>12}" for x in cells) for name, cells in table),
            "",
            *([note.listed() for note in self.problems] or ["No problems found"]),
        ]
        return "\n".join(lines)


def inspect(given: Given, seed: int, test_share: float | None) -> Inspection:
    notes: list[Note] = []
    places = np.where(given.origins() == "val", "validation", given.origins())
    try:
        places = split(given, seed, notes.append, test_share).split_names()
    except InputError as error:
        notes = [*(notes or given.notes), Note(f"A run would stop: {error}", "unusable")]
    labels = [
        str(label)
        for name, images in given.images.items()
        for label in (given.labels[name].tolist() if name in given.labels else [""] * len(images))
    ]
    found = set(labels) - {""}
    classes = [name for name in given.class_names or in_natural_order(found) if name in found]
    classes += in_natural_order(found - set(classes))
    totals, counts = Counter(places.tolist()), Counter(zip(labels, places.tolist(), strict=True))
    splits = [name for name in ("train", "validation", "test", "left_out") if name in totals]
    first = next(iter(given.images.values()))
    sizes = given.loaded.facts.original_sizes if given.loaded else [first.shape[1:3]] * len(labels)
    return Inspection(
        classes=tuple(classes),
        images=len(labels),
        splits={name: totals[name] for name in splits},
        counts={label: {name: counts[label, name] for name in splits} for label in classes},
        shape=first.shape[1:],
        dtype=first.dtype.name,
        sizes={f"{height}x{width}": n for (height, width), n in Counter(sizes).most_common()},
        groups=None if given.groups is None else len(np.unique(given.groups)),
        notes=tuple(note.message for note in notes if not note.kind),
        problems=tuple(note for note in notes if note.kind),
    )
