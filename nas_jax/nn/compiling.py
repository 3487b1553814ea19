"""What XLA is told when it compiles a network."""

import os
from typing import Any

import jax

from nas_jax.processes import cores

KEPT_PROGRAMS = 4  # of each kind, in a process


def host_threads() -> int:
    """Those that XLA computes with in this process. An accelerator needs only one to feed it."""
    is_cpu = jax.default_backend() == "cpu"
    return int(os.environ.get("PJRT_NPROC") or cores()) if is_cpu else 1


def compiler_options(copies: int = 1) -> dict[str, Any] | None:
    """For `jax.jit`, of a program of which so many copies run side by side."""
    if jax.default_backend() == "gpu":
        # Timing its kernels takes longer than most trials, and cuBLAS chooses well without it.
        return {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    if jax.default_backend() != "cpu":
        return None
    skipped = ["cse_barrier_expander"]  # JAX 0.10 would fuse across barriers
    if host_threads() < 2 * copies:
        skipped.append("cpu-parallel-task-assigner")  # no thread is spare to take half a loop
    return {
        # The next level unrolls short inner loops, and then vectorises them with gathers.
        "xla_backend_optimization_level": 2,
        "xla_cpu_prefer_vector_width": 512,  # where the CPU has it
        # The usual order starts every operation as early as it can, and so keeps more alive.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_disable_hlo_passes": ",".join(skipped),
    }
