"""The end of a search: the winner's long training, and the choice of the weights to save."""

import math

import safetensors.numpy
from msgspec.structs import replace

from nas_jax.errors import RunError
from nas_jax.model import Model
from nas_jax.options import SearchOptions
from nas_jax.progress import duration
from nas_jax.runs import planning
from nas_jax.runs.auto.phases import final_phases
from nas_jax.runs.auto.rounds import WORKER_START_SECONDS, forecast_of
from nas_jax.runs.context import Context
from nas_jax.runs.delivery import Trained, deliver, for_devices, score, train_long
from nas_jax.runs.estimates import cold_seconds
from nas_jax.runs.limits import front
from nas_jax.runs.machine import REPEATABLE_THREADS
from nas_jax.runs.messages import Phase, Result, Trial
from nas_jax.runs.records import Budget, Outcome, Plan, Record, Round, SearchSummary

TIME_MARGIN = 0.01


def finish(
    context: Context,
    options: SearchOptions,
    plan: Plan,
    budget: Budget,
    records: list[Record],
    winner: Record,
) -> Outcome:
    """Delivers the best on validation of the final training, the trial and any earlier model."""
    weights = context.folder.trial_weights(winner)
    chosen = Trained(winner.candidate(), winner, weights, "trial")
    final = _final_training(context, options, plan, budget, winner, weights)
    if final and final.result.status in ("error", "crashed"):
        raise RunError(
            f"the final training failed: {final.result.error}. The same command retries it"
        )
    accuracy = final.result.validation_accuracy if final else None
    if final and options.preset:
        # It has trained on the validation images, so only the trial's scores are fair.
        scores = "validation_accuracy", "balanced_accuracy", "ignored_classes"
        fair = replace(final.result, temperature=1.0, **{x: getattr(winner, x) for x in scores})
        chosen, accuracy = final._replace(result=fair), None
    else:
        chosen = _better(context, plan, chosen, final)

    point = context.standing.winner_point
    summary = SearchSummary(
        method=options.method,
        trials=len(records),
        failed_trials=sum(record.status != "ok" for record in records),
        iterations=len({record.iteration for record in records}),
        ended=context.standing.search_ended or "",
        winner=winner.id,
        validation_accuracy=winner.validation_accuracy,
        final_validation_accuracy=accuracy,
        winner_was_a_start=point in plan.rounds[-1].starts if plan.rounds else None,
        front=front(records),
    )
    earlier = None if options.preset else context.folder.outcome()
    if earlier and _merit(plan, earlier) >= _merit(plan, chosen.result):
        return _keep(context, earlier, budget, summary)
    return deliver(context, chosen, budget, summary)


def _merit(plan: Plan, scored: Result | Outcome) -> tuple[bool, bool, float]:
    """Higher is better. `auto` counts each class alike."""
    if isinstance(scored, Outcome):
        balanced = scored.balanced_validation_accuracy
    else:
        balanced = scored.balanced_accuracy
    accuracy = (balanced if plan.rounds else None) or scored.validation_accuracy
    return accuracy is not None, not scored.ignored_classes, accuracy or 0.0


def _better(context: Context, plan: Plan, trial: Trained, final: Trained | None) -> Trained:
    if not final or _merit(plan, final.result) < _merit(plan, trial.result):
        trial = _on_all_validation(context, trial)
    if not final:
        return trial
    if _merit(plan, final.result) >= _merit(plan, trial.result):
        return final
    fault = final.result.error or f"it scored {final.result.validation_accuracy:.2%} on validation"
    fault += ", and ignores a rare class" * bool(final.result.ignored_classes)
    context.say(f"The trial's weights are kept, since the final training did worse: {fault}")
    return trial


