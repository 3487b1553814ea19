"""Training steps of drawn or named networks: ours against the PyTorch twin's.

    python -m experiments.step_speed --data=fashion_mnist
    python -m experiments.step_speed --data=cifar10 --arch=resnet110,wrn28_10 --cores=2 --steps=2

Needs the `torch` extra and Linux, and takes a few minutes. Each network runs once on each side, in
a fresh process that keeps its freed memory, and is timed alone. Compiling is reported but
is not part of a step. On a GPU both sides use bfloat16. docs/benchmarks.md has the figures.
"""

import dataclasses
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import msgspec
import numpy as np
from absl import app, flags

from experiments.contests import TWIN_ALLOCATOR
from experiments.inputs import load
from nas_jax.architecture import Architecture, Candidate, Capsule, lay_out, to_text
from nas_jax.data import Dataset
from nas_jax.nn import Precision
from nas_jax.runs.estimates import cpu_devices
from nas_jax.runs.launch import Setup, worker_environment
from nas_jax.runs.training import PAPER_RECIPE, read_architecture
from nas_jax.searchers import SPACES
from nas_jax.training import Agent, Trainer, make_resident

DATA = flags.DEFINE_string("data", "fashion_mnist", "A TFDS name or an .npz path.")
CLASSES = flags.DEFINE_integer("classes", None, "Gives the head more classes than the data has.")
SPACE = flags.DEFINE_enum("space", "paper", ["paper", "paper_blocks"], "Drawn from, with Adam.")
SEED = flags.DEFINE_integer("seed", 0, "Seed of the drawn networks.")
NETWORKS = flags.DEFINE_integer("networks", 12, "How many networks to draw.")
ARCH = flags.DEFINE_list("arch", [], "NAME or NAME+capsule, with CapProNet's recipe; none drawn.")
STEPS = flags.DEFINE_integer("steps", 8, "Timed steps of each network.")
WARM_STEPS = flags.DEFINE_integer("warm_steps", 3, "Untimed steps before those.", 1)
PLATFORM = flags.DEFINE_enum("platform", "cpu", ["cpu", "gpu"], "Of both sides.")
CORES = flags.DEFINE_integer("cores", 1, "That each side may use on a CPU.")
SIDE = flags.DEFINE_enum("side", None, ["nas_jax", "torch"], "Set by this script for its children.")

Steps = Callable[[int], float]
"""Takes so many steps, waits for them, and returns their mean loss."""


