"""What this machine offers, and how workers are laid over it."""

import dataclasses
import importlib.metadata
import platform

import joblib
import psutil

from nas_jax.errors import InputError
from nas_jax.options import RunOptions
from nas_jax.runs.messages import Ready, Setup

WORKER_BYTES = 2**30
# The number of threads changes a sum's rounding, so a run that must repeat uses a fixed number.
REPEATABLE_THREADS = 2


def cores() -> int:
    """Those that this process may use, under a container's quota too."""
    return int(joblib.cpu_count())


def training_setup(options: RunOptions, threads: int | None = None) -> Setup:
    return Setup(options.platform, threads or cores(), options.devices or 1)


@dataclasses.dataclass(frozen=True)
class Machine:
    found: Ready
    options: RunOptions

    def __post_init__(self) -> None:
        if not self.is_cpu and self.devices > self.found.devices:
            raise InputError(f"devices={self.devices}: this machine has only {self.found.devices}")

    @property
    def is_cpu(self) -> bool:
        return self.found.platform == "cpu"

    @property
    def devices(self) -> int:
        """Those that share one training's batches. One CPU device uses every core."""
        return self.options.devices or (1 if self.is_cpu else self.found.devices)

    @property
    def memory(self) -> int:
        """Bytes that trainings may use: in all on a CPU, and on each device elsewhere."""
        return self.found.device_memory or int(0.8 * psutil.virtual_memory().total)

    def trial_setups(self, workers: int | None, most: int) -> list[Setup]:
        """Single-threaded workers, one per core or device unless `workers` says otherwise."""
        if self.is_cpu:
            count = workers or max(min(cores(), self.memory // WORKER_BYTES), 1)
            return [Setup(self.options.platform)] * min(count, most)
        if self.found.devices == 1:
            return [Setup(self.options.platform)]
        count = min(workers or self.devices, self.devices, most)
        return [Setup(self.found.platform, accelerator=index) for index in range(count)]

    def describe(self) -> str:
        if self.is_cpu:
            return f"the CPU ({cores()} cores)"
        return f"{self.found.devices} x {self.found.device} ({self.found.platform})"

    def versions(self) -> dict[str, str]:
        packages = "nas_jax", "jax", "jaxlib", "flax", "optax", "numpy"
        found = {name: importlib.metadata.version(name) for name in packages}
        return {"python": platform.python_version(), **found}
