"""The long training that ends a run, and the saving of its model and result."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import safetensors.numpy

from nas_jax.architecture import Candidate, to_text
from nas_jax.architecture.recipe import cycle_at
from nas_jax.errors import RunError
from nas_jax.model import Model
from nas_jax.runs.context import Context
from nas_jax.runs.details import details_of, interval_of
from nas_jax.runs.estimates import cost_of, cpu_devices, layout_of
from nas_jax.runs.messages import (
    Advanced,
    Curves,
    Failed,
    Fit,
    Fitted,
    Phase,
    Result,
    Test,
    Tested,
    Trial,
)
from nas_jax.runs.records import Budget, Outcome, SearchSummary
from nas_jax.stopping import Stopped

SAVING_SECONDS = 4.0  # after an interruption


class Trained(NamedTuple):
    """`weights` is None unless the result is ok."""

    candidate: Candidate
    result: Result
    weights: bytes | None
    weights_from: Literal["training", "trial"] = "training"
    devices: int = 1


def for_devices(context: Context, candidate: Candidate) -> Candidate:
    """Rounds the batch up to a size that the devices can share equally."""
    size, devices = candidate.recipe.batch_size, context.machine.devices
    if size % devices == 0:
        return candidate
    recipe = msgspec.structs.replace(candidate.recipe, batch_size=size + -size % devices)
    context.say(f"The batch grows from {size} to {recipe.batch_size}, for {devices} devices")
    return msgspec.structs.replace(candidate, recipe=recipe)


def train_long(
    context: Context,
    trial: Trial,
    seed: int,
    checkpoint: str,
    until: float | None = None,
    train_on_validation: bool = False,
    curves: Curves | None = None,
    start: bytes | None = None,
    phases: tuple[Phase, ...] = (Phase(),),
) -> Trained:
    """Trains on every device, from the checkpoint of that name, or else from `start` or afresh."""
    _warn_of_a_cut_cycle(context, trial, train_on_validation)
    folder, machine = context.folder, context.machine
    # Waits for the worker, whose start-up must not be planned as training time.
    offered, devices = context.pool.describe().devices, machine.devices
    if machine.is_cpu and not context.options.devices:
        devices = cpu_devices(trial.candidate, context.data, offered)
    name = checkpoint if curves == "sparse" else None
    plotted = max((x.step for x in folder.curves.read() if x.training == name), default=0)

    data = context.shared_data()

    def make_job() -> Fit:
        return Fit(
            data,
            (trial,),
            (seed,),
            context.precision,
            devices,
            train_on_validation=train_on_validation,
            seconds=None if until is None else until - context.seconds,
            send_checkpoints=True,
            checkpoint=folder.weights(checkpoint),
            curves=curves,
            starts=(start or context.first_weights(trial.candidate),),
            phases=phases,
        )

    def save(event: Advanced) -> None:
        nonlocal plotted
        if event.point and event.step > plotted:  # a resume or a retry repeats some steps
            plotted = event.step
            folder.curves.append(msgspec.structs.replace(event.point, training=name))
        if event.checkpoint:
            folder.save_weights(checkpoint, event.checkpoint)
            folder.keep_only(checkpoint)
            context.save_standing()

    program, cost = trial.candidate.program, cost_of(trial, context.data)
    try:
        event = context.finish_job("Training", make_job, save, program=program, cost=cost)
    except Stopped:
        _save_latest(context, save)
        raise
    if isinstance(event, Failed):
        return Trained(trial.candidate, Result(status=event.status, error=event.error), None)
    assert isinstance(event, Fitted)
    return Trained(trial.candidate, event.results[0], event.weights[0], devices=devices)


def _save_latest(context: Context, save: Callable[[Advanced], None]) -> None:
    """If the worker ends its present steps in time. Otherwise the last checkpoint stands."""
    if not context.pool.is_intact:
        return
    until, is_saved = context.seconds + SAVING_SECONDS, False
    context.pool.ask_to_save()
    while not is_saved and context.seconds < until:
        for _, event in context.pool.wait(until - context.seconds):
            if not isinstance(event, Advanced):
                return
            save(event)
            is_saved = event.checkpoint is not None
            if is_saved:
                context.say(f"Saved the training at step {event.step}")


def _warn_of_a_cut_cycle(context: Context, trial: Trial, train_on_validation: bool) -> None:
    recipe, data = trial.candidate.recipe, context.data
    per_epoch = (len(data.train) + train_on_validation * len(data.validation)) / recipe.batch_size
    # Less one step, since a length in epochs is rounded up to whole steps.
    start, length = cycle_at(recipe, (trial.steps - 1) / per_epoch)
    if recipe.schedule == "sgdr" and (start + length) * per_epoch - trial.steps >= 1:
        ends = " and ".join(f"{end:g}" for end in (start, start + length) if end)
        context.say(
            f"Warning: the training ends in mid-cycle, at epoch {trial.steps / per_epoch:.4g}, "
            f"before its rate has fallen. The nearest cycle ends, in epochs: {ends}"
        )


def score(
    context: Context, candidate: Candidate, weights: bytes, temperature: float | None = None
) -> Tested:
    """The test split at a temperature, or else the validation split, which gives one."""
    split: Literal["validation", "test"] = "test" if temperature else "validation"
    job = Test(context.shared_data(), candidate.architecture, weights, split, temperature)
    tested = context.finish_job("Scoring", lambda: job, program=candidate.program)
    if not isinstance(tested, Tested):
        raise RunError(f"the {split} split could not be scored: {getattr(tested, 'error', tested)}")
    return tested


def deliver(
    context: Context, chosen: Trained, budget: Budget, search: SearchSummary | None = None
) -> Outcome:
    """Scores the test split, which nothing before has looked at, and saves the model."""
    data, (candidate, result, weights, weights_from, devices) = context.data, chosen
    if weights is None or result.validation_accuracy is None:
        raise RunError(f"the training failed ({result.status}): {result.error}")
    tested = score(context, candidate, weights, result.temperature)
    model = Model(
        candidate.architecture,
        safetensors.numpy.load(weights),
        (*candidate.image_size, data.shape[-1]),
        context.options.image_size is not None or bool(data.names),
        data.scale,
        data.class_names,
        np.setdiff1d(data.fingerprints, data.fingerprints[data.test]),
        result.temperature,
        bool(data.names),
        context.backbone.provenance if context.backbone else None,
        context.options.label,
    )
    layout = layout_of(candidate, data)
    outcome = Outcome(
        architecture=to_text(candidate.architecture),
        recipe=candidate.recipe,
        image_size=candidate.image_size,
        parameters=layout.parameters,
        flops=layout.flops,
        classes=data.class_names,
        validation_accuracy=result.validation_accuracy,
        test_accuracy=tested.accuracy,
        test_images=len(data.test),
        test_interval=interval_of(tested, data),
        balanced_validation_accuracy=result.balanced_accuracy,
        balanced_test_accuracy=tested.balanced_accuracy,
        ignored_classes=result.ignored_classes,
        steps=result.steps,
        weights_from=weights_from,
        weights_digest=model.save(context.folder.model),
        search=search,
        budget=budget,
        seed=context.options.seed,
        data_digest=data.digest(),
        device=context.machine.found.device,
        devices=devices,
        precision=context.precision,
        versions=context.machine.versions(),
        seconds=round(context.seconds, 1),
        search_seconds=context.standing.search_seconds,
        data_notes=tuple(context.data_notes),
        pretrained=model.pretrained,
    )
    if result.ignored_classes:
        context.say(
            f"Warning: on validation, {result.ignored_classes} rare classes are never predicted"
        )
    context.save_standing()
    context.folder.save_details(details_of(tested, data, outcome.weights_digest))
    context.folder.save_outcome(outcome)
    return outcome
