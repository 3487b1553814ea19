"""Keeps decoded sets of images between runs. Any change to any file makes another set."""

import contextlib
import hashlib
import os
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import PIL

from nas_jax.caches import private_cache
from nas_jax.data import stored
from nas_jax.data.folders import File
from nas_jax.data.pixels import Size
from nas_jax.data.stored import Pixels

DECODING_VERSION = 1  # raise it when a file would give other pixels
MOST_BYTES = 2**33  # or the latest set alone


class Facts(msgspec.Struct):
    """The first two are by the image's row, and the others by the file's place."""

    fingerprints: list[int] = []
    original_sizes: list[Size] = []
    with_more_frames: list[int] = []
    faults: dict[int, str] = {}


class Loaded(NamedTuple):
    images: Pixels
    facts: Facts


def key_of(files: Sequence[File], size: Size) -> str:
    identity = msgspec.msgpack.encode([DECODING_VERSION, PIL.__version__, size, files])
    return hashlib.sha256(identity).hexdigest()[:32]


def fetch(key: str) -> Loaded | None:
    """None also if the entry is damaged."""
    if not (folder := private_cache("images")):
        return None
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        path = folder / f"{key}.json"
        entry = msgspec.json.decode(path.read_bytes(), type=tuple[int, str, list[int], Facts])
        checksum, dtype, shape, facts = entry
        images = stored.opened(path.with_suffix(".pixels"), shape, dtype)
        if _checksum(images, facts) == checksum:
            for used in path, path.with_suffix(".pixels"):
                used.touch()
            return Loaded(images, facts)
    return None


def store(key: str, loaded: Loaded) -> None:
    """A run needs no cache, so a full disk is no error."""
    images, facts = loaded
    if not (folder := private_cache("images")) or not images.nbytes:
        return
    partial = folder / f"{key}.{os.getpid()}"
    try:
        with contextlib.suppress(OSError):
            make_room(images.nbytes)
            stored.save(images, partial)
            partial.replace(folder / f"{key}.pixels")  # another run may have the old one mapped
            entry = _checksum(images, facts), images.dtype.name, images.shape, facts
            (folder / f"{key}.json").write_bytes(msgspec.json.encode(entry))
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _checksum(images: Pixels, facts: Facts) -> int:
    checksum = zlib.crc32(msgspec.json.encode(facts))
    for part in stored.in_parts(images):
        checksum = zlib.crc32(part.data, checksum)
    return checksum


def make_room(needed: int) -> None:
    """Drops the least recently used."""
    folder = private_cache("images")
    with contextlib.suppress(OSError):
        finished = [x for x in folder.iterdir() if x.suffix != ".partial"] if folder else []
        for path in sorted(finished, key=lambda path: -path.stat().st_mtime):
            needed += path.stat().st_size
            if needed > MOST_BYTES:
                path.unlink()
