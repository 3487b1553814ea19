"""The cores that this process may use, and its children."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence


def cores() -> int:
    """Under a container's quota too."""
    import joblib  # which a decoding process need not wait for

    return int(joblib.cpu_count())


def start_module(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], keep: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """The child imports what this process would, and inherits the file descriptors in `keep`."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
        stdin=subprocess.DEVNULL,
        stdout=2,  # standard output is for results
        pass_fds=keep,
        process_group=0,  # Ctrl-C is for the parent, which then ends its children
    )
