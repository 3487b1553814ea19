"""The folder in which JAX keeps the workers' compiled programs between runs."""

import os
from pathlib import Path

import filelock

from nas_jax.caches import private_cache

MOST_BYTES = 2**29


def cache_environment() -> dict[str, str]:
    """JAX's settings, less those that the user has made. A run needs no cache."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return {}
    if not (folder := private_cache("programs")):  # programs are code
        return {}
    try:
        if os.environ.get("JAX_COMPILATION_CACHE_MAX_SIZE") != "-1":  # under which none has a stamp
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
