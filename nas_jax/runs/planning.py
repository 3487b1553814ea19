"""Sizes a search to its budget: the population, each trial's length, and the final training."""

import math

import msgspec
import numpy as np

from nas_jax.architecture import Candidate
from nas_jax.data import Dataset
from nas_jax.errors import InputError
from nas_jax.options import SearchOptions
from nas_jax.runs.auto.rungs import LARGEST_POPULATION
from nas_jax.runs.context import Context
from nas_jax.runs.estimates import (
    backbone_scoring_work,
    backbone_step_work,
    cold_seconds,
    layout_of,
    misfit,
    step_work,
)
from nas_jax.runs.messages import Fit, Fitted, Result, Trial
from nas_jax.runs.methods import Method
from nas_jax.runs.overrides import changed_head, changed_recipe
from nas_jax.runs.records import Budget, Plan
from nas_jax.searchers import Point, Space

PAPER_FINAL_EPOCHS = 100  # psoCNN's; the papers' own are lost
FINAL_SHARE = 0.5  # of a time budget, at most
FINAL_EPOCHS = 100  # under a time budget, at most
FINAL_TRIAL_LENGTHS = 10  # with no time budget
# Ten minutes of workers' time are spread over this many trials. More time is shared equally
# between more trials and longer ones.
TRIALS_IN_TEN_MINUTES = 38
BUSY_SHARE = 0.85  # workers wait for each other before the searcher is told
TRIALS_PER_AGENT = 5  # the first population and three iterations, less the repeats
FEWEST_STEPS = 20
SAVING_SECONDS, SAVED_IN_A_SECOND = 1.0, 5e6  # weights, with their checkpoint
CPU_PROBE_STEPS, ACCELERATOR_PROBE_STEPS = 8, 200


def default_seconds(data: Dataset) -> float:
    """A minute for a small set, eight for one like MNIST, and an hour at most."""
    return 60.0 * min(max(round((data.images.size / 1e5) ** (1 / 3)), 1), 60)


def candidate_of(space: Space, point: Point, context: Context, balance: bool) -> Candidate:
    """With the parts of the recipe that the user has fixed. `balance` is of any rare classes."""
    candidate, size = space.candidate(point), context.data.image_size
    if tuple(candidate.image_size) != size:
        raise InputError(f"the space gives the image size {candidate.image_size}, not {size}")
    architecture = changed_head(candidate.architecture, context.options)
    recipe = candidate.recipe
    if balance and context.data.rare_classes.any():
        recipe = msgspec.structs.replace(recipe, balance=True)
    recipe = changed_recipe(recipe, context.options)
    if context.backbone:  # a number that the user has fixed may be more than a short cut leaves
        frozen = min(recipe.frozen, context.backbone.blocks_in(architecture))
        recipe = msgspec.structs.replace(recipe, frozen=frozen)
    return Candidate(architecture, recipe, size)


def typical_draw(context: Context, space: Space, seed: int) -> Candidate:
    rng = np.random.default_rng(seed)
    drawn = [space.candidate(space.draw(rng)) for _ in range(40)]
    faults = [misfit(candidate, context.data) for candidate in drawn]
    if all(faults):
        raise InputError(f"no network drawn from the space fits the images: {faults[0]}")
    drawn = [candidate for candidate, fault in zip(drawn, faults, strict=True) if not fault]
    works = np.array([step_work(candidate, context.data) for candidate in drawn])
    return drawn[int(np.abs(works - works.mean()).argmin())]


def group_size(context: Context, options: SearchOptions) -> int:
    return options.group_size or (1 if context.machine.is_cpu else 8)


def largest_population(options: SearchOptions, method: Method) -> int:
    return options.population or (
        method.protocol.population if options.preset else LARGEST_POPULATION
    )


