"""From one image file to upright pixels of a given size."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from nas_jax.data.folders import File, Reader
from nas_jax.data.pixels import Size, fit, storage_type
from nas_jax.errors import InputError

FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP"
# A file with one of these that cannot be read is reported. Any other is not meant as an image.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".svg", ".psd"),
)
ORIENTATION, BITS_PER_SAMPLE, PHOTOMETRIC, PLANAR_CONFIGURATION = 274, 258, 262, 284  # TIFF tags
PNG_DEPTH_BYTE = 24
_GREY_MODES = "1", "L", "LA", "La"


class Picture(NamedTuple):
    pixels: np.ndarray  # (height, width, 1 or 3) of uint8, uint16 or float32
    original_size: Size
    has_more_frames: bool


def is_image(file: File, reader: Reader) -> bool:
    """By its suffix, or else by its content."""
    return file.name.lower().endswith(SUFFIXES) or size_of(file, reader) is not None


def size_of(file: File, reader: Reader) -> Size | None:
    """Upright, from the header alone."""
    with contextlib.suppress(Exception), reader.open(file) as stream, _opened(stream) as image:
        return _turned(image.size[::-1], _orientation(image) if image.format != "TIFF" else 1)
    return None


def decode(content: bytes, size: Size) -> Picture:
    """The largest central part with the proportions of `size`, at that size."""
    with _opened(io.BytesIO(content)) as image:
        has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        if (deep := _deep_pixels(image, content)) is not None:
            deep = _upright(deep, _orientation(image))
            return Picture(fit(deep, size), deep.shape[:2], has_more_frames)
        if image.format in ("TIFF", "PNG"):
            image.load()  # which sets a TIFF upright, and finds EXIF after a PNG's pixels
        orientation = _orientation(image)
        original = _turned(image.size[::-1], orientation)
        pixels = _upright(_scaled(image, _turned(size, orientation)), orientation)
        return Picture(pixels, original, has_more_frames)


@contextlib.contextmanager
def _opened(stream: IO[bytes]) -> Iterator[Image.Image]:
    try:
        # Pillow warns of odd metadata and of large images. Its error on larger ones is our limit.
        with warnings.catch_warnings(action="ignore"), Image.open(stream, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        raise InputError("it is not a JPEG, PNG, TIFF, BMP, WebP, GIF or PGM image") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise InputError(f"it has more than {limit:,} pixels, which is the limit") from None


def _orientation(image: Image.Image) -> Any:
    if image.format != "TIFF" and "exif" not in image.info:
        return 1
    with contextlib.suppress(SyntaxError, ValueError, OSError):  # viewers too ignore broken EXIF
        return image.getexif().get(ORIENTATION)
    return 1


def _turned(size: tuple[int, ...], orientation: Any) -> Size:
    return (size[1], size[0]) if orientation in (5, 6, 7, 8) else (size[0], size[1])


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    """After scaling, where `ImageOps.exif_transpose` would turn the whole photograph."""
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return (pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels)[::down, ::across]


def _scaled(image: Image.Image, size: Size) -> np.ndarray:
    if image.mode[0] in "IF":
        pixels = np.asarray(image)[None, :, :, None]
        if pixels.dtype.kind == "u" and getattr(image, "tag_v2", {}).get(PHOTOMETRIC) == 0:
            pixels = ~pixels  # zero is white, which Pillow heeds only in 8 bits
        # A deep file stays deep, even if it is blank or dark.
        least = np.float32 if image.mode == "F" else np.uint16
        return fit(pixels[0].astype(np.result_type(storage_type(pixels, "the file"), least)), size)

    (height, width), whole = size, image.size
    shrinkage = min(whole[0] / width, whole[1] / height)
    # A JPEG is decoded at a half, a quarter or an eighth of its size, if that leaves enough.
    needed = int(whole[0] / shrinkage), int(whole[1] / shrinkage)
    if shrinkage >= 2 and (drafted := image.draft(None, needed)):
        shrinkage *= drafted[1][2] / whole[0]
        whole = drafted[1][2:]  # type: ignore[assignment]
    left, top = (max(x - shrinkage * y, 0) / 2 for x, y in zip(whole, (width, height), strict=True))

    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == mode else image.convert(mode)
    box = left, top, whole[0] - left, whole[1] - top
    content = image.resize((width, height), Image.Resampling.BILINEAR, box).tobytes()
    return np.frombuffer(content, np.uint8).reshape(height, width, -1)


def _deep_pixels(image: Any, content: bytes) -> np.ndarray | None:
    """Those of a 16-bit PNG or colour TIFF, of which Pillow would keep only the upper byte."""
    is_png = image.format == "PNG" and content[PNG_DEPTH_BYTE] == 16
    is_tiff = image.format == "TIFF" and image.mode in ("RGB", "RGBA")
    if not (is_png or (is_tiff and max(image.tag_v2.get(BITS_PER_SAMPLE, (8,))) > 8)):
        return None

    import imagecodecs

    pixels = np.atleast_3d((imagecodecs.png_decode if is_png else imagecodecs.tiff_decode)(content))
    if is_tiff and image.tag_v2.get(PLANAR_CONFIGURATION) == 2:
        pixels = np.moveaxis(pixels, 0, -1)
    if image.has_transparency_data:
        white = np.iinfo(np.uint16).max
        opacity = pixels[..., -1:] / np.float32(white)
        pixels = (opacity * pixels[..., :-1] + (1 - opacity) * white).round()
    return pixels[..., :3].astype(np.uint16)
