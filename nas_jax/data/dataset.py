"""The one form that every source is turned into."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from nas_jax.data import stored
from nas_jax.data.stored import CHUNK_VALUES, Pixels
from nas_jax.errors import InputError

# Between bytes and the range 0 to 1, or words and bytes, the factor is over 250.
SCALE_MISMATCH = 50
DEPTH_MISMATCH = 4  # beyond every training image; 12 bits and 16 are a factor of 16 apart
RARE_SHARE = 0.5
LEAST_ALIGNMENT = 0.15


class PixelScale(msgspec.Struct, frozen=True):
    """The training images' statistics. An image's peak is its largest absolute value."""

    dtype: str
    median_peak: float
    highest_peak: float
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    lowest: float | None = None
    lowest_peak: float = 0.0

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.mean, np.float32), np.array(self.deviation, np.float32)

    @property
    def white(self) -> float | None:
        """None if the images may have been centred, so that black is not zero."""
        if self.dtype == "float32" and (self.lowest is None or self.lowest < 0):
            return None
        return white_of(self.highest_peak, np.dtype(self.dtype))

    @classmethod
    def measure(cls, images: Pixels, rows: np.ndarray) -> "PixelScale":
        """The moments come from an even sample of the rows, and the peaks from all of them."""
        step = max(len(rows) * math.prod(images.shape[1:]) // CHUNK_VALUES, 1)
        sample = images[rows[::step]].reshape(-1, images.shape[-1]).T.astype(float, order="C")
        deviation, peaks = sample.std(1), _peaks(images, rows)
        return cls(
            images.dtype.name,
            float(np.median(peaks)),
            float(peaks.max()),
            tuple(sample.mean(1).tolist()),
            tuple(np.where(deviation > 1e-30, deviation, 1.0).tolist()),
            float(sample.min()),
            float(peaks.min()),
        )

    def is_of_another_depth(self, image: np.ndarray) -> bool:
        """Far dimmer than every training image, or far brighter, and not through a hot pixel."""
        if image.dtype == np.uint8:  # which has only one scale
            return False
        if not (peak := float(np.abs(image).max())) > DEPTH_MISMATCH * self.highest_peak > 0:
            return 0 < peak < self.lowest_peak / DEPTH_MISMATCH
        usual = np.mean(np.square(self.mean) + np.square(self.deviation))
        return bool(np.square(image, dtype=float).mean() > DEPTH_MISMATCH**2 * usual)

    def require_match(self, images: Pixels, name: str, is_depth_known: bool = False) -> None:
        """Catches pixels that were rescaled on one side only, which would silently score badly."""
        peaks = _peaks(images, np.arange(len(images)))
        too_bright = np.median(peaks) > SCALE_MISMATCH * self.highest_peak > 0
        # Small whole numbers of the training type may only be dark images.
        is_suspect = images.dtype.kind == "f" or images.dtype != self.dtype
        too_dim = is_suspect and 0 < peaks.max() < self.median_peak / SCALE_MISMATCH
        typical = images[int(np.argsort(peaks)[len(peaks) // 2])]
        if too_bright or too_dim or (not is_depth_known and self.is_of_another_depth(typical)):
            raise InputError(
                f"the pixels of {name} reach {peaks.max():g} but those of the training images "
                f"reach {self.highest_peak:g}; give both on one scale"
            )


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Images of one size, their labels, and the rows that make up each split.

    `images` is (count, height, width, channels) of uint8, uint16 or float32. It may be larger
    than memory, so read it a chunk of rows at a time.
    """

    images: Pixels
    labels: np.ndarray
    fingerprints: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    class_names: tuple[str, ...]
    scale: PixelScale
    names: Sequence[str] = ()  # of the files, if the images come from any
    groups: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape[1:]

    @property
    def image_size(self) -> tuple[int, int]:
        return self.shape[0], self.shape[1]

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @functools.cached_property
    def rare_classes(self) -> np.ndarray:
        """Which have under `RARE_SHARE` of the largest one's training images."""
        return class_weights(self.labels[self.train]) > 1

    def alignment(self) -> float:
        """The share of the pixels' variance that their place explains: near 0 in photographs."""
        count = max(CHUNK_VALUES // math.prod(self.shape), 8)
        rows = np.random.default_rng(0).permutation(self.train)[:count]
        sample = self.images[rows].astype(np.float32)
        within, total = sample.var(0).mean(), sample.var((0, 1, 2)).mean()
        return float(1 - within * len(rows) / max(len(rows) - 1, 1) / total) if total else 0.0

    def is_aligned(self) -> bool:
        """Whether the subject always has one place."""
        return self.alignment() >= LEAST_ALIGNMENT

    def split_names(self) -> np.ndarray:
        names = np.full(len(self.labels), "left_out", object)
        names[self.train], names[self.validation], names[self.test] = "train", "validation", "test"
        return names

    def digest(self) -> str:
        """Changes with any pixel, label, class name or split."""
        digest = hashlib.sha256(msgspec.json.encode([self.shape, self.class_names]))
        for array in self.fingerprints, self.labels, self.train, self.validation, self.test:
            digest.update(array.tobytes() + b"|")
        return digest.hexdigest()[:16]

    def share(self, folder: Path) -> None:
        """Writes what training needs where other processes can read it."""
        folder.mkdir(parents=True)
        for name in _ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))
        stored.save(self.images, folder / "images.pixels")
        rest = self.class_names, self.scale, self.images.shape
        (folder / "rest.json").write_bytes(msgspec.json.encode(rest))

    @classmethod
    def shared(cls, folder: Path) -> "Dataset":
        names, scale, shape = msgspec.json.decode(
            (folder / "rest.json").read_bytes(), type=tuple[tuple[str, ...], PixelScale, list[int]]
        )
        images = stored.opened(folder / "images.pixels", shape, scale.dtype)
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in _ARRAYS}
        return cls(images, **arrays, class_names=names, scale=scale)


_ARRAYS = ("labels", "fingerprints", "train", "validation", "test")


def white_of(peak: float, dtype: np.dtype) -> float:
    """The top of the range that deep images use, from their highest value.

    >>> white_of(3000, np.dtype("uint16")), white_of(0.9, np.dtype("float32"))
    (4095.0, 1.0)
    """
    if dtype.kind == "f" and peak <= 1:
        return 1.0
    return 2.0 ** max(math.ceil(math.log2(float(peak) + 1)), 8) - 1


def class_weights(labels: np.ndarray) -> np.ndarray:
    """How often to show each class's images, so that none is rare.

    >>> class_weights(np.repeat([0, 1, 2], [100, 60, 5])).tolist()
    [1.0, 1.0, 10.0]
    """
    counts = np.bincount(labels)
    weights: np.ndarray = np.maximum(RARE_SHARE * counts.max() / np.maximum(counts, 1), 1)
    return weights


def chunks(images: Pixels, rows: np.ndarray, values: int = CHUNK_VALUES) -> Iterator[np.ndarray]:
    size = stored.rows_in_chunk(images, values)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _peaks(images: Pixels, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([np.abs(images[chunk]).max((1, 2, 3)) for chunk in chunks(images, rows)])


def fingerprint(image: np.ndarray, of_bytes: bool) -> int:
    """A 64-bit hash by which copies are known: of its values, whatever their type, or of its bytes.

    The second is several times as quick, and serves for files, whose type is ours to choose.
    """
    content: Any = np.ascontiguousarray(image, None if of_bytes else "<f4")
    digest = hashlib.sha256(content) if of_bytes else hashlib.blake2b(content, digest_size=8)
    return int.from_bytes(digest.digest()[:8], "little")


def fingerprints(images: Pixels, of_bytes: bool = False) -> np.ndarray:
    each = (fingerprint(image, of_bytes) for part in stored.in_parts(images) for image in part)
    return np.fromiter(each, "<u8", len(images))
