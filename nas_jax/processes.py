"""The cores and the memory that this process may use, and its children."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    """Under a container's quota too."""
    import joblib  # which a decoding process need not wait for

    return int(joblib.cpu_count())


def memory() -> int:
    """Bytes, under a container's or a Slurm job's limit too."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # versions 1 and 2
        own = Path(group.lstrip("/"))
        for level in own, *own.parents:
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((GROUPS / controller / level / name).read_text()))
    return min(limits)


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
