"""Times whole processes, from an empty compile cache, and watches their memory."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 0.2
API_CALL = """import json, sys, nas_jax
done = getattr(nas_jax, sys.argv[1])(**json.loads(sys.argv[2]))
print(done.to_csv() if sys.argv[1] == "predict" else "", end="")"""


class Timed(NamedTuple):
    seconds: float
    peak_bytes: int  # over all the processes and their children; a shared page counts once
    output: str


def command_of(verb: str, **options: object) -> list[str]:
    return [sys.executable, "-m", "nas_jax", verb, *(f"--{k}={v}" for k, v in options.items())]


def call_of(function: str, **options: object) -> list[str]:
    """A process that makes that one call of the Python API."""
    return [sys.executable, "-c", API_CALL, function, json.dumps(options, default=str)]


def timed(
    *commands: Sequence[str],
    environment: Mapping[str, str] | None = None,
    watch: Callable[[int], None] | None = None,
    sample_seconds: float | None = SAMPLE_SECONDS,
) -> Timed:
    """Runs the commands side by side. `watch` is told each sample of memory. Needs Linux."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        cold = {"XDG_CACHE_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        # Downloaded weights stay where they are: only compiled programs start cold.
        caches = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
        variables = {
            "HF_HOME": str(caches / "huggingface"),
            **os.environ,
            **cold,
            **(environment or {}),
        }
        variables.pop("JAX_COMPILATION_CACHE_DIR", None)
        began, peak = time.monotonic(), 0
        started = [psutil.Popen(command, env=variables, stdout=output) for command in commands]
        for process in started:
            while process.poll() is None:
                peak = max(peak, resident := sum(map(_resident_bytes, started)))
                if watch:
                    watch(resident)
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(sample_seconds)
        seconds = time.monotonic() - began
        for process in started:
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Timed(seconds, peak, output.read())


def _resident_bytes(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_full_info().pss
    return total
