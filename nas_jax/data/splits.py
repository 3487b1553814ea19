"""Completes a source's splits: stratified, and with each group and all copies on one side."""

from collections.abc import Callable

import numpy as np

from nas_jax.data.dataset import Dataset, PixelScale
from nas_jax.data.draws import draw_groups, draw_images
from nas_jax.data.given import SPLITS, Given
from nas_jax.data.labels import classes_of, encode
from nas_jax.data.notes import Note, problem, quoted
from nas_jax.errors import InputError

TEST_SHARE = 0.2
ENOUGH_FOR_VALIDATION = 500


def split(
    given: Given, seed: int, say: Callable[[Note], None], test_share: float | None = None
) -> Dataset:
    """Keeps the splits that were given and makes the others. `say` is told what was done."""
    if "train" not in given.images:
        raise InputError(f"the data has no training images{', x_train' * (not given.names)}")
    images, prints = given.joined()
    texts = np.concatenate([given.labels_of(name).astype(str) for name in given.images])
    for note in *given.notes, *_copies(given, prints, texts):
        say(note)
    names, groups = classes_of(given.labels_of("train"), given.class_names), given.groups
    labels = np.concatenate(
        [encode(given.labels_of(name), names, given.title_of(name)) for name in given.images]
    )
    train, validation, test = (np.flatnonzero(given.origins() == name) for name in SPLITS)
    if groups is not None:
        say(Note(f"Each of the {len(np.unique(groups))} groups stays in one split"))

    def apart(rows: np.ndarray, kept: np.ndarray, what: str, where: str) -> np.ndarray:
        for keys, fault in (prints, "are also"), (groups, "share a group with"):
            if keys is not None and (leaks := np.isin(keys[rows], keys[kept])).any():
                message = f"Left out {leaks.sum()} {what} images that {fault} {where} images"
                say(Note(message, "leak", tuple(map(given.name_of, rows[leaks]))))
                rows = rows[~leaks]
        return rows

    def hold_out(rows: np.ndarray, share: float, keep: int) -> tuple[np.ndarray, np.ndarray]:
        keys, draw = (prints, draw_images) if groups is None else (groups, draw_groups)
        is_held = np.isin(keys[rows], draw(keys[rows], labels[rows], share, keep, seed))
        # Two groups may hold copies of one image.
        return apart(rows[~is_held], rows[is_held], "other", "held-out"), rows[is_held]

    validation = apart(validation, test, "validation", "test")
    train = apart(train, np.concatenate([validation, test]), "training", "held-out")
    if "test" not in given.images and "val" in given.images:
        validation, test = hold_out(validation, 0.5, keep=1)
        say(Note("No test split was given, so half of the validation split became one"))
    elif "test" not in given.images:
        train, test = hold_out(train, test_share or TEST_SHARE, keep=2)
        part = f"{test_share:.0%}" if test_share else "a fifth"
        say(Note(f"No test split was given, so {part} of the images became one"))
    if "val" not in given.images:
        share = float(np.clip(ENOUGH_FOR_VALIDATION / max(len(train), 1), 0.1, 0.2))
        train, validation = hold_out(train, share, keep=1)
        message = f"No validation split was given, so {share:.0%} of the training images became one"
        say(Note(message))

    unit = "distinct images" if groups is None else "groups"
    for rows, name in (train, "training"), (validation, "validation"), (test, "test"):
        missing = [names[i] for i in np.setdiff1d(np.arange(len(names)), labels[rows])]
        fault = f"the {name} split has no image of the classes"
        least = {"training": len(names), "validation": 2, "test": 1}[name]
        if len(names) - len(missing) < least:
            advice = f"a class needs three {unit} to be in every split"
            raise InputError(f"{fault} {quoted(missing)}; {advice}")
        if missing:
            is_own = {"validation": "val"}.get(name, name) in given.images
            cause = "As it was given," if is_own else "Some classes are too small to split:"
            say(Note(f"{cause} {fault}", "small_class", tuple(map(repr, missing))))
    scale = PixelScale.measure(images, train)
    for name in [name for name in given.images if name != "train"]:
        scale.require_match(given.images[name], given.title_of(name).replace("y_", "x_"))
    return Dataset(
        images, labels, prints, train, validation, test, names, scale, given.names, groups
    )


def _copies(given: Given, prints: np.ndarray, labels: np.ndarray) -> list[Note]:
    order = np.argsort(prints, kind="stable")
    _, starts, counts = np.unique(prints[order], return_index=True, return_counts=True)
    repeated = zip(starts[counts > 1], counts[counts > 1], strict=True)
    copies, conflicts = [], []
    for rows in sorted(order[start : start + count].tolist() for start, count in repeated):
        if len(set(labels[rows])) > 1:
            conflicts.append(" = ".join(f"{given.name_of(x)} ({labels[x]})" for x in rows))
        else:
            copies.append(" = ".join(map(given.name_of, rows)))
    return [
        *problem("duplicates", "Images with copies, which never span two splits", copies),
        *problem("label_conflict", "Images whose copies have different labels", conflicts),
    ]
