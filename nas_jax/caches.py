"""The user's own cache folder, and scratch files that must not outlive their use."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import platformdirs


def private_cache(name: str) -> Path | None:
    """None unless the folder can be made, and only this user can write to it."""
    folder = platformdirs.user_cache_path("nas_jax") / name
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if status.st_uid == os.getuid() and status.st_mode & 0o722 == 0o700 else None


def mark_in_use(descriptor: int) -> None:
    """Until the file or folder is closed, or this process ends."""
    fcntl.flock(descriptor, fcntl.LOCK_SH)


def drop_abandoned(paths: Iterable[Path]) -> None:
    """Deletes those that nothing marks as in use, which killed processes have left."""
    for path in paths:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            mode = os.O_RDONLY if path.is_dir() else os.O_RDWR  # NFS locks only what is writable
            stack.callback(os.close, descriptor := os.open(path, mode | os.O_NOFOLLOW))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (shutil.rmtree if path.is_dir() else os.unlink)(path)
