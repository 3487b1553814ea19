"""Trains a fixed list of trials side by side, on the workers that a search would use."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from nas_jax import RunError, SharedPool
from nas_jax.data import Dataset
from nas_jax.options import Precision
from nas_jax.runs.estimates import cost_of
from nas_jax.runs.messages import Failed, Fit, Fitted, Result, Trial


def train_each(
    trials: Sequence[Trial],
    data: Dataset,
    pool: SharedPool,
    seed: int,
    precision: Precision = "float32",
) -> Iterator[tuple[Trial, Result]]:
    """As they finish, costliest first. A divergence is a result; any other failure is an error."""
    costs = {trial: cost_of(trial, data) for trial in trials}
    with tempfile.TemporaryDirectory() as scratch, pool.share() as share:
        data.share(folder := Path(scratch, data.digest()))
        for trial in sorted(costs, key=costs.__getitem__, reverse=True):
            job = functools.partial(
                Fit, str(folder), (trial,), (trial.seed(seed),), precision, keep_below=-1
            )
            share.submit(trial, job, program=trial.candidate.program, cost=costs[trial])
        while costs:
            for trial, event in share.wait(1):
                if isinstance(event, Failed):
                    raise RunError(f"a training failed: {event.error}")
                if isinstance(event, Fitted):
                    del costs[trial]
                    yield trial, event.results[0]
