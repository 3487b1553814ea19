"""The worker process: it takes jobs from its driver until the driver is gone."""

import os
import queue
import sys
import threading
import traceback
from multiprocessing.connection import Connection

import jax
import msgspec

from nas_jax.runs import jobs
from nas_jax.runs.messages import Event, Failed, Fit, Job, Ready


def main(descriptor: int) -> None:
    connection = Connection(descriptor)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(connection.recv_bytes())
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
            send(jobs.fit(job, send) if isinstance(job, Fit) else jobs.score_split(job))
        except Exception as error:  # one candidate's fault must not end the search
            send(Failed("error", "".join(traceback.format_exception_only(error)).strip()))


def _describe_devices() -> Ready | Failed:
    try:
        devices = jax.local_devices()
    except (RuntimeError, AssertionError) as error:  # JAX asserts when it has no back end at all
        return Failed("error", str(error))
    memory = (devices[0].memory_stats() or {}).get("bytes_limit")
    return Ready(devices[0].platform, devices[0].device_kind, len(devices), memory)


if __name__ == "__main__":
    main(int(sys.argv[1]))
