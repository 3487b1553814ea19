"""Image files with their labels and splits, before any is decoded."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nas_jax.data.decoding import is_image
from nas_jax.data.folders import File, Reader
from nas_jax.data.notes import Note, problem, quoted
from nas_jax.errors import InputError

_SPLIT = re.compile(
    r"(?:.*[_ -])?(train|val|test)(?:(?<=val)id(?:ation|ate)?|(?<!val)ing)?"
    r"(?:[_ -]?(?:set|data|images?))?",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    file: File
    label: str | None = None
    split: str = "train"
    group: str | None = None


class Listing(NamedTuple):
    entries: list[Entry]
    notes: list[Note]
    columns: Sequence[str] = ()  # if it comes from a table

    def labelled(self) -> "Listing":
        """Itself if no image has a label."""
        entries = [entry for entry in self.entries if entry.label is not None]
        if not entries:
            return self
        others = (entry.file.name for entry in self.entries if entry.label is None)
        notes = problem("unlabelled", "Images in no class's folder are left out", others)
        return Listing(entries, self.notes + notes, self.columns)


def split_named(name: str) -> str | None:
    """
    >>> [split_named(x) for x in ("Train", "validation", "seg_test", "training_set", "contest")]
    ['train', 'val', 'test', 'train', None]
    """
    found = _SPLIT.fullmatch(name.strip())
    return found[1].lower() if found else None


def list_images(files: Sequence[File], where: str) -> Listing:
    with Reader() as reader:
        marks = [is_image(file, reader) for file in files]
    others = [file.name for file, mark in zip(files, marks, strict=True) if not mark]
    if len(others) == len(files):
        raise InputError(f"{where} holds no images" + f", only {quoted(others)}" * bool(others))
    notes = [Note(f"Ignored the files that are not images: {quoted(others)}")] if others else []
    return Listing([Entry(file) for file, mark in zip(files, marks, strict=True) if mark], notes)


def by_folders(listing: Listing, with_labels: bool, classes: Collection[str] = ()) -> Listing:
    """Takes each image's class and split from its folders. No name in `classes` is a wrapper."""
    paths = [tuple(entry.file.name.split("/")[:-1]) for entry in listing.entries]
    places = _places(_unwrapped({path: path for path in paths}, classes), with_labels, classes)
    entries = zip(listing.entries, paths, strict=True)
    return Listing([Entry(entry.file, *places[path]) for entry, path in entries], listing.notes)


Folders = tuple[str, ...]
Remaining = dict[Folders, Folders]
"""For each folder that holds images, the part of its path that is not yet accounted for."""


def _unwrapped(paths: Remaining, classes: Collection[str], in_split: bool = False) -> Remaining:
    """Drops any folder that holds all the others."""
    while len(tops := {rest[0] for rest in paths.values() if rest}) == 1:
        (top,) = tops
        if top in classes or max(map(len, paths.values())) == 1:
            break
        seconds = (rest[1] for rest in paths.values() if len(rest) > 1)
        if split_named(top) and not in_split and not all(map(split_named, seconds)):
            break
        paths = {path: rest[1:] for path, rest in paths.items()}
    return paths


def _places(
    paths: Remaining, with_labels: bool, classes: Collection[str]
) -> dict[Folders, tuple[str | None, str]]:
    """The label and the split of each folder's images."""
    inside = [rest for rest in paths.values() if rest]
    tops = {rest[0]: split_named(rest[0]) for rest in inside}
    divided = {rest[0] for rest in inside if len(rest) > 1 and split_named(rest[1]) == "train"}
    if not all(tops.values()) and 2 * len(divided) > len(tops):  # the splits are in the classes
        is_split = {path: len(rest) > 1 and split_named(rest[1]) for path, rest in paths.items()}
        return {
            path: (paths[path][0], split) if split else (None, "train")
            for path, split in is_split.items()
        }
    splits = {top: split for top, split in sorted(tops.items()) if split}
    with_classes = sorted({rest[0] for rest in inside if len(rest) > 1} & splits.keys())
    is_all_splits = len(splits) == len(tops) and len(set(splits.values())) > 1
    is_class = splits.keys() <= set(classes)  # which may be called train
    is_unclear = len(splits) == 1 < len(tops)
    if is_class or not (with_classes or is_all_splits) or (is_unclear and not with_labels):
        return {path: (rest[0] if rest else None, "train") for path, rest in paths.items()}

    if with_labels and len(set(splits.values())) < len(splits):
        raise InputError(f"of the folders {quoted(list(splits))}, two mean the same split")
    if is_unclear:
        raise InputError(
            f"the folder {with_classes[0]!r} may be a split or a class, since it lies beside "
            f"{quoted(sorted(tops.keys() - splits.keys()))}. Give that folder as the data if it "
            "is a split, and rename it if it is a class"
        )
    places: dict[Folders, tuple[str | None, str]] = dict.fromkeys(paths, (None, "train"))
    for top in sorted(splits, key=lambda top: splits[top] != "train"):
        within = {path: rest[1:] for path, rest in paths.items() if rest[:1] == (top,)}
        for path, rest in _unwrapped(within, classes, in_split=True).items():
            places[path] = rest[0] if rest else None, splits[top] if len(splits) > 1 else "train"
        classes = {*classes, *(label for label, _ in places.values() if label)}
    return places
