"""Brings a source to a model's form, a chunk of images at a time."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nas_jax.data import stored
from nas_jax.data.dataset import PixelScale
from nas_jax.data.decoders import decode_all
from nas_jax.data.given import NO_LABELS, Given, splits_to_score
from nas_jax.data.labels import encode
from nas_jax.data.listing import Listing
from nas_jax.data.notes import Note, problem, require_sound
from nas_jax.data.pixels import from_bytes
from nas_jax.data.sources import Source, Wanted, locate
from nas_jax.errors import InputError

STREAMED_VALUES = 2**25
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
FULL_RANGE_PEAK = 2**14  # a 16-bit image that stays below it may be dark, or may have fewer bits


class Form(NamedTuple):
    """What a model takes."""

    shape: tuple[int, int, int]
    resizes: bool  # arrays; files are always scaled
    scale: PixelScale
    class_names: tuple[str, ...]
    label_column: str | None = None  # of the table that it was trained on


class Chunk(NamedTuple):
    names: Sequence[str | int]  # of files, or the rows of arrays
    images: np.ndarray
    labels: np.ndarray  # empty unless they were asked for
    splits: np.ndarray


def stream(
    source: Source,
    form: Form,
    with_labels: bool,
    skip_bad: bool,
    say: Callable[[str], None],
    label: str | None = None,
) -> Iterator[Chunk]:
    """The test split if there is one, or else every image. Faults are raised after the rest."""
    size = form.shape[:2] if form.resizes else None
    found = locate(
        source, Wanted(size, with_labels, None, form.class_names, label, form.label_column)
    )
    if isinstance(found, Given):
        yield from _from_arrays(found, form, with_labels)
        return
    notes = yield from _from_files(found, form, with_labels)
    if not skip_bad:
        require_sound(notes)
    for note in notes:
        say(str(note))


def _spans(count: int, form: Form) -> Iterator[slice]:
    """Of even lengths, since a few images alone would compile another program."""
    parts = min(math.ceil(count * math.prod(form.shape) / STREAMED_VALUES), count)
    ends = np.linspace(0, count, parts + 1).round().astype(int).tolist()
    return itertools.starmap(slice, itertools.pairwise(ends))


def _from_arrays(given: Given, form: Form, with_labels: bool) -> Iterator[Chunk]:
    splits = splits_to_score(given.images)
    parts = [given.images[split] for split in splits]
    images = stored.joined(parts)
    if images.shape[1:] != form.shape:
        raise InputError(
            f"the model takes images of shape {form.shape}, but the data holds {len(images)} "
            f"of shape {images.shape[1:]}"
        )
    form.scale.require_match(images, "the data")
    labels = np.zeros(0, np.int32)
    if with_labels:
        labels = np.concatenate(
            [encode(given.labels_of(x), form.class_names, given.title_of(x)) for x in splits]
        )
    origins = np.repeat(splits, list(map(len, parts)))
    for span in _spans(len(images), form):
        yield Chunk(range(len(images))[span], np.asarray(images[span]), labels[span], origins[span])


def _from_files(
    listing: Listing, form: Form, with_labels: bool
) -> Generator[Chunk, None, list[Note]]:
    if form.shape[2] not in (1, 3):
        raise InputError(f"the model takes {form.shape[2]} channels, so it needs arrays, not files")
    splits = splits_to_score({entry.split for entry in listing.entries})
    entries = [entry for entry in listing.entries if entry.split in splits]
    labels = np.zeros(0, np.int32)
    if with_labels:
        if entries[0].label is None:
            raise InputError(NO_LABELS)
        labels = encode(np.array([entry.label for entry in entries]), form.class_names, "the data")

    faults, decoder = [], decode_all([entry.file for entry in entries], form.shape[:2])
    for span in _spans(len(entries), form):
        images = np.empty((span.stop - span.start, *form.shape), form.scale.dtype)
        kept: list[int] = []
        for place, decoded in zip(range(span.start, span.stop), decoder, strict=False):
            if fault := decoded.fault or _depth_fault(decoded.pixels, form.scale):
                faults.append(f"{entries[place].file.name}: {fault}")
            else:
                images[len(kept)] = _conformed(decoded.pixels, form)
                kept.append(place)
        if kept:
            form.scale.require_match(
                images := images[: len(kept)], "the files", is_depth_known=True
            )
            names, origins = [entries[x].file.name for x in kept], [entries[x].split for x in kept]
            yield Chunk(names, images, labels[kept] if with_labels else labels, np.array(origins))
    decoder.close()
    if len(faults) == len(entries):
        raise InputError(Note("no image can be read", items=tuple(faults)).listed())
    others = len(listing.entries) - len(entries)
    notes = [Note(f"Took the test split, and not the other {others} images")] if others else []
    return listing.notes + notes + problem("unreadable", "Files that cannot be read", faults)


def _depth_fault(pixels: np.ndarray, scale: PixelScale) -> str | None:
    """Where no factor is known to be right."""
    if pixels.dtype.kind == "f" and scale.dtype != "float32":
        return "it has fractions or negative values, but the model was trained on whole numbers"
    if pixels.dtype == np.uint8 and scale.white is None:
        return "the model was trained on rescaled values; give it arrays that are scaled likewise"
    if pixels.dtype == np.uint16 and scale.dtype == "uint8" and pixels.max() < FULL_RANGE_PEAK:
        return f"its 16-bit values reach only {pixels.max()}, but the model takes 8-bit images"
    if scale.dtype != "uint8" and scale.is_of_another_depth(pixels):
        return (
            f"its values reach {pixels.max():g} but those of the training images reach "
            f"{scale.lowest_peak:g} to {scale.highest_peak:g}; give both on one scale"
        )
    return None


def _conformed(pixels: np.ndarray, form: Form) -> np.ndarray:
    dtype = np.dtype(form.scale.dtype)
    if pixels.dtype == np.uint8 != dtype and (white := form.scale.white):
        pixels = from_bytes(pixels, white, dtype)
    elif pixels.dtype != np.uint8 == dtype:
        pixels = (pixels / 257).round()
    if pixels.shape[2] > form.shape[2]:
        pixels = pixels @ LUMA if dtype.kind == "f" else (pixels @ LUMA).round()
    return pixels
