"""Trains a fixed list of trials side by side, on the workers that a search would use."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from nas_jax import RunError
from nas_jax.data import Dataset
from nas_jax.options import RunOptions
from nas_jax.runs.estimates import step_work, training_bytes
from nas_jax.runs.launch import Setup
from nas_jax.runs.machine import Machine
from nas_jax.runs.messages import Failed, Fit, Fitted, Result, Trial
from nas_jax.runs.pool import Pool


def train_each(
    trials: Sequence[Trial], data: Dataset, options: RunOptions
) -> Iterator[tuple[Trial, Result]]:
    """As they finish, costliest first. A divergence is a result; any other failure is an error."""
    waiting = sorted(set(trials), key=lambda x: -x.steps * step_work(x.candidate, data))
    sizes = {trial: training_bytes(trial.candidate, data) for trial in waiting}
    with Pool([Setup(options.platform)]) as pool, tempfile.TemporaryDirectory() as scratch:
        data.share(folder := Path(scratch, "data"))
        machine = Machine(pool.describe(), options)
        pool.arrange(machine.trial_setups(None, len(waiting)))
        running: list[Trial] = []
        while waiting or running:
            for trial in list(waiting):
                free = machine.free_memory((sizes[other] for other in running), pool.size)
                if pool.idle and (sizes[trial] <= free or not running):
                    seeds, precision = (trial.seed(options.seed),), options.precision or "float32"
                    job = Fit(str(folder), (trial,), seeds, precision, keep_below=-1)
                    pool.submit(trial, lambda job=job: job)  # type: ignore[misc]
                    waiting.remove(trial)
                    running.append(trial)
            for trial, event in pool.wait(60):
                if isinstance(event, Failed):
                    raise RunError(f"a training failed: {event.error}")
                if isinstance(event, Fitted):
                    running.remove(trial)
                    yield trial, event.results[0]
