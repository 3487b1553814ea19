"""A search: plan, ask and tell until the budget ends, then train and deliver the winner."""

import itertools

import msgspec
import numpy as np

from nas_jax.architecture import Shape
from nas_jax.errors import InputError, RunError
from nas_jax.options import SearchOptions
from nas_jax.runs import planning
from nas_jax.runs.context import Context
from nas_jax.runs.final import finish
from nas_jax.runs.messages import Trial
from nas_jax.runs.records import Budget, Outcome, Plan, Record
from nas_jax.runs.trials import TrialRunner
from nas_jax.searchers import METHODS, SPACES, Score, Searcher, Space, paper_space

MOST_IDLE_ASKS = 300  # in a row that bring no new candidate
MOST_FAILURES = 20  # before any trial has succeeded

# What a resume may change. Every other option makes another run.
_FREE = ("time_budget", "max_trials", "workers", "platform", "devices")


def search(context: Context, options: SearchOptions) -> Outcome:
    settings = {k: v for k, v in msgspec.structs.asdict(options).items() if k not in _FREE}
    settings["space"] = options.space_name()
    settings |= options.recipe_changes()
    if options.preset:
        context.precision = options.precision or "float32"
    run = context.resume("search", settings)

    budget = Budget(options.seconds(), options.max_trials)
    if budget == Budget() and not options.preset:
        budget = Budget(seconds=planning.default_seconds(context.data))
        context.say(f"No budget was given, so this data gets time_budget={budget.seconds:g}")
    if outcome := context.finished(budget):
        return outcome
    begun = max((record.id + 1 for record in context.folder.records()), default=0)
    if begun > (budget.trials or begun):
        raise InputError(f"max_trials={budget.trials}: {context.folder.path} already holds {begun}")
    context.introduce()

    space = _space(settings["space"], context.data.shape, options)
    most = run.plan.population if run.plan else options.population or planning.PAPER_POPULATION
    setups = context.machine.trial_setups(options.workers, most)
    context.pool.arrange(setups)
    plan = run.plan or planning.make_plan(context, options, space, budget, len(setups))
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
        f"{options.method}: {plan.population} agents, {plan.trial_steps} steps a trial, "
        f"{len(setups)} workers"
    )
    ended = context.standing.search_ended
    if ended is None:
        searcher = METHODS[options.method](space, plan.population, plan.iterations)
        ended = _ask_and_tell(searcher, runner, plan, options)
    winner = _winner(runner, ended)
    context.save_standing(search_ended=ended)
    context.say(f"The search ended: {ended}. Trial {winner.id} wins: {winner.architecture}")
    context.pool.arrange(setups[:1])
    return finish(context, options, plan, budget, list(runner.records.values()), winner)


def _space(name: str, shape: Shape, options: SearchOptions) -> Space:
    is_literal = options.preset and name == "paper"
    return paper_space(shape, odds=(1, 1, 1)) if is_literal else SPACES[name](shape)


def _ask_and_tell(
    searcher: Searcher, runner: TrialRunner, plan: Plan, options: SearchOptions
) -> str:
    """Returns the reason for ending. Randomness is by ask, so that a resume replays it."""
    state, idle_asks = searcher.init(), 0
    for number in itertools.count():
        ask, state = searcher.ask(state, np.random.default_rng([options.seed, number, 1]))
        if options.preset and ask.iteration > plan.iterations:
            return "the paper's iterations are done"
        candidates = (planning.candidate_of(searcher.space, p, options) for p in ask.points)
        trials = [Trial(candidate, plan.trial_steps) for candidate in candidates]
        idle_asks = idle_asks + 1 if all(trial in runner.ids for trial in trials) else 0
        if idle_asks == MOST_IDLE_ASKS:
            break
        if reason := runner.run(trials, ask.iteration):
            return reason
        if not runner.best and len(runner.records) >= MOST_FAILURES:
            return "every trial failed"
        records = [runner.records[trial] for trial in trials]
        state = searcher.tell(state, [Score(r.loss, r.validation_accuracy or 0.0) for r in records])
    return "the population has collapsed or the space is exhausted"


def _winner(runner: TrialRunner, ended: str) -> Record:
    if runner.best:
        return runner.best
    if not runner.records:
        raise RunError(f"no trial finished before {ended}; a larger time_budget resumes the run")
    first = min(runner.records.values(), key=lambda record: record.id)
    raise RunError(
        f"all {len(runner.records)} trials failed. The first, {first.architecture}, ended as "
        f"{first.status}: {first.error}"
    )
