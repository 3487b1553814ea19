"""The default search. Each budget that a run is given becomes a round of successive halving."""

import math

import numpy as np
from msgspec.structs import astuple, replace

from nas_jax.architecture import Candidate
from nas_jax.options import SearchOptions
from nas_jax.runs import planning
from nas_jax.runs.auto.halving import Halving
from nas_jax.runs.auto.rounds import Planner, forecast_of
from nas_jax.runs.context import Context
from nas_jax.runs.estimates import misfit
from nas_jax.runs.limits import LimitedSpace
from nas_jax.runs.methods import Method
from nas_jax.runs.records import Budget, Plan, Record, Round, Run, Timing
from nas_jax.searchers import JoinedSearch, Point, Score, Space
from nas_jax.searchers.joined import Outlook

# A round is cut short once it has overrun by a share of its own time, or of the final training's.
OVERRUN, FINALS_LOSS = 0.7, 0.25
DEAREST_TRIAL = 2.0  # over the planned work
WORST_FORECAST = 1.04  # over the best starting design's error


def search_round(
    context: Context,
    options: SearchOptions,
    method: Method,
    space: LimitedSpace,
    run: Run,
    budget: Budget,
) -> tuple[Plan, Halving]:
    """Plans a round if the budget calls for one, and runs or resumes the last one."""
    rounds = run.plan.rounds if run.plan else ()
    if not rounds or _needs_a_round(context, rounds[-1].budget, budget):
        halves = method.settings.get("use_halving", True)
        rounds += (Planner(context, options, space, budget, rounds, halves).plan(),)
    current, rungs = rounds[-1], rounds[-1].rungs
    group_size = planning.group_size(context, options)
    plan = Plan(rungs.population, rungs.iterations, 0, group_size, rounds=rounds)
    context.folder.begin(replace(run, plan=plan), context.data)
    if context.standing.rounds < len(rounds):
        until = _latest_end(current.timing, budget.seconds or 0) if current.timing else None
        context.save_standing(rounds=len(rounds), search_until=until, search_ended=None)
    context.save_standing(budget=budget)

    runner = Halving(context, plan, budget, space, options.trial_epochs)
    if context.standing.search_ended is None:
        counts = rungs.trials - sum(rungs.promoted), *rungs.promoted
        verb = f"Resuming after {len(runner.records)} trials" if run.plan else "Searching"
        context.say(
            f"{verb} with auto in the space {method.space_title}: {len(current.starts)} starting "
            f"designs, rungs of {', '.join(map(str, counts))} trials, {context.pool.size} workers"
        )
        points: dict[Candidate, Point] = {}
        cut_short, iteration = _iterate(context, method, space, runner, current, points)
        ended = cut_short or runner.promote(iteration) or "the rungs are climbed"
        winner = runner.winner(ended)
        point = points.get(winner.candidate(), context.standing.winner_point)
        point = point if current.starts else None  # only our own spaces' are stored
        context.end_search(ended, winner_point=point, ended_rounds=len(rounds))
    return plan, runner


def replay_round(
    context: Context, options: SearchOptions, method: Method, space: LimitedSpace, plan: Plan
) -> None:
    """Refuses a last round, which has ended, if the method now asks for other trials."""
    runner = Halving(context, plan, context.standing.budget, space, options.trial_epochs)
    _iterate(context, method, space, runner, plan.rounds[-1], {})
    runner.require_replayed()


def _latest_end(timing: Timing, seconds: float) -> float:
    planned, left = timing.until - timing.began, seconds - timing.until
    return timing.until + min(OVERRUN * planned, FINALS_LOSS * left)


def _needs_a_round(context: Context, planned: Budget, budget: Budget) -> bool:
    """An unfinished round goes on, unless it has less time or over twice its budget."""
    standing, outcome = context.standing, context.folder.outcome()
    if budget == planned:
        return False
    if outcome and standing.search_ended and outcome.budget == standing.budget:
        return True
    doubled = Budget(*(limit and 2 * limit for limit in astuple(planned)))
    is_hurried = (budget.seconds or math.inf) < (planned.seconds or math.inf)
    return budget.exceeds(doubled) or (is_hurried and not standing.search_ended)


def _iterate(
    context: Context,
    method: Method,
    space: LimitedSpace,
    runner: Halving,
    current: Round,
    points: dict[Candidate, Point],
) -> tuple[str | None, int]:
    """Fills `points` with those asked for. Returns any reason to stop, and the last iteration."""
    sizes = current.rungs.population, max(current.rungs.iterations, 1)
    searcher = method.searcher(space, *sizes, **method.settings)
    assert isinstance(searcher, JoinedSearch)
    outlook = _outlook(context, space, current)
    state = searcher.init(current.starts, current.rungs.first, outlook, current.standards)
    last = current.first_iteration + current.rungs.iterations
    for iteration in range(current.first_iteration, last + 1):
        rng = np.random.default_rng([context.options.seed, iteration, 1])
        ask, asked = searcher.ask(state, rng)
        candidates = [space.candidate(point) for point in ask.points]
        points |= dict(zip(candidates, ask.points, strict=True))
        trials = [runner.first_trial(candidate) for candidate in candidates]
        is_news = any(trial not in runner.ids for trial in trials)
        if reason := runner.run(trials, iteration):
            return reason, iteration
        state = searcher.tell(asked, [_score(runner.records[trial], current) for trial in trials])
        runner.log_iteration(iteration, searcher.describe(state), is_news)
        if not runner.can_iterate():
            break
    return None, iteration


def _score(record: Record, current: Round) -> Score:
    if record.expected_error is None:
        return Score()
    error = record.expected_error + bool(record.ignored_classes and current.heeds_ignored_classes)
    return Score(error, record.validation_accuracy or 0.0, record.parameters)


def _outlook(context: Context, space: Space, current: Round) -> Outlook:
    """A point must cost no more than a trial can afford, and be forecast near the best start."""
    forecast = forecast_of(context, current)
    starts = [space.candidate(point) for point in current.starts]
    most_work = DEAREST_TRIAL * current.trial_work / forecast.fewest_steps
    most_error = WORST_FORECAST * min(map(forecast.final_error, starts), default=math.inf)

    def outlook(point: Point) -> float:
        if misfit(candidate := space.candidate(point), context.data):
            return math.inf
        dearness = forecast.step_work(candidate) / most_work
        return max(dearness, forecast.final_error(candidate) / most_error)

    return outlook
