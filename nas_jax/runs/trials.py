"""Runs a searcher's trials on the workers, each only once, and logs them."""

import itertools
import math
import statistics
from typing import Any

import msgspec

from nas_jax.architecture import Layout, to_text
from nas_jax.errors import InputError, RunError
from nas_jax.progress import brief, duration
from nas_jax.runs.context import Context
from nas_jax.runs.estimates import Cost, cost_of, layout_of, misfit, too_large
from nas_jax.runs.folder import Folder
from nas_jax.runs.messages import Failed, Fit, Fitted, Result, Trial
from nas_jax.runs.records import Budget, Plan, Record, best_of

MOST_FAILURES = 20  # before any trial has succeeded

Group = tuple[Trial, ...]


def change_of_code(folder: Folder) -> InputError:
    return InputError(
        f"the method or its space no longer gives the trials and the winner in {folder.path}; undo "
        "the change to keep that run, or else delete the old code's runs or use another workdir"
    )


class TrialRunner:
    """`records` starts as the log, so that a resumed search replays without training.

    Once the search has ended it only replays, and writes nothing.
    """

    def __init__(self, context: Context, plan: Plan, budget: Budget, first_id: int = 0) -> None:
        self._context, self._plan, self._budget, self._first_id = context, plan, budget, first_id
        self.records = {record.trial(plan): record for record in context.folder.trials.read()}
        self._logged = {record.id: trial for trial, record in self.records.items()}
        self.ids: dict[Trial, int] = {}  # in the order first asked
        self._iterations = {line["iteration"] for line in context.folder.iterations.read()}
        self._costs: dict[Trial, Cost] = {}
        self._ended = context.standing.search_ended
        self._began, self._replayed = context.seconds, len(self.records)

    @property
    def best(self) -> Record | None:
        return best_of(self.records.values(), self._plan)

    def winner(self, ended: str) -> Record:
        if self.best:
            return self.best
        if not self.records:
            raise RunError(
                f"no trial finished before {ended}; a larger time_budget resumes the run"
            )
        first = min(self.records.values(), key=lambda record: record.id)
        raise RunError(
            f"all {len(self.records)} trials failed. The first, {first.architecture}, ended as "
            f"{first.status}: {first.error}"
        )

    def log_iteration(self, iteration: int, figures: dict[str, float], is_news: bool) -> None:
        """Unless it is logged already."""
        if iteration in self._iterations or self._ended:
            return
        rounded = {name: round(float(value), 6) for name, value in figures.items()}
        counts = {"iteration": int(iteration), "trials": self._first_id + len(self.ids)}
        self._context.folder.iterations.append(counts | rounded)
        if figures and is_news:
            shown = (f"{name.replace('_', ' ')} {value:.4g}" for name, value in rounded.items())
            self._context.say(f"After iteration {iteration}: {', '.join(shown)}")

    def run(self, trials: list[Trial], iteration: int) -> str | None:
        """Gives each trial a record, or returns the reason why the budget does not allow it."""
        new = [trial for trial in dict.fromkeys(trials) if trial not in self.ids]
        self.ids |= dict(zip(new, itertools.count(self._first_id + len(self.ids))))
        if any(self._logged.get(self.ids[trial], trial) != trial for trial in new):
            raise change_of_code(self._context.folder)
        if self._ended:
            return None if all(trial in self.records for trial in new) else self._ended
        allowed = [trial for trial in new if self.ids[trial] < (self._budget.trials or math.inf)]
        # Grouped before the log is consulted, so that a resume vmaps the same agents together.
        groups = self._groups(allowed, iteration)
        waiting = [group for group in groups if any(trial not in self.records for trial in group)]
        self._train(waiting, iteration)
        if self._is_hopeless():
            return "every trial failed"
        if any(trial not in self.records for trial in allowed):
            return "the time for searching is used up"
        return "the trials are used up" if len(allowed) < len(new) else None

    def require_replayed(self) -> None:
        """That every trial which the method once asked for has been asked for again."""
        for trial, record in self.records.items():
            if record.id >= self._first_id and not record.rung and trial not in self.ids:
                raise change_of_code(self._context.folder)

    def _groups(self, trials: list[Trial], iteration: int) -> list[Group]:
        """Screens out what cannot fit, and gathers the rest by compiled program."""
        memory = self._context.machine.memory
        matching: dict[object, list[Trial]] = {}
        for trial in trials:
            candidate, data = trial.candidate, self._context.data
            if reason := misfit(candidate, data):
                self._log(trial, iteration, Result(status="error", error=reason), None)
                continue
            cost = self._costs[trial] = cost_of(trial, data)
            if reason := too_large(cost.memory, memory):
                self._log(trial, iteration, Result(status="too_large", error=reason), None)
            else:
                matching.setdefault((candidate.program, trial.steps), []).append(trial)
        groups = []
        for members in matching.values():
            size = min(self._plan.group_size, memory // self._costs[members[0]].memory)
            groups += [tuple(members[at : at + size]) for at in range(0, len(members), size)]
        return groups

    def _train(self, waiting: list[Group], iteration: int) -> None:
        context = self._context
        running: list[Group] = []
        while (waiting or running) and context.seconds < self._deadline():
            if self._is_hopeless():
                return
            while context.pool.idle and (group := self._next(waiting, running)):
                waiting.remove(group)
                running.append(group)
                self._submit(group)
            if not running:
                return
            for group, event in context.pool.wait(min(self._deadline() - context.seconds, 1.0)):
                if isinstance(event, Failed):
                    failure = Result(status=event.status, error=event.error, group_size=len(group))
                    event = Fitted((failure,) * len(group), (None,) * len(group))
                if isinstance(event, Fitted):
                    running.remove(group)
                    for trial, result, weights in zip(
                        group, event.results, event.weights, strict=True
                    ):
                        self._log(trial, iteration, result, weights)
            context.remind(
                f"Iteration {iteration}: {len(running)} in training; {self._time_left()}"
            )

    def _submit(self, group: Group) -> None:
        job, program = self._job(group), group[0].candidate.program
        self._context.pool.submit(group, lambda: job, program=program, cost=self._cost(group))

    def _is_hopeless(self) -> bool:
        return len(self.records) >= MOST_FAILURES and not self.best

    def _deadline(self) -> float:
        """The search takes the final training's time too until it has something to show."""
        until = self._context.standing.search_until if self.best else self._budget.seconds
        return until or math.inf

    def _next(self, waiting: list[Group], running: list[Group]) -> Group | None:
        """Of those that fit the time and memory left."""
        context = self._context
        sizes = [self._cost(group).memory for group in running]
        free = context.machine.free_memory(sizes, context.pool.size)
        overhead, pace = self._measured() if self._budget.seconds else (0.0, 0.0)
        fitting = [
            group
            for group in waiting
            if self._cost(group).memory <= free
            and context.seconds + overhead + pace * self._cost(group).work < self._deadline()
        ]
        return max(fitting, key=self._priority, default=None)

    def _priority(self, group: Group) -> Any:
        """The costliest first, so that workers end together, unless there is nothing to show."""
        is_urgent = self._budget.seconds and not self.best
        return tuple(-x if is_urgent else x for x in self._cost(group))

    def _cost(self, group: Group) -> Cost:
        work, memory = self._costs[group[0]]
        return Cost(len(group) * work, len(group) * memory)

    def _measured(self) -> tuple[float, float]:
        """A trial's seconds of compiling, and its other seconds for each unit of work."""
        done = [
            (r, self._costs[t]) for t, r in self.records.items() if t in self._costs and not r.error
        ]
        if not done:
            return 0.0, 0.0
        paces = ((record.seconds - record.compile_seconds) / cost.work for record, cost in done)
        return statistics.median(r.compile_seconds for r, _ in done), statistics.median(paces)

    def _job(self, group: Group) -> Fit:
        context, best = self._context, self.best
        seeds = tuple(trial.seed(context.options.seed) for trial in group)
        criterion = self._plan.criterion
        limit = best.shortfall(criterion) if best else math.inf
        data, precision = context.shared_data(), context.precision
        job = Fit(data, group, seeds, precision, keep_below=limit, criterion=criterion)
        starts = tuple(map(self._first_weights, group))
        return msgspec.structs.replace(job, starts=starts, shares_features=True)

    def _first_weights(self, trial: Trial) -> bytes | None:
        return self._context.first_weights(trial.candidate)

    def _log(self, trial: Trial, iteration: int, result: Result, weights: bytes | None) -> None:
        if trial in self.records:
            return
        context, candidate = self._context, trial.candidate
        layout = (
            Layout(()) if misfit(candidate, context.data) else layout_of(candidate, context.data)
        )
        record = self.records[trial] = Record(
            **msgspec.structs.asdict(result),
            id=self.ids[trial],
            iteration=iteration,
            architecture=to_text(candidate.architecture),
            recipe=candidate.recipe,
            image_size=candidate.image_size,
            parameters=layout.parameters,
            flops=layout.flops,
            **self._notes(trial, result),
        )
        # In this order, every logged trial that is worth keeping has its weights.
        kept, is_best = [x.weights_name for x in self._worth_keeping()], self.best is record
        if weights and record.weights_name in kept:
            context.folder.save_weights(record.weights_name, weights)
        context.folder.trials.append(record)
        if record.weights_name in kept:
            context.folder.keep_only(*kept)
        context.save_standing()

        score = f"{record.status}: {record.error}"
        if record.status == "ok":
            score = f"{record.validation_accuracy:.2%}, loss {record.loss:.4f}{' (best)' * is_best}"
        context.say(
            f"Trial {record.id}, iteration {iteration}: {self._title(record)}: {score}; "
            f"{self._time_left()}"
        )

    def _title(self, record: Record) -> str:
        return brief(record.architecture)

    def _notes(self, trial: Trial, result: Result) -> dict[str, Any]:
        """More fields of its record."""
        return {}

    def _worth_keeping(self) -> list[Record]:
        return [self.best] if self.best else []

    def _time_left(self) -> str:
        seconds, trials = self._budget.seconds, self._budget.trials
        if seconds:
            return f"{duration(seconds - self._context.seconds)} left"
        if len(self.records) == self._replayed:
            return "the time left is not yet known"
        # An iteration asks for up to one and a half populations.
        total = trials or self._plan.population * (1 + 1.5 * self._plan.iterations)
        pace = (self._context.seconds - self._began) / (len(self.records) - self._replayed)
        return f"about {duration(pace * (total - len(self.records)))} of searching left"
