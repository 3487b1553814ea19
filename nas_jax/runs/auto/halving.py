"""Successive halving. Each rung is a cosine cycle, and a promotion restarts from its weights."""

import math
from typing import Any

from msgspec.structs import replace

from nas_jax.architecture import Candidate
from nas_jax.runs.auto.forecast import measured_error
from nas_jax.runs.auto.rounds import TRIALS_IN_FINAL, forecast_of
from nas_jax.runs.auto.rungs import CYCLE_GROWTH
from nas_jax.runs.context import Context
from nas_jax.runs.estimates import misfit
from nas_jax.runs.messages import Fit, Result, Trial
from nas_jax.runs.planning import closing_seconds
from nas_jax.runs.records import Budget, Plan, Record
from nas_jax.runs.trials import Group, TrialRunner
from nas_jax.searchers import Space

SLACK = 0.15  # of the planned time
TIME_ALLOWANCE = 2.0  # over a trial's planned time
# A short trial can mislead, so it must show this much more than the first design does: for each
# e-fold that the final training is longer, and in standard errors. A variation must show more.
DOUBT_BY_LENGTH, DOUBT_BY_NOISE, VARIATION_DOUBT = 0.015, 0.7, 1.5
CLEAR_LEAD = 1.05  # the runner-up's expected error over the leader's


