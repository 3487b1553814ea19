"""The user's own cache folder."""

import os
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
