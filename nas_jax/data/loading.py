"""Image files as one array: of one size, one number of channels and one depth."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from nas_jax.data import image_cache, stored
from nas_jax.data.dataset import fingerprint, white_of
from nas_jax.data.decoders import decode_all
from nas_jax.data.decoding import size_of
from nas_jax.data.folders import File, Reader
from nas_jax.data.image_cache import Facts, Loaded
from nas_jax.data.pixels import MAX_SIDE, Size, from_bytes, shrunk
from nas_jax.data.stored import Pixels

SAMPLED_FILES, COMMON_SHARE = 200, 0.9
USUAL_SIDE, FEWEST_PIXELS = 128, 32**2  # of an image, unless its size is given
MOST_SET_PIXELS = 2**30
QUIET_SECONDS = 10.0
BYTE = np.dtype(np.uint8).char


def load(files: Sequence[File], size: Size, progress: Callable[[str], None] | None) -> Loaded:
    """The files that cannot be read are left out, and have their faults recorded."""
    key = image_cache.key_of(files, size)
    if cached := image_cache.fetch(key):
        # A fault may have been the disk's or the network's.
        retried = decode_all([files[place] for place in cached.facts.faults], (1, 1))
        if all([decoded.fault for decoded in retried]):  # noqa: C419  # ends the decoders
            return cached
    image_cache.make_room(len(files) * math.prod(size))  # a large set is decoded straight into it
    loaded = _decode(files, size, progress)
    image_cache.store(key, loaded)
    return loaded


def suitable_size(files: Sequence[File], most_side: int = USUAL_SIDE) -> Size:
    """The size that nearly all have, or else a square as high as most are. Neither is large."""
    with Reader() as reader:
        sample = files[:: math.ceil(len(files) / SAMPLED_FILES)]
        sizes = [size for file in sample if (size := size_of(file, reader))] or [(1, 1)]
    ((size, count),) = Counter(sizes).most_common(1)
    if count < COMMON_SHARE * len(sizes):
        side = int(np.median([min(size) for size in sizes]))
        size = (side - side % 16 if side > 32 else side,) * 2
    most = np.clip(MOST_SET_PIXELS / len(files), FEWEST_PIXELS, most_side**2)
    share = min(math.sqrt(most / math.prod(size)), MAX_SIDE / max(size), 1)
    return shrunk(size, share)


def _decode(files: Sequence[File], size: Size, progress: Callable[[str], None] | None) -> Loaded:
    images: Pixels = np.empty((0, *size, 1), np.uint8)
    facts = Facts()
    forms: list[tuple[str, int]] = []
    said_at = time.monotonic()
    for place, decoded in enumerate(decode_all(files, size)):
        if progress and time.monotonic() - said_at > QUIET_SECONDS:
            progress(f"Decoded {place:,} of {len(files):,} images")
            said_at = time.monotonic()
        if decoded.fault:
            facts.faults[place] = decoded.fault
            continue
        form, count = (decoded.dtype, decoded.shape[2]), len(forms)
        if not count or (form != forms[-1] and not _holds(images, form)):
            dtype, channels = np.result_type(images.dtype, form[0]), max(images.shape[3], form[1])
            room = stored.blank((len(files), *size, channels), dtype)
            images = stored.fill(room, stored.in_parts(images[:count]))
        images[count] = decoded.pixels
        forms.append(form)
        facts.fingerprints.append(decoded.fingerprint)
        facts.original_sizes.append(decoded.original_size)
        if decoded.has_more_frames:
            facts.with_more_frames.append(place)

    images = images[: len(forms)]
    deep = [row for row, (dtype, _) in enumerate(forms) if dtype != BYTE]
    white = white_of(max((images[row].max() for row in deep), default=255), images.dtype)
    for row, form in enumerate(forms):
        if form != (images.dtype.char, images.shape[3]):
            if form[0] == BYTE:
                images[row] = from_bytes(images[row], white, images.dtype)
            facts.fingerprints[row] = fingerprint(images[row], of_bytes=True)
    return Loaded(images, facts)


def _holds(images: Pixels, form: tuple[str, int]) -> bool:
    return np.can_cast(form[0], images.dtype) and form[1] <= images.shape[3]