def make_plan(
    context: Context, options: SearchOptions, method: Method, space: Space, budget: Budget
) -> Plan:
    """Without a time budget, the plan depends neither on the clock nor on the workers."""
    workers, protocol = context.pool.size, method.protocol
    typical = typical_draw(context, space, options.seed)
    batch_size = typical.recipe.batch_size
    epoch = context.steps_for(1, batch_size)
    epochs = options.trial_epochs or (protocol.trial_epochs if options.preset else None)
    fixed_steps = context.steps_for(epochs, batch_size) if epochs else None

    steps, final_seconds = fixed_steps or min(max(epoch, 100), 1000), None
    trials = float(budget.trials or math.inf)
    if budget.seconds:
        probed = CPU_PROBE_STEPS if context.machine.is_cpu else ACCELERATOR_PROBE_STEPS
        timed = probe(context, typical, budget.seconds, probed, fixed_steps or FEWEST_STEPS)
        pace = timed.pace
        overhead = cold_seconds(timed, typical, context.data) - timed.train_seconds
        # The winner is often larger than a typical draw.
        final_seconds = 2 * (overhead + pace * final_steps(context, options, budget, batch_size, 0))
        if not context.machine.is_cpu:  # workers take turns on a device that they share
            pace *= context.machine.sharing(workers)
        capacity = search_seconds(budget.seconds - context.seconds, final_seconds) * workers
        wanted = min(max(TRIALS_IN_TEN_MINUTES * math.sqrt(capacity / 600), 4 * workers), trials)
        # A trial trains for at least half as long as it compiles and validates.
        affordable = max(BUSY_SHARE * capacity / wanted - overhead, overhead / 2) / pace
        steps = fixed_steps or min(max(round(affordable), FEWEST_STEPS), max(10 * epoch, 200))
        trials = min(trials, BUSY_SHARE * capacity / (overhead + steps * pace))

    population = largest_population(options, method)
    iterations = options.iterations or protocol.iterations
    if not options.preset:
        fitting = (trials + 3) / (
            options.iterations + 2 if options.iterations else TRIALS_PER_AGENT
        )
        population = options.population or int(min(max(fitting, 2), LARGEST_POPULATION))
        iterations = options.iterations or max(round(trials / population) - 1, 3)
    return Plan(
        population,
        iterations,
        steps,
        group_size(context, options),
        final_seconds,
        method.searcher.criterion,
    )


def search_seconds(left: float, final_seconds: float | None) -> float:
    return left - min(FINAL_SHARE * left, final_seconds or math.inf)


def final_steps(
    context: Context, options: SearchOptions, budget: Budget, batch_size: int, trial_steps: int
) -> int:
    """The final training's full length. A time budget may shorten it as it goes."""
    images = len(context.data.train) + (len(context.data.validation) if options.preset else 0)
    if asked := context.asked_steps(batch_size, images):
        return asked
    if options.preset:
        return context.steps_for(PAPER_FINAL_EPOCHS, batch_size, images)
    timed = context.steps_for(FINAL_EPOCHS, batch_size) if budget.seconds else 0
    return max(timed, FINAL_TRIAL_LENGTHS * trial_steps)


def closing_seconds(
    trial: Result, candidate: Candidate, data: Dataset, speedup: float = 1.0
) -> float:
    """To score a model like this trial's on both held-out splits, save it and report on it."""
    scored = trial.validation_images or len(data.validation)
    held_out = len(data.validation) + len(data.test)
    per_image, saving = 1.2 * trial.validation_seconds / scored, SAVING_SECONDS
    if trial.frozen_seconds:  # it scored only its top, so its steps tell more
        per_work = trial.pace / backbone_step_work(candidate, data)
        per_image = 1.05 * per_work * backbone_scoring_work(candidate, data)
        saving += layout_of(candidate, data).parameters / SAVED_IN_A_SECOND
    return saving + per_image * held_out / speedup


def probe(
    context: Context,
    candidate: Candidate,
    seconds: float,
    steps: int,
    fewest_steps: int,
    scored: int | None = None,
) -> Result:
    """Times a few steps of a network, and refuses a budget that cannot fit one trial."""
    trials = (Trial(candidate, steps),)
    job = Fit(context.shared_data(), trials, (0,), context.precision, keep_below=0, scored=scored)
    starts = (context.first_weights(candidate),)
    job = msgspec.structs.replace(job, starts=starts, shares_features=True)
    title, until = "Measuring the machine", context.seconds + 0.7 * (seconds - context.seconds)
    event = context.finish_job(title, lambda: job, until=until, program=candidate.program)
    needed = 2 * context.seconds
    if event is not None:
        if not isinstance(event, Fitted) or not event.results[0].steps:
            return Result(status="ok", steps=1, train_seconds=0.1)  # the trials will tell the fault
        (timed,) = event.results
        trial = cold_seconds(timed, candidate, context.data)
        trial += timed.pace * (fewest_steps - timed.steps)
        needed = context.seconds + trial + closing_seconds(timed, candidate, context.data)
        if needed <= seconds:
            return timed
    raise InputError(
        f"time_budget={seconds:g} is too short for even one trial on this data and machine; "
        f"allow at least {math.ceil(1.5 * needed)} seconds"
        + (
            f", since this run has spent {spent:.0f} already"
            if (spent := context.standing.seconds)
            else ""
        )
    )
