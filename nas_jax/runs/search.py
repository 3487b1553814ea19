"""A search: plan, ask and tell until the budget ends, then train and deliver the winner."""

import functools
import itertools
import math

import msgspec
import numpy as np

from nas_jax.errors import InputError
from nas_jax.options import SearchOptions
from nas_jax.runs import planning
from nas_jax.runs.auto.search import replay_round, search_round
from nas_jax.runs.context import Context
from nas_jax.runs.final import finish
from nas_jax.runs.limits import LimitedSpace, limited
from nas_jax.runs.messages import Trial
from nas_jax.runs.methods import Method
from nas_jax.runs.records import Budget, Outcome, Plan, Run
from nas_jax.runs.trials import TrialRunner, change_of_code
from nas_jax.searchers import Score

MOST_IDLE_ASKS = 300  # in a row that bring no new candidate


def search(context: Context, options: SearchOptions, method: Method) -> Outcome:
    chosen = {"space": method.space_name, "method_settings": method.settings or None}
    run = context.resume("search", chosen | options.recipe_changes())

    budget = Budget(options.seconds(), options.max_trials, iterations=options.iterations)
    if budget == Budget() and not options.preset:
        budget = Budget(seconds=planning.default_seconds(context.data))
        context.say(f"No budget was given, so this data gets time_budget={budget.seconds:g}")
    is_users = ":" in options.method + method.space_name
    if is_users and run.plan:
        _require_same_code(context, options, method, run.plan)
    if outcome := context.finished(budget):
        return outcome
    begun = max((record.id + 1 for record in context.folder.trials.read()), default=0)
    if begun > (budget.trials or begun):
        raise InputError(f"max_trials={budget.trials}: {context.folder.path} already holds {begun}")
    context.introduce()

    space, is_auto = _space_of(context, options, method), method.is_auto
    most = planning.largest_population(options, method)
    setups = context.machine.trial_setups(
        options.workers, run.plan.population if run.plan and not is_auto else most
    )
    context.pool.arrange(setups)
    stage = search_round if is_auto else _search_evenly
    plan, runner = stage(context, options, method, space, run, budget)
    ended = context.standing.search_ended or ""
    winner = runner.winner(ended)
    context.folder.keep_only(winner.weights_name)
    context.say(f"The search ended: {ended}. Trial {winner.id} wins: {winner.architecture}")
    context.pool.arrange(setups[: max(context.pool.idle, 1)])  # stops any trials that were cut
    return finish(context, options, plan, budget, list(runner.records.values()), winner)


def _space_of(context: Context, options: SearchOptions, method: Method) -> LimitedSpace:
    given = method.space(context.data.shape)
    build = functools.partial(planning.candidate_of, given, context=context, balance=method.is_auto)
    return limited(given, build, context.data, options)


def _require_same_code(
    context: Context, options: SearchOptions, method: Method, plan: Plan
) -> None:
    """Or the result of a method that has since been edited would pass for that of the new one."""
    if plan.criterion != method.searcher.criterion and not method.is_auto:
        raise change_of_code(context.folder)
    if not context.standing.search_ended:  # so the resume replays it
        return
    space = _space_of(context, options, method)
    if method.is_auto:
        replay_round(context, options, method, space, plan)
    else:
        runner = TrialRunner(context, plan, context.standing.budget)
        _ask_and_tell(method, space, runner, plan, options, last=math.inf)
        runner.require_replayed()


def _search_evenly(
    context: Context,
    options: SearchOptions,
    method: Method,
    space: LimitedSpace,
    run: Run,
    budget: Budget,
) -> tuple[Plan, TrialRunner]:
    """Every candidate gets a trial of one length, as in the papers."""
    plan = run.plan or planning.make_plan(context, options, method, space, budget)
    context.folder.begin(msgspec.structs.replace(run, plan=plan), context.data)
    if context.standing.budget != budget or not run.plan:
        left = (budget.seconds or 0) - context.seconds
        until = context.seconds + planning.search_seconds(left, plan.final_seconds)
        context.save_standing(
            budget=budget, search_until=until if budget.seconds else None, search_ended=None
        )

    runner = TrialRunner(context, plan, budget)
    context.say(
        f"{f'Resuming after {len(runner.records)} trials' if run.plan else 'Searching'} with "
        f"{options.method} in the space {method.space_title}: {plan.population} agents, "
        f"{plan.trial_steps} steps a trial, {context.pool.size} workers"
    )
    if context.standing.search_ended is None:
        is_published = options.preset and not options.max_trials
        last = options.iterations or (plan.iterations if is_published else math.inf)
        ended = _ask_and_tell(method, space, runner, plan, options, last)
        runner.winner(ended)  # a search with none has not ended
        context.end_search(ended)
    return plan, runner


def _ask_and_tell(
    method: Method,
    space: LimitedSpace,
    runner: TrialRunner,
    plan: Plan,
    options: SearchOptions,
    last: float,
) -> str:
    """Returns the reason for ending. Randomness is by ask, so that a resume replays it."""
    seen = space if options.max_params or options.max_flops else space.inner
    searcher = method.searcher(seen, plan.population, plan.iterations, **method.settings)
    state, iteration, idle_asks = searcher.init(), 0, 0
    for number in itertools.count():
        ask, asked = searcher.ask(state, np.random.default_rng([options.seed, number, 1]))
        if ask.iteration != iteration and number:
            runner.log_iteration(iteration, searcher.describe(state), not idle_asks)
        iteration = ask.iteration
        if iteration > last:
            return "the iterations are done"
        wanted = [Trial(space.candidate(point), plan.trial_steps) for point in ask.points]
        # A method that makes points of its own may pass a limit, and is told that they failed.
        trials = [trial for trial in wanted if space.excess(trial.candidate) <= 1]
        idle_asks = idle_asks + 1 if all(trial in runner.ids for trial in trials) else 0
        if idle_asks == MOST_IDLE_ASKS:
            break
        if reason := runner.run(trials, int(iteration)):
            return reason
        scores = [
            Score(r.loss, r.validation_accuracy or 0.0, r.parameters) if r else Score()
            for r in map(runner.records.get, wanted)
        ]
        state = searcher.tell(asked, scores)
    return "the population has collapsed or the space is exhausted"
