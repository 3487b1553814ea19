"""Finished trainings as evidence, from which the grader's tables are calibrated."""

import os
from decimal import ROUND_DOWN, Context, Decimal
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from nas_jax import grading
from nas_jax.architecture import Recipe
from nas_jax.errors import InputError
from nas_jax.files import write_json
from nas_jax.grading import Observation, Tables
from nas_jax.runs.folder import Folder
from nas_jax.searchers.screen import setting_of


class Calibration(NamedTuple):
    """The shares graded correctly are of held-out runs, before and after calibration."""

    tables: Tables
    runs: int
    skipped: int  # searches, and trainings that have not ended
    correct_before: float
    correct_after: float


def calibrate(
    root: Path, output: Path, given: Tables | None, full_epochs: float | None
) -> Calibration:
    if output.exists() or not output.parent.is_dir():
        raise InputError(f"output={output}: name a new file, in a folder that exists")
    runs, skipped = read_observations(root)
    if given and (seen := sum(run.setting in given.calibrated_on for run in runs)):
        raise InputError(
            f"the tables were calibrated on {seen} of these runs already; leave out tables to "
            "calibrate afresh"
        )
    longest = max(run.setting.epochs or 0 for run in runs)
    usual = msgspec.structs.replace(given or Tables.load(), full_epochs=full_epochs or longest)
    start = usual if given else grading.lenient(usual)
    before = grading.held_out(runs, lambda _, settings: grading.predict(usual, settings))
    after = grading.held_out(
        runs, lambda others, settings: grading.predict(grading.calibrate(others, start), settings)
    )
    tables = grading.calibrate(runs, start)
    write_json(output, tables)
    shares = (float(np.mean(true == predicted)) for true, predicted in (before, after))
    return Calibration(tables, len(runs), skipped, *shares)


def read_observations(root: Path) -> tuple[list[Observation], int]:
    """The trainings anywhere under `root`, and how many other runs are there."""
    folders = [Folder(path.parent) for path in sorted(root.rglob("run.json"))]
    found = {folder: seen for folder in folders if (seen := _observe(folder))}
    if not found:
        raise InputError(f"{root} holds no finished run of train")
    by_task = {task: os.fspath(folder.path) for folder, (task, _) in found.items()}
    if len(by_task) > 1:
        first, second, *_ = by_task.values()
        raise InputError(f"{first} and {second} differ in their data, splits or network")
    return [observation for _, observation in found.values()], len(folders) - len(found)


def _observe(folder: Folder) -> tuple[tuple[object, ...], Observation] | None:
    run, outcome, standing = folder.run(), folder.outcome(), folder.standing()
    if run is None or run.settings["verb"] != "train":
        return None
    if standing.diverged:
        steps, accuracy = standing.budget.steps or 0, 0.0
    elif outcome:
        steps, accuracy = outcome.steps, outcome.validation_accuracy
    else:
        return None
    stored = {name: run.settings.get(name) for name in Recipe.__struct_fields__}
    recipe = msgspec.convert({k: v for k, v in stored.items() if v is not None}, Recipe)
    images = sum(count for (_, split), count in folder.split_counts().items() if split == "train")
    if not images:
        return None
    setting = setting_of(recipe, _epochs(steps, Decimal(images) / recipe.batch_size))
    task = "data", "architecture", "pretrained_digest", "frozen", "head_rate_factor"
    return tuple(map(run.settings.get, task)), Observation(setting, accuracy)


def _epochs(steps: int, per_epoch: Decimal) -> float:
    """The roundest length that comes to these steps, which is the one that was asked for.

    >>> _epochs(12, Decimal(1151) / 512), _epochs(450, Decimal(18))
    (5.0, 25.0)
    """
    most = round(steps / per_epoch, 12)
    lengths = (Context(digits, ROUND_DOWN).plus(most) for digits in range(1, 20))
    return float(next(length for length in lengths if length * per_epoch > steps - 1))
