"""A child process that decodes batches of files until its parent is gone."""

import contextlib
import sys
from multiprocessing.connection import Connection

import msgspec

from nas_jax.data.decoders import decode_file
from nas_jax.data.folders import File, Reader
from nas_jax.data.pixels import Size


def main(descriptor: int) -> None:
    with Connection(descriptor) as pipe, Reader() as reader, contextlib.suppress(EOFError, OSError):
        while True:
            files, size = msgspec.msgpack.decode(pipe.recv_bytes(), type=tuple[list[File], Size])
            pipe.send_bytes(msgspec.msgpack.encode([decode_file(x, size, reader) for x in files]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
