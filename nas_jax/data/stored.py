"""Images that stay in a file, so that a set may be larger than memory."""

import contextlib
import copy
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, overload

import numpy as np

from nas_jax.caches import drop_abandoned, mark_in_use, private_cache
from nas_jax.errors import InputError

MOST_IN_MEMORY = 2**28  # bytes of a set; the system still caches what it can of a larger one
CHUNK_VALUES = 2**22


class Stored:
    """Indexed by rows, as an array is. A slice shares the file, and other rows are read.

    A memory map would read far more than each image, and count all that it touched as ours.
    """

    def __init__(self, file: IO[bytes], shape: Sequence[int], dtype: Any) -> None:
        self._file, self._first = file, 0
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return len(self) * self._row_bytes

    @overload
    def __getitem__(self, rows: slice) -> "Stored": ...
    @overload
    def __getitem__(self, rows: int | np.ndarray) -> np.ndarray: ...
    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            span, part = range(len(self))[rows], copy.copy(self)
            assert span.step == 1
            part._first, part.shape = self._first + span.start, (len(span), *self.shape[1:])
            return part
        images = np.empty((*np.shape(rows), *self.shape[1:]), self.dtype)
        self.expect(rows)
        buffer, done = images.reshape(-1).view(np.uint8).data, 0
        for place, length in self._stretches(rows):
            if os.preadv(self._file.fileno(), [buffer[done : done + length]], place) < length:
                raise OSError(f"{self._file.name} has been cut short")
            done += length
        return images

    def __setitem__(self, rows: int | slice, images: np.ndarray) -> None:
        part = self[rows if isinstance(rows, slice) else slice(rows, rows + 1)]
        self._file.seek(part._first * self._row_bytes)
        self._file.write(np.ascontiguousarray(np.broadcast_to(images, part.shape), self.dtype).data)
        self._file.flush()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[np.arange(len(self))], dtype)

    def expect(self, rows: np.ndarray) -> None:
        """Has the disk fetch these rows, many at a time, while we do something else."""
        if advise := getattr(os, "posix_fadvise", None):  # macOS has none
            for place, length in self._stretches(rows):
                advise(self._file.fileno(), place, length, os.POSIX_FADV_WILLNEED)

    def link(self, path: Path) -> bool:
        """Gives the file a second name, if it starts with these rows and that can be done."""
        with contextlib.suppress(OSError):
            if not self._first:
                os.link(self._file.name, path)
                if os.path.samestat(path.stat(), os.fstat(self._file.fileno())):
                    return True
                path.unlink()  # its name has gone to another file
        return False

    def _stretches(self, rows: np.ndarray) -> list[tuple[int, int]]:
        """The place and length in the file of each run of consecutive rows."""
        rows = np.ravel(rows)
        assert rows.dtype.kind == "i"
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"there are only {len(self)} images")
        block = rows // max(CHUNK_VALUES // self._row_bytes, 1)  # a read has a greatest length
        starts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | np.diff(block, prepend=-1))
        places, counts = self._first + rows[starts], np.diff(starts, append=len(rows))
        return list(zip(*((x * self._row_bytes).tolist() for x in (places, counts)), strict=True))


Pixels = np.ndarray | Stored


def blank(shape: Sequence[int], dtype: Any) -> Pixels:
    """Room for images: in memory if they are few, or else in a file that goes when they do."""
    needed = math.prod(shape) * np.dtype(dtype).itemsize
    if needed <= MOST_IN_MEMORY:
        return np.empty(shape, dtype)
    folder = private_cache("images") or tempfile.gettempdir()
    drop_abandoned(Path(folder).glob("nas_jax-*.partial"))
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"the images need {needed / 2**30:.1f} GiB in {folder}, which has {free / 2**30:.1f} "
            "free; set a smaller image_size, or XDG_CACHE_HOME to a larger disk"
        )
    file = tempfile.NamedTemporaryFile(dir=folder, prefix="nas_jax-", suffix=".partial")  # noqa: SIM115
    mark_in_use(file.fileno())
    return Stored(file, shape, dtype)


def opened(path: Path, shape: Sequence[int], dtype: Any) -> Pixels:
    """From a file that `save` wrote. Processes that open a small one share its memory."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= MOST_IN_MEMORY:
        return np.asarray(np.memmap(path, dtype, "r", shape=tuple(shape)))
    return Stored(path.open("rb", buffering=0), shape, dtype)


def save(images: Pixels, path: Path) -> None:
    if not (isinstance(images, Stored) and images.link(path)):
        with path.open("xb") as file:
            file.writelines(part.data for part in in_parts(images))


def rows_in_chunk(images: Pixels, values: int) -> int:
    return max(values // max(math.prod(images.shape[1:]), 1), 1)


def in_parts(images: Pixels) -> Iterator[np.ndarray]:
    size = rows_in_chunk(images, CHUNK_VALUES)
    return (np.ascontiguousarray(images[at : at + size]) for at in range(0, len(images), size))


def fill(images: Pixels, parts: Iterator[np.ndarray]) -> Pixels:
    """From the first row on."""
    count = 0
    for part in parts:
        images[count : count + len(part)] = part
        count += len(part)
    return images


def changed(images: Pixels, change: Callable[[np.ndarray], np.ndarray]) -> Pixels:
    """A part at a time, unless the change needs no copy."""
    first = change(sample := np.asarray(images[:1]))
    is_view = np.may_share_memory(first, sample)
    if is_view and isinstance(images, np.ndarray):
        return change(images)
    if is_view and first.flags.c_contiguous:
        reshaped = copy.copy(images)  # the same bytes
        reshaped.shape = len(images), *first.shape[1:]
        return reshaped
    return fill(blank((len(images), *first.shape[1:]), first.dtype), map(change, in_parts(images)))


def joined(sets: Sequence[Pixels]) -> Pixels:
    if len(sets) == 1:
        return sets[0]
    shape = sum(map(len, sets)), *sets[0].shape[1:]
    room = blank(shape, np.result_type(*(images.dtype for images in sets)))
    return fill(room, (part for images in sets for part in in_parts(images)))
