"""The files in a folder or a zip, and their bytes. A zip is read in place and never unpacked."""

import contextlib
import itertools
import os
import stat
import unicodedata
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec

from nas_jax.errors import InputError

MAX_FILES = 5_000_000
MAX_FILE_BYTES = 2**30
MAX_EXPANSION, HARMLESS_BYTES = 200, 2**32  # of a zip
_CLUTTER = (
    *("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"),
    *("lost+found", "system volume information"),
)


class File(msgspec.Struct, frozen=True, array_like=True):
    name: str  # as the user is shown it, with slashes
    path: bytes
    size: int
    stamp: tuple[int, ...]  # changes when the content does
    member: int | None = None  # its place in the zip at `path`

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]


def normalized(name: str) -> str:
    """macOS spells accents otherwise, and Linux allows names that are not text."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def file_at(path: str | os.PathLike[str], name: str) -> File | None:
    """None unless it is a plain file."""
    try:
        status = os.stat(path)  # noqa: PTH116  # pathlib would double the time of a listing
    except (OSError, ValueError):
        return None
    stamp = status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    found = File(normalized(name), os.fsencode(path), status.st_size, stamp)
    return found if stat.S_ISREG(status.st_mode) else None


def files_in(path: Path) -> list[File]:
    """By name, at any depth. Hidden files, systems' clutter and run folders are left out."""
    try:
        found = _walk(os.fspath(path.absolute()), "", ()) if path.is_dir() else _members(path)
        files = list(itertools.islice(found, MAX_FILES + 1))
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    if len(files) > MAX_FILES:
        raise InputError(f"{path} holds more than {MAX_FILES:,} files, which is the limit")
    return sorted(files, key=lambda file: file.name)


def is_run_folder(path: Path) -> bool:
    return all(os.path.exists(path / name) for name in ("run.json", "splits.csv"))  # noqa: PTH110


class Reader(contextlib.ExitStack):
    """Keeps a zip open from one file to the next."""

    def __init__(self) -> None:
        super().__init__()
        self._zips: dict[bytes, zipfile.ZipFile] = {}

    def open(self, file: File) -> IO[bytes]:
        if file.member is None:
            return open(file.path, "rb")  # noqa: PTH123
        if file.path not in self._zips:
            self._zips[file.path] = self.enter_context(_open_zip(Path(os.fsdecode(file.path))))
        archive = self._zips[file.path]
        return archive.open(archive.infolist()[file.member])

    def content(self, file: File) -> bytes:
        if file.size > MAX_FILE_BYTES:
            raise InputError(f"it has {file.size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        with self.open(file) as stream:
            return stream.read(file.size)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def _walk(folder: str, prefix: str, above: tuple[Path, ...]) -> Iterator[File]:
    if (real := Path(folder).resolve()) in above:  # a link may lead back up
        return
    for entry in list(os.scandir(folder)):
        name = prefix + entry.name
        if _is_hidden(entry.name):
            continue
        if entry.is_dir():
            if not is_run_folder(Path(entry)):
                yield from _walk(entry.path, f"{name}/", (*above, real))
        elif file := file_at(entry.path, name):
            yield file
        elif not Path(entry.path).exists():  # a broken link, which is named when it is read
            yield File(normalized(name), os.fsencode(entry.path), 0, ())


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        raise InputError(f"the names in {path} are not UTF-8; unpack it first") from None
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"cannot read {path} as a zip: {error}") from None


def _members(path: Path) -> Iterator[File]:
    with _open_zip(path) as archive:
        members, place = archive.infolist(), os.fsencode(path.absolute())
    unpacked = sum(member.file_size for member in members)
    if unpacked > max(HARMLESS_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(f"{path} unpacks to over {MAX_EXPANSION} times its size, the limit")
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{path} has a password; unpack it first")
    for index, member in enumerate(members):
        name = member.filename.replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts:
            raise InputError(f"{path} names a file outside itself, {member.filename!r}")
        if parts and not name.endswith("/") and not any(map(_is_hidden, parts)):
            yield File(normalized("/".join(parts)), place, member.file_size, (member.CRC,), index)
