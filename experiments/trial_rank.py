"""Whether a short trial ranks networks as a training five times as long does.

    python -m experiments.trial_rank --data=fashion_mnist --log=runs/trial_rank.jsonl

About ten minutes on two cores; the log lets it resume. Networks come from the compact space and
train as a search's trials do. Both lengths are scored on the validation split, from different
seeds. Spearman's correlation of the trial's score with the longer training's accuracy has been
from 0.57 to 0.85, by the draw; the aim is 0.6.
"""

from pathlib import Path

import msgspec
import numpy as np
from absl import app, flags
from scipy import stats

from experiments.inputs import load
from experiments.sweep import train_each
from nas_jax import SharedPool
from nas_jax.architecture import Candidate, to_text
from nas_jax.data import Dataset
from nas_jax.files import Log
from nas_jax.runs.messages import Trial
from nas_jax.searchers import compact_space

DATA = flags.DEFINE_string("data", "fashion_mnist", "A TFDS name or an .npz path.")
LOG = flags.DEFINE_string("log", "runs/trial_rank.jsonl", "Results so far, for one --data.")
SEED = flags.DEFINE_integer("seed", 0, "Seed of the networks and their trainings.")
NETWORKS = flags.DEFINE_integer("networks", 24, "How many networks to draw.")
STEPS = flags.DEFINE_integer(
    "steps", 600, "Steps of a trial; a ten-minute search plans a few more."
)


class Row(msgspec.Struct):
    key: str
    architecture: str
    steps: int
    loss: float | None
    accuracy: float | None


def key_of(trial: Trial) -> str:
    return f"{trial.digest()}-{SEED.value}"


def trained(trials: list[Trial], data: Dataset) -> list[Row]:
    log = Log(Path(LOG.value), Row)
    log.path.parent.mkdir(parents=True, exist_ok=True)
    log.mend()
    rows = {row.key: row for row in log.read()}
    with SharedPool() as pool:
        missing = [trial for trial in trials if key_of(trial) not in rows]
        for trial, result in train_each(missing, data, pool, SEED.value):
            key, text = key_of(trial), to_text(trial.candidate.architecture)
            scores = result.validation_loss, result.validation_accuracy
            rows[key] = Row(key, text, trial.steps, *scores)
            log.append(rows[key])
    return [rows[key_of(trial)] for trial in trials]


def main(_: list[str]) -> None:
    data = load(DATA.value)
    space, rng = compact_space(data.shape), np.random.default_rng(SEED.value)
    candidates: dict[Candidate, None] = {}
    while len(candidates) < NETWORKS.value:
        candidates[space.candidate(space.draw(rng))] = None
    rows = trained([Trial(c, times * STEPS.value) for c in candidates for times in (1, 5)], data)

    short, truth = rows[::2], [row.accuracy or 0.0 for row in rows[1::2]]
    print(f"Accuracy after {5 * STEPS.value} steps: {min(truth):.2%} to {max(truth):.2%}")
    for name, sign in ("loss", -1), ("accuracy", 1):
        scores = [sign * getattr(row, name) for row in short]
        correlation = stats.spearmanr(scores, truth).statistic
        print(f"Rank correlation with the {name} after {STEPS.value} steps: {correlation:.2f}")


if __name__ == "__main__":
    app.run(main)
