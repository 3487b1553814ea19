"""Decodes many files in order, on every core."""

import collections
import contextlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from multiprocessing import connection

import msgspec
import numpy as np

from nas_jax.data.dataset import fingerprint
from nas_jax.data.decoding import decode
from nas_jax.data.folders import File, Reader
from nas_jax.data.pixels import Size
from nas_jax.errors import RunError
from nas_jax.processes import cores, start_module

# A process takes as long to start as this many small files, or bytes, take to decode.
FILES_PER_PROCESS, BYTES_PER_PROCESS = 400, 2**24
BATCH_FILES, BATCH_PIXELS = 64, 2**18


class Decoded(msgspec.Struct, array_like=True):
    """A file's pixels, or its `fault`."""

    fault: str | None = None
    content: bytes = b""
    dtype: str = "B"
    shape: tuple[int, ...] = (0,)
    original_size: Size = (0, 0)
    has_more_frames: bool = False
    fingerprint: int = 0

    @property
    def pixels(self) -> np.ndarray:
        return np.frombuffer(self.content, self.dtype).reshape(self.shape)


def decode_all(files: Sequence[File], size: Size) -> Generator[Decoded, None, None]:
    """Only a batch for each process is held at a time."""
    work = len(files) / FILES_PER_PROCESS + sum(file.size for file in files) / BYTES_PER_PROCESS
    processes = min(int(work), len(files), cores()) if work >= 2 else 1
    if processes > 1:
        yield from _in_processes(files, size, processes)
        return
    with Reader() as reader:
        yield from (decode_file(file, size, reader) for file in files)


def decode_file(file: File, size: Size, reader: Reader) -> Decoded:
    try:
        pixels, original_size, has_more_frames = decode(reader.content(file), size)
    except Exception as error:  # damage surfaces from Pillow, its codecs and zipfile alike
        return Decoded(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    form = pixels.tobytes(), pixels.dtype.char, pixels.shape
    return Decoded(None, *form, original_size, has_more_frames, fingerprint(pixels, of_bytes=True))


def _in_processes(files: Sequence[File], size: Size, processes: int) -> Iterator[Decoded]:
    count = min(BATCH_FILES, BATCH_PIXELS // (size[0] * size[1]), len(files) // (4 * processes))
    batches = (files[at : at + max(count, 1)] for at in range(0, len(files), max(count, 1)))
    busy: collections.deque[tuple[connection.Connection, Sequence[File]]] = collections.deque()

    def give_work(pipe: connection.Connection) -> None:
        for batch in itertools.islice(batches, 1):
            pipe.send_bytes(msgspec.msgpack.encode((batch, size)))
            busy.append((pipe, batch))

    with contextlib.ExitStack() as stack:
        for _ in range(processes):
            pipe, theirs = connection.Pipe()
            with theirs:
                end, environment = theirs.fileno(), {"OPENBLAS_NUM_THREADS": "1"}
                child = start_module("nas_jax.data.decoder_child", [str(end)], environment, [end])
            stack.enter_context(child)
            stack.callback(child.kill)
            give_work(stack.enter_context(pipe))
        while busy:
            pipe, batch = busy.popleft()
            try:
                message = pipe.recv_bytes()
                give_work(pipe)
            except (EOFError, OSError):
                names = f"{batch[0].name} to {batch[-1].name}"
                raise RunError(f"the process that was decoding {names} died") from None
            yield from msgspec.msgpack.decode(message, type=list[Decoded])
