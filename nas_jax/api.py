"""One function for each verb. Their options are those of the command, without the dashes."""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nas_jax.errors import InputError
from nas_jax.options import SearchOptions, TrainOptions, checked, require_known

# JAX is imported inside each verb, so that help and misspelt options do not wait for it.
if TYPE_CHECKING:
    from nas_jax.architecture import Architecture
    from nas_jax.data import Source
    from nas_jax.model import Evaluation, Model, Predictions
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
    fields of `nas_jax.options.SearchOptions`.
    """
    started, settings = time.monotonic(), checked(options, SearchOptions)
    settings.seconds()

    from nas_jax.architecture import Recipe
    from nas_jax.runs import search as searching
    from nas_jax.runs.context import changed_recipe, open_run
    from nas_jax.runs.messages import Setup
    from nas_jax.searchers import METHODS, SPACES

    require_known("method", settings.method, METHODS)
    require_known("space", settings.space_name(), SPACES)
    changed_recipe(Recipe(), settings)
    with open_run(data, workdir, settings, Setup(settings.platform), progress, started) as context:
        return searching.search(context, settings)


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

    from nas_jax.architecture import Recipe
    from nas_jax.runs import training
    from nas_jax.runs.context import changed_recipe, open_run
    from nas_jax.runs.machine import training_setup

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
    recipe = changed_recipe(recipe, settings)
    fits = functools.partial(training.require_fit, architecture, recipe)
    setup = training_setup(settings)
    with open_run(data, workdir, settings, setup, progress, started, fits) as context:
        return training.train(context, architecture, recipe)


def predict(model: PathLike | Model, data: Source = "digits") -> Predictions:
    """Labels the test split of `data` if it has one, and otherwise every image."""
    return _loaded(model).predict(data)


def evaluate(model: PathLike | Model, data: Source = "digits") -> Evaluation:
    """Scores what `predict` labels, less any image that the model was trained or selected on."""
    return _loaded(model).evaluate(data)


def _loaded(model: PathLike | Model) -> Model:
    from nas_jax.model import Model

    return model if isinstance(model, Model) else Model.load(model)
