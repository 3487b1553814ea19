"""Estimates the hours of the GSA paper's whole protocol on a shared pool. It trains nothing.

    python -m experiments.protocol_estimate --trials=experiments/results/paper_trials.jsonl

Each trial takes the times of one drawn from that log, at its own number of steps. The searcher is
the real one, told random scores. docs/clusters.md has the estimate.
"""

import collections
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from experiments.gsa_paper import DATASETS, PAPER_SEEDS
from experiments.papers import CATALOGUE
from nas_jax.files import Log
from nas_jax.runs.methods import GSA_PROTOCOL
from nas_jax.runs.planning import PAPER_FINAL_EPOCHS
from nas_jax.runs.records import Record
from nas_jax.searchers import METHODS, Point, Score, paper_space

TRIALS = flags.DEFINE_string("trials", None, "The trials.jsonl of a search with --preset=paper.")
DEVICES = flags.DEFINE_list("devices", ["8", "64"], "Sizes of the pool.")
COMPILING = flags.DEFINE_float("compile_seconds", None, "Scales the log to this mean.")
STEP = flags.DEFINE_float("step_seconds", None, "Scales the log's steps and scoring to this mean.")

Search = Sequence[Sequence[float]]
"""The seconds of the trainings of each ask. The next ask waits for them all."""


def asks(seed: int) -> Iterator[int]:
    """How many new networks each ask of one search has."""
    space, rng = paper_space((28, 28, 1), odds=(1, 1, 1)), np.random.default_rng(seed)
    searcher = METHODS["gsa"](space, GSA_PROTOCOL.population, GSA_PROTOCOL.iterations)
    state = searcher.init()
    losses: dict[Point, float] = {}
    while True:
        ask, asked = searcher.ask(state, rng)
        if ask.iteration > GSA_PROTOCOL.iterations:
            return
        new = [point for point in dict.fromkeys(ask.points) if point not in losses]
        losses |= {point: rng.random() for point in new}
        state = searcher.tell(asked, [Score(losses[point]) for point in ask.points])
        yield from [len(new)] * bool(new)


def searches(records: list[Record]) -> Iterator[Search]:
    times = np.array([(x.compile_seconds, x.pace, x.validation_seconds) for x in records])
    times[:, :1] *= (COMPILING.value or times[:, 0].mean()) / times[:, 0].mean()
    times[:, 1:] *= (STEP.value or times[:, 1].mean()) / times[:, 1].mean()
    rng, batch_size = np.random.default_rng(0), records[0].recipe.batch_size
    sizes = [list(asks(seed)) for seed in range(PAPER_SEEDS)]
    for name, counts in itertools.product(DATASETS, sizes):
        epoch = math.ceil(CATALOGUE[name][2] / batch_size)
        lengths = [
            *((count, GSA_PROTOCOL.trial_epochs) for count in counts),
            (1, PAPER_FINAL_EPOCHS),
        ]
        yield [rng.choice(times, count) @ (1, epochs * epoch, 1) for count, epochs in lengths]


def duration(runs: Sequence[Search], devices: int, at_once: int) -> float:
    """Of so many runs at a time, whose costliest waiting training takes each free device.

    >>> duration([[[3, 1], [2]], [[4]]], devices=2, at_once=2)
    6.0
    """
    unbegun, stages = collections.deque(range(len(runs))), [iter(run) for run in runs]
    waiting: list[tuple[float, int]] = []
    running: list[tuple[float, int]] = []
    left, now = [0] * len(runs), 0.0

    def go_on(run: int) -> None:
        if (stage := next(stages[run], None)) is not None:
            left[run] = len(stage)
            for seconds in stage:
                heapq.heappush(waiting, (-seconds, run))
        elif unbegun:
            go_on(unbegun.popleft())

    for _ in range(min(at_once, len(runs))):
        go_on(unbegun.popleft())
    while waiting or running:
        while waiting and len(running) < devices:
            seconds, run = heapq.heappop(waiting)
            heapq.heappush(running, (now - seconds, run))
        now, run = heapq.heappop(running)
        left[run] -= 1
        if not left[run]:
            go_on(run)
    return now


def main(_: list[str]) -> None:
    records = [x for x in Log(Path(TRIALS.value or ""), Record).read() if x.status == "ok"]
    if not records:
        raise app.UsageError("--trials must name a log with finished trials")
    runs = list(searches(records))
    trainings = [seconds for run in runs for stage in run for seconds in stage]
    print(f"An estimate: {len(trainings):,} trainings, {sum(trainings) / 3600:,.0f} device-hours")
    for devices in map(int, DEVICES.value):
        for title, at_once in ("side by side", devices + 1), ("one at a time", 1):
            seconds = duration(runs, devices, at_once)
            busy = sum(trainings) / devices / seconds
            print(f"{devices} devices, {title}: {seconds / 3600:,.1f} h, {busy:.0%} busy")


if __name__ == "__main__":
    flags.mark_flag_as_required("trials")
    app.run(main)
