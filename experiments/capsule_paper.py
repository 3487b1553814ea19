"""The CapProNet paper's tables and curves: warm restarts against a step schedule.

    python -m experiments.capsule_paper --preset=cpu --tables=pairings --seeds=5

Needs the `experiments` extra. The CPU size shrinks each backbone, the data and every number of
epochs in proportion. All its tables are estimated at 40 minutes on two cores.
docs/results.md has figures. `--preset=paper` is for a GPU.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from absl import flags

import nas_jax
from experiments import papers
from experiments.evidence import Figure, write_evidence
from experiments.outputs import interval, plot, write_table
from experiments.papers import Data
from nas_jax import SharedPool
from nas_jax.architecture import Candidate
from nas_jax.checking import require_known
from nas_jax.runs.records import Outcome
from nas_jax.runs.training import PAPER_EPOCHS, PAPER_RECIPE, PAPER_STEP_EPOCHS, read_architecture

TABLES = flags.DEFINE_list("tables", None, "By default all; --dry_run lists them.")

DATASETS, CPU_IMAGES, CPU_SHARE = ("cifar10", "cifar100"), 2_000, 0.1
RESNET, PREACT, WIDE, DENSE = "resnet110", "preact_resnet164", "wrn28_10", "densenet100_12"
SMALL = {RESNET: "resnet8", PREACT: "preact_resnet11", WIDE: "wrn10_1", DENSE: "densenet16_6"}
# First cycle, growth, and the cycle end nearest to 310 epochs.
RESTARTS = (1, 2, 255), (10, 2, 310), (20, 2, 300), (50, 1, 300), (100, 1, 300), (200, 1, 400)
LONG_EPOCHS = 630


class Job(NamedTuple):
    """One training, in the paper's terms. A dimension of 0 is the linear head."""

    backbone: str
    schedule: str
    epochs: int
    dimension: int = 4
    first_cycle: int = 10
    cycle_growth: int = 2


def both_schedules(backbone: str, dimension: int = 4) -> list[Job]:
    lengths = {"sgdr": PAPER_EPOCHS, "step": PAPER_STEP_EPOCHS}
    return [Job(backbone, name, epochs, dimension) for name, epochs in lengths.items()]


JOBS = {
    "restarts": [Job(RESNET, "sgdr", end, 2, first, growth) for first, growth, end in RESTARTS],
    "headline": [job for backbone in SMALL for job in both_schedules(backbone)],
    "curves": both_schedules(PREACT) + both_schedules(DENSE),
    "long": [Job(x, name, LONG_EPOCHS) for x in (WIDE, RESNET, DENSE) for name in ("sgdr", "step")],
    "linear": both_schedules(RESNET, 0) + both_schedules(PREACT, 0),
    "pairings": both_schedules(RESNET) + both_schedules(RESNET, 0),
}


def share() -> float:
    """Of the paper's epochs. `--epochs` stands for its 310."""
    usual = CPU_SHARE if papers.PRESET.value == "cpu" else 1
    return papers.EPOCHS.value / PAPER_EPOCHS if papers.EPOCHS.value else usual


def network_of(job: Job) -> str:
    return SMALL[job.backbone] if papers.PRESET.value == "cpu" else job.backbone


def runs_of(table: str, datasets: list[Data]) -> Iterator[tuple[Data, Job]]:
    """As in the paper, further data sets have only the headline, less its ResNet-164."""
    for place, data in enumerate(datasets):
        for job in JOBS[table]:
            is_papers = not place or (table == "headline" and job.backbone != PREACT)
            if is_papers and job.schedule in (papers.METHODS.value or ["sgdr", "step"]):
                yield data, job


def name_of(data: Data, job: Job, seed: int) -> str:
    return f"{data.name}/{'-'.join(map(str, job))}/{seed}"


