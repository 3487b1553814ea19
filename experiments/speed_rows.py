"""The rows of the speed table: which networks, on which images, for how long."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from experiments.contests import Arena, Contest
from experiments.inputs import load
from nas_jax.architecture import (
    Architecture,
    Candidate,
    Capsule,
    Conv,
    Recipe,
    lay_out,
    parse,
    to_text,
)
from nas_jax.data import as_images
from nas_jax.runs.messages import Trial
from nas_jax.runs.training import paper_recipe, read_architecture
from nas_jax.searchers import SPACES

BACKBONES = "resnet110", "preact_resnet164", "wrn28_10", "densenet100_12"
SIDES = 64, 128, 150
TRIAL_STEPS, FEWEST_STEPS = 100, 4
# About what PyTorch takes on two recent cores. These only size the trainings, alike for both sides.
SECONDS_PER_FLOP, SECONDS_PER_ACTIVATION = 1 / 450e9, 0.6e-9
# The speedrun network of airbench's family: a 2x2 stem, and pooling before normalisation.
SPEEDRUN = " ".join(
    ["conv(24,kernel=2,padding=0) relu"]
    + [f"conv({width}) Mk2 norm gelu conv({width}) norm gelu" for width in (32, 96, 128)]
    + ["global_pool(kind=max)"]
)


@dataclasses.dataclass(frozen=True)
class Rows:
    """Each public method is a row. `arena` takes the arrays, and whether to time the API too."""

    arena: Callable[..., Arena]
    grey: str | None  # None for made-up images
    colour: str | None
    seed: int
    population: int
    length: float = 1.0  # a factor on the steps

    def gsa_population(self) -> Iterator[Contest]:
        yield self._population("paper")

    def fmcgep_population(self) -> Iterator[Contest]:
        yield self._population("paper_blocks")

    def train(self) -> Iterator[Contest]:
        arena = self.arena(images_of(self.grey, 1, held=1000), with_api=True)
        for drawn in itertools.islice(self._draws("paper", arena, 0), 5):
            # Dropout and dense layers, which the estimate leaves out, bring this to a minute.
            yield self._training(arena, drawn.architecture, Recipe(), 40)
            arena.with_api = False

    def efficient(self) -> Iterator[Contest]:
        def is_efficient(candidate: Candidate) -> bool:
            layers = [x for x in candidate.architecture.body.parts if isinstance(x, Conv)]
            return len(layers) >= 4 and all(x.kernel == 3 and x.channels >= 32 for x in layers)

        arena = self.arena(images_of(self.colour, 3, held=1000))
        for drawn in itertools.islice(filter(is_efficient, self._draws("compact", arena, 1)), 2):
            yield self._training(arena, drawn.architecture, Recipe(batch_size=32), 25)
        yield self._training(arena, parse(SPEEDRUN), Recipe(batch_size=128), 25)

    def large_images(self) -> Iterator[Contest]:
        """The seed deals the sizes to the default space, FMCGEP's and a plain 3x3 stack."""
        families = np.roll(["compact", "paper_blocks", "plain"], self.seed)
        for side, family in zip(SIDES, families, strict=True):
            arena = self.arena(images_of(self.colour, 3, held=200, most=2000, side=side))
            network = parse("C32k3 Mk2 C64k3 Mk2 C96k3 Mk2 C128k3 Mk2")
            if family != "plain":
                network = next(self._draws(family, arena, 2)).architecture
            contest = self._training(arena, network, Recipe(batch_size=32), 25)
            yield contest._replace(name=f"{side} pixels: {contest.name}")

    def backbones(self) -> Iterator[Contest]:
        arena = self.arena(images_of(self.colour, 3, held=100))
        for name in BACKBONES:
            network = Architecture(read_architecture(name).body, Capsule())
            recipe = replace(paper_recipe(name), schedule="cosine", augmentation=())
            yield self._training(arena, network, recipe, 30)._replace(name=name)

    def predict_many(self) -> Iterator[Contest]:
        yield from self._predictions(10_000)

    def predict_one(self) -> Iterator[Contest]:
        yield from self._predictions(1)

    def _population(self, space: str) -> Contest:
        arena = self.arena(images_of(self.grey, 1, held=1000), with_api=space == "paper")
        size, steps = next(self._draws(space, arena, 0)).recipe.batch_size, self._steps(TRIAL_STEPS)
        return arena.population(space, self.population, steps, size, self.seed)

    def _predictions(self, count: int) -> Iterator[Contest]:
        arena = self.arena(arrays := images_of(self.grey, 1, held=100), with_api=True)
        images, labels = (arrays[f"{x}_train"][: max(round(count * self.length), 1)] for x in "xy")
        for drawn in itertools.islice(self._draws("paper", arena, 3), 3):
            yield arena.prediction(drawn, images, labels)
            arena.with_api = False

    def _training(
        self, arena: Arena, network: Architecture, recipe: Recipe, seconds: float
    ) -> Contest:
        layout = lay_out(network, arena.data.shape, arena.data.classes)
        per_image = (
            3 * layout.flops * SECONDS_PER_FLOP + layout.activations * SECONDS_PER_ACTIVATION
        )
        steps = self._steps(seconds / (per_image * recipe.batch_size))
        trial = Trial(Candidate(network, recipe, arena.data.image_size), steps)
        return arena.training(to_text(network), trial)

    def _steps(self, usual: float) -> int:
        return max(round(usual * self.length), FEWEST_STEPS)

    def _draws(self, name: str, arena: Arena, stream: int) -> Iterator[Candidate]:
        space, rng = SPACES[name](arena.data.shape), np.random.default_rng([self.seed, stream])
        return (space.candidate(space.draw(rng)) for _ in itertools.count())


NAMES = [name for name in vars(Rows) if callable(vars(Rows)[name]) and not name.startswith("_")]


def images_of(
    source: str | None, channels: int, held: int, most: int | None = None, side: int | None = None
) -> dict[str, np.ndarray]:
    """The source's training images, of which `held` are for validation and as many for testing."""
    images, labels = _training_images(source) if source else _made_up(channels)
    images, labels = (
        np.asarray(as_images(images[:most], "the data", (side, side) if side else None)),
        labels[:most],
    )
    parts = {"val": slice(held), "test": slice(held, 2 * held), "train": slice(2 * held, None)}
    return {f"x_{name}": images[part] for name, part in parts.items()} | {
        f"y_{name}": labels[part] for name, part in parts.items()
    }


@functools.lru_cache(maxsize=1)
def _training_images(source: str) -> tuple[np.ndarray, np.ndarray]:
    data = load(source)
    rows = np.union1d(data.train, data.validation)
    distinct = rows[np.unique(data.fingerprints[rows], return_index=True)[1]]  # shuffled, too
    return data.images[distinct], data.labels[distinct]


def _made_up(channels: int) -> tuple[np.ndarray, np.ndarray]:
    """The built-in digits, enlarged, under noise."""
    digits, labels = _training_images("digits")
    rng, side = np.random.default_rng(0), 28 if channels == 1 else 32
    rows = rng.integers(len(digits), size=20_000)
    noise = rng.integers(96, size=(len(rows), side, side, channels), dtype=np.uint8)
    return as_images(digits, "digits", (side, side))[rows] * np.uint8(10) + noise, labels[rows]
