"""The worker process: it takes jobs from its driver until the driver is gone."""

import os
import queue
import re
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

import jax
import msgspec

from nas_jax.processes import memory
from nas_jax.runs import jobs, stepping
from nas_jax.runs.launch import SAVE_NOW
from nas_jax.runs.messages import Event, Failed, Fit, Job, Ready

DEVICE_FAULT = re.compile("RESOURCE_EXHAUSTED|INTERNAL:|CUDA_ERROR|[Oo]ut of memory")


def main(descriptor: int) -> None:
    # A scheduler signals every process, and the driver still wants a checkpoint from this one.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection = Connection(descriptor)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                if (message := connection.recv_bytes()) == SAVE_NOW:
                    stepping.checkpoint_wanted.set()
                else:
                    inbox.put(message)
                del message
        finally:
            os._exit(0)  # even in mid-step, so that a killed driver leaves nothing running

    def send(event: Event) -> None:
        try:
            connection.send_bytes(msgspec.msgpack.encode(event))
        except OSError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    send(_describe_devices())
    while True:
        job = msgspec.msgpack.decode(inbox.get(), type=Job)
        try:
            send(jobs.fit(job, send) if isinstance(job, Fit) else jobs.score_split(job, send))
        except Exception as error:  # one candidate's fault must not end the search
            send(_failure(error))


def _failure(error: Exception) -> Failed:
    """A lack of memory, a broken device or a bad disk may not recur in another worker."""
    text = "".join(traceback.format_exception_only(error)).strip()
    is_crash = DEVICE_FAULT.search(text) or isinstance(error, MemoryError | OSError)
    return Failed("crashed" if is_crash else "error", text)


def _describe_devices() -> Ready | Failed:
    try:
        devices = jax.local_devices()
    except (RuntimeError, AssertionError) as error:  # JAX asserts when it has no back end at all
        return Failed("crashed", str(error))
    limit = (devices[0].memory_stats() or {}).get("bytes_limit")
    return Ready(devices[0].platform, devices[0].device_kind, len(devices), limit, memory())


if __name__ == "__main__":
    main(int(sys.argv[1]))
