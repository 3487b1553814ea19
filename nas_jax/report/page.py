"""Gathers what a run folder holds, finished or not, and fills in the page."""

import base64
import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from nas_jax.architecture import parse
from nas_jax.errors import InputError
from nas_jax.files import write_atomically
from nas_jax.model import Model
from nas_jax.progress import duration
from nas_jax.report import plots
from nas_jax.report.command import UNKNOWN_DATA, command_of
from nas_jax.report.network import Stage, stages_of
from nas_jax.runs.details import Details, wilson_interval
from nas_jax.runs.folder import Folder
from nas_jax.runs.limits import front
from nas_jax.runs.records import Budget, Outcome, Record, Run, Standing, best_of

MOST_TABLED_CLASSES, MOST_CONFUSIONS = 20, 10

_drawing = threading.Lock()  # matplotlib's settings are global, and runs may share a process


class Recall(NamedTuple):
    number: int
    name: str
    right: int
    images: int

    @property
    def share(self) -> float:
        return self.right / self.images


def write_report(workdir: str | os.PathLike[str]) -> Path:
    """It takes no lock, so the run may still be going."""
    folder = Folder(workdir)
    if not (run := folder.run()):
        raise InputError(f"{workdir} holds no run: there is no run.json in it")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nas_jax.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _percent,
        "number": "{:,}".format,
        "duration": duration,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    with _drawing:
        page = environment.get_template("page.html").render(_facts(folder, run))
    write_atomically(folder.report, page.encode(errors="replace"))
    return folder.report


def _percent(share: float, digits: int = 1) -> str:
    return f"{share:.{digits}%}"


def _facts(folder: Folder, run: Run) -> dict[str, Any]:
    outcome, standing, records = folder.outcome(), folder.standing(), folder.trials.read()
    sound = [record for record in records if record.status == "ok"]
    leader = best_of(records, run.plan) if run.plan else None
    architecture = chosen.architecture if (chosen := outcome or leader) else None
    architecture = architecture or run.settings.get("architecture")
    counts, sizes = folder.split_counts(), Counter[str]()
    for (_, split), count in counts.items():
        sizes[split] += count
    points = folder.curves.read()
    points = [point for point in points if point.training == points[-1].training]
    winner = outcome.search.winner if outcome and outcome.search else None
    on_front, details = front(records), folder.details(outcome) if outcome else None
    budget = outcome.budget if outcome else standing.budget
    return {
        "name": folder.path.resolve().name,
        "run": run,
        "outcome": outcome,
        "standing": standing,
        "is_extended": standing.budget != Budget() and standing.budget.exceeds(budget),
        "leader": leader,
        "sizes": sizes,
        "notes": outcome.data_notes if outcome else run.origin.notes if run.origin else (),
        "interval": outcome and _interval(outcome),
        "majority": _majority(counts, sizes["test"]),
        "details": details,
        "classes": outcome and details and _by_class(details, outcome.classes),
        "architecture": architecture,
        "stages": _stages(architecture, run, folder) if architecture else [],
        "records": records,
        "failures": Counter(record.status for record in records if record.status != "ok"),
        "first_failure": next((record for record in records if record.error), None),
        "front": on_front,
        "progress_plot": sound and plots.progress(records, winner),
        "front_plot": sound and plots.cost_front(records, on_front),
        "curves_plot": points and plots.curves(points),
        "times": _times(run, standing, outcome),
        "trial_times": _trial_times(records),
        "command": command_of(run, budget, folder.path.resolve().name),
        "unknown_data": UNKNOWN_DATA,
    }


def _interval(outcome: Outcome) -> tuple[float, float]:
    return outcome.test_interval or wilson_interval(outcome.test_accuracy, outcome.test_images)


def _majority(counts: Counter[tuple[str, str]], tested: int) -> tuple[str, float] | None:
    """The commonest training class, and its share of the test split."""
    trained = {label: count for (label, split), count in counts.items() if split == "train"}
    if not (trained and tested):
        return None
    label = max(trained, key=trained.__getitem__)
    return label, counts[label, "test"] / tested


def _by_class(details: Details, names: tuple[str, ...]) -> dict[str, Any]:
    cells, totals = Counter[tuple[int, int]](), Counter[int]()
    for label, guess, count in details.confusion:
        cells[label, guess] = count
        totals[label] += count
    recalls = [Recall(x + 1, names[x], cells[x, x], count) for x, count in totals.items()]
    confused = [(*pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]]
    is_tabled = len(names) <= MOST_TABLED_CLASSES
    return {
        "recalls": sorted(recalls, key=lambda recall: recall.share),
        "untested": [name for place, name in enumerate(names) if place not in totals],
        "cells": cells,
        "totals": totals,
        "confused": confused[:MOST_CONFUSIONS],
        "plot": None if is_tabled else plots.confusion(details.confusion, len(names)),
    }


def _stages(architecture: str, run: Run, folder: Folder) -> list[Stage]:
    if run.origin:
        return stages_of(parse(architecture), run.origin.shape, run.origin.classes)
    if not folder.outcome():
        return []
    model = Model.load(folder.model)
    return stages_of(model.architecture, model.shape, len(model.class_names))


def _times(run: Run, standing: Standing, outcome: Outcome | None) -> dict[str, float]:
    total = max(standing.seconds, outcome.seconds if outcome else 0)
    loading = min(standing.loading_seconds, total)
    times = {"Starting, and loading the data": loading} if loading else {}
    if not run.plan:
        return times | {"Compiling, training and testing": total - loading}
    ended = (standing.search_ended and standing.search_seconds) or total
    if ended >= total:  # it is still searching, or did not record when it stopped
        return times | {"Searching" if not outcome else "Searching and training": total - loading}
    searching = "Searching" + ", with earlier budgets" * (standing.rounds > 1)
    return times | {searching: max(ended - loading, 0), "Final training and test": total - ended}


def _trial_times(records: list[Record]) -> dict[str, float]:
    return {
        "Compiling": sum(record.compile_seconds for record in records),
        "Training": sum(record.train_seconds for record in records),
        "Scoring": sum(record.validation_seconds for record in records),
    }
