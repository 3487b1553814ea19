"""Where lines of progress go by default."""

import sys


def to_stderr(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # in one piece, since runs may share it
    sys.stderr.flush()
