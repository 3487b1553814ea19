"""Checks image arrays, and brings them to one layout, type and size."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from nas_jax.data import stored
from nas_jax.data.dataset import chunks
from nas_jax.data.stored import Pixels, Stored
from nas_jax.errors import InputError
from nas_jax.processes import memory

MAX_SIDE = 1024
MAX_CHANNELS = 64
MAX_PIXEL = 1e15  # its square still fits float32

Size = tuple[int, int]
"""Height and width."""


def as_images(value: Any, name: str, size: Size | None = None) -> Pixels:
    """Returns (count, height, width, channels), cropped and scaled to `size` if that is given."""
    try:
        images = value if isinstance(value, Stored) else np.asarray(value)
    except ValueError:
        raise InputError(f"the images of {name} differ in shape") from None
    if images.dtype.kind not in "buif":
        raise InputError(f"{name} must hold numbers, not {images.dtype}")
    if images.ndim not in (3, 4):
        raise InputError(
            f"{name} has shape {images.shape}, but images need (count, height, width) "
            "or (count, height, width, channels)"
        )
    if images.size == 0:
        raise InputError(f"{name} is empty: its shape is {images.shape}")
    if images.ndim == 3:
        images = stored.changed(images, lambda part: part[..., None])
    elif images.shape[1] <= 4 < images.shape[3]:
        images = stored.changed(images, lambda part: part.transpose(0, 2, 3, 1))
    if images.shape[3] > MAX_CHANNELS:
        raise InputError(f"{name} has {images.shape[3]} channels; the limit is {MAX_CHANNELS}")
    if not size and max(images.shape[1:3]) > MAX_SIDE:
        raise InputError(f"the images of {name} exceed {MAX_SIDE} pixels a side; set image_size")
    kind = storage_type(images, name)
    images = stored.changed(images, lambda part: part.astype(kind, copy=False))
    if size and images.shape[1:3] != size:
        return stored.changed(images, lambda part: np.stack([fit(image, size) for image in part]))
    return images


def fit(image: np.ndarray, size: Size) -> np.ndarray:
    """As `scaled`, but in the image's own type."""
    fitted = scaled(image, size)
    return (fitted if image.dtype.kind == "f" else fitted.round()).astype(image.dtype)


def scaled(image: np.ndarray, size: Size) -> np.ndarray:
    """The largest central part that has the proportions of `size`, at that size and in float32."""
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1))
    parts = (ImageOps.fit(plane, size[::-1], Image.Resampling.BILINEAR) for plane in planes)
    return np.dstack([np.asarray(part) for part in parts])


def shrunk(size: Size, share: float) -> Size:
    return max(round(share * size[0]), 1), max(round(share * size[1]), 1)


def from_bytes(pixels: np.ndarray, white: float, dtype: np.dtype) -> np.ndarray:
    """An 8-bit image on the scale of deeper ones."""
    stretched = pixels.astype(np.float64) * (white / 255)
    return (stretched if dtype.kind == "f" else stretched.round()).astype(dtype)


def require_memory(needed: int) -> None:
    if needed > (total := memory()):
        raise InputError(
            f"the images need {needed / 2**30:.1f} GiB of memory, and there are "
            f"{total / 2**30:.1f}; image files and .npz files may be larger than memory"
        )


def storage_type(images: Pixels, name: str) -> type:
    """Whole numbers are stored as such, so that bytes saved as floats give the same run."""
    if images.dtype.type in (np.uint8, np.uint16):
        return images.dtype.type
    is_whole, highest = True, 0.0
    for rows in chunks(images, np.arange(len(images))):
        chunk = images[rows].astype(np.float64)
        is_sound = (np.abs(chunk) <= MAX_PIXEL).all((1, 2, 3))
        if not is_sound.all():
            raise InputError(
                f"image {rows[~is_sound][0]} of {name} has a pixel that is NaN, infinite "
                f"or beyond {MAX_PIXEL:g}"
            )
        is_whole = is_whole and chunk.min() >= 0 and bool((chunk == chunk.round()).all())
        highest = max(highest, chunk.max())
    if is_whole and highest < 2**16:
        return np.uint8 if highest < 2**8 else np.uint16
    return np.float32
