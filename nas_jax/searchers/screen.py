"""The evidential-reasoning grader as a screen of recipes, which learns from a run's own trials."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from nas_jax import grading
from nas_jax.architecture import Recipe
from nas_jax.grading import Observation, Setting, Tables
from nas_jax.grading.calibration import FEWEST_SETTINGS

LEAST_SCORE = 3.25  # a quarter of a grade above good
RELEARNING_GROWTH = 1.5  # of the settings seen, since a calibration takes as long as a short trial


class Screen(NamedTuple):
    learned: tuple[Observation, ...] = ()

    def passes(self, recipe: Recipe) -> bool:
        return bool(_tables(self.learned).scores([setting_of(recipe)])[0] >= LEAST_SCORE)

    def learn(self, trials: Sequence[tuple[Recipe, float]]) -> "Screen":
        """From each trial's recipe and error. A setting is judged by its best network."""
        least: dict[Setting, float] = {}
        for recipe, error in trials:
            setting = setting_of(recipe)
            least[setting] = min(error, least.get(setting, error))
        if len(least) < max(FEWEST_SETTINGS, RELEARNING_GROWTH * len(self.learned)):
            return self
        # Graded by ratios of errors, since on easy data every accuracy is near the best.
        return Screen(tuple(Observation(x, max(error, 1e-9) ** -0.5) for x, error in least.items()))


@functools.lru_cache(maxsize=2)
def _tables(learned: tuple[Observation, ...]) -> Tables:
    start = grading.lenient(Tables.load())
    return grading.calibrate(learned, start) if learned else start


def setting_of(recipe: Recipe, epochs: float | None = None) -> Setting:
    numbers = recipe.learning_rate, recipe.batch_size, epochs, recipe.dropout
    return Setting(recipe.optimizer, *numbers, "on" if recipe.augmentation else "off")
