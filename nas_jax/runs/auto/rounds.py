"""Plans a round of `auto`: the split of its time, its starting designs, and its rungs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from nas_jax.architecture import Candidate
from nas_jax.options import SearchOptions
from nas_jax.runs import planning
from nas_jax.runs.auto.designs import Designer
from nas_jax.runs.auto.forecast import FEWEST_SCORED, Forecast
from nas_jax.runs.auto.rungs import FEWEST_STARTS, Rungs, shrinking_rungs
from nas_jax.runs.auto.tuning_designs import TuningDesigner
from nas_jax.runs.auto.tuning_forecast import TuningForecast
from nas_jax.runs.context import Context
from nas_jax.runs.estimates import cold_seconds, compiling_seconds
from nas_jax.runs.limits import LimitedSpace
from nas_jax.runs.machine import REPEATABLE_THREADS
from nas_jax.runs.records import Budget, Round, Timing
from nas_jax.searchers import Point
from nas_jax.searchers.modern_space import ModernSpace

CPU_SPEED, ACCELERATOR_SPEED = 2.6e10, 2e12  # work in a second, until the machine is measured
NEAR_GUESS, OUTGROWN = 1.6, 2.0  # ratios of work
# The search takes the largest of these shares that raises the forecast error by at most the toll.
SEARCH_SHARES, SEARCH_TOLL = (0.12, 0.16, 0.2, 0.25, 0.3, 0.4, 0.5), 1.03
TRIALS_IN_FINAL = 16  # the final training is at least this many times as long as a first trial
COMPILING_SHARE = 0.6  # of trials; the others change only the numbers of a compiled network
VALIDATION_SHARE, UNTIMED_SCORED = 0.15, 10_000
PROBE_SECONDS, WORKER_START_SECONDS, USUAL_OVERHEAD_SECONDS = 0.6, 1.5, 12.0


@dataclasses.dataclass(frozen=True)
class Planner:
    context: Context
    options: SearchOptions
    space: LimitedSpace
    budget: Budget
    earlier: tuple[Round, ...]
    use_halving: bool

    def plan(self) -> Round:
        """Without a time budget, it depends neither on the clock nor on the workers."""
        return self._timed(self.budget.seconds) if self.budget.seconds else self._untimed()

    def _untimed(self) -> Round:
        data, options = self.context.data, self.options
        size = options.population or FEWEST_STARTS
        most = self._trials_left or max(size, FEWEST_STARTS) + size * (options.iterations or 0)
        rungs = self._largest(self._rungs(most, workers=2))
        if self._trials_left and not options.iterations:
            rungs = replace(rungs, first=rungs.first + self._trials_left - rungs.trials)

        forecast = forecast_for(self.context, math.inf, REPEATABLE_THREADS)
        typical = self._typical(forecast)
        per_image = forecast.step_work(typical) / typical.recipe.batch_size
        work = float(np.clip(len(data.train), *forecast.untimed_images)) * per_image
        final = work * max(TRIALS_IN_FINAL, 2 * rungs.trials)
        if options.epochs or options.max_steps:
            final = forecast.final_images(typical) * per_image
        forecast = dataclasses.replace(
            forecast, work=final / forecast.devices + forecast.closing_work(typical)
        )
        return self._round(forecast, self._starts(forecast), rungs, work, UNTIMED_SCORED, None)

    def _timed(self, seconds: float) -> Round:
        context, machine, workers = self.context, self.context.machine, self.context.pool.size
        devices = machine.training_setup().cpu_devices if machine.is_cpu else machine.devices
        speed = CPU_SPEED if machine.is_cpu else ACCELERATOR_SPEED
        left = max(seconds - context.seconds - USUAL_OVERHEAD_SECONDS, 1)
        forecast = forecast_for(context, (1 - SEARCH_SHARES[1]) * left * speed, devices)
        probed = self._first(forecast)
        steps = min(max(round(PROBE_SECONDS * speed / forecast.step_work(probed)), 3), 200)
        epochs, fewest = self.options.trial_epochs, min(steps, forecast.fewest_steps)
        fewest = context.steps_for(epochs, probed.recipe.batch_size) if epochs else fewest
        sample = forecast.probed_images
        probe = planning.probe(context, probed, seconds, steps, fewest, sample)
        speed, guess = forecast.step_work(probed) / probe.pace, forecast
        scoring = max(probe.validation_seconds, 1e-3)
        compiling = cold_seconds(probe, probed, context.data) - probe.train_seconds - scoring
        held_out = len(context.data.validation)
        scoring += probe.frozen_seconds * min(sample, held_out)
        scoring *= min(FEWEST_SCORED, held_out) / min(sample, held_out)
        if probe.frozen_seconds:  # it has compiled only the top, and the final training is whole
            compiling = max(compiling, compiling_seconds(probed, context.data))
        closing = planning.closing_seconds(probe, probed, context.data, machine.scoring_speedup)
        closing += compiling + WORKER_START_SECONDS
        closing -= forecast.closing_work(probed) / speed  # which it counts for each design
        left = max(seconds - context.seconds - closing, 1)

        def after(share: float) -> Forecast:
            return dataclasses.replace(forecast, work=(1 - share) * left * speed)

        bearable = SEARCH_TOLL * after(0).final_error(probed)
        shares = [x for x in SEARCH_SHARES if after(x).final_error(probed) <= bearable]
        share = max(shares, default=SEARCH_SHARES[0])
        forecast, searching = after(share), share * left
        # Near the guess, the probed design is as good as another, and is compiled already.
        sizing = guess if 1 / NEAR_GUESS < forecast.work / guess.work < NEAR_GUESS else forecast
        first = self._first(sizing)
        if not machine.is_cpu:  # workers take turns on a device that they share
            speed /= machine.sharing(workers)

        pace, overhead = forecast.step_work(first) / speed, COMPILING_SHARE * compiling + scoring
        longest = pace * forecast.final_images(first) / first.recipe.batch_size / TRIALS_IN_FINAL
        # More time goes equally to more trials and to longer ones.
        length = min(math.sqrt(searching * overhead / 10), longest)
        length = max(length, forecast.fewest_steps * pace, overhead / 2)
        if epochs:
            length = pace * context.steps_for(epochs, first.recipe.batch_size)
        options = self._rungs(math.ceil(workers * searching / (overhead + length)), workers)
        rungs = self._largest(options, lambda x: x.duration(workers, overhead, length) <= searching)

        scored = max(round(FEWEST_SCORED * VALIDATION_SHARE * length / scoring), FEWEST_SCORED)
        until = context.seconds + rungs.duration(workers, overhead, length)
        timing = Timing(speed, compiling, overhead, context.seconds, until)
        return self._round(forecast, self._starts(sizing), rungs, length * speed, scored, timing)

    def _round(
        self,
        forecast: Forecast,
        starts: tuple[Point, ...],
        rungs: Rungs,
        work: float,
        scored: int,
        timing: Timing | None,
    ) -> Round:
        return Round(
            budget=self.budget,
            first_trial=self._begun[0],
            first_iteration=self._begun[1],
            starts=starts[: rungs.first],
            rungs=rungs,
            trial_work=work,
            final_work=forecast.work,
            devices=forecast.devices,
            scored=scored,
            timing=timing,
            standards=forecast.standards,
            heeds_ignored_classes=forecast.heeds_ignored_classes,
            is_cpu=forecast.is_cpu,
        )

    @functools.cached_property
    def _begun(self) -> tuple[int, int]:
        """The trials and the iterations of earlier rounds."""
        records = self.context.folder.trials.read()
        trials = max((record.id + 1 for record in records), default=0)
        return trials, max((record.iteration + 1 for record in records), default=0)

    @property
    def _trials_left(self) -> int | None:
        return self.budget.trials and max(self.budget.trials - self._begun[0], 1)

    def _rungs(self, most: int, workers: int) -> Iterator[Rungs]:
        limit = self.options.iterations
        iterations = None if limit is None else max(limit - self._begun[1], 0)
        return shrinking_rungs(most, workers, self.options.population, iterations, self.use_halving)

    def _largest(self, options: Iterator[Rungs], fits: Callable[[Rungs], bool] = bool) -> Rungs:
        """The smallest if none fits."""
        for rungs in options:
            if rungs.trials <= (self._trials_left or math.inf) and fits(rungs):
                break
        return rungs

    def _starts(self, forecast: Forecast) -> tuple[Point, ...]:
        """The last round's winner is among them, and no design that an earlier round has tried."""
        designs = designer.starts() if (designer := self._designer(forecast)) else ()
        standing = self.context.standing
        ended = self.earlier[: standing.ended_rounds]
        starts = [point for point in designs if all(point not in x.starts for x in ended)]
        if standing.winner_point:
            # It leads, with its final training to build on, unless there is far more time now.
            is_outgrown = forecast.work > OUTGROWN * sum(x.final_work for x in ended)
            starts.insert(
                int(is_outgrown and any(x in starts for x in designs[:1])), standing.winner_point
            )
        return tuple(dict.fromkeys(starts))

    def _first(self, forecast: Forecast) -> Candidate:
        starts = self._starts(forecast)
        return self.space.candidate(starts[0]) if starts else self._typical(forecast)

    def _typical(self, forecast: Forecast) -> Candidate:
        if designer := self._designer(forecast):
            return self.space.candidate(designer.typical())
        return planning.typical_draw(self.context, self.space, self.options.seed)

    def _designer(self, forecast: Forecast) -> Designer | TuningDesigner | None:
        if self.context.backbone:
            return TuningDesigner(self.space, forecast, self.context.machine.memory)
        return Designer(self.space, forecast) if isinstance(self.space.inner, ModernSpace) else None


def forecast_of(context: Context, planned: Round) -> Forecast:
    """As it was planned, so that its trials are the same on another platform."""
    forecast = forecast_for(context, planned.final_work, planned.devices)
    return (
        forecast if planned.is_cpu is None else dataclasses.replace(forecast, is_cpu=planned.is_cpu)
    )


def forecast_for(context: Context, work: float, devices: int) -> Forecast:
    epochs, steps = context.options.epochs, context.options.max_steps
    images, backbone = len(context.data.train), context.backbone
    kind = TuningForecast if backbone else Forecast
    usual = math.inf if steps else max(kind.usual_epochs * images, kind.usual_images)
    limits = epochs * images if epochs else usual, steps or math.inf
    given = context.data, work, devices, context.machine.is_cpu, *limits
    if backbone:
        weights = sum(array.size for array in backbone.weights.values())
        return TuningForecast(*given, backbone_weights=weights)
    return Forecast(*given)
