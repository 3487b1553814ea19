"""Training steps of networks drawn from the GSA paper's space: ours against the PyTorch twin's.

    python -m experiments.step_speed --data=fashion_mnist

Needs the `torch` extra and Linux, and takes about three minutes. Each network runs once on each
side, in turn, in a fresh process on one core with the workers' allocator settings. The twin is
channels-last with fused Adam. Compiling is reported but is not part of a step. The total is
expected to be over twice as fast as PyTorch's.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from nas_jax.architecture import Architecture, Recipe, lay_out, parse, to_text
from nas_jax.data import Dataset, read, split
from nas_jax.export import torch_source, torch_weights
from nas_jax.nn import flatten, initial_weights
from nas_jax.runs.messages import Setup
from nas_jax.runs.pool import worker_environment
from nas_jax.searchers import paper_space
from nas_jax.training import Agent, Trainer

DATA = flags.DEFINE_string("data", "fashion_mnist", "A TFDS name or an .npz path.")
SEED = flags.DEFINE_integer("seed", 0, "Seed of the drawn networks.")
NETWORKS = flags.DEFINE_integer("networks", 12, "How many networks to draw.")
STEPS = flags.DEFINE_integer("steps", 8, "Timed steps of each network, after three untimed ones.")
DROPOUT = flags.DEFINE_float("dropout", 0.5, "The space's dropout rate.")
SIDE = flags.DEFINE_enum("side", None, ["nas_jax", "torch"], "Set by this script for its children.")

RECIPE = Recipe(schedule="constant")


def our_steps(architecture: Architecture, data: Dataset) -> Callable[[int], float]:
    trainer = Trainer(architecture, [Agent(RECIPE, seed=0)], data, data.train)
    trainer.compile()

    def take(count: int) -> float:
        calls = np.array_split(np.arange(count), -(-count // trainer.steps_per_call))
        return float(np.mean([trainer.advance(places, count) for places in calls]))

    return take


def twin_steps(architecture: Architecture, data: Dataset) -> Callable[[int], float]:
    import torch

    torch.set_num_threads(1)
    twin: dict[str, Any] = {}
    exec(torch_source(architecture, data.shape, data.classes), twin)
    model = twin["build"]()
    start = flatten(initial_weights(lay_out(architecture, data.shape, data.classes), seed=0))
    model.load_state_dict({name: torch.from_numpy(w) for name, w in torch_weights(start).items()})
    model.to(memory_format=torch.channels_last)
    adam = torch.optim.Adam(model.parameters(), RECIPE.learning_rate, fused=True)
    rng, (mean, deviation) = np.random.default_rng(0), data.scale.moments

    def take(count: int) -> float:
        total = 0.0
        for rows in rng.choice(data.train, (count, RECIPE.batch_size)):
            images = torch.from_numpy((data.images[rows] - mean) / deviation).permute(0, 3, 1, 2)
            labels = torch.from_numpy(data.labels[rows]).long()
            adam.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            adam.step()
            total += loss.item()
        return total / count

    return take


def measure(text: str, data: Dataset) -> dict[str, float]:
    began = time.perf_counter()
    take = (our_steps if SIDE.value == "nas_jax" else twin_steps)(parse(text), data)
    ready = time.perf_counter()
    for _ in range(3):
        take(1)
    warm = time.perf_counter()
    loss = take(STEPS.value)
    step = (time.perf_counter() - warm) / STEPS.value
    return {"setup_seconds": ready - began, "step_seconds": step, "loss": loss}


def measure_apart(side: str, text: str, folder: Path) -> dict[str, float]:
    arguments = [f"--side={side}", f"--steps={STEPS.value}", text, str(folder)]
    environment = os.environ | worker_environment(Setup("cpu")) | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "experiments.step_speed", *arguments]
    figures: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return figures


def main(arguments: list[str]) -> None:
    if SIDE.value:
        print(json.dumps(measure(arguments[1], Dataset.shared(Path(arguments[2])))))
        return
    data = split(read(DATA.value), 0, lambda _: None)
    space, rng = paper_space(data.shape, dropout=DROPOUT.value), np.random.default_rng(SEED.value)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    times = []
    print("ours ms  torch ms  ratio  compile s  loss: ours  torch  parameters  network")
    with tempfile.TemporaryDirectory() as scratch:
        data.share(folder := Path(scratch, "data"))
        for _ in range(NETWORKS.value):
            architecture = space.candidate(space.draw(rng)).architecture
            text = to_text(architecture)
            ours, twin = (measure_apart(side, text, folder) for side in ("nas_jax", "torch"))
            times.append(pair := (1000 * ours["step_seconds"], 1000 * twin["step_seconds"]))
            print(
                f"{pair[0]:7.0f} {pair[1]:9.0f} {pair[1] / pair[0]:6.2f}"
                f" {ours['setup_seconds']:10.1f} {ours['loss']:11.2f} {twin['loss']:6.2f}"
                f" {lay_out(architecture, data.shape, data.classes).parameters:11,}  {text}",
                flush=True,
            )
    ours_ms, twin_ms = np.transpose(times)
    ratios = twin_ms / ours_ms
    print(
        f"Total {ours_ms.sum():.0f} ms against {twin_ms.sum():.0f} ms: "
        f"{twin_ms.sum() / ours_ms.sum():.2f} times as fast; geometric mean "
        f"{np.exp(np.log(ratios).mean()):.2f}; each from {ratios.min():.2f} to {ratios.max():.2f}"
    )


if __name__ == "__main__":
    app.run(main)
