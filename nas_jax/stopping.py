"""Makes SIGTERM end a run as Ctrl-C does: by an exception, on whose way out the run saves."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any


class Terminated(SystemExit):
    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


Stopped = KeyboardInterrupt, SystemExit


@contextlib.contextmanager
def on_signals() -> Iterator[None]:
    """A program's own handler of SIGTERM is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def terminate(*_: object) -> None:
        raise Terminated

    def repeat(unraisable: Any) -> None:
        """Python drops an exception that lands in a collector's callback, such as JAX's."""
        if not issubclass(unraisable.exc_type, KeyboardInterrupt | Terminated):
            return usual(unraisable)
        number = signal.SIGTERM if unraisable.exc_type is Terminated else signal.SIGINT
        return threading.Timer(0.05, os.kill, (os.getpid(), number)).start()

    signal.signal(signal.SIGTERM, terminate)
    usual, sys.unraisablehook = sys.unraisablehook, repeat
    try:
        yield
    finally:
        sys.unraisablehook = usual
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
