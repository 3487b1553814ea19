"""The end of a search: the winner's long training, and the choice of the weights to save."""

import msgspec

from nas_jax.errors import InputError, RunError
from nas_jax.options import SearchOptions
from nas_jax.runs import planning
from nas_jax.runs.context import Context, duration
from nas_jax.runs.delivery import Trained, deliver, for_devices, train_long
from nas_jax.runs.estimates import cold_seconds
from nas_jax.runs.launch import training_setup
from nas_jax.runs.machine import REPEATABLE_THREADS
from nas_jax.runs.messages import Trial
from nas_jax.runs.records import Budget, Outcome, Plan, Record, SearchSummary
from nas_jax.runs.trials import weights_name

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
    weights = context.folder.weights(weights_name(winner))
    if weights is None:
        raise InputError(f"the weights of trial {winner.id} are missing from {context.folder.path}")
    chosen = Trained(winner.candidate(), winner, weights, "trial")
    final = _final_training(context, options, plan, budget, winner)
    if final and final.result.status in ("error", "crashed"):
        raise RunError(
            f"the final training failed: {final.result.error}. The same command retries it"
        )
    accuracy = final.result.validation_accuracy if final else None
    if final and options.preset:
        # It has trained on the validation images, so only the trial's score is fair.
        fair = msgspec.structs.replace(final.result, validation_accuracy=winner.validation_accuracy)
        chosen, accuracy = final._replace(result=fair), None
    elif final and accuracy is not None and accuracy >= (winner.validation_accuracy or 0):
        chosen = final
    elif final:
        fault = final.result.error or f"it scored {accuracy:.2%} on validation"
        context.say(f"The trial's weights are kept, since the final training did worse: {fault}")

    summary = SearchSummary(
        method=options.method,
        trials=len(records),
        failed_trials=sum(record.status != "ok" for record in records),
        iterations=len({record.iteration for record in records}),
        ended=context.standing.search_ended or "",
        winner=winner.id,
        validation_accuracy=winner.validation_accuracy,
        final_validation_accuracy=accuracy,
    )
    earlier = None if options.preset else context.folder.outcome()
    if earlier and earlier.validation_accuracy >= (chosen.result.validation_accuracy or 0):
        return _keep(context, earlier, budget, summary)
    return deliver(context, chosen, budget, summary)


def _keep(context: Context, earlier: Outcome, budget: Budget, now: SearchSummary) -> Outcome:
    """Only the counts change: the winner stays the network that is saved."""
    context.say("The model from the smaller budget is kept, since it is no worse on validation")
    counts = {key: getattr(now, key) for key in ("trials", "failed_trials", "iterations", "ended")}
    summary = msgspec.structs.replace(earlier.search or now, **counts)
    seconds = round(context.seconds, 1)
    outcome = msgspec.structs.replace(earlier, search=summary, budget=budget, seconds=seconds)
    context.save_standing()
    context.folder.save_outcome(outcome)
    return outcome


def _final_training(
    context: Context, options: SearchOptions, plan: Plan, budget: Budget, winner: Record
) -> Trained | None:
    candidate = for_devices(context, winner.candidate())
    steps = planning.final_steps(
        context, options, budget, candidate.recipe.batch_size, plan.trial_steps
    )
    trial = Trial(candidate, steps)
    # A training that one time budget cut short must not stand in for that of a larger one.
    checkpoint = f"final-{trial.digest()}-{budget.seconds or 0:g}"
    until = None
    if budget.seconds:
        until = budget.seconds * (1 - TIME_MARGIN) - planning.closing_seconds(winner, context.data)
        is_begun = context.folder.weights(checkpoint) is not None
        least = 2 + 1.5 * cold_seconds(winner, candidate, context.data)
        if until - context.seconds < least and not (is_begun or options.preset):
            context.say("No time is left for a longer training, so the trial's weights are kept")
            return None
    limit = "" if until is None else f", or as many as fit in {duration(until - context.seconds)}"
    context.say(f"Training the winner for {steps} steps{limit}")
    context.pool.arrange([training_setup(options, None if budget.seconds else REPEATABLE_THREADS)])
    return train_long(
        context, trial, trial.seed(options.seed), checkpoint, until, bool(options.preset)
    )
