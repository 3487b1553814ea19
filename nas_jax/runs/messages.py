"""The values that pass between the driver and its workers. Weights travel as safetensors."""

import hashlib
import math
from typing import Literal

import msgspec

from nas_jax.architecture import Architecture, Candidate
from nas_jax.options import Precision
from nas_jax.searchers.searcher import Criterion

Curves = Literal["sparse", "sampled", "full"]
Status = Literal["ok", "diverged", "too_large", "error", "crashed"]


class Trial(msgspec.Struct, frozen=True, omit_defaults=True):
    """One training. The whole of it is the key under which its result is kept."""

    candidate: Candidate
    steps: int
    parent: int | None = None  # the id of the trial whose weights it carries on from
    round: int = 0

    def digest(self) -> str:
        fields = msgspec.to_builtins(self)
        fields["candidate"]["recipe"] = self.candidate.recipe.in_use()
        return hashlib.sha256(msgspec.json.encode(fields)).hexdigest()[:16]

    def seed(self, run_seed: int) -> int:
        return int(self.digest(), 16) ^ run_seed


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """Scores and costs, or the reason for a failure. A vmapped group's times are shared out."""

    status: Status
    error: str | None = None
    validation_accuracy: float | None = None
    validation_loss: float | None = None
    balanced_accuracy: float | None = None
    balanced_loss: float | None = None
    ignored_classes: int = 0
    validation_images: int | None = None
    temperature: float = 1.0
    steps: int = 0
    group_size: int = 1
    compile_seconds: float = 0.0
    cached_programs: int = 0  # read from the compile cache
    train_seconds: float = 0.0
    validation_seconds: float = 0.0
    step_seconds: float | None = None  # after the first step, which also takes its memory
    frozen_seconds: float = 0.0  # that shared features spared on each image; the pace counts them

    @property
    def loss(self) -> float:
        return math.inf if self.validation_loss is None else self.validation_loss

    def shortfall(self, criterion: Criterion) -> float:
        """Lower is better, and a failure's is infinite."""
        if criterion == "loss" or self.validation_accuracy is None:
            return self.loss + self.handicap
        return 1 - self.validation_accuracy + self.handicap

    @property
    def handicap(self) -> float:
        """Added to an error or a loss, it ranks a model that ignores a class behind all others."""
        return 1e6 if self.ignored_classes else 0.0

    @property
    def pace(self) -> float:
        return self.step_seconds or self.train_seconds / self.steps

    @property
    def seconds(self) -> float:
        return self.compile_seconds + self.train_seconds + self.validation_seconds


class Phase(msgspec.Struct, frozen=True):
    """A part of a training, which lasts until the share `end` of its schedule."""

    end: float = 1.0
    side: float = 1.0  # the share of their sides that the images are scaled to
    is_gentle: bool = False  # of the recipe's augmentations, only flips and shifts are kept
    is_still: bool = False  # images are not shifted


class Fit(msgspec.Struct, frozen=True, tag=True):
    """Trains trials of one architecture and length together, and scores each on validation."""

    data: str
    trials: tuple[Trial, ...]
    seeds: tuple[int, ...]
    precision: Precision = "float32"
    devices: int = 1
    keep_below: float = math.inf  # weights come back if the shortfall is at most this
    criterion: Criterion = "loss"
    train_on_validation: bool = False
    seconds: float | None = None  # the schedule is run through faster if it would take longer
    send_checkpoints: bool = False
    checkpoint: bytes | None = None
    curves: Curves | None = None
    starts: tuple[bytes | None, ...] = ()  # each trial's first weights, or some of them
    scored: int | None = None  # the most validation images to score
    phases: tuple[Phase, ...] = (Phase(),)
    shares_features: bool = False  # those of its frozen blocks, with other jobs


class Test(msgspec.Struct, frozen=True, tag=True):
    data: str
    architecture: Architecture
    weights: bytes
    split: Literal["validation", "test"] = "test"
    temperature: float | None = None  # if it is not to be fitted


class Ready(msgspec.Struct, frozen=True, tag=True):
    platform: str
    device: str
    devices: int
    device_memory: int | None
    host_memory: int | None = None


class Alive(msgspec.Struct, frozen=True, tag=True):
    """From a job that has nothing else to say for a while."""


class CurvePoint(msgspec.Struct, frozen=True, omit_defaults=True):
    """A line of `curves.jsonl`. Both sets of images are scored as in prediction."""

    step: int
    epoch: float
    training_loss: float | None
    training_accuracy: float
    validation_loss: float | None
    validation_accuracy: float
    training: str | None = None  # which of a search's final trainings


class Advanced(msgspec.Struct, frozen=True, tag=True):
    step: int
    loss: float
    seconds_left: float
    checkpoint: bytes | None = None
    point: CurvePoint | None = None


class Fitted(msgspec.Struct, frozen=True, tag=True):
    results: tuple[Result, ...]
    weights: tuple[bytes | None, ...]


class Tested(msgspec.Struct, frozen=True, tag=True):
    accuracy: float
    balanced_accuracy: float
    ignored_classes: int
    temperature: float
    guesses: list[int]
    probabilities: list[float]  # of the guesses


class Failed(msgspec.Struct, frozen=True, tag=True):
    status: Status
    error: str


Job = Fit | Test
Event = Ready | Alive | Advanced | Fitted | Tested | Failed
