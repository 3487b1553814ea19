"""The ER paper's tables: each setting's true and predicted grade, and the share graded correctly.

    python -m experiments.er_paper --preset=cpu --datasets=tf_flowers,vegetables.npz,cifar10

Needs the `experiments` extra. The CPU size takes about half an hour for three sets on two cores;
docs/papers.md has its figures. With `--results=FILE`, trainings that are in it are not repeated.
"""

import itertools
import math
import sys
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from absl import flags

from experiments import papers
from experiments.evidence import Figure, write_evidence
from experiments.graders import OPTIMIZERS, graders
from experiments.inputs import load
from experiments.outputs import plot, write_table
from experiments.papers import Data
from experiments.sweep import train_each
from nas_jax import SharedPool, grading
from nas_jax.architecture import Candidate, Recipe, named
from nas_jax.checking import checked, require_known
from nas_jax.files import Log
from nas_jax.grading import GRADES, Observation, Setting, Tables
from nas_jax.runs.messages import Trial
from nas_jax.searchers.space import pick

RESULTS = flags.DEFINE_string("results", None, "By default trainings.jsonl in the workdir.")
SETTINGS = flags.DEFINE_integer("settings", 42, "Trainings for each data set and seed.", 12)

DATASETS = "tf_flowers", "cifar10"  # the paper's vegetables are not in TFDS
FULL_EPOCHS, CPU_IMAGES = {"paper": 100, "cpu": 20}, 3_000
# The ranges, from sound to ruinous, with their odds.
RATE_DEVIATION, RATE_LIMIT = 1.2, 3  # in decades from the optimiser's nominal rate
BATCH_SIZES = {8: 1, 16: 1, 32: 3, 64: 3, 128: 3, 256: 1, 512: 1, 1024: 1}
EPOCH_SHARES = {0.05: 1, 0.1: 1, 0.2: 1, 0.5: 3, 1.0: 4}
DROPOUTS = {0.0: 3, 0.2: 3, 0.5: 2, 0.7: 1, 0.9: 1}


class Training(msgspec.Struct, frozen=True):
    data: str
    preset: str
    precision: str
    seed: int
    digest: str  # of the images, labels and splits
    setting: Setting
    accuracy: float  # on validation; 0 if it diverged


def draw_settings(name: str, seed: int, tables: Tables) -> list[Setting]:
    rng, settings = np.random.default_rng([seed, zlib.crc32(name.encode())]), []
    for _ in range(SETTINGS.value):
        optimizer = pick(OPTIMIZERS, rng)
        decades = np.clip(rng.normal(0, RATE_DEVIATION), -RATE_LIMIT, RATE_LIMIT)
        rate = float(f"{tables.nominal_rate(optimizer) * 10**decades:.2g}")
        size, share, dropout = (
            pick(list(odds), rng, list(odds.values()))
            for odds in (BATCH_SIZES, EPOCH_SHARES, DROPOUTS)
        )
        fields = optimizer, rate, int(size), share * tables.full_epochs, dropout
        settings.append(Setting(*fields, "on" if rng.random() < 0.5 else "off"))
    return settings


def trial_of(setting: Setting, data: Data) -> Trial:
    """As in the paper, a ResNet for CIFAR and a VGG for photographs."""
    is_small = papers.PRESET.value == "cpu"
    network = named.vgg(11, width=16) if is_small else named.vgg(16)
    if data.name.startswith("cifar"):
        network = named.cifar_resnet(8 if is_small else 20)
    fields = msgspec.structs.asdict(setting)
    fields["augmentation"] = ("flip", "shift") if setting.augmentation == "on" else ()
    shape, _, images = data.outline
    steps = math.ceil(fields.pop("epochs") * images / setting.batch_size)
    return Trial(Candidate(network, checked(fields, Recipe), (shape[0], shape[1])), steps)


