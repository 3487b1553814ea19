"""Whether the default search's screen bars the recipes that are ruinous, and only those.

    python -m experiments.screen_study --data=fashion_mnist

About a minute on two cores. Recipes are drawn from the default space, and each trains one small
network on as many images as a short search's trial. A recipe is good if its validation error is
within a quarter of the best one's, and ruinous if it is over twice that. docs/benchmarks.md has
the expected counts.
"""

import json

import numpy as np
from absl import app, flags
from msgspec.structs import replace

from experiments.inputs import load
from experiments.sweep import train_each
from nas_jax import SharedPool
from nas_jax.architecture import Candidate, parse
from nas_jax.runs.messages import Trial
from nas_jax.searchers import modern_space
from nas_jax.searchers.screen import Screen

DATA = flags.DEFINE_string("data", "fashion_mnist", "A TFDS name or an .npz path.")
RECIPES = flags.DEFINE_integer("recipes", 64, "How many to draw.")
SEED = flags.DEFINE_integer("seed", 0, "Of the recipes and their trainings.")

NETWORK = "conv(16,kernel=3,stride=2,padding=0,init=whitening) relu C32k3 Mk2 C64k3 G"
IMAGES, LEARNED_FROM = 12_800, 12
GOOD, RUINOUS = 1.25, 2.0


def main(_: list[str]) -> None:
    data = load(DATA.value)
    space, rng = modern_space(data.shape), np.random.default_rng(SEED.value)
    drawn = (space.candidate(space.draw(rng)).recipe for _ in range(RECIPES.value))
    # The screen does not judge the kinds of augmentation.
    recipes = list(dict.fromkeys(replace(recipe, augmentation=("shift",)) for recipe in drawn))
    trials = [
        Trial(Candidate(parse(NETWORK), x, data.image_size), IMAGES // x.batch_size)
        for x in sorted(recipes, key=lambda x: (x.optimizer, x.batch_size))
    ]
    with SharedPool() as pool:
        errors = {
            trial.candidate.recipe: 1 - (result.validation_accuracy or 0)
            for trial, result in train_each(trials, data, pool, SEED.value)
        }
    least, later = min(errors.values()), recipes[LEARNED_FROM:]
    learned = Screen().learn([(recipe, errors[recipe]) for recipe in recipes[:LEARNED_FROM]])
    kinds = {
        "good": [x for x in later if errors[x] <= GOOD * least],
        "ruinous": [x for x in later if errors[x] > RUINOUS * least],
        "all": later,
    }
    for recipe in recipes:
        print(
            json.dumps([recipe.optimizer, recipe.learning_rate, recipe.batch_size, errors[recipe]])
        )
    for name, screen in ("At the start", Screen()), (f"After {LEARNED_FROM} trials", learned):
        counts = (f"{sum(map(screen.passes, x))} of {len(x)} {kind}" for kind, x in kinds.items())
        print(f"{name}, the screen passes {', '.join(counts)}")


if __name__ == "__main__":
    app.run(main)
