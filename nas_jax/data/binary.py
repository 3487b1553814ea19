"""The binary files in which MNIST and its relatives (IDX), and CIFAR, are published."""

import gzip
import math
import re
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeVar

import numpy as np

from nas_jax.data.folders import File, Reader
from nas_jax.data.notes import quoted
from nas_jax.data.pixels import require_memory
from nas_jax.errors import InputError

T = TypeVar("T")

IDX = re.compile(r"(.*?)(train|t10k|test|val)[-_.](images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?", re.I)
CIFAR = re.compile(r"(data_batch_\d|test_batch|train|test)\.bin")
_PICKLED_CIFAR = re.compile(r"data_batch_\d|test_batch")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
CIFAR_SHAPE = 3, 32, 32


def is_binary(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (IDX, CIFAR, _PICKLED_CIFAR))


def read_binary(files: Sequence[File], chosen: str | None = None) -> dict[str, Any]:
    """The set among `files`, or the one that the file named `chosen` belongs to."""
    sets: dict[str, list[File]] = {}
    for file in files:
        if found := IDX.fullmatch(file.base_name):
            sets.setdefault(f"{found[1]}*-idx", []).append(file)
        elif CIFAR.fullmatch(file.base_name):
            sets.setdefault("CIFAR-10" if "batch" in file.base_name else "CIFAR-100", []).append(
                file
            )
    sets = {key: own for key, own in sets.items() if chosen in (None, *(x.name for x in own))}
    if not sets:
        raise InputError(
            "CIFAR's Python files are pickles, which can run code; use the binary ones"
        )
    if len(sets) > 1:
        raise InputError(
            f"the data holds the sets {quoted(list(sets))}; give a file of one of them"
        )
    ((key, own),) = sets.items()
    with Reader() as reader:
        return _cifar(own, files, reader) if key.startswith("CIFAR") else _idx_set(own, reader)


def _parsed(file: File, reader: Reader, parse: Callable[[IO[bytes]], T]) -> T:
    try:
        with reader.open(file) as stream:
            return parse(stream)
    except Exception as error:  # damage surfaces from gzip, zlib, zipfile and NumPy alike
        raise InputError(f"cannot read {file.name}: {error}") from None


def _idx_set(files: list[File], reader: Reader) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for file in files:
        found = IDX.fullmatch(file.base_name.lower())
        assert found
        key = f"{'x' if found[3] == 'images' else 'y'}_{found[2].replace('t10k', 'test')}"
        array = _parsed(file, reader, _idx)
        # A download often lies beside its unpacked copy.
        if not np.array_equal(arrays.setdefault(key, array), array):
            raise InputError(f"{file.name} differs from another file that also holds {key}")
    return arrays


def _idx(stream: Any) -> np.ndarray:
    if stream.peek(2)[:2] == b"\x1f\x8b":  # a browser may unpack a file and keep its name
        stream = gzip.GzipFile(fileobj=stream)
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
        raise InputError("it is not an IDX file")
    shape = np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist()
    dtype = np.dtype(_IDX_TYPES[magic[2]])
    require_memory(size := math.prod(shape) * dtype.itemsize)
    if len(content := stream.read(size + 1)) != size:
        raise InputError(f"its length is not that of the shape in its header, {shape}")
    return np.frombuffer(content, dtype).reshape(shape)


def _cifar(own: list[File], files: Sequence[File], reader: Reader) -> dict[str, Any]:
    """A record is its labels, of which CIFAR-100's second is the fine one, and then its pixels."""
    labels = 1 if "batch" in own[0].base_name else 2
    length = labels + math.prod(CIFAR_SHAPE)
    require_memory(sum(file.size for file in own))
    splits: dict[str, list[np.ndarray]] = {}
    for file in own:
        content = _parsed(file, reader, lambda stream: stream.read())
        if len(content) % length:
            raise InputError(f"{file.name} does not hold whole CIFAR records of {length} bytes")
        records = np.frombuffer(content, np.uint8).reshape(-1, length)
        splits.setdefault("test" if "test" in file.base_name else "train", []).append(records)
    arrays: dict[str, Any] = {}
    for split, parts in splits.items():
        records = np.concatenate(parts)
        arrays[f"x_{split}"] = records[:, labels:].reshape(-1, *CIFAR_SHAPE)
        arrays[f"y_{split}"] = records[:, labels - 1]
    for file in files:
        if file.base_name == ("batches.meta.txt" if labels == 1 else "fine_label_names.txt"):
            arrays["class_names"] = _parsed(file, reader, lambda stream: stream.read()).split()
    return arrays
