"""Completes a source's splits: stratified, and with all copies of an image on one side."""

from collections.abc import Callable

import numpy as np

from nas_jax.data.dataset import Dataset, PixelScale, fingerprints
from nas_jax.data.labels import classes_of, encode, quoted
from nas_jax.data.sources import SPLITS, Given
from nas_jax.errors import InputError

TEST_SHARE = 0.2
ENOUGH_FOR_VALIDATION = 500


def split(given: Given, seed: int, say: Callable[[str], None]) -> Dataset:
    """Keeps the splits that were given and makes the others. `say` is told what was done."""
    if "train" not in given.images:
        raise InputError("the data has no training images, x_train")
    for note in given.notes:
        say(note)
    names = classes_of(given.labels_of("train"), given.class_names)
    labels = np.concatenate([encode(given.labels_of(s), names, f"y_{s}") for s in given.images])
    images = np.concatenate(list(given.images.values()))
    prints = fingerprints(images)
    origin = np.repeat(list(given.images), [len(part) for part in given.images.values()])
    train, validation, test = (np.flatnonzero(origin == name) for name in SPLITS)

    def without_copies(rows: np.ndarray, kept: np.ndarray, what: str, where: str) -> np.ndarray:
        is_copy = np.isin(prints[rows], prints[kept])
        if is_copy.any():
            first = ", ".join(map(str, rows[is_copy][:5]))
            say(f"Left out {is_copy.sum()} {what} images that are also {where} (rows {first}, ...)")
        return rows[~is_copy]

    def hold_out(rows: np.ndarray, share: float, keep: int) -> tuple[np.ndarray, np.ndarray]:
        is_held = np.isin(prints[rows], _draw(prints[rows], labels[rows], share, keep, seed))
        return rows[~is_held], rows[is_held]

    validation = without_copies(validation, test, "validation", "test images")
    train = without_copies(train, np.concatenate([validation, test]), "training", "held out")
    if "test" not in given.images and "val" in given.images:
        validation, test = hold_out(validation, 0.5, keep=1)
        say("No test split was given, so half of the validation split became one")
    elif "test" not in given.images:
        train, test = hold_out(train, TEST_SHARE, keep=2)
        say("No test split was given, so a fifth of the images became one")
    if "val" not in given.images:
        share = float(np.clip(ENOUGH_FOR_VALIDATION / max(len(train), 1), 0.1, 0.2))
        train, validation = hold_out(train, share, keep=1)
        say(f"No validation split was given, so {share:.0%} of the training images became one")

    for rows, name in (train, "training"), (validation, "validation"), (test, "test"):
        missing = [names[i] for i in np.setdiff1d(np.arange(len(names)), labels[rows])]
        fault = f"the {name} split has no distinct image of the classes {quoted(missing)}"
        least = {"training": len(names), "validation": 2, "test": 1}[name]
        if len(names) - len(missing) < least:
            raise InputError(f"{fault}; a class needs three distinct images to be in every split")
        if missing:
            say(f"Some classes are too small to split: {fault}")
    scale = PixelScale.measure(images, train)
    for name in [name for name in given.images if name != "train"]:
        scale.require_match(given.images[name], f"x_{name}")
    return Dataset(images, labels, prints, train, validation, test, names, scale)


def _draw(prints: np.ndarray, labels: np.ndarray, share: float, keep: int, seed: int) -> np.ndarray:
    """Draws `share` of each class's distinct images: at least one, if that leaves `keep`."""
    distinct, first = np.unique(prints, return_index=True)
    order = np.lexsort((first, labels[first]))
    bounds = np.flatnonzero(np.diff(labels[first][order])) + 1
    drawn, random_state = [distinct[:0]], np.random.RandomState(seed)
    # Class by class, since a split stratified as a whole can round a small class down to none.
    for members in np.split(distinct[order], bounds):
        count = min(max(round(share * len(members)), 1), len(members) - keep)
        if count > 0:
            # As scikit-learn's `train_test_split` draws, which takes a second to import.
            drawn.append(random_state.permutation(members)[:count])
    return np.concatenate(drawn)
