"""Whether a short trial ranks networks as a training five times as long does.

    python -m experiments.trial_rank --data=fashion_mnist --log=runs/trial_rank.jsonl

About ten minutes on two cores; the log lets it resume. Networks come from the default space and
train as a search's trials do. Both lengths are scored on the validation split, from different
seeds. Spearman's correlation of the trial's score with the longer training's accuracy has been
from 0.57 to 0.85, by the draw; the aim is 0.6.
"""

import json
from pathlib import Path

import numpy as np
from absl import app, flags
from scipy import stats

from experiments.sweep import train_each
from nas_jax import SharedPool
from nas_jax.architecture import Candidate, to_text
from nas_jax.data import Dataset, read, split
from nas_jax.runs.messages import Trial
from nas_jax.searchers import compact_space

DATA = flags.DEFINE_string("data", "fashion_mnist", "A TFDS name or an .npz path.")
LOG = flags.DEFINE_string("log", "runs/trial_rank.jsonl", "Results so far, for one --data.")
SEED = flags.DEFINE_integer("seed", 0, "Seed of the networks and their trainings.")
NETWORKS = flags.DEFINE_integer("networks", 24, "How many networks to draw.")
STEPS = flags.DEFINE_integer(
    "steps", 600, "Steps of a trial; a ten-minute search plans a few more."
)


def key_of(trial: Trial) -> str:
    return f"{trial.digest()}-{SEED.value}"


def logged() -> dict[str, dict[str, float]]:
    rows = map(json.loads, Path(LOG.value).read_text().splitlines())
    return {row["key"]: row for row in rows}


def train_all(trials: list[Trial], data: Dataset) -> None:
    with Path(LOG.value).open("a", buffering=1) as log, SharedPool() as pool:
        for trial, result in train_each(trials, data, pool, SEED.value):
            row = {
                "key": key_of(trial),
                "architecture": to_text(trial.candidate.architecture),
                "steps": trial.steps,
                "loss": result.validation_loss,
                "accuracy": result.validation_accuracy,
            }
            print(json.dumps(row), file=log)


def main(_: list[str]) -> None:
    data = split(read(DATA.value), 0, lambda _: None)
    space, rng = compact_space(data.shape), np.random.default_rng(SEED.value)
    candidates: dict[Candidate, None] = {}
    while len(candidates) < NETWORKS.value:
        candidates[space.candidate(space.draw(rng))] = None
    short, long = ([Trial(c, times * STEPS.value) for c in candidates] for times in (1, 5))

    Path(LOG.value).parent.mkdir(parents=True, exist_ok=True)
    Path(LOG.value).touch()
    train_all([trial for trial in short + long if key_of(trial) not in logged()], data)

    rows = logged()
    truth = [rows[key_of(trial)]["accuracy"] for trial in long]
    print(f"Accuracy after {5 * STEPS.value} steps: {min(truth):.2%} to {max(truth):.2%}")
    for name, sign in ("loss", -1), ("accuracy", 1):
        scores = [sign * rows[key_of(trial)][name] for trial in short]
        correlation = stats.spearmanr(scores, truth).statistic
        print(f"Rank correlation with the {name} after {STEPS.value} steps: {correlation:.2f}")


if __name__ == "__main__":
    app.run(main)
