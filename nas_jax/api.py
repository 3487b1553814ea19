"""One function for each verb. Their options are those of the command, without the dashes."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from nas_jax.checking import checked
from nas_jax.errors import InputError, RunError
from nas_jax.options import DataOptions, ExportOptions, GradeOptions, TrainOptions, search_options

# JAX is imported inside each verb, so that help and misspelt options do not wait for it.
if TYPE_CHECKING:
    from nas_jax.architecture import Architecture
    from nas_jax.data import Inspection, Source
    from nas_jax.export.exporting import Export
    from nas_jax.grading import Assessment
    from nas_jax.model import Evaluation, Model, Predictions
    from nas_jax.runs.context import Context
    from nas_jax.runs.observations import Calibration
    from nas_jax.runs.records import Outcome

PathLike = str | os.PathLike[str]


def to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def search(
    data: Source = "digits",
    *,
    workdir: PathLike,
    progress: Callable[[str], None] | None = to_stderr,
    **options: Any,
) -> Outcome:
    """Searches for a network, trains the winner and saves it in `workdir`.

    The same call on the same `workdir` resumes, and a larger budget extends. `options` are the
    fields of `nas_jax.options.SearchOptions`. `method` may also be a subclass of `Searcher`, and
    `space` a function from the images' shape to a `Space`.
    """
    started, (settings, own) = time.monotonic(), search_options(options)
    settings.seconds()

    from nas_jax.runs import launch

    # First, so that the worker starts up while this process imports JAX and reads the data.
    with launch.Launched(launch.Setup(settings.platform)) as worker:
        from nas_jax.architecture import Recipe
        from nas_jax.runs import methods
        from nas_jax.runs import search as searching
        from nas_jax.runs.context import open_run
        from nas_jax.runs.overrides import changed_recipe

        method = methods.choose(settings, own)
        changed_recipe(Recipe(), settings)
        with (
            open_run(data, workdir, settings, worker, progress, started) as context,
            _reported(context),
        ):
            return searching.search(context, settings, method)


def train(
    data: Source = "digits",
    *,
    workdir: PathLike,
    arch: PathLike | Architecture | None = None,
    from_run: PathLike | None = None,
    progress: Callable[[str], None] | None = to_stderr,
    **options: Any,
) -> Outcome:
    """Trains `arch`, or the winner of the search in `from_run`, and saves it in `workdir`.

    `options` are the fields of `nas_jax.options.TrainOptions`.
    """
    started, settings = time.monotonic(), checked(options, TrainOptions)

    from nas_jax.runs import launch

    with launch.Launched(launch.training_setup(settings)) as worker:
        from nas_jax.architecture import Recipe
        from nas_jax.runs import training
        from nas_jax.runs.context import open_run
        from nas_jax.runs.overrides import changed_head, changed_recipe

        if arch is not None and from_run is None and settings.trial is None:
            architecture, recipe = training.read_architecture(arch), Recipe()
        elif from_run is not None and arch is None:
            candidate, inherited = training.searched_candidate(from_run, settings.trial)
            settings = checked(
                inherited | {k: v for k, v in options.items() if v is not None}, TrainOptions
            )
            architecture, recipe = candidate.architecture, candidate.recipe
        else:
            raise InputError("give either arch, or a search to train from (and perhaps its trial)")
        recipe = changed_recipe(
            training.paper_recipe(arch) if settings.preset else recipe, settings
        )
        architecture = changed_head(architecture, settings)
        fits = functools.partial(training.require_fit, architecture, recipe)
        with (
            open_run(data, workdir, settings, worker, progress, started, fits) as context,
            _reported(context),
        ):
            return training.train(context, architecture, recipe, settings.curves)


@contextlib.contextmanager
def _reported(context: Context) -> Iterator[None]:
    """A run that fails gets a report too."""
    try:
        yield
    except RunError:
        if context.folder.run():
            write_report(context.folder.path)
        raise
    if context.folder.needs_a_report():
        write_report(context.folder.path)


def write_report(workdir: PathLike) -> Path:
    """Writes `report.html` for a run, which may still be going, and returns its path."""
    from nas_jax import report

    return report.write_report(workdir)


def inspect(
    data: Source = "digits", *, progress: Callable[[str], None] | None = to_stderr, **options: Any
) -> Inspection:
    """Describes `data` as a run would split it, and names its problems.

    `options` are the fields of `nas_jax.options.DataOptions`.
    """
    given = checked(options, DataOptions)

    from nas_jax.data import inspect, read

    found = read(data, given.image_size, given.group, progress)
    return inspect(found, given.split_seed, given.test_share)


def grade(*, tables: PathLike | None = None, **options: Any) -> Assessment:
    """Grades a setting before any training, and explains the grade.

    `options` are the fields of `nas_jax.options.GradeOptions`.
    """
    given = checked(options, GradeOptions)

    from nas_jax.grading import Setting, Tables, assess

    found = Tables.load(tables)
    found = msgspec.structs.replace(found, full_epochs=given.full_epochs or found.full_epochs)
    return assess(checked(given.setting(), Setting), found)


def calibrate(
    runs: PathLike,
    *,
    output: PathLike,
    tables: PathLike | None = None,
    full_epochs: float | None = None,
) -> Calibration:
    """Fits the grader's tables to the finished trainings under `runs`, and saves them."""
    given = checked({"full_epochs": full_epochs}, GradeOptions)

    from nas_jax.grading import Tables
    from nas_jax.runs import observations

    paths = Path(runs).expanduser(), Path(output).expanduser()
    return observations.calibrate(
        *paths, Tables.load(tables) if tables else None, given.full_epochs
    )


def predict(
    model: PathLike | Model,
    data: Source = "digits",
    *,
    skip_bad: bool = False,
    progress: Callable[[str], None] | None = to_stderr,
) -> Predictions:
    """Labels the test split of `data` if it has one, and otherwise every image."""
    return loaded(model).predict(data, skip_bad, progress)


def evaluate(
    model: PathLike | Model,
    data: Source = "digits",
    *,
    skip_bad: bool = False,
    progress: Callable[[str], None] | None = to_stderr,
) -> Evaluation:
    """Scores what `predict` labels, less any image that the model was trained or selected on."""
    return loaded(model).evaluate(data, skip_bad, progress)


def export_model(
    model: PathLike | Model, *, output: PathLike, data: Source | None = None, **options: Any
) -> Export:
    """Writes a file that runs without JAX, once it is seen to agree with `predict`.

    `options` are the fields of `nas_jax.options.ExportOptions`. Quantising needs the run's folder
    as `model`, and its `data` if that has moved or came from memory.
    """
    given = checked(options, ExportOptions)
    if given.quantize and (given.format != "onnx" or not isinstance(model, str | os.PathLike)):
        raise InputError("quantize needs format=onnx, and the run's folder as the model")

    from nas_jax.export import exporting

    saved, calibration = loaded(model), None
    paths = exporting.destinations(given.format, os.fspath(output))
    if given.quantize and isinstance(model, str | os.PathLike):
        from nas_jax.runs.origin import data_of_run

        calibration = data_of_run(Path(model).expanduser(), data)
    return exporting.export(saved, given.format, paths, calibration)


def loaded(model: PathLike | Model) -> Model:
    from nas_jax.model import Model

    return model if isinstance(model, Model) else Model.load(model)
