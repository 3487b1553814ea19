"""What a worker does with each job."""

import ctypes
import functools
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from nas_jax import nn
from nas_jax.architecture import Architecture, lay_out
from nas_jax.data import Dataset
from nas_jax.runs.messages import Advanced, CurvePoint, Fit, Fitted, Result, Test, Tested
from nas_jax.training import Agent, Trainer, make_resident

# Between looks at the clock and the loss. Each call has new scratch memory to fault in.
CALL_STEPS, CALL_SECONDS = 16, (1.0, 20.0)
# A checkpoint follows each epoch unless the last is this fresh, and splits longer epochs.
CHECKPOINT_SECONDS = 1.0, 60.0
# Sampled curves cost a few percent: two fortieths of an epoch's images, and not too often.
CURVE_SHARE, FEWEST_SCORED, CURVE_STEPS = 40, 500, 200


def fit(job: Fit, send: Callable[[Advanced], None]) -> Fitted:
    started = time.monotonic()
    data, resident = _open(job.data, job.devices)
    architecture = job.trials[0].candidate.architecture
    rows = np.union1d(data.train, data.validation) if job.train_on_validation else data.train
    agents = [
        Agent(t.candidate.recipe, seed) for t, seed in zip(job.trials, job.seeds, strict=True)
    ]
    trainer = Trainer(architecture, agents, data, rows, job.devices, job.precision, resident)
    cached_programs = _compile(trainer, architecture, data)
    compiled = time.monotonic()
    deadline = math.inf if job.seconds is None else started + job.seconds
    per_epoch = len(rows) / agents[0].recipe.batch_size

    def curve_point() -> CurvePoint:
        most = None if job.curves == "full" else max(len(rows) // CURVE_SHARE, FEWEST_SCORED)
        held_rows = np.sort(np.random.default_rng(0).permutation(data.validation)[:most])
        sample = np.random.default_rng(0).permutation(rows)[: len(held_rows)]
        variables, epoch = trainer.variables(), round(trainer.step / per_epoch, 4)
        fitted, held = (_score(architecture, variables, data, x) for x in (sample, held_rows))
        return CurvePoint(trainer.step, epoch, *fitted, *held)

    is_sound = _train(trainer, job, per_epoch, deadline, send, curve_point)
    trained = time.monotonic()

    results, kept = [], []
    for index in range(len(agents)):
        began, variables = time.monotonic(), trainer.variables(index)
        weights = nn.flatten(variables)
        is_ok = is_sound[index] and all(np.isfinite(array).all() for array in weights.values())
        loss, accuracy = (
            _score(architecture, variables, data, data.validation) if is_ok else (math.nan, 0)
        )
        is_ok = math.isfinite(loss)
        result = Result(
            status="ok" if is_ok else "diverged",
            error=None if is_ok else f"the loss was not finite by step {trainer.step}",
            validation_accuracy=accuracy if is_ok else None,
            validation_loss=loss if is_ok else None,
            steps=trainer.step,
            group_size=len(agents),
            compile_seconds=round((compiled - started) / len(agents), 4),
            cached_programs=cached_programs,
            train_seconds=round((trained - compiled) / len(agents), 4),
            validation_seconds=round(time.monotonic() - began, 4),
        )
        results.append(result)
        is_wanted = is_ok and result.shortfall(job.criterion) <= job.keep_below
        kept.append(safetensors.numpy.save(weights) if is_wanted else None)
    return Fitted(tuple(results), tuple(kept))


def score_test_split(job: Test) -> Tested:
    data = Dataset.shared(Path(job.data))
    layout = lay_out(job.architecture, data.shape, data.classes)
    variables = nn.nest(layout, safetensors.numpy.load(job.weights))
    return Tested(_score(job.architecture, variables, data, data.test)[1])


@functools.lru_cache(maxsize=1)
def _open(folder: str, devices: int) -> tuple[Dataset, jax.Array | None]:
    data = Dataset.shared(Path(folder))
    return data, make_resident(data, devices)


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


def _train(
    trainer: Trainer,
    job: Fit,
    per_epoch: float,
    deadline: float,
    send: Callable[[Advanced], None],
    curve_point: Callable[[], CurvePoint],
) -> np.ndarray:
    """Runs to the schedule's end, or until all agents diverge. Returns which have not."""
    total, place = job.trials[0].steps, 0.0
    if job.checkpoint:
        snapshot = safetensors.numpy.load(job.checkpoint)
        trainer.restore(snapshot, int(snapshot["step"]))
        place = float(snapshot["place"])
        del snapshot
    is_sound = np.ones(len(job.trials), bool)
    count, stride = 1, 1.0
    per_point = per_epoch * (1 if job.curves == "full" else math.ceil(CURVE_STEPS / per_epoch))
    began = saved_at = time.monotonic()
    first_step = saved_step = trainer.step

    while place < total and is_sound.any():
        count = min(count, trainer.steps_per_call, math.ceil((total - place) / stride))
        next_point = math.ceil((trainer.step // per_point + 1) * per_point)
        if job.curves:
            count = min(count, max(next_point - trainer.step, 1))
        losses = trainer.advance(place + stride * np.arange(count), total)
        is_sound &= np.isfinite(losses)
        place += stride * count
        is_point = job.curves and (trainer.step >= next_point or place >= total)
        point = curve_point() if is_point else None

        now, checkpoint = time.monotonic(), None
        is_new_epoch = trainer.step // per_epoch > saved_step // per_epoch
        is_due = place >= total or now - saved_at > CHECKPOINT_SECONDS[0 if is_new_epoch else 1]
        if job.send_checkpoints and is_due and is_sound.all():
            marks = {"step": np.array(trainer.step), "place": np.array(place)}
            checkpoint = safetensors.numpy.save(trainer.snapshot() | marks)
            saved_at, saved_step = now, trainer.step

        pace = (now - began) / (trainer.step - first_step)
        # Short of time, each step covers more of the schedule, so the rate still anneals fully.
        stride = max(1.0, (total - place) / max((deadline - now) / pace, 1))
        call = min(np.clip(CALL_STEPS * pace, *CALL_SECONDS), max(deadline - now, pace) / 2)
        count = math.ceil(call / pace)
        left = max(total - place, 0) / stride * pace
        send(Advanced(trainer.step, float(losses[0]), left, checkpoint, point))
        del checkpoint
    return is_sound


def _score(
    architecture: Architecture, variables: nn.Variables, data: Dataset, rows: np.ndarray
) -> tuple[float, float]:
    """The cross-entropy and the accuracy."""
    scores = nn.log_probabilities(architecture, variables, data.scale.moments, data.images, rows)
    labels = data.labels[rows]
    loss = -scores[np.arange(len(rows)), labels].mean(dtype=float)
    return float(loss), float((scores.argmax(1) == labels).mean())
