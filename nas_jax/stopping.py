"""Makes SIGTERM end a run as Ctrl-C does: by an exception, on whose way out the run saves."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Terminated(SystemExit):
    STATUS = 128 + signal.SIGTERM

    def __init__(self) -> None:
        super().__init__(self.STATUS)


Stopped = KeyboardInterrupt, SystemExit
MOST_SECONDS = 9.0


@contextlib.contextmanager
def on_signals(give_up: Callable[[], None] | None = None) -> Iterator[None]:
    """A program's own handler is left alone. `give_up` is called if the way out takes too long."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    timers: list[threading.Timer] = []

    def terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # a wrapper may pass it on a second time
        if give_up:
            timers.append(threading.Timer(MOST_SECONDS, give_up))
            timers[-1].start()
        raise Terminated

    def repeat(unraisable: Any) -> None:
        """Python drops an exception that lands in a collector's callback, such as JAX's."""
        if not issubclass(unraisable.exc_type, KeyboardInterrupt | Terminated):
            return usual(unraisable)
        signal.signal(signal.SIGTERM, terminate)
        number = signal.SIGTERM if unraisable.exc_type is Terminated else signal.SIGINT
        return threading.Timer(0.05, os.kill, (os.getpid(), number)).start()

    signal.signal(signal.SIGTERM, terminate)
    usual, sys.unraisablehook = sys.unraisablehook, repeat
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
        sys.unraisablehook = usual
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
