"""What this machine or a cluster offers, and how workers are laid over it."""

import dataclasses
import heapq
import importlib.metadata
import math
import platform
from collections.abc import Iterable

from nas_jax.errors import InputError
from nas_jax.options import RunOptions
from nas_jax.processes import cores, memory
from nas_jax.runs.launch import Setup, training_setup
from nas_jax.runs.messages import Ready
from nas_jax.runs.pool import Reach

WORKER_BYTES, GPU_WORKER_BYTES = 2**30, 2**32
# The number of threads changes a sum's rounding, so a run that must repeat uses a fixed number.
REPEATABLE_THREADS = 2


@dataclasses.dataclass(frozen=True)
class Machine:
    found: Ready
    options: RunOptions
    reach: Reach | None = None

    def __post_init__(self) -> None:
        if not self.is_cpu and self.devices > self._accelerators:
            place = "the largest node" if self.reach else "this machine"
            raise InputError(f"devices={self.devices}: {place} has only {self._accelerators}")

    @property
    def _accelerators(self) -> int:
        return self.reach.accelerators if self.reach else self.found.devices

    @property
    def _host_memory(self) -> int:
        return int(0.8 * (self.found.host_memory or memory()))

    @property
    def is_cpu(self) -> bool:
        return self.found.platform == "cpu"

    @property
    def devices(self) -> int:
        """Those that must share one training's batches. A CPU's are chosen for each network."""
        return self.options.devices or (1 if self.is_cpu else self._accelerators)

    @property
    def memory(self) -> int:
        """Bytes that trainings may use: in all on a CPU, and on each device elsewhere."""
        return self.found.device_memory or self._host_memory

    @property
    def scoring_speedup(self) -> float:
        """Of the worker of a long training, over that of a trial. More cores are not measured."""
        return 1.7 if self.is_cpu and self.training_setup().threads > 1 else 1.0

    def trial_setups(self, workers: int | None, most: int) -> list[Setup]:
        """Single-threaded workers: one per core, or per TPU chip, unless `workers` says otherwise.

        Several share a GPU, since a trial there spends most of its time compiling on the host.
        """
        if self.reach:  # the pool starts as many as there is room for
            return [Setup(self.options.platform)] * min(workers or most, most)
        if self.is_cpu:
            count = workers or max(min(cores(), self.memory // WORKER_BYTES), 1)
            return [Setup(self.options.platform)] * min(count, most)
        count = min(workers or self.devices, self.devices, most)
        if self.found.platform == "gpu":
            fitting = min(self.devices * self.memory, self._host_memory) // GPU_WORKER_BYTES
            count = min(workers or max(min(cores(), fitting), self.devices), most)
        shares = count > self.devices
        if self.found.devices == 1:
            return [Setup(self.options.platform, shares_gpu=shares)] * count
        return [
            Setup(self.found.platform, accelerator=index % self.devices, shares_gpu=shares)
            for index in range(count)
        ]

    def training_setup(self, threads: int | None = None) -> Setup:
        """For one training on all of a machine."""
        if not self.reach:
            return training_setup(self.options, threads)
        setup = training_setup(self.options, threads or self.reach.cores)
        return setup._replace(reserved=self.devices)

    def sharing(self, workers: int) -> int:
        """The most of so many workers that draw on one memory."""
        if self.reach:
            return min(workers, self.reach.sharing)
        return workers if self.is_cpu else math.ceil(workers / self.devices)

    def free_memory(self, running: Iterable[int], workers: int) -> int:
        """Beside trainings of these sizes, even if the largest of them are on its device."""
        return self.memory - sum(heapq.nlargest(self.sharing(workers) - 1, running))

    def describe(self) -> str:
        if self.reach:
            return self.reach.title
        if self.is_cpu:
            return f"the CPU ({cores()} cores)"
        return f"{self.found.devices} x {self.found.device} ({self.found.platform})"

    def versions(self) -> dict[str, str]:
        packages = "nas_jax", "jax", "jaxlib", "flax", "optax", "numpy"
        found = {name: importlib.metadata.version(name) for name in packages}
        return {"python": platform.python_version(), **found}
