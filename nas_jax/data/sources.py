"""Tells the kinds of source apart, and reads each as far as arrays or a listing of files."""

import glob
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nas_jax.data import arrays, sheets
from nas_jax.data.binary import is_binary, read_binary
from nas_jax.data.decoding import SUFFIXES, is_image
from nas_jax.data.folders import File, Reader, file_at, files_in, is_run_folder, normalized
from nas_jax.data.given import SPLITS, Given
from nas_jax.data.listing import Entry, Listing, by_folders, list_images
from nas_jax.data.mnist_variants import REGENERATED, regenerate
from nas_jax.data.notes import Note, problem, quoted
from nas_jax.data.pixels import Size
from nas_jax.data.tables import read_table
from nas_jax.data.tfds import read_tfds
from nas_jax.errors import InputError

Source = str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, Any] | list[Any] | np.ndarray
"""A name, a path, `(images, labels)`, or arrays named as in an `.npz`. Images may be paths."""

_TFDS_NAME = re.compile(r"[a-z]\w*(/[\w-][\w.-]*)?(:[\d.*]+)?")
_OTHER_ARCHIVES = ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar"


class Wanted(NamedTuple):
    size: Size | None = None  # of arrays; files are sized as they are decoded
    with_labels: bool = True
    group: str | None = None
    classes: Collection[str] = ()  # if a model knows them
    label: str | None = None  # a table's column
    usual_label: str | None = None  # one to prefer, if the table has it


def locate(source: Source, wanted: Wanted) -> Given | Listing:
    found = _contents(source, wanted)
    if wanted.label and not (isinstance(found, Listing) and found.columns):
        raise InputError(f"label={wanted.label} names a column, but the data is not a table")
    if isinstance(found, Listing):
        return found.labelled() if wanted.with_labels else found
    if any(_are_paths(found.get(f"x_{split}")) for split in SPLITS):
        return _listed(found, wanted.with_labels)
    given = arrays.as_given(found, wanted.size, wanted.with_labels)
    if isinstance(source, str) and REGENERATED.fullmatch(source):
        note = Note("This set is regenerated: its scores are not those of the published one")
    elif isinstance(source, str) and source == "digits" and is_on_disk("./digits"):
        note = Note("These are the built-in digits; for your own folder, give ./digits")
    else:
        return given
    return given._replace(notes=(*given.notes, note))


def _contents(source: Source, wanted: Wanted) -> Mapping[str, Any] | Listing:
    if isinstance(source, np.ndarray | list) or _are_paths(source):
        return {"x_train": source}
    if isinstance(source, Mapping):
        return arrays.known(source, wanted.group)
    if isinstance(source, tuple) and len(source) == 2:
        return {"x_train": source[0], "y_train": source[1]}
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "data must be a name, a path, an (images, labels) tuple or a dictionary of arrays, "
            f"not {type(source).__name__}"
        )
    if source == "":
        raise InputError("data is blank; give . for the present folder")
    if source == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return {"x_train": digits.images, "y_train": digits.target}
    if isinstance(source, str) and (variant := REGENERATED.fullmatch(source)):
        base = locate(variant[2] or "mnist", Wanted())
        if isinstance(base, Listing):
            raise InputError("the variants are made from arrays, not from image files")
        labels = np.concatenate([base.labels_of(split) for split in base.images])
        return regenerate(variant[1], np.concatenate(list(base.images.values())), labels)

    path = Path(source).expanduser()
    if file := file_at(path, os.fspath(source)):
        return _in_file(path, file, wanted)
    if is_on_disk(source):
        return _in_folder(path, wanted)
    looks_like_file = path.suffix.lstrip(".").isalpha()
    if isinstance(source, str) and _TFDS_NAME.fullmatch(source) and not looks_like_file:
        return read_tfds(source, wanted.size)
    if isinstance(source, str) and (paths := _several_paths(source)):
        return {"x_train": paths}
    raise InputError(f"the data {source} does not exist")


