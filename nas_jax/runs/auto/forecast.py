"""How the error depends on a network, its recipe and its training's length.

Only ratios are used: between designs before any trial, and between a trial and its final training.
docs/auto.md gives the law and what it was fitted to.
"""

import dataclasses
import math
from typing import ClassVar

from nas_jax.architecture import Candidate, Conv, Recipe
from nas_jax.data import Dataset
from nas_jax.runs.estimates import layout_of, shared_step_work
from nas_jax.runs.messages import Result
from nas_jax.runs.planning import FEWEST_STEPS
from nas_jax.searchers.screen import STANDARDS

# The squared error is a floor and three wants: of training, of images and of capacity.
TRAINING, IMAGES, CAPACITY, FLOOR = 650.0, 135.0, 0.0012, 0.0018
USUAL_PARAMETERS, USUAL_FLOPS = 3e5, 3.5e7
LEARNING_POWER, GENERALISING_POWER, CAPACITY_POWER = 0.2, 0.08, 1.1
CRITICAL_BATCH = 2.0  # times the root of the images shown
COARSENESS = 8.0  # pixels
# What each augmentation adds to the images' variety, and to the difficulty of learning them.
EFFECTS = {
    "flip": (0.3, 0.0),
    "shift": (0.4, 0.05),
    "crop": (0.4, 0.15),
    "turn": (0.5, 0.4),
    "scale": (0.3, 0.2),
    "colour": (0.3, 0.08),
    "cutout": (0.5, 0.25),
}
LOSS_OVER_ERROR = 3.0
FEWEST_SCORED = 1000  # validation images for a trial


@dataclasses.dataclass(frozen=True)
class Forecast:
    """For a final training in which each of `devices` does `work`, in at most so many steps."""

    fewest_steps: ClassVar = FEWEST_STEPS  # of a trial
    seed_noise: ClassVar = 0.0  # the relative spread of its error, times the root of its steps
    # A final training shows at most the larger of these.
    usual_epochs: ClassVar = 200
    usual_images: ClassVar = 50_000
    untimed_images: ClassVar = 4_000, 20_000  # of a first trial; between these, one epoch
    probed_images: ClassVar = FEWEST_SCORED  # of the validation split
    standards: ClassVar = STANDARDS
    heeds_ignored_classes: ClassVar = True

    data: Dataset
    work: float
    devices: int
    is_cpu: bool
    most_images: float = math.inf
    most_steps: float = math.inf

    def step_work(self, candidate: Candidate, devices: int = 1) -> float:
        return shared_step_work(candidate, self.data, devices, self.is_cpu)

    def closing_work(self, candidate: Candidate) -> float:
        """Of scoring the held-out images, if it is enough to weigh in the choice of a network."""
        return 0.0

    def final_images(self, candidate: Candidate, slowness: float = 1.0) -> float:
        """`slowness` is its measured time for a step, over the cost model's."""
        work = self.work / slowness - self.closing_work(candidate)
        steps = work / self.step_work(candidate, self.devices)
        size = candidate.recipe.batch_size
        return max(min(min(steps, self.most_steps) * size, self.most_images), size)

    def final_error(self, candidate: Candidate) -> float:
        return self.error(candidate, self.final_images(candidate))

    def error(self, candidate: Candidate, shown: float) -> float:
        """On a task like CIFAR-10, after `shown` images."""
        layers = layout_of(candidate, self.data).layers
        maps = (placed.output for placed in layers if isinstance(placed.layer, Conv))
        side = math.sqrt(math.prod(next(maps, self.data.shape)[:2]))
        error = math.sqrt(FLOOR + sum(self._wants(candidate, shown))) * (1 + COARSENESS / side)
        return error / math.hypot(1, error)

    def overfitting(self, candidate: Candidate) -> float:
        """The share of the final error that is for want of images."""
        wants = self._wants(candidate, self.final_images(candidate))
        return wants[1] / (FLOOR + sum(wants))

    def _wants(self, candidate: Candidate, shown: float) -> tuple[float, float, float]:
        recipe, layout = candidate.recipe, layout_of(candidate, self.data)
        variety, difficulty = effects_of(recipe)
        capacity = math.sqrt(layout.parameters / USUAL_PARAMETERS * layout.flops / USUAL_FLOPS)
        waste = 1 + recipe.batch_size / (CRITICAL_BATCH * math.sqrt(shown))
        return (
            TRAINING * difficulty * waste / shown / capacity**LEARNING_POWER,
            IMAGES / (variety * len(self.data.train)) / capacity**GENERALISING_POWER,
            CAPACITY * difficulty / capacity**CAPACITY_POWER,
        )


def effects_of(recipe: Recipe) -> tuple[float, float]:
    variety, difficulty = (1 + sum(EFFECTS[x][n] for x in recipe.augmentation) for n in (0, 1))
    return variety, difficulty


def measured_error(result: Result) -> float:
    """Class by class. The loss is averaged in, since it varies less and is never zero."""
    error = 1 - (result.balanced_accuracy or result.validation_accuracy or 0)
    loss = result.loss if result.balanced_loss is None else result.balanced_loss
    return (error + loss / LOSS_OVER_ERROR) / 2 + 1 / (result.validation_images or math.inf)
