"""Lines of progress: how they put things, and where they go by default."""

import sys
import textwrap

LONGEST_TEXT = 600


def to_stderr(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # in one piece, since runs may share it
    sys.stderr.flush()


def brief(architecture: str) -> str:
    """A deep network's text would fill the screen."""
    head = architecture.rpartition(" ")[2]
    return textwrap.shorten(architecture, LONGEST_TEXT, placeholder=f" ... {head}")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    """
    >>> duration(42.2), duration(3725)
    ('0:42', '1:02:05')
    """
    minutes, rest = divmod(max(round(seconds), 0), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )
