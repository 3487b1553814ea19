"""Checks named arrays, from memory or from files."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nas_jax.data import stored
from nas_jax.data.given import SPLITS, Given
from nas_jax.data.labels import as_class_names, as_labels, name_labels
from nas_jax.data.mnist_variants import read_amat
from nas_jax.data.notes import Note, quoted
from nas_jax.data.pixels import Size, as_images
from nas_jax.errors import InputError

_KEYS = (*(f"{axis}_{split}" for split in SPLITS for axis in "xy"), "class_names")
_SPELLINGS = {"valid": "val", "validation": "val"} | {split: split for split in SPLITS}
_SYNONYMS = {"x": "x_train", "y": "y_train"} | {
    name: f"{axis}_{split}"
    for axis, kind in (("x", "images"), ("y", "labels"))
    for word, split in _SPELLINGS.items()
    for name in (f"{axis}_{word}", f"{word}_{kind}")
}
_MENTIONS = {"val": r"val(id|idation)?(?![a-z])", "test": r"test"}
_GROUP_KEYS = tuple(f"groups of {split}" for split in SPLITS)


class Archive(np.lib.npyio.NpzFile):
    """An `.npz` file, whose large arrays are unpacked to disk and not into memory."""

    def __getitem__(self, key: str) -> Any:
        if not self.zip or f"{key}.npy" not in self.zip.namelist():
            return super().__getitem__(key)
        with self.zip.open(f"{key}.npy") as member:
            if np.lib.format.read_magic(member) != (1, 0):
                return super().__getitem__(key)
            shape, is_by_column, dtype = np.lib.format.read_array_header_1_0(member)
            needed = math.prod(shape) * dtype.itemsize
            is_images = len(shape) > 2 and dtype.kind in "buif" and not is_by_column
            if not is_images or needed <= stored.MOST_IN_MEMORY:
                return super().__getitem__(key)
            if member.tell() + needed != self.zip.getinfo(member.name).file_size:
                raise ValueError(f"the length of {key} is not that of its shape, {shape}")
            row_bytes = needed // shape[0]
            length = row_bytes * max(stored.CHUNK_VALUES // row_bytes, 1)
            blocks = iter(lambda: member.read(length), b"")
            parts = (np.frombuffer(block, dtype).reshape(-1, *shape[1:]) for block in blocks)
            return stored.fill(stored.blank(shape, dtype), parts)


def _open_numpy(path: Path) -> Mapping[str, Any]:
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"x_train": loaded}
    return Archive(path.open("rb"), own_fid=True)


def _map_npy(path: Path) -> Mapping[str, Any]:
    """So that prediction need not hold it all."""
    return {"x_train": np.lib.format.open_memmap(path, "r")}


READERS: dict[str, Callable[[Path], Mapping[str, Any]]] = {".amat": read_amat, ".npy": _map_npy}
"""By suffix; any other file is taken for NumPy's. Each gives arrays as the file names them."""


def read_arrays(path: Path, group: str | None) -> Mapping[str, Any]:
    suffix = path.suffix.lower()
    try:
        return known(READERS.get(suffix, _open_numpy)(path), group)
    except InputError:
        raise
    except Exception as error:  # damage surfaces from zipfile, zlib, tokenize and NumPy alike
        # NumPy's own advice here is to allow pickles.
        pickled = "it holds something other than arrays of numbers or text"
        cause = pickled if re.search("pickle|Python objects", str(error)) else error
        kind = suffix if suffix in READERS else ".npz or .npy"
        raise InputError(f"cannot read {path} as an {kind} file: {cause}") from None


def known(arrays: Mapping[str, Any], group: str | None) -> dict[str, Any]:
    """Gives `X_train` or `val_images` their usual names. Others are listed, but not loaded."""
    names = dict(_SYNONYMS)
    if group:
        names[group.lower()] = "groups of train"
        for word, split in _SPELLINGS.items():
            for name in f"{group}_{word}", f"{word}_{group}":
                names[name.lower()] = f"groups of {split}"
    found: dict[str, Any] = {}
    for key in arrays:
        name = names.get(str(key).lower(), str(key).lower())
        if name in found:
            raise InputError(f"the data has two arrays that both mean {name}")
        if name not in _KEYS + _GROUP_KEYS:
            found[name] = None
        elif (array := arrays[key]) is not None:
            found[name] = array
    if found.keys().isdisjoint(_KEYS):
        raise InputError(f"the data needs x_train and y_train, but has {quoted(list(arrays))}")
    for split, mention in _MENTIONS.items():
        # Ignoring these would replace the user's own split with a drawn one.
        if f"x_{split}" not in found and (
            like := [n for n in found if n not in _KEYS and re.search(mention, n)]
        ):
            raise InputError(
                f"the data has {quoted(like)}; name that split x_{split} and y_{split}"
            )
    return found


def as_given(arrays: Mapping[str, Any], size: Size | None, with_labels: bool) -> Given:
    """`arrays` have their usual names."""
    ignored = [key for key in arrays if key not in _KEYS + _GROUP_KEYS]
    notes = (Note(f"Ignored the arrays {quoted(ignored)}"),) if ignored else ()
    given = Given({}, {}, class_names_in(arrays), notes)
    for split in SPLITS:
        x, y = f"x_{split}", f"y_{split}"
        if x not in arrays:
            if y in arrays:
                raise InputError(f"the data has {y} but not its images, {x}")
            continue
        images = given.images[split] = as_images(arrays[x], x, size)
        first_split, first = next(iter(given.images.items()))
        if images.shape[1:] != first.shape[1:]:
            raise InputError(
                f"{x} has images of shape {images.shape[1:]} "
                f"but x_{first_split} of {first.shape[1:]}"
            )
        if with_labels and y in arrays:
            given.labels[split] = labels_in(arrays, split, len(images))
    if not given.images:
        raise InputError("the data has no images: it needs x_train and y_train")
    groups = [groups_in(arrays, split, len(images)) for split, images in given.images.items()]
    return given if groups[0] is None else given._replace(groups=np.concatenate(groups))


def class_names_in(arrays: Mapping[str, Any]) -> tuple[str, ...] | None:
    return as_class_names(arrays["class_names"]) if "class_names" in arrays else None


def labels_in(arrays: Mapping[str, Any], split: str, count: int) -> np.ndarray:
    key = f"y_{split}"
    labels = name_labels(as_labels(arrays[key], key), class_names_in(arrays), key)
    if len(labels) != count:
        raise InputError(f"x_{split} has {count} images but {key} has {len(labels)} labels")
    return labels


def groups_in(arrays: Mapping[str, Any], split: str, count: int) -> Any:
    """None if no split has any."""
    if arrays.keys().isdisjoint(_GROUP_KEYS):
        return None
    key = f"groups of {split}"
    groups = as_labels(arrays[key], f"the {key}").astype(str) if key in arrays else ()
    if len(groups) != count:
        raise InputError(
            f"x_{split} has {count} images but {len(groups)} groups; give each split's in an array "
            f"whose name is the group's with _{split} added"
        )
    return groups
