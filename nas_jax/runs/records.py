"""What a run folder stores, as values. docs/formats.md describes each field."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from nas_jax.architecture import Candidate, Recipe, parse
from nas_jax.options import Precision
from nas_jax.pretrained import Provenance
from nas_jax.runs.auto.rungs import Rungs
from nas_jax.runs.messages import Result, Trial
from nas_jax.searchers.screen import Standards
from nas_jax.searchers.searcher import Criterion
from nas_jax.searchers.space import Point

FORMAT = 1


class Budget(msgspec.Struct, frozen=True):
    """None is no limit."""

    seconds: float | None = None
    trials: int | None = None
    steps: int | None = None
    iterations: int | None = None

    def exceeds(self, other: "Budget") -> bool:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return any((ours or math.inf) > (theirs or math.inf) for ours, theirs in pairs)


class Timing(msgspec.Struct, frozen=True):
    speed: float  # one worker's work in a second
    compile_seconds: float
    overhead: float  # a trial's usual seconds besides training
    began: float  # on the run's clock
    until: float  # when the rungs are planned to end


class Round(msgspec.Struct, frozen=True):
    """What `auto` does with one budget. Work is in the units of `estimates.step_work`."""

    budget: Budget
    first_trial: int
    first_iteration: int
    starts: tuple[Point, ...]
    rungs: Rungs
    trial_work: float  # on the first rung
    final_work: float  # of each device
    devices: int
    scored: int  # the most validation images for a trial
    timing: Timing | None  # if there is a time budget
    standards: Standards = Standards()  # of the screen
    heeds_ignored_classes: bool = True  # in trials; a few steps of a new head miss some by chance
    is_cpu: bool | None = None  # where it was planned, which sets the units of work


class Plan(msgspec.Struct, frozen=True):
    """Fixed before a search's first trial, and kept by every resume."""

    population: int
    iterations: int
    trial_steps: int
    group_size: int
    final_seconds: float | None = None  # the most that the final training can use
    criterion: Criterion = "loss"
    rounds: tuple[Round, ...] = ()  # of `auto`; a larger budget adds one


class Origin(msgspec.Struct, frozen=True):
    """What a report says of the data and the command. A resume does not compare it."""

    source: str | None
    flags: dict[str, Any]  # that were given, and are not among the settings or the budget
    shape: tuple[int, ...]
    classes: int
    notes: tuple[str, ...]
    pretrained: Provenance | None = None
    advice: str | None = None


class Run(msgspec.Struct, frozen=True):
    """`run.json`: what makes this run this run."""

    format: int
    settings: dict[str, Any]
    precision: Precision
    plan: Plan | None = None
    origin: Origin | None = None


class Standing(msgspec.Struct, frozen=True):
    """`standing.json`: how far the run has come under its present budget."""

    budget: Budget = Budget()
    had_another_budget: bool = False
    seconds: float = 0.0
    loading_seconds: float = 0.0
    search_until: float | None = None
    search_ended: str | None = None  # the reason
    search_seconds: float | None = None  # spent when it ended
    rounds: int = 0  # of `auto`, that have begun
    ended_rounds: int = 0  # up to the last that had a winner
    winner_point: Point | None = None
    diverged: bool = False  # of `train`, which then has no result


class Record(Result, frozen=True, kw_only=True):
    """A line of `trials.jsonl`."""

    id: int
    iteration: int
    architecture: str
    recipe: Recipe
    image_size: tuple[int, int]
    parameters: int
    flops: int
    planned_steps: int | None = None  # if they are not the plan's
    round: int = 0
    rung: int = 0
    parent: int | None = None
    expected_error: float | None = None  # after the final training

    @property
    def weights_name(self) -> str:
        return f"trial-{self.id}"

    def rank(self, plan: Plan) -> tuple[float, ...]:
        """Lower is better. In `auto`, later rounds and higher rungs know more."""
        if self.expected_error is None:
            return self.shortfall(plan.criterion), self.loss, self.id
        handicap = self.handicap * plan.rounds[-1].heeds_ignored_classes
        return handicap, -self.round, -self.rung, self.expected_error, self.id

    def candidate(self) -> Candidate:
        return Candidate(parse(self.architecture), self.recipe, self.image_size)

    def trial(self, plan: Plan) -> Trial:
        return Trial(
            self.candidate(), self.planned_steps or plan.trial_steps, self.parent, self.round
        )


def best_of(records: Iterable[Record], plan: Plan) -> Record | None:
    sound = (record for record in records if record.status == "ok")
    return min(sound, key=lambda record: record.rank(plan), default=None)


class FrontPoint(msgspec.Struct, frozen=True):
    trial: int
    architecture: str
    parameters: int
    flops: int
    validation_accuracy: float


class SearchSummary(msgspec.Struct, frozen=True):
    method: str
    trials: int
    failed_trials: int
    iterations: int
    ended: str
    winner: int
    validation_accuracy: float | None  # of the winner's trial
    final_validation_accuracy: float | None  # of its final training, if that is a fair score
    winner_was_a_start: bool | None = None  # in `auto`
    front: tuple[FrontPoint, ...] = ()


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    """`result.json`, and what `search` and `train` return. It describes the saved model."""

    architecture: str
    recipe: Recipe
    image_size: tuple[int, int]
    parameters: int
    flops: int
    classes: tuple[str, ...]
    validation_accuracy: float
    test_accuracy: float
    test_images: int
    test_interval: tuple[float, float] | None = None  # at 95%
    balanced_validation_accuracy: float | None = None
    balanced_test_accuracy: float | None = None
    ignored_classes: int = 0
    steps: int
    weights_from: Literal["training", "trial"]
    weights_digest: str
    search: SearchSummary | None
    budget: Budget
    seed: int
    data_digest: str
    device: str
    devices: int
    precision: Precision
    versions: dict[str, str]
    seconds: float
    search_seconds: float | None = None  # those until the last search ended
    data_notes: tuple[str, ...] = ()
    pretrained: Provenance | None = None
