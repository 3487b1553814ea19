"""Writing files that survive a kill, and reading them with errors that name them."""

import csv
import os
import re
import types
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from nas_jax.errors import InputError

T = TypeVar("T")

_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")


def write_atomically(path: Path, content: bytes) -> None:
    """After a kill or a full disk, `path` holds the old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(exist_ok=True)
    partial.unlink(missing_ok=True)  # it might be a link to any other file
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def json_text(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, f"{json_text(value)}\n".encode())


class _Versioned(msgspec.Struct):
    format: int


def read_json(path: Path, kind: type[T], newest_format: int | None = None) -> T:
    try:
        content = path.read_text(encoding="utf-8-sig")  # an editor may have saved it
        if newest_format and msgspec.json.decode(content, type=_Versioned).format > newest_format:
            raise InputError(f"{path} was written by a newer nas_jax; upgrade to open it")
        return msgspec.json.decode(content, type=kind)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


class Log(Generic[T]):
    """A file of JSON lines that is only appended to. A kill can tear its last line."""

    def __init__(self, path: Path, kind: type[T], leading: Sequence[str] = ()) -> None:
        self.path, self._decoder, self._leading = path, msgspec.json.Decoder(kind), leading

    def read(self) -> list[T]:
        try:
            return self._decoder.decode_lines(self._whole_lines())
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path} is damaged: {error}") from None

    def mend(self) -> None:
        """Drops a torn line, so that the next does not join it."""
        if self.path.exists() and (whole := len(self._whole_lines())) < self.path.stat().st_size:
            os.truncate(self.path, whole)

    def append(self, value: T) -> None:
        fields = dict.fromkeys(self._leading) | msgspec.to_builtins(value)
        with self.path.open("ab") as log:
            log.write(msgspec.json.encode(fields) + b"\n")
            log.flush()
            os.fsync(log.fileno())

    def _whole_lines(self) -> bytes:
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[: content.rfind(b"\n") + 1]


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    lines: list[str] = []
    writer = csv.writer(types.SimpleNamespace(write=lines.append))
    writer.writerows([header] if header else [])
    writer.writerows([f"'{x}" if _FORMULA.match(str(x)) else x for x in row] for row in rows)
    # Ended afterwards, since Python 3.11 quotes a carriage return only if lines end with one.
    return "".join(f"{line[:-2]}\n" for line in lines)


def from_csv(cell: str) -> str:
    """Without the apostrophe that `csv_text` gave it."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell
