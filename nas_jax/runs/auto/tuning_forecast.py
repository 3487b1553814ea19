"""The forecast for a network that starts from a pretrained backbone.

docs/pretrained.md gives the law and what it was fitted to.
"""

import dataclasses
import math
from typing import ClassVar

from nas_jax.architecture import Candidate
from nas_jax.runs.auto.forecast import CRITICAL_BATCH, Forecast, effects_of
from nas_jax.runs.estimates import (
    LAUNCH_WORK,
    backbone_scoring_work,
    backbone_step_work,
    layout_of,
    trained_part,
)
from nas_jax.searchers.screen import TUNING_STANDARDS

TRAINING, IMAGES, FLOOR = 30.0, 7.0, 0.002
COARSENESS, FREEZING, VARIETY_POWER = 70.0, 0.55, 0.35
CUTTING, USUAL_IMAGES, MOST_CUTTING = 0.1, 1000, 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningForecast(Forecast):
    fewest_steps: ClassVar = 12
    seed_noise: ClassVar = 1.5
    usual_epochs: ClassVar = 40
    usual_images: ClassVar = 10_000
    untimed_images: ClassVar = 640, 4_000
    probed_images: ClassVar = 64  # since a backbone takes seconds over more
    standards: ClassVar = TUNING_STANDARDS
    heeds_ignored_classes: ClassVar = False

    backbone_weights: int

    def step_work(self, candidate: Candidate, devices: int = 1) -> float:
        work = backbone_step_work(candidate, self.data, devices)
        layers = len(layout_of(candidate, self.data).layers)
        return work if self.is_cpu else max(work, LAUNCH_WORK * layers)

    def closing_work(self, candidate: Candidate) -> float:
        held_out = len(self.data.validation) + len(self.data.test)
        return held_out * backbone_scoring_work(candidate, self.data) / self.devices

    def error(self, candidate: Candidate, shown: float) -> float:
        layout = layout_of(candidate, self.data)
        side = math.sqrt(math.prod(candidate.architecture.working_size(self.data.shape)))
        trained = trained_part(candidate, self.data).flops
        kept = min(layout.parameters / self.backbone_weights, 1)
        cutting = min(CUTTING * math.sqrt(USUAL_IMAGES / len(self.data.train)), MOST_CUTTING)
        error = math.sqrt(FLOOR + sum(self._wants(candidate, shown))) * (1 + COARSENESS / side)
        error *= 1 + FREEZING * (1 - trained / layout.flops) ** 4
        error *= 1 + cutting * math.log(kept) ** 2
        return float(error / math.hypot(1, error))

    def _wants(self, candidate: Candidate, shown: float) -> tuple[float, float, float]:
        variety, difficulty = effects_of(candidate.recipe)
        waste = 1 + candidate.recipe.batch_size / (CRITICAL_BATCH * math.sqrt(shown))
        images = variety**VARIETY_POWER * len(self.data.train)
        return TRAINING * difficulty * waste / shown, IMAGES / images, 0