def _keep(context: Context, earlier: Outcome, budget: Budget, now: SearchSummary) -> Outcome:
    """Only the counts change: the winner stays the network that is saved."""
    context.say("The model from the smaller budget is kept, since it is no worse on validation")
    counts = "trials", "failed_trials", "iterations", "ended", "front"
    summary = replace(earlier.search or now, **{name: getattr(now, name) for name in counts})
    times = {
        "seconds": round(context.seconds, 1),
        "search_seconds": context.standing.search_seconds,
    }
    outcome = replace(earlier, search=summary, budget=budget, **times)
    context.save_standing()
    context.folder.save_outcome(outcome)
    return outcome


def _on_all_validation(context: Context, trial: Trained) -> Trained:
    """A trial may have been scored on a sample."""
    if (trial.result.validation_images or math.inf) >= len(context.data.validation):
        return trial
    assert trial.weights is not None
    whole = score(context, trial.candidate, trial.weights)
    scores = {x: getattr(whole, x) for x in ("balanced_accuracy", "ignored_classes", "temperature")}
    return trial._replace(
        result=replace(trial.result, validation_accuracy=whole.accuracy, **scores)
    )


def _furthest_weights(context: Context, winner: Record, own: bytes) -> bytes:
    """Those of an earlier budget's model, if it is the winner's network."""
    earlier = context.folder.outcome()
    if earlier is None or (earlier.architecture, earlier.recipe) != (
        winner.architecture,
        winner.recipe,
    ):
        return own
    saved: bytes = safetensors.numpy.save(Model.load(context.folder.model).weights)
    return saved


def _stays_warm(context: Context, current: Round | None, winner: Record, end: float) -> bool:
    """With little time left, one warm worker does more than all cores would after compiling."""
    if not (current and current.timing) or winner.frozen_seconds:  # or only its top is compiled
        return False
    candidate = winner.candidate()
    closing = planning.closing_seconds(winner, candidate, context.data)
    left = end - closing - context.seconds
    is_short = left < 2.5 * (current.timing.compile_seconds + WORKER_START_SECONDS)
    return is_short and context.machine.devices == 1 and context.pool.is_warm(candidate.program)


def _final_training(
    context: Context,
    options: SearchOptions,
    plan: Plan,
    budget: Budget,
    winner: Record,
    weights: bytes,
) -> Trained | None:
    candidate = for_devices(context, winner.candidate())
    size, current = candidate.recipe.batch_size, plan.rounds[-1] if plan.rounds else None
    steps = planning.final_steps(context, options, budget, size, plan.trial_steps)
    if current and not context.asked_steps(size):
        planned = replace(current, final_work=math.inf) if budget.seconds else current
        steps = round(forecast_of(context, planned).final_images(candidate) / size)
    trial = Trial(candidate, steps, winner.id if current else None)
    # A training that one time budget cut short must not stand in for that of a larger one.
    checkpoint = f"final-{trial.digest()}-{budget.seconds or 0:g}"
    setup = context.machine.training_setup(None if budget.seconds else REPEATABLE_THREADS)
    until, is_warm = None, False
    if budget.seconds:
        end = budget.seconds * (1 - TIME_MARGIN)
        is_warm = _stays_warm(context, current, winner, end)
        speedup = 1 if is_warm else context.machine.scoring_speedup
        until = end - planning.closing_seconds(winner, candidate, context.data, speedup)
        least = 2 + 1.5 * cold_seconds(winner, candidate, context.data)
        if current and current.timing:
            least = 1 + (0 if is_warm else current.timing.compile_seconds + WORKER_START_SECONDS)
        is_begun = context.folder.weights(checkpoint) is not None
        if until - context.seconds < least and not (is_begun or options.preset):
            context.say("No time is left for a longer training, so the trial's weights are kept")
            return None
    limit = "" if until is None else f", or as many as fit in {duration(until - context.seconds)}"
    context.say(f"Training the winner for {steps} steps{limit}")
    if not is_warm:
        context.pool.arrange([setup])
    return train_long(
        context,
        trial,
        trial.seed(options.seed),
        checkpoint,
        until,
        bool(options.preset),
        "sparse",
        start=_furthest_weights(context, winner, weights) if current else None,
        phases=final_phases(context, current, trial) if current else (Phase(),),
    )
