"""A search paper's runs: its method and each rival, on one space, with equally many trainings."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags

import nas_jax
from experiments import papers
from experiments.evidence import Figure, write_evidence
from experiments.outputs import interval, write_table
from experiments.papers import Data
from nas_jax import SharedPool
from nas_jax.architecture import Shape
from nas_jax.options import search_options
from nas_jax.runs import methods
from nas_jax.runs.folder import Folder
from nas_jax.runs.planning import PAPER_FINAL_EPOCHS
from nas_jax.runs.records import Outcome
from nas_jax.searchers import Space

POPULATION = flags.DEFINE_integer("population", None, "In place of the preset's.", 2)
ITERATIONS = flags.DEFINE_integer("iterations", None, "In place of the preset's.", 1)
TRIAL_EPOCHS = flags.DEFINE_float("trial_epochs", None, "In place of the preset's.", 1e-3)

OWN_SPACE = "evocnn_own"  # evoCNN in its authors' space, and not in that of the paper at hand


class Scale(NamedTuple):
    space: str | Callable[[Shape], Space]
    population: int
    iterations: int
    trial_epochs: float
    epochs: float


class Done(NamedTuple):
    folder: Folder
    outcome: Outcome


Results = dict[tuple[str, str], list[Done]]
"""By data set and method, in the order of the seeds."""


class Runner(NamedTuple):
    """Of one data set and seed."""

    study: "Study"
    pool: SharedPool
    data: Data
    seed: int

    def run(self, verb: Callable[..., Outcome], name: str, **options: Any) -> Done:
        place = f"{self.data.name}/{papers.safe_name(name)}/{self.seed}"
        options |= papers.run_options(self.pool, self.study.workdir, place)
        usual = {"data": self.data.arrays, "seed": self.seed, "epochs": self.study.scale.epochs}
        outcome = verb(**usual | options)
        return Done(Folder(options["workdir"]), outcome)


def chosen_scale(space: str, small: Scale) -> Scale:
    protocol = methods.PROTOCOLS.get(space, methods.GSA_PROTOCOL)
    scale = small if papers.PRESET.value == "cpu" else Scale(space, *protocol, PAPER_FINAL_EPOCHS)
    return scale._replace(**_changes())


def _changes() -> dict[str, Any]:
    given = POPULATION, ITERATIONS, TRIAL_EPOCHS, papers.EPOCHS
    return {flag.name: flag.value for flag in given if flag.value is not None}


@dataclasses.dataclass(frozen=True)
class Study:
    lead: str  # the paper's own method
    searchers: list[str]
    seeds: list[int]
    scale: Scale
    workdir: Path

    def __post_init__(self) -> None:
        for method in self.searchers:
            self._method(method)  # so that a wrong name is refused before any training

    def plan(self, data: Data, most_per_agent: float = 1) -> Iterator[tuple[str, int, float]]:
        scale, rng = self.scale, np.random.default_rng(0)
        trials = int(scale.population * (1 + most_per_agent * scale.iterations))
        for method in self.searchers:
            space = self._method(method).space(data.outline[0])
            drawn = [space.candidate(space.draw(rng)) for _ in range(50)]
            cost = trials * data.seconds(drawn, scale.trial_epochs) + data.seconds(
                drawn, scale.epochs
            )
            description = (
                f"{data.name}, {method}, {len(self.seeds)} seeds: {scale.population} agents, "
                f"{scale.iterations} iterations, {scale.trial_epochs:g} and {scale.epochs:g} epochs"
            )
            yield description, len(self.seeds) * (trials + 1), len(self.seeds) * cost

    def run_all(
        self,
        datasets: list[Data],
        more: Callable[[Runner, dict[str, Done]], dict[str, Done]] = lambda *_: {},
    ) -> Results:
        """Every data set and seed side by side. `more` adds trainings to each one's searches."""

        def run_one(pool: SharedPool, case: tuple[Data, int]) -> dict[str, Done]:
            runner = Runner(self, pool, *case)
            searches = self._search(runner)
            return searches | more(runner, searches)

        cases, results = list(itertools.product(datasets, self.seeds)), Results()
        for (data, _), found in zip(cases, papers.side_by_side(run_one, cases), strict=True):
            for method, done in found.items():
                results.setdefault((data.name, method), []).append(done)
        return results

    def write_evidence(self, results: Results) -> None:
        figures = [
            _figure_of(name, method, *run)
            for (name, method), done in results.items()
            for run in done
        ]
        scale, device = self.scale, next(iter(results.values()))[0].outcome.device
        text = (
            f"{papers.describe_preset()}, {scale.population} agents, {scale.iterations} "
            f"iterations, {scale.trial_epochs:g} epochs a trial and {scale.epochs:g} for the winner"
        )
        is_whole = papers.PRESET.value == "paper" and not _changes()
        write_evidence(self.workdir / self.lead, figures, text, device, is_whole)

    def _search(self, runner: Runner) -> dict[str, Done]:
        """The paper's method goes first, and so sets its rivals' number of trainings."""
        trials, found = self.scale.population * (1 + self.scale.iterations), {}
        for method in sorted(self.searchers, key=lambda name: name != self.lead):
            is_lead = method == self.lead
            length = {"iterations": self.scale.iterations} if is_lead else {"max_trials": trials}
            found[method] = runner.run(nas_jax.search, method, **self._options(method), **length)
            if is_lead and (search := found[method].outcome.search):
                trials = search.trials
        return {method: found[method] for method in self.searchers}

    def _options(self, method: str) -> dict[str, Any]:
        is_own = method == OWN_SPACE
        return {
            "method": "evocnn" if is_own else method,
            "space": "evocnn" if is_own else self.scale.space,
            "preset": "paper",
            "population": self.scale.population,
            "trial_epochs": self.scale.trial_epochs,
        }

    def _method(self, method: str) -> methods.Method:
        return methods.choose(*search_options(self._options(method)))


def _figure_of(name: str, method: str, folder: Folder, outcome: Outcome) -> Figure:
    iterations = max((line["iteration"] for line in folder.iterations.read()), default=0)
    counts = (iterations, outcome.search.trials) if outcome.search else (0, 1)
    return Figure(name, method, str(outcome.seed), papers.error_of(outcome), *counts)


def scores(done: list[Done]) -> dict[str, object]:
    accuracies = np.array([100 * outcome.test_accuracy for _, outcome in done])
    searches = [outcome.search for _, outcome in done if outcome.search]
    return {
        "seeds": len(done),
        "test error, %": interval(100 - accuracies, ".2f"),
        "test accuracy, %": f"{accuracies.mean():.2f}",
        "trainings": round(np.mean([search.trials for search in searches] or [1])),
    }


def write_best_networks(workdir: Path, results: Results) -> None:
    rows = []
    for (name, method), done in results.items():
        best = max((outcome for _, outcome in done), key=lambda x: x.validation_accuracy)
        if best.search:
            rows.append(
                {
                    "data": name,
                    "method": method,
                    "best network on validation": best.architecture,
                    "optimizer": best.recipe.optimizer,
                    "parameters": best.parameters,
                    "its test error, %": f"{100 * (1 - best.test_accuracy):.2f}",
                }
            )
    write_table(workdir / "best_networks", rows)
