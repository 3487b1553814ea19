"""The FMCGEP paper's tables and plots: accuracy and cost, curves, fitness and the fuzzy rates.

    python -m experiments.fmcgep_paper --preset=cpu

Needs the `experiments` extra. The CPU size takes about five minutes a seed on MNIST, on two
cores, and docs/results.md has its figures. `--preset=paper` is 20 generations of 20, for a GPU.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import nas_jax
from experiments import papers
from experiments.outputs import plot, write_table
from experiments.papers import Data
from experiments.search_study import (
    Done,
    Results,
    Runner,
    Scale,
    Study,
    chosen_scale,
    scores,
    write_best_networks,
)
from nas_jax.architecture import Architecture, Candidate, Recipe, named, named_network
from nas_jax.searchers import paper_blocks

DATASETS = "mnist", "cifar10", "colorectal_histology"
METHODS = "fmcgep", "evocnn", "random", "linear", "lenet5", "resnet18"
WITH_CURVES = "fmcgep", "evocnn"
CPU_IMAGES, CPU_RESNET_WIDTH = 4_000, 16
SMALL_SPACE = functools.partial(paper_blocks, widths=range(8, 41))
SMALL = Scale(SMALL_SPACE, population=6, iterations=5, trial_epochs=2, epochs=15)
FIXED_RECIPE = Recipe(batch_size=128, schedule="constant")  # that of the searched networks
# Test errors in percent, inferred from the margins that the paper reports over them.
KATHER_CLASSIFIERS = 14.2, 14.0, 13.5, 12.6


def fixed_network(name: str) -> Architecture | None:
    is_narrowed = name == "resnet18" and papers.PRESET.value == "cpu"
    return named.resnet18(CPU_RESNET_WIDTH) if is_narrowed else named_network(name)


def plan(
    study: Study, fixed: dict[str, Architecture], data: Data
) -> Iterator[tuple[str, int, float]]:
    yield from study.plan(data)
    for name, architecture in fixed.items():
        cost = data.seconds([Candidate(architecture, FIXED_RECIPE, (0, 0))], study.scale.epochs)
        yield f"{data.name}, {name}", len(study.seeds), len(study.seeds) * cost


def train_more(
    fixed: dict[str, Architecture], runner: Runner, searches: dict[str, Done]
) -> dict[str, Done]:
    """The first seed's winners train again without the validation images, for held-out curves."""
    recipe = {"batch_size": FIXED_RECIPE.batch_size, "schedule": FIXED_RECIPE.schedule}
    done = {
        name: runner.run(
            nas_jax.train, name, data=runner.data.for_final_training(), arch=x, **recipe
        )
        for name, x in fixed.items()
    }
    for method in searches.keys() & WITH_CURVES * (runner.seed == runner.study.seeds[0]):
        name, source = f"{method}_curves", searches[method].folder.path
        done[name] = runner.run(nas_jax.train, name, from_run=source, curves=True)
    return done


def plot_curves(study: Study, data: Data, trained: dict[str, Done]) -> None:
    curves = {x: pd.read_json(done.folder.curves.path, lines=True) for x, done in trained.items()}
    with plot(study.workdir / f"{data.name}_curves", 2) as panels:
        for axes, figure in zip(panels, ("accuracy", "loss"), strict=True):
            axes.set(title=data.name, xlabel="epoch", ylabel=figure)
            for place, (method, curve) in enumerate(curves.items()):
                for split, line in ("training", "--"), ("validation", "-"):
                    values, label = curve[f"{split}_{figure}"], f"{method}, {split}"
                    axes.plot(curve.epoch, values, f"C{place}{line}", label=label)


def plot_generations(stem: Path, name: str, done: Done) -> None:
    log = pd.DataFrame(done.folder.iterations.read()).set_index("iteration")
    columns = {
        "validation accuracy": ["best_fitness", "mean_fitness", "worst_fitness"],
        "degree": ["degree"],
        "rate": ["crossover_rate", "mutation_rate", "constant_mutation_rate"],
    }
    with plot(stem, len(columns)) as panels:
        for axes, (label, names) in zip(panels, columns.items(), strict=True):
            axes.plot(log[names], marker=".", label=[name.replace("_", " ") for name in names])
            axes.set(title=name, xlabel="generation", ylabel=label)


def write_accuracies(study: Study, results: Results) -> None:
    rows = []
    for (name, method), done in results.items():
        row = {"data": name, "method": method} | scores(done)
        is_search = done[0].outcome.search is not None
        cost = int(str(row["trainings"])) * study.scale.trial_epochs
        rows.append(row | {"epochs of searching": f"{cost:g}" if is_search else ""})
    for name in {name for name, _ in results if name.startswith("colorectal")}:
        method = "one of Kather's four, as published"
        rows += [{"data": name, "method": method, "test error, %": x} for x in KATHER_CLASSIFIERS]
    write_table(study.workdir / "accuracy_and_cost", rows)


def main() -> None:
    methods, workdir = papers.METHODS.value or METHODS, papers.workdir("fmcgep_paper")
    fixed = {name: network for name in methods if (network := fixed_network(name))}
    searchers, scale = [x for x in methods if x not in fixed], chosen_scale("paper_blocks", SMALL)
    study = Study("fmcgep", searchers, papers.chosen_seeds(1), scale, workdir)
    datasets = papers.chosen_data(DATASETS, CPU_IMAGES)
    if papers.DRY_RUN.value:
        papers.print_plan(job for data in datasets for job in plan(study, fixed, data))
        return

    results = study.run_all(datasets, functools.partial(train_more, fixed))
    for data in datasets:
        if shown := [method for method in WITH_CURVES if method in searchers]:
            plot_curves(study, data, {x: results.pop((data.name, f"{x}_curves"))[0] for x in shown})
        for done in results.get((data.name, "fmcgep"), [])[:1]:
            plot_generations(workdir / f"{data.name}_generations", data.name, done)
    write_accuracies(study, results)
    study.write_evidence(results)
    if searchers:
        write_best_networks(workdir, results)


if __name__ == "__main__":
    papers.run(main)
