"""The evidential-reasoning grader as a screen of recipes, which learns from a run's own trials."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from nas_jax import grading
from nas_jax.architecture import Recipe
from nas_jax.grading import Observation, Setting, Tables
from nas_jax.grading.calibration import FEWEST_SETTINGS

LEAST_SCORE = 3.25  # a quarter of a grade above good
RELEARNING_GROWTH = 1.5  # of the settings seen, since a calibration takes as long as a short trial


class Standards(msgspec.Struct, frozen=True):
    """A plan stores them, so that a resume screens alike. With none stored, they are these."""

    nominal_rates: tuple[tuple[str, float], ...] = ()  # in place of the starting tables' own
    least_learned_score: float = LEAST_SCORE


# Batch norm bears, and a short training needs, far higher rates than the tables' usual ones.
STANDARDS = Standards((("adam", 0.012), ("momentum", 0.06), ("muon", 0.02)), 2.5)
TUNING_STANDARDS = Standards((("adam", 0.0015), ("muon", 0.002)), 2.5)


class Screen(NamedTuple):
    learned: tuple[Observation, ...] = ()
    standards: Standards = STANDARDS

    def passes(self, recipe: Recipe) -> bool:
        least = self.standards.least_learned_score if self.learned else LEAST_SCORE
        return bool(_tables(self).scores([setting_of(recipe)])[0] >= least)

    def learn(self, trials: Sequence[tuple[Recipe, float]]) -> "Screen":
        """From each trial's recipe and error. A setting is judged by its best network."""
        least: dict[Setting, float] = {}
        for recipe, error in trials:
            setting = setting_of(recipe)
            least[setting] = min(error, least.get(setting, error))
        if len(least) < max(FEWEST_SETTINGS, RELEARNING_GROWTH * len(self.learned)):
            return self
        # Graded by ratios of errors, since on easy data every accuracy is near the best.
        seen = tuple(Observation(x, max(error, 1e-9) ** -0.5) for x, error in least.items())
        return self._replace(learned=seen)


@functools.lru_cache(maxsize=2)
def _tables(screen: Screen) -> Tables:
    start = grading.lenient(Tables.load())
    rates = start.nominal_rates | dict(screen.standards.nominal_rates)
    start = msgspec.structs.replace(start, nominal_rates=rates)
    return grading.calibrate(screen.learned, start) if screen.learned else start


def setting_of(recipe: Recipe, epochs: float | None = None) -> Setting:
    numbers = recipe.learning_rate, recipe.batch_size, epochs, recipe.dropout
    return Setting(recipe.optimizer, *numbers, "on" if recipe.augmentation else "off")