def train(pool: SharedPool, case: tuple[Data, Job, int]) -> Outcome:
    data, job, seed = case
    return nas_jax.train(
        data.arrays,
        arch=network_of(job),
        preset="paper",
        capsule_dim=job.dimension or None,
        schedule=job.schedule,
        epochs=job.epochs * share(),
        first_cycle=job.first_cycle * share(),
        cycle_growth=job.cycle_growth,
        curves=job in JOBS["curves"],
        seed=seed,
        **papers.run_options(pool, papers.workdir("capsule_paper"), name_of(*case)),
    )


def plot_curves(stem: Path, runs: list[tuple[Data, Job]], seed: int) -> None:
    backbones = list(dict.fromkeys(job.backbone for _, job in runs))
    with plot(stem, len(backbones)) as panels:
        for data, job in runs:
            curve = pd.read_json(
                stem.parent / name_of(data, job, seed) / "curves.jsonl", lines=True
            )
            axes, colour = panels[backbones.index(job.backbone)], f"C{int(job.schedule == 'step')}"
            axes.set(title=f"{network_of(job)}, {data.name}", xlabel="epoch", ylabel="error, %")
            for split, line in ("training", "--"), ("validation", "-"):
                errors = 100 * (1 - curve[f"{split}_accuracy"])
                axes.plot(curve.epoch, errors, colour + line, label=f"{job.schedule}, {split}")


def row_of(data: Data, job: Job, errors: list[float]) -> dict[str, object]:
    restarts = f"({job.first_cycle * share():g}, {job.cycle_growth})"
    return {
        "data": data.name,
        "network": network_of(job),
        "head": f"capsule({job.dimension})" if job.dimension else "linear",
        "schedule": f"sgdr {restarts}" if job.schedule == "sgdr" else job.schedule,
        "epochs": f"{job.epochs * share():g}",
        "test error, %": interval(errors, ".2f"),
        "by seed": " ".join(f"{error:.2f}" for error in errors),
    }


def main() -> None:
    for table in TABLES.value or ():
        require_known("table", table, JOBS)
    for method in papers.METHODS.value or ():
        require_known("method", method, ("sgdr", "step"))
    datasets, seeds = papers.chosen_data(DATASETS, CPU_IMAGES), papers.chosen_seeds(1)
    tables = {table: list(runs_of(table, datasets)) for table in TABLES.value or JOBS}
    tables = {table: runs for table, runs in tables.items() if runs}
    distinct = list(dict.fromkeys(itertools.chain(*tables.values())))
    if papers.DRY_RUN.value:
        plan = []
        for data, job in distinct:
            candidate = Candidate(read_architecture(network_of(job)), PAPER_RECIPE, (0, 0))
            cost = len(seeds) * data.seconds([candidate], job.epochs * share())
            about = [*map(str, list(row_of(data, job, [0]).values())[:5])]
            used = [table for table, runs in tables.items() if (data, job) in runs]
            plan.append((f"{' '.join(about)} epochs, for {', '.join(used)}", len(seeds), cost))
        papers.print_plan(plan)
        return

    longest_first = sorted(distinct, key=lambda run: -run[1].epochs)
    cases = [(*run, seed) for run in longest_first for seed in seeds]
    outcomes, workdir = papers.side_by_side(train, cases), papers.workdir("capsule_paper")
    errors = dict(zip(cases, map(papers.error_of, outcomes), strict=True))
    figures = [
        Figure(data.name, "-".join(map(str, job)), str(seed), error)
        for (data, job, seed), error in errors.items()
    ]
    networks = ", ".join(dict.fromkeys(network_of(job) for _, job in distinct))
    scale = f"{papers.describe_preset()}, {networks}, {share():.0%} of the epochs"
    write_evidence(workdir / "capsule", figures, scale, outcomes[0].device, papers.is_full_length())
    for table, runs in tables.items():
        rows = [row_of(*run, [errors[*run, seed] for seed in seeds]) for run in runs]
        write_table(workdir / table, rows)
    if "curves" in tables:
        plot_curves(workdir / "curves", tables["curves"], seeds[0])


if __name__ == "__main__":
    papers.run(main)