class Halving(TrialRunner):
    """Runs the trials of a plan's last round, and ranks them by the error expected at the end."""

    def __init__(
        self,
        context: Context,
        plan: Plan,
        budget: Budget,
        space: Space,
        trial_epochs: float | None,
    ) -> None:
        self._trial_epochs = trial_epochs
        self._round, self._number = plan.rounds[-1], len(plan.rounds) - 1
        self._starts = [space.candidate(point) for point in self._round.starts]
        self._forecast = forecast_of(context, self._round)
        super().__init__(context, plan, budget, self._round.first_trial)

    def first_trial(self, candidate: Candidate) -> Trial:
        """Of equal work for all, so that a cheaper candidate takes more steps."""
        size, epochs = candidate.recipe.batch_size, self._trial_epochs
        steps = self._context.steps_for(epochs, size) if epochs else self._forecast.fewest_steps
        if not (epochs or misfit(candidate, self._context.data)):
            affordable = self._round.trial_work / self._forecast.step_work(candidate)
            most = self._forecast.final_images(candidate) / size / (TRIALS_IN_FINAL / 2)
            steps = max(round(min(affordable, most)), self._forecast.fewest_steps)
        return Trial(candidate, steps, round=self._number)

    def can_iterate(self) -> bool:
        """Whether one more iteration leaves time for the rungs. On a resume, the log says."""
        asked, timing = self._round.first_trial + len(self.ids), self._round.timing
        if later := [record for record in self.records.values() if record.id >= asked]:
            return any(record.rung == 0 for record in later)
        if timing is None or not self.best:
            return True
        rest = replace(self._round.rungs, first=0, iterations=1)
        length = self._round.trial_work / timing.speed
        needed = rest.duration(self._context.pool.size, timing.overhead, length)
        latest = timing.until + SLACK * (timing.until - timing.began)
        return self._context.seconds + needed <= latest

    def promote(self, iteration: int) -> str | None:
        """Climbs every rung, or returns the reason why the budget does not allow it."""
        for rung, count in enumerate(self._round.rungs.promoted):
            if not (parents := self._leaders(rung, count)):
                break
            if self._is_decided(parents):
                self._context.say(f"Trial {parents[0].id} is clearly ahead, so no rung is needed")
                break
            self._context.say(
                f"Rung {rung + 1}: trials {', '.join(str(x.id) for x in parents)} carry on"
            )
            trials = [
                Trial(x.candidate(), CYCLE_GROWTH * x.trial(self._plan).steps, x.id, x.round)
                for x in parents
            ]
            if reason := self.run(trials, iteration):
                return reason
        return None

    def _is_decided(self, parents: list[Record]) -> bool:
        """The last rung would only confirm a clear leader, whose training can use the time."""
        leader, *others = parents
        is_last = leader.rung + 1 == len(self._round.rungs.promoted)
        is_begun = any(record.parent in {x.id for x in parents} for record in self.records.values())
        if not (self._round.timing and is_last) or is_begun or leader.ignored_classes:
            return False
        least = CLEAR_LEAD * (leader.expected_error or math.inf)
        return all((rival.expected_error or 0) >= least for rival in others)

    def _leaders(self, rung: int, count: int) -> list[Record]:
        rivals = (
            record
            for record in self.records.values()
            if (record.round, record.rung, record.status) == (self._number, rung, "ok")
        )
        return sorted(rivals, key=lambda record: record.rank(self._plan))[:count]

    def _deadline(self) -> float:
        """An overrun never takes the time that is needed to score and save a model."""
        if not (self._budget.seconds and (best := self.best)):
            return super()._deadline()
        closing = closing_seconds(best, best.candidate(), self._context.data)
        return min(super()._deadline(), self._budget.seconds - closing)

    def _worth_keeping(self) -> list[Record]:
        counts = enumerate(self._round.rungs.promoted)
        leaders = [record for rung, count in counts for record in self._leaders(rung, count)]
        return super()._worth_keeping() + leaders

    def _priority(self, group: Group) -> Any:
        """Trials of a rung cost alike, so what counts is a program that a worker has at hand."""
        return self._context.pool.is_warm(group[0].candidate.program), -self.ids[group[0]]

    def _job(self, group: Group) -> Fit:
        job = replace(super()._job(group), keep_below=math.inf)
        return replace(job, scored=self._round.scored, seconds=self._most_seconds(group))

    def _most_seconds(self, group: Group) -> float | None:
        """Where the cost model is far out, the trial runs through its cycle faster."""
        if not (timing := self._round.timing):
            return None
        work = len(group) * group[0].steps * self._forecast.step_work(group[0].candidate)
        return TIME_ALLOWANCE * (timing.overhead + timing.compile_seconds + work / timing.speed)

    def _first_weights(self, trial: Trial) -> bytes | None:
        parent = self._parent(trial)
        return (
            self._context.folder.trial_weights(parent) if parent else super()._first_weights(trial)
        )

    def _parent(self, trial: Trial) -> Record | None:
        return next((record for record in self.records.values() if record.id == trial.parent), None)

    def _title(self, record: Record) -> str:
        if record.parent is not None:
            return f"trial {record.parent} carried on"
        recipe, kinds = record.recipe, ",".join(record.recipe.augmentation) or "no augmentation"
        return (
            f"{record.parameters:,} parameters, {record.flops / 1e6:.3g} MFLOPs, "
            f"{recipe.optimizer} at {recipe.learning_rate:g}, batch {recipe.batch_size}, {kinds}"
        )

    def _notes(self, trial: Trial, result: Result) -> dict[str, Any]:
        parent = self._parent(trial)
        rung = parent.rung + 1 if parent else 0
        notes = {"planned_steps": trial.steps, "round": trial.round, "parent": trial.parent}
        expected = self._expected_error(trial, result, rung) if result.status == "ok" else None
        return notes | {"rung": rung, "expected_error": expected}

    def _expected_error(self, trial: Trial, result: Result, rung: int) -> float:
        forecast, candidate, timing = self._forecast, trial.candidate, self._round.timing
        steps = sum(result.steps / CYCLE_GROWTH**earlier for earlier in range(rung + 1))
        shown, slowness = steps * candidate.recipe.batch_size, 1.0
        if timing and result.train_seconds:
            slowness = result.pace * timing.speed / forecast.step_work(candidate)
        final = max(forecast.final_images(candidate, slowness), shown)
        error = measured_error(result)
        noise = 1 / math.sqrt(error * (result.validation_images or math.inf))
        doubt = DOUBT_BY_LENGTH * math.log(final / shown) + DOUBT_BY_NOISE * noise
        doubt += forecast.seed_noise / math.sqrt(steps)
        if self._starts:
            is_start = candidate in self._starts
            doubt *= (candidate != self._starts[0]) * (1 if is_start else VARIATION_DOUBT)
        gain = forecast.error(candidate, final) / forecast.error(candidate, shown)
        return round(error * gain * (1 + doubt), 6)
