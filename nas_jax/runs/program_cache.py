"""The folder in which JAX keeps the workers' compiled programs between runs."""

import os
from pathlib import Path

import filelock
import platformdirs

MOST_BYTES = 2**29


def cache_environment() -> dict[str, str]:
    """JAX's settings, less those that the user has made. A run needs no cache."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return {}
    folder = platformdirs.user_cache_path("nas_jax") / "programs"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        # Programs are code, so they are kept only where nobody else can write.
        if folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o722 != 0o700:
            return {}
        _drop_unfinished(folder)
    except OSError:
        return {}
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(MOST_BYTES),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    return {name: value for name, value in settings.items() if name not in os.environ}


def _drop_unfinished(folder: Path) -> None:
    """JAX stamps an entry once it is written, and writes no more while one lacks its stamp."""
    with filelock.FileLock(folder / ".lockfile", timeout=2):
        names = {path.name for path in folder.iterdir()}
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                (folder / name).unlink()
