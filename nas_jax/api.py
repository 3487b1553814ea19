"""One function for each verb. Their options are those of the command, without the dashes."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from nas_jax import stopping
from nas_jax.checking import checked
from nas_jax.errors import InputError, RunError
from nas_jax.options import (
    DataOptions,
    ExportOptions,
    GradeOptions,
    RunOptions,
    SearchOptions,
    TrainOptions,
    search_options,
)
from nas_jax.progress import to_stderr

# JAX is imported inside each verb, so that help and misspelt options do not wait for it.
if TYPE_CHECKING:
    from nas_jax.architecture import Architecture
    from nas_jax.data import Inspection, Source
    from nas_jax.export.exporting import Export
    from nas_jax.grading import Assessment
    from nas_jax.model import Evaluation, Model, Predictions
    from nas_jax.runs.context import Context
    from nas_jax.runs.launch import Launched
    from nas_jax.runs.observations import Calibration
    from nas_jax.runs.records import Outcome
    from nas_jax.runs.shared_pool import SharedPool

PathLike = str | os.PathLike[str]


def search(
    data: Source = "digits",
    *,
    workdir: PathLike,
    pool: SharedPool | None = None,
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
    settings.require_agreement()

    with _workers(settings, pool) as workers:
        from nas_jax.architecture import Recipe
        from nas_jax.runs import methods, tuning
        from nas_jax.runs import search as searching
        from nas_jax.runs.context import open_run
        from nas_jax.runs.overrides import changed_recipe

        changed_recipe(Recipe(), settings)
        backbone = tuning.backbone_of(settings, progress)
        method = methods.choose(settings, own, backbone)
        with (
            open_run(data, workdir, settings, workers, progress, started, backbone) as context,
            _reported(context),
        ):
            return searching.search(context, settings, method)


def train(
    data: Source = "digits",
    *,
    workdir: PathLike,
    arch: PathLike | Architecture | None = None,
    from_run: PathLike | None = None,
    pool: SharedPool | None = None,
    progress: Callable[[str], None] | None = to_stderr,
    **options: Any,
) -> Outcome:
    """Trains `arch`, the winner of the search in `from_run`, or a `pretrained` network.

    It is saved in `workdir`. `options` are the fields of `nas_jax.options.TrainOptions`.
    """
    started, settings = time.monotonic(), checked(options, TrainOptions)

    with _workers(settings, pool) as workers:
        from nas_jax.runs import training
        from nas_jax.runs.context import open_run

        wanted = training.wanted(arch, from_run, options, progress)
        given = data, workdir, wanted.options, workers, progress, started, wanted.backbone
        with open_run(*given, wanted.require_fit) as context, _reported(context):
            return training.train(context, wanted)


@contextlib.contextmanager
def _workers(
    settings: RunOptions, pool: SharedPool | None
) -> Iterator[Launched | SharedPool | None]:
    """A local worker starts first of all, while this process imports JAX and reads the data."""
    from nas_jax.runs import launch

    is_search = isinstance(settings, SearchOptions)
    with stopping.on_signals():
        if pool is not None:
            _require_shareable(settings, pool)
        if pool or settings.ray_address:
            yield pool
            return
        setup = launch.Setup(settings.platform) if is_search else launch.training_setup(settings)
        with launch.Launched(setup) as worker:
            yield worker


def _require_shareable(settings: RunOptions, pool: object) -> None:
    from nas_jax.runs.shared_pool import SharedPool

    if not isinstance(pool, SharedPool):
        raise InputError(f"pool must be a nas_jax.SharedPool, not {type(pool).__name__}")
    for name in "workers", "platform", "ray_address", "devices":
        if getattr(settings, name, None):
            raise InputError(f"{name} does not go with a shared pool, which has its own workers")
    if isinstance(settings, SearchOptions) and (
        settings.time_budget or not (settings.max_trials or settings.iterations or settings.preset)
    ):
        raise InputError("time means little on a shared pool: give max_trials, and no time_budget")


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

    found = read(data, given.image_size, given.group, progress, label=given.label)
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
    label: str | None = None,
    skip_bad: bool = False,
    progress: Callable[[str], None] | None = to_stderr,
) -> Evaluation:
    """Scores what `predict` labels, less any image that the model was trained or selected on."""
    return loaded(model).evaluate(data, skip_bad, progress, label)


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
