"""Turns labels as people keep them into class names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nas_jax.data.notes import quoted
from nas_jax.errors import InputError

MAX_CLASSES = 10_000


def as_labels(value: Any, name: str) -> np.ndarray:
    """Returns a vector of integers or of text, from a vector, a column or one-hot rows."""
    try:
        labels = np.asarray(value, object if isinstance(value, list | tuple) else None)
        if labels.dtype == object:
            # Among text, a missing value would otherwise become a class called "nan".
            is_missing = (labels != labels) | (labels == None)  # noqa: E711
            labels = np.array(np.where(is_missing, "", labels).tolist())
    except (ValueError, TypeError):
        raise InputError(f"{name} must hold one number or text per image") from None
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.dtype.kind in "buif":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise InputError(f"{name} has shape {labels.shape} but its rows are not one-hot")
        labels = labels.argmax(1)
    if labels.ndim != 1 or labels.dtype.kind not in "buifSU":
        raise InputError(f"{name} must hold one label per image, not {labels.dtype} {labels.shape}")

    if labels.dtype.kind in "SU":
        labels = _as_text(labels, name)
        is_bad, fault = np.char.strip(labels) == "", "is blank"
    else:
        is_bad, fault = (
            ~np.isfinite(labels) | (labels != np.round(labels * 1)),
            "is not a whole number",
        )
    if is_bad.any():
        row = int(is_bad.argmax())
        raise InputError(f"label {row} of {name} {fault}: {labels[row].item()!r}")
    return labels if labels.dtype.kind == "U" else labels.astype(np.int64)


def as_class_names(value: Any) -> tuple[str, ...]:
    names = tuple(_as_text(np.asarray(value), "class_names").ravel().tolist())
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"class_names repeats {quoted(repeated)}")
    return names


def name_labels(labels: np.ndarray, class_names: tuple[str, ...] | None, name: str) -> np.ndarray:
    """Integer labels index `class_names` where those are given."""
    if class_names is None or labels.dtype.kind == "U":
        return labels
    is_outside = (labels < 0) | (labels >= len(class_names))
    if is_outside.any():
        raise InputError(
            f"{name} holds the label {labels[is_outside][0]}, but class_names names only "
            f"0 to {len(class_names) - 1}"
        )
    return np.array(class_names)[labels]


def classes_of(labels: np.ndarray, class_names: tuple[str, ...] | None) -> tuple[str, ...]:
    """The classes that training has: in the order of `class_names`, or else sorted."""
    places = {name: place for place, name in enumerate(class_names or ())}
    found = sorted(np.unique(labels).astype(str).tolist(), key=lambda n: places.get(n, len(places)))
    if len(found) < 2:
        raise InputError(f"the training images have only one class, {quoted(found)}")
    require_few_classes(len(found))
    return tuple(found)


def encode(labels: np.ndarray, classes: Sequence[str], name: str) -> np.ndarray:
    """Each label's place in `classes`, matched by name."""
    found, inverse = np.unique(labels.astype(str), return_inverse=True)
    places = {label: place for place, label in enumerate(classes)}
    if unknown := [label for label in found.tolist() if label not in places]:
        raise InputError(
            f"{name} has classes that the training images lack: {quoted(unknown)}; "
            f"those have {quoted(classes)}"
        )
    return np.array([places[label] for label in found.tolist()], np.int32)[inverse]


def in_natural_order(names: Iterable[str]) -> list[str]:
    """
    >>> in_natural_order(["10", "b", "2", "a10", "A9"])
    ['2', '10', 'A9', 'a10', 'b']
    """

    def key(name: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name

    return sorted(names, key=key)


def require_few_classes(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"the labels name {count} classes; the limit is {MAX_CLASSES}")


def _as_text(array: np.ndarray, name: str) -> np.ndarray:
    try:
        return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str)
    except UnicodeDecodeError:
        raise InputError(f"{name} holds bytes that are not UTF-8 text") from None
