"""What the user is told about their data."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import msgspec

from nas_jax.errors import InputError

MOST_NAMED, MOST_LISTED, LONGEST_NAMED = 10, 500, 200

Fault = Literal["unreadable", "missing_file", "blank_label", "conflicting_rows"]
"""These stop a run, unless it is told to skip them."""
Doubt = Literal[
    "unlabelled",
    "several_frames",
    "similar_classes",
    "duplicates",
    "label_conflict",
    "leak",
    "small_class",
    "unusable",
]


class Note(msgspec.Struct, frozen=True):
    """With a `kind` it is a problem, and `items` has every file, row or class that it concerns."""

    message: str
    kind: Fault | Doubt | None = None
    items: tuple[str, ...] = ()

    @property
    def is_fault(self) -> bool:
        return self.kind in get_args(Fault)

    def __str__(self) -> str:
        named = [
            item if len(item) <= LONGEST_NAMED else f"{item[:LONGEST_NAMED]}..."
            for item in self.items
        ]
        return f"{self.message}: {shortened(named, '; ')}" if named else self.message

    def listed(self) -> str:
        """With a line for each item."""
        if not self.items:
            return self.message
        return f"{self.message}:\n  " + shortened(self.items, "\n  ", MOST_LISTED)


def problem(kind: Fault | Doubt, message: str, items: Iterable[str]) -> list[Note]:
    """Empty if there are no items. Their count follows the message."""
    found = tuple(items)
    return [Note(f"{message} ({len(found)})", kind, found)] if found else []


def require_sound(notes: Iterable[Note]) -> None:
    if faults := [note.listed() for note in notes if note.is_fault]:
        advice = "Mend these, or leave them out with --skip_bad"
        raise InputError("\n".join(["the data has faults", *faults, advice]))


def quoted(names: Sequence[str]) -> str:
    return shortened([repr(name) for name in names], ", ")


def shortened(items: Sequence[str], separator: str, most: int = MOST_NAMED) -> str:
    shown = separator.join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