def is_on_disk(source: Source) -> bool:
    """A run folder is not, since it may be named after its data."""
    if not isinstance(source, str | os.PathLike) or source == "digits":
        return False
    path = Path(source).expanduser()
    return os.path.exists(path) and not is_run_folder(path)  # noqa: PTH110  # never raises


def _in_file(path: Path, file: File, wanted: Wanted) -> Mapping[str, Any] | Listing:
    name = path.name.lower()
    if name.endswith(tuple(arrays.READERS)):
        return arrays.read_arrays(path, wanted.group)
    if name.endswith(".zip"):
        return _in_folder(path, wanted)
    if name.endswith(_OTHER_ARCHIVES):
        raise InputError(f"{path} is an archive but not a zip; unpack it first")
    if is_binary(path.name):
        beside = (file_at(other, other.name) for other in sorted(path.parent.iterdir()))
        return read_binary(list(filter(None, beside)), normalized(path.name))
    with Reader() as reader:
        if is_image(file, reader):
            return Listing([Entry(file)], [])
    if name.endswith(sheets.SUFFIXES):
        return read_table(path, wanted.with_labels, wanted.group, wanted.label, wanted.usual_label)
    return arrays.read_arrays(path, wanted.group)


def _in_folder(path: Path, wanted: Wanted) -> Mapping[str, Any] | Listing:
    files = files_in(path)
    pictures = sum(file.name.lower().endswith(SUFFIXES) for file in files)
    if sum(is_binary(file.base_name) for file in files) > pictures:
        return read_binary(files)
    listing = by_folders(list_images(files, os.fspath(path)), wanted.with_labels, wanted.classes)
    tables = [x.name for x in files if x.name.lower().endswith((".csv", ".tsv", ".xlsx"))]
    labels = {entry.label for entry in listing.entries} - {None}
    if tables and wanted.with_labels and len(labels) < 2 - bool(wanted.classes):
        raise InputError(
            f"{path} has no folder for each class; if {quoted(tables)} holds the labels, give that"
        )
    return listing


def _several_paths(text: str) -> list[str]:
    """From a list with commas, or from a pattern such as `new/*.jpg`."""
    if "," in text and any(map(os.path.exists, text.split(","))):
        return text.split(",")
    found = glob.glob(os.fspath(Path(text).expanduser()), recursive=True)  # noqa: PTH207
    return sorted(filter(os.path.isfile, found))


def _are_paths(images: Any) -> bool:
    """A list, an array or a data frame's column may hold them, but not an array of numerals."""
    if isinstance(images, str | Mapping) or getattr(images, "ndim", 1) != 1:
        return False
    return (
        hasattr(images, "__len__")
        and len(images) > 0
        and all(isinstance(image, str | os.PathLike) for image in images)
    )


def _listed(named: Mapping[str, Any], with_labels: bool) -> Listing:
    entries, missing = [], []
    for split in (split for split in SPLITS if f"x_{split}" in named):
        if not _are_paths(paths := named[f"x_{split}"]):
            raise InputError(f"x_{split} must hold paths, as the other splits do")
        is_labelled = with_labels and any(f"y_{other}" in named for other in SPLITS)
        if is_labelled and f"y_{split}" not in named:
            raise InputError(f"the data has x_{split} but not its labels, y_{split}")
        nothing: Sequence[Any] = [None] * len(paths)
        labels = arrays.labels_in(named, split, len(paths)).astype(str) if is_labelled else nothing
        groups = arrays.groups_in(named, split, len(paths))
        for path, label, group in zip(
            paths, labels, nothing if groups is None else groups, strict=True
        ):
            if file := file_at(Path(path).expanduser().absolute(), os.fspath(path)):
                entries.append(Entry(file, label and str(label), split, group and str(group)))
            else:
                missing.append(normalized(os.fspath(path)))
    if not entries:
        raise InputError(f"none of these is a file: {quoted(missing)}")
    return Listing(entries, problem("missing_file", "Paths that are not files", missing))