def observe(
    pool: SharedPool, data: Data, seed: int, tables: Tables, log: Log[Training]
) -> list[Observation]:
    """A set that is only named need not be at hand, if the log holds all its trainings."""
    settings = draw_settings(data.name, seed, tables)
    key = data.name, papers.PRESET.value, papers.PRECISION.value, seed
    stored = [x for x in log.read() if (x.data, x.preset, x.precision, x.seed) == key]
    known = {x.setting: x.accuracy for x in stored}
    is_whole = known.keys() >= set(settings) and len({x.digest for x in stored}) == 1
    if is_whole and data.source == data.name and not Path(data.source).exists():
        print(f"{data.name}: graded from {log.path}, with no image read", file=sys.stderr)
        return [Observation(setting, known[setting]) for setting in settings]

    dataset = load(data.arrays)
    known = {x.setting: x.accuracy for x in stored if x.digest == dataset.digest()}
    if missing := {trial_of(x, data): x for x in settings if x not in known}:
        precision: Any = papers.PRECISION.value
        for trial, result in train_each([*missing], dataset, pool, seed, precision):
            accuracy = known[missing[trial]] = round(result.validation_accuracy or 0.0, 5)
            log.append(Training(*key, dataset.digest(), missing[trial], accuracy))
            print(f"{data.name}: {missing[trial]}: {accuracy:.1%}", file=sys.stderr)
    return [Observation(setting, known[setting]) for setting in settings]


def report(workdir: Path, rows: list[dict], methods: list[str]) -> None:
    write_table(workdir / "grades", rows, is_shown=False)
    by_data = {
        name: [row for row in rows if row["data"] == name]
        for name in dict.fromkeys(row["data"] for row in rows)
    }
    summary = []
    for method in methods:
        line: dict[str, object] = {"grader": method}
        for name, group in (by_data | {"all": rows}).items():
            correct = sum(row[method] == row["true"] for row in group)
            line[name] = f"{correct / len(group):.1%} ({correct} of {len(group)})"
        sound = [row[method] for row in rows if row["true"] in GRADES[:2]]
        line["excellent or good, called poor"] = f"{sound.count('poor')} of {len(sound)}"
        summary.append(line)
    write_table(workdir / "share_correct", summary)

    with plot(workdir / "grades", len(by_data)) as panels:
        for axes, (name, group) in zip(panels, by_data.items(), strict=True):
            ranked = sorted(group, key=lambda row: -row["accuracy"])
            for column, marker, fill in ("true", "o", "none"), (methods[0], "x", "full"):
                places = [GRADES.index(row[column]) for row in ranked]
                axes.plot(places, marker, fillstyle=fill, label=column)
            axes.set(title=name, xlabel="setting, most accurate first", ylim=(3.4, -0.4))
            axes.set_yticks(range(len(GRADES)), GRADES)


def main() -> None:
    full_epochs = papers.EPOCHS.value or FULL_EPOCHS[papers.PRESET.value]
    tables = msgspec.structs.replace(Tables.load(), full_epochs=full_epochs)
    known, workdir = graders(tables), papers.workdir("er_paper")
    methods, seeds = list(papers.METHODS.value or known), papers.chosen_seeds(1)
    for method in methods:
        require_known("method", method, known)
    datasets = papers.chosen_data(DATASETS, CPU_IMAGES)
    if papers.DRY_RUN.value:
        jobs = []
        for data in datasets:
            drawn = [x for seed in seeds for x in draw_settings(data.name, seed, tables)]
            cost = sum(data.seconds([trial_of(x, data).candidate], x.epochs or 0) for x in drawn)
            jobs.append((f"{data.name}, up to {full_epochs:g} epochs", len(drawn), cost))
        papers.print_plan(jobs)
        return

    workdir.mkdir(parents=True, exist_ok=True)
    log, rows = Log(Path(RESULTS.value or workdir / "trainings.jsonl"), Training), []
    log.mend()
    cases = list(itertools.product(datasets, seeds))
    observed = papers.side_by_side(lambda pool, case: observe(pool, *case, tables, log), cases)
    for (data, seed), runs in zip(cases, observed, strict=True):
        grades = {}
        for method in methods:
            grades["true"], grades[method] = grading.held_out(runs, known[method])
        rows += [
            {"data": data.name, "seed": seed, **msgspec.structs.asdict(setting)}
            | {"accuracy": accuracy}
            | {name: GRADES[column[place]] for name, column in grades.items()}
            for place, (setting, accuracy) in enumerate(runs)
        ]
    report(workdir, rows, methods)
    figures = [
        Figure(
            str(row["data"]), method, f"{row['seed']}-{place}", 100 * (row[method] != row["true"])
        )
        for method in methods
        for place, row in enumerate(rows)
    ]
    scale = f"{papers.describe_preset()}, {SETTINGS.value} settings of up to {full_epochs:g} epochs"
    write_evidence(
        workdir / "er",
        figures,
        scale,
        papers.PLATFORM.value or "not recorded",
        papers.is_full_length() and SETTINGS.value == SETTINGS.default,
    )


if __name__ == "__main__":
    papers.run(main)
