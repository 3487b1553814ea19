"""The GSA paper's tables: errors beside evoCNN, the best networks, and the hours of a search.

    python -m experiments.gsa_paper --preset=cpu

Needs the `experiments` extra. The CPU size takes about five minutes a data set and seed on two
cores, and docs/results.md has its figures. `--preset=paper` is ten seeds, for a GPU.
"""

import functools

import numpy as np

from experiments import papers
from experiments.outputs import interval, write_table
from experiments.search_study import (
    Scale,
    Study,
    chosen_scale,
    scores,
    write_best_networks,
)
from nas_jax.searchers import paper_space

DATASETS = "mnist", "mnist_rd", "mnist_rb", "mnist_bi", "fashion_mnist"
METHODS = "gsa", "evocnn", "random"
PAPER_SEEDS, CPU_IMAGES = 10, 3_000
SMALL_SPACE = functools.partial(paper_space, max_depth=7, max_maps=32, max_units=100)
SMALL = Scale(SMALL_SPACE, population=4, iterations=5, trial_epochs=2, epochs=10)
TRIALS_PER_AGENT = 1.55  # in an iteration: a move, half a crossover and a share of one mutation


def main() -> None:
    seeds = papers.chosen_seeds(PAPER_SEEDS if papers.PRESET.value == "paper" else 1)
    methods, workdir = list(papers.METHODS.value or METHODS), papers.workdir("gsa_paper")
    study = Study("gsa", methods, seeds, chosen_scale("paper", SMALL), workdir)
    datasets = papers.chosen_data(DATASETS, CPU_IMAGES)
    if papers.DRY_RUN.value:
        papers.print_plan(job for data in datasets for job in study.plan(data, TRIALS_PER_AGENT))
        return

    results, errors, times = study.run_all(datasets), [], []
    for (name, method), done in results.items():
        # Of a worker, since a search on a shared pool also waits for the others.
        hours = (
            np.array([sum(x.seconds for x in folder.trials.read()) for folder, _ in done]) / 3600
        )
        figures = {"least": hours.min(), "mean": hours.mean(), "most": hours.max()}
        row = {"data": name, "method": method}
        errors.append(row | scores(done))
        if method != "gsa" and (name, "gsa") in results:
            pairs = zip(done, results[name, "gsa"], strict=True)
            gaps = [papers.error_of(x.outcome) - papers.error_of(y.outcome) for x, y in pairs]
            errors[-1]["error minus GSA's, paired by seed"] = interval(gaps, "+.2f")
        times.append(
            row
            | {f"{word} worker hours": f"{value:.3f}" for word, value in figures.items()}
            | {"device": done[0].outcome.device}
        )
    write_table(workdir / "errors", errors)
    print("Each is a mean over the seeds, with its 95% interval")
    write_table(workdir / "search_hours", times)
    write_best_networks(workdir, results)
    study.write_evidence(results)


if __name__ == "__main__":
    papers.run(main)
