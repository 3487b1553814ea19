"""What a worker does with each job."""

import ctypes
import functools
import itertools
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import msgspec
import numpy as np
import safetensors.numpy

from nas_jax import nn
from nas_jax.architecture import Architecture, lay_out
from nas_jax.data import Dataset
from nas_jax.runs import shared_features, stepping
from nas_jax.runs.messages import Alive, CurvePoint, Event, Fit, Fitted, Result, Test, Tested
from nas_jax.training import Agent, Trainer, make_resident, metrics

# Sampled curves cost a few percent: two fortieths of an epoch's images.
CURVE_SHARE, FEWEST_SCORED, FEWEST_SPARSE, CURVE_STEPS = 40, 500, 48, 200
# A short training has up to this many points all the same, if they take no noticeable time.
MOST_FREE_POINTS, FREE_FLOPS = 10, 2e10
SCORED_VALUES = 2**26  # between signs of life

Send = Callable[[Event], None]


def fit(job: Fit, send: Send) -> Fitted:
    started = time.monotonic()
    data, resident = _open(job.data, job.devices)
    architecture = job.trials[0].candidate.architecture
    rows = np.union1d(data.train, data.validation) if job.train_on_validation else data.train
    agents = [
        Agent(trial.candidate.recipe, seed, safetensors.numpy.load(start) if start else None)
        for trial, seed, start in itertools.zip_longest(job.trials, job.seeds, job.starts)
    ]
    began, shared = time.monotonic(), _with_shared_features(job, agents, data, send)
    sharing_seconds, spared = time.monotonic() - began, 0.0
    frozen: dict[str, np.ndarray] = {}
    if shared:
        architecture, recipe, data, rows, frozen, spared = shared
        agents = [agents[0]._replace(recipe=recipe)]
    trainer = Trainer(architecture, agents, data, rows, job.devices, job.precision, resident)
    place = stepping.restore(trainer, job.checkpoint) if job.checkpoint else 0.0
    stepping.enter_phase(trainer, job, place)
    cached_programs = _compile(trainer, architecture, data)
    compiled = time.monotonic()
    deadline = math.inf if job.seconds is None else started + job.seconds
    per_epoch = len(rows) / agents[0].recipe.batch_size
    share = len(rows) // CURVE_SHARE if job.curves == "sampled" else 0
    most = len(data.validation) if job.curves == "full" else max(share, FEWEST_SCORED)
    image_flops = lay_out(architecture, data.shape, data.classes).flops
    flops = 2 * min(most, len(data.validation)) * image_flops
    apart = min(CURVE_STEPS, job.trials[0].steps * max(flops / FREE_FLOPS, 1 / MOST_FREE_POINTS))
    per_point = per_epoch * (1 if job.curves == "full" else math.ceil(apart / per_epoch))

    def curve_point() -> CurvePoint:
        nonlocal most
        if job.curves == "sparse":  # a short training of a large network can spare few
            shown = trainer.step * agents[0].recipe.batch_size
            most = min(most, max(shown // CURVE_SHARE, FEWEST_SPARSE))
        held_rows = np.sort(np.random.default_rng(0).permutation(data.validation)[:most])
        sample = np.random.default_rng(0).permutation(rows)[: len(held_rows)]
        variables, epoch = trainer.variables(), round(trainer.step / per_epoch, 4)
        fitted, held = (_score(architecture, variables, data, x, send) for x in (sample, held_rows))
        return CurvePoint(
            trainer.step, epoch, fitted.loss, fitted.accuracy, held.loss, held.accuracy
        )

    is_sound, pace = stepping.run_schedule(
        trainer, job, place, per_epoch, per_point, deadline, send, curve_point
    )
    trained = time.monotonic()

    results, kept = [], []
    for index in range(len(agents)):
        began, variables = time.monotonic(), trainer.variables(index)
        weights = frozen | nn.flatten(variables)
        is_ok = is_sound[index] and all(np.isfinite(array).all() for array in weights.values())
        result = Result(status="diverged", error=f"the loss was not finite by step {trainer.step}")
        if is_ok:
            result = _validate(architecture, variables, data, job.scored, send) or result
        result = msgspec.structs.replace(
            result,
            steps=trainer.step,
            group_size=len(agents),
            compile_seconds=round((compiled - started - sharing_seconds) / len(agents), 4),
            cached_programs=cached_programs,
            train_seconds=round((trained - compiled + sharing_seconds) / len(agents), 4),
            step_seconds=round(pace / len(agents) + spared * agents[0].recipe.batch_size, 7),
            frozen_seconds=round(spared, 7),
            validation_seconds=round(time.monotonic() - began, 4),
        )
        results.append(result)
        is_wanted = result.status == "ok" and result.shortfall(job.criterion) <= job.keep_below
        kept.append(safetensors.numpy.save(weights) if is_wanted else None)
    return Fitted(tuple(results), tuple(kept))


def score_split(job: Test, send: Send) -> Tested:
    data = Dataset.shared(Path(job.data))
    layout = lay_out(job.architecture, data.shape, data.classes)
    variables = nn.nest(layout, safetensors.numpy.load(job.weights))
    found = _score(job.architecture, variables, data, getattr(data, job.split), send)
    temperature = job.temperature or found.temperature()
    chances = nn.probabilities_at(temperature, found.scores).max(1).tolist()
    figures = found.accuracy, found.balanced_accuracy, found.ignored_classes, temperature
    return Tested(*figures, found.guesses.tolist(), chances)


@functools.lru_cache(maxsize=1)
def _open(folder: str, devices: int) -> tuple[Dataset, jax.Array | None]:
    data = Dataset.shared(Path(folder))
    return data, make_resident(data, devices)


def _with_shared_features(
    job: Fit, agents: list[Agent], data: Dataset, send: Send
) -> shared_features.Shared | None:
    """Only on a CPU: an accelerator computes them sooner than it could be sent them."""
    (recipe, _, start), *others = agents
    is_wanted = job.shares_features and recipe.frozen and jax.default_backend() == "cpu"
    if others or not (is_wanted and start):
        return None
    scored, folder = metrics.sample(data, data.validation, job.scored), Path(job.data, "features")
    return shared_features.share(job.trials[0], start, data, scored, folder, lambda: send(Alive()))


def _compile(trainer: Trainer, architecture: Architecture, data: Dataset) -> int:
    """Compiles training and scoring side by side. Returns how many programs were in the cache."""
    events: list[str] = []

    def listen(event: str, **_: object) -> None:
        events.append(event)

    jax.monitoring.register_event_listener(listen)
    try:
        with ThreadPoolExecutor(1) as beside:
            model = architecture, trainer.variables(), data.scale.moments
            scoring = beside.submit(nn.log_probabilities, *model, data.images, data.train[:0])
            trainer.compile()
            scoring.result()
    finally:
        jax.monitoring.unregister_event_listener(listen)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))  # glibc would keep all that the compiler has freed
    return events.count("/jax/compilation_cache/cache_hits")


def _validate(
    architecture: Architecture, variables: nn.Variables, data: Dataset, most: int | None, send: Send
) -> Result | None:
    """None if the loss is not finite."""
    found = _score(architecture, variables, data, data.validation, send, most)
    if not math.isfinite(found.loss):
        return None
    return Result(
        status="ok",
        validation_accuracy=found.accuracy,
        validation_loss=found.loss,
        balanced_accuracy=found.balanced_accuracy,
        balanced_loss=found.balanced_loss(),
        ignored_classes=found.ignored_classes,
        validation_images=len(found.scores),
        temperature=found.temperature(),
    )


def _score(
    architecture: Architecture,
    variables: nn.Variables,
    data: Dataset,
    whole: np.ndarray,
    send: Send,
    most: int | None = None,
) -> metrics.Metrics:
    rows = metrics.sample(data, whole, most)
    scores: list[np.ndarray] = []
    model = architecture, variables, data.scale.moments
    for part in np.array_split(rows, math.ceil(len(rows) * math.prod(data.shape) / SCORED_VALUES)):
        if scores:
            send(Alive())
        scores.append(nn.log_probabilities(*model, data.images, part))
    return metrics.Metrics(np.concatenate(scores), data, rows, whole)