def our_steps(candidate: Candidate, data: Dataset) -> Steps:
    agents, is_gpu = [Agent(candidate.recipe, seed=0)], PLATFORM.value == "gpu"
    devices = 1 if is_gpu else cpu_devices(candidate, data, CORES.value)
    precision: Precision = "bfloat16" if is_gpu else "float32"
    resident = make_resident(data, devices)
    trainer = Trainer(
        candidate.architecture, agents, data, data.train, devices, precision, resident
    )

    def take(count: int) -> float:
        calls = np.array_split(np.arange(count), -(-count // trainer.steps_per_call))
        return float(np.mean([trainer.advance(places, count) for places in calls]))

    return take


def twin_steps(candidate: Candidate, data: Dataset) -> Steps:
    import torch

    from experiments.twin import Twin

    torch.set_num_threads(CORES.value)
    device = "cuda" if PLATFORM.value == "gpu" else "cpu"
    twin = Twin.of(candidate.architecture, candidate.recipe, data, 0, device)
    rng = np.random.default_rng(0)

    def take(count: int) -> float:
        rows = rng.choice(data.train, (count, candidate.recipe.batch_size))
        return float(torch.stack([twin.step(x) for x in torch.tensor(rows, device=device)]).mean())

    return take


def peak_bytes() -> int:
    """Of the GPU's arrays, or else of the whole process."""
    if PLATFORM.value == "cpu":
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if SIDE.value == "nas_jax":
        return int(jax.devices()[0].memory_stats()["peak_bytes_in_use"])
    import torch

    return int(torch.cuda.max_memory_allocated())


def measure(candidate: Candidate, data: Dataset) -> None:
    """Warms up, says so, and waits for its turn."""
    began = time.perf_counter()
    take = (our_steps if SIDE.value == "nas_jax" else twin_steps)(candidate, data)
    take(1)
    first = time.perf_counter() - began
    for _ in range(WARM_STEPS.value - 1):
        take(1)
    input("ready\n")
    began = time.perf_counter()
    loss = take(STEPS.value)
    step = 1000 * (time.perf_counter() - began) / STEPS.value
    print(json.dumps({"first": first, "step": step, "loss": loss, "peak": peak_bytes() / 2**30}))


def start(side: str, candidate: Candidate, folder: Path) -> subprocess.Popen[str]:
    setup = Setup(PLATFORM.value, CORES.value, CORES.value)
    environment = os.environ | worker_environment(setup)
    environment |= {"OMP_NUM_THREADS": str(CORES.value), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment |= {"GLIBC_TUNABLES": TWIN_ALLOCATOR} if side == "torch" else {}
    shared = [f"--{x.name}={x.value}" for x in (STEPS, WARM_STEPS, PLATFORM, CORES)]
    arguments = [f"--side={side}", *shared, msgspec.json.encode(candidate).decode(), str(folder)]
    command = [sys.executable, "-m", "experiments.step_speed", *arguments]
    return subprocess.Popen(command, env=environment, stdin=-1, stdout=-1, text=True)


def chosen_networks(data: Dataset) -> dict[str, Candidate]:
    chosen, rng = {}, np.random.default_rng(SEED.value)
    for name in ARCH.value:
        network = read_architecture(name.removesuffix("+capsule"))
        head = Capsule() if name.endswith("+capsule") else network.head
        recipe = msgspec.structs.replace(PAPER_RECIPE, augmentation=(), schedule="constant")
        chosen[name] = Candidate(Architecture(network.body, head), recipe, data.image_size)
    space = SPACES[SPACE.value](data.shape)
    for _ in range(0 if chosen else NETWORKS.value):
        drawn = space.candidate(space.draw(rng))
        recipe = msgspec.structs.replace(drawn.recipe, optimizer="adam", learning_rate=1e-3)
        chosen[to_text(drawn.architecture)] = msgspec.structs.replace(drawn, recipe=recipe)
    return chosen


def compare(networks: dict[str, Candidate], data: Dataset, folder: Path) -> None:
    jobs = [(side, x, folder) for x in networks.values() for side in ("nas_jax", "torch")]
    children = (start(*job) for job in jobs)
    if PLATFORM.value == "gpu":  # they compile side by side, as a search's workers do
        started = list(children)
        for child in started:
            assert child.stdout is not None
            child.stdout.readline()
        children = (child for child in started)
    figures = (json.loads(child.communicate("\n")[0].splitlines()[-1]) for child in children)
    times = []
    print("ms a step: ours, torch, ratio; s to the first step; peak GiB; loss; parameters; network")
    for (name, candidate), ours, twin in zip(networks.items(), figures, figures, strict=True):
        times.append((ours["step"], twin["step"]))
        parameters = lay_out(candidate.architecture, data.shape, data.classes).parameters
        pairs = (f"{ours[key]:6.2f} {twin[key]:6.2f};" for key in ("first", "peak", "loss"))
        ratio = twin["step"] / ours["step"]
        print(
            f"{ours['step']:9.2f} {twin['step']:9.2f} {ratio:5.2f};",
            *pairs,
            parameters,
            name,
            flush=True,
        )
    ours_ms, twin_ms = np.transpose(times)
    ratios = twin_ms / ours_ms
    print(
        f"Total {ours_ms.sum():.1f} ms against {twin_ms.sum():.1f} ms: "
        f"{twin_ms.sum() / ours_ms.sum():.2f} times as fast; geometric mean "
        f"{np.exp(np.log(ratios).mean()):.2f}; each from {ratios.min():.2f} to {ratios.max():.2f}"
    )


def main(arguments: list[str]) -> None:
    if SIDE.value:
        measure(
            msgspec.json.decode(arguments[1], type=Candidate), Dataset.shared(Path(arguments[2]))
        )
        return
    data = load(DATA.value)
    data = dataclasses.replace(
        data, class_names=tuple(map(str, range(CLASSES.value or data.classes)))
    )
    if PLATFORM.value == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-CORES.value :])
    with tempfile.TemporaryDirectory() as scratch:
        data.share(folder := Path(scratch, "data"))
        compare(chosen_networks(data), data, folder)


if __name__ == "__main__":
    app.run(main)
