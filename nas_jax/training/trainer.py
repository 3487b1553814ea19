"""The one trainer, for searches, single runs and experiments."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nas_jax.architecture import Architecture, Recipe, lay_out
from nas_jax.architecture.recipe import static_part
from nas_jax.data import Dataset
from nas_jax.data.dataset import class_weights
from nas_jax.data.pixels import shrunk
from nas_jax.data.stored import Stored
from nas_jax.nn import Precision, Variables, flatten, initial_weights, nest
from nas_jax.training.augmentation import GENTLE, draw_changes
from nas_jax.training.batches import Stream
from nas_jax.training.features import Divided
from nas_jax.training.optimizers import optimizer
from nas_jax.training.schedules import learning_rates, warmup_factors
from nas_jax.training.steps import (
    Batches,
    Images,
    Numbers,
    Program,
    State,
    replicate,
    training_loop,
)
from nas_jax.training.whitening import whitening_filters

# A batch's share in the running statistics. Early batches count for more, so that the statistics
# follow the weights in trainings of a few dozen steps too.
LEAST_NOVELTY = 0.1
EARLY_NOVELTY = 10
RESIDENT_BYTES = 2**30  # of images that are kept on an accelerator; each of its workers has a copy
MOST_RESIDENT_STEPS = 4096  # in a call


class Agent(NamedTuple):
    """One training among those that share an architecture."""

    recipe: Recipe
    seed: int
    start: dict[str, np.ndarray] | None = None  # weights by path; any others are drawn


class Trainer:
    """Trains agents of one architecture side by side, each exactly as it would train alone."""

    def __init__(
        self,
        architecture: Architecture,
        agents: Sequence[Agent],
        data: Dataset,
        rows: np.ndarray,
        devices: int = 1,
        precision: Precision = "float32",
        resident: jax.Array | None = None,
    ) -> None:
        """`resident` is from `make_resident`. Without it, each call is sent its images."""
        if len({static_part(agent.recipe) for agent in agents}) != 1:
            raise ValueError("agents trained together may differ only in their numbers")
        static = static_part(agents[0].recipe)
        name, self._is_augmented, has_dropout, self._batch_size, frozen_blocks = static
        if self._batch_size % devices:
            raise ValueError(f"{devices} devices cannot share a batch of {self._batch_size}")
        self._agents, self._data, self._rows, self._devices = agents, data, rows, devices
        layout = lay_out(architecture, data.shape, data.classes)
        size = architecture.working_size(data.shape)
        whitening = whitening_filters(layout, data, rows, size)
        frozen = Divided.after(architecture, frozen_blocks).frozen_paths(data)
        self._program = program = Program(
            architecture,
            data.classes,
            name,
            has_dropout,
            precision,
            len(agents),
            devices,
            size,
            (*whitening, *frozen),
            frozen_blocks,
        )
        self.full_size = self.size = size
        self._is_gentle = self._is_still = False
        labels, states, self._streams = data.labels[rows], [], []
        for agent in agents:
            weights = flatten(initial_weights(layout, agent.seed, agent.start)) | whitening
            weights |= agent.start or {}
            states.append(_fresh(nest(layout, weights), program))
            shares = class_weights(labels)[labels] if agent.recipe.balance else None
            self._streams.append(Stream(len(rows), agent.seed, shares))
        self._state = replicate(self._join(states), devices)
        self.step, self.state_bytes = 0, sum(x.nbytes for x in jax.tree.leaves(self._state))
        self._images = Images(data.scale.moments, resident)

        most_steps, most_values = (128, 2**24) if jax.default_backend() == "cpu" else (256, 2**26)
        step_values = len(agents) * self._batch_size * math.prod(data.shape)
        self.steps_per_call: int = min(max(most_values // step_values, 1), most_steps)
        if resident is not None:
            epoch = math.ceil(len(rows) / self._batch_size)
            self.steps_per_call = min(max(epoch, most_steps), MOST_RESIDENT_STEPS)

    def show(self, share: float, is_gentle: bool, is_still: bool = False) -> None:
        """From now on, images with this share of their sides, which the weights must allow."""
        self._is_gentle, self._is_still = is_gentle, is_still
        self.size = shrunk(self.full_size, share)

    def compile(self) -> None:
        """Compiles ahead of the first step, so that the two can be timed apart."""
        self.advance(np.zeros(0), 1)

    def advance(self, places: np.ndarray, total: float) -> np.ndarray:
        """Takes a step at each of `places` on a schedule of `total` steps.

        There may be up to `steps_per_call` places. Returns each agent's mean training loss.
        """
        pairs = zip(self._agents, self._streams, strict=True)
        batches, numbers = self._join([self._inputs(*pair, places, total) for pair in pairs])
        if self._devices > 1:
            example_axis = 1 + (len(self._agents) > 1)
            batches = jax.tree.map(
                lambda x: np.stack(np.split(x, self._devices, example_axis)), batches
            )
        if isinstance(self._data.images, Stored) and self._images.resident is None:
            # The next call's images come from the disk while this one computes.
            start, count = (self.step + len(places)) * self._batch_size, len(places)
            for stream in self._streams:
                coming, _ = stream.between(start, start + count * self._batch_size)
                self._data.images.expect(self._rows[coming])
        loop = training_loop(self._program._replace(size=self.size))
        self._state, losses = loop(
            self._state, batches, numbers, self._images, np.int32(len(places))
        )
        self.step += len(places)
        return np.asarray(losses).reshape(-1) / max(len(places), 1)

    def variables(self, agent: int = 0) -> Variables:
        def copy(array: Any) -> np.ndarray:
            return np.array(np.asarray(array)[agent] if len(self._agents) > 1 else array)

        state = self._state
        return jax.tree.map(copy, {"params": state.params, "batch_stats": state.batch_stats})

    def snapshot(self) -> dict[str, np.ndarray]:
        """The weights and the optimiser's state, from which `restore` carries on exactly.

        These may be views, which make the next step copy its state unless they are dropped.
        """
        leaves = jax.tree.leaves_with_path(self._state)
        return {jax.tree_util.keystr(path): np.asarray(leaf, order="C") for path, leaf in leaves}

    def restore(self, snapshot: dict[str, np.ndarray], step: int) -> None:
        state = jax.tree.map_with_path(lambda p, _: snapshot[jax.tree_util.keystr(p)], self._state)
        self._state, self.step = replicate(state, self._devices), step

    def _inputs(
        self, agent: Agent, stream: Stream, places: np.ndarray, total: float
    ) -> tuple[Batches, Numbers]:
        recipe, size, count = agent.recipe, self._batch_size, len(places)
        chosen, noise = stream.between(self.step * size, (self.step + count) * size)
        rows, noise = self._rows[chosen].reshape(count, size), noise.reshape(count, size)
        is_changed = self._is_augmented or self.size != self._data.image_size
        view = math.sqrt(self.size[0] / self.full_size[0])
        kinds = tuple(kind for kind in recipe.augmentation if kind in GENTLE or not self._is_gentle)
        kinds = tuple(kind for kind in kinds if kind != "shift" or not self._is_still)
        shown = noise, kinds, self._data.image_size, view
        changes = draw_changes(*shown) if is_changed else None
        steps = self.step + np.arange(count)
        pixels = self._data.images[rows] if self._images.resident is None else rows.astype(np.int32)
        batches = Batches(pixels, self._data.labels[rows], noise, changes)
        rates = learning_rates(recipe, places, total, len(self._rows) / size)
        numbers = Numbers(
            (rates * warmup_factors(recipe, steps)).astype(np.float32),
            np.full(count, recipe.weight_decay, np.float32),
            np.full(count, recipe.dropout, np.float32),
            np.maximum(EARLY_NOVELTY / (EARLY_NOVELTY + steps), LEAST_NOVELTY).astype(np.float32),
            np.full(count, recipe.label_smoothing, np.float32),
            np.full(count, recipe.head_rate_factor, np.float32),
        )

        def padded(x: np.ndarray) -> np.ndarray:
            return np.concatenate(
                [x, np.zeros((self.steps_per_call - count, *x.shape[1:]), x.dtype)]
            )

        return jax.tree.map(padded, (batches, numbers))

    @staticmethod
    def _join(trees: list[Any]) -> Any:
        return trees[0] if len(trees) == 1 else jax.tree.map(lambda *xs: np.stack(xs), *trees)


def make_resident(data: Dataset, devices: int) -> jax.Array | None:
    """The images on each accelerator, if they are few enough. A CPU reads them where they are."""
    is_wanted = jax.default_backend() != "cpu" and data.images.nbytes <= RESIDENT_BYTES
    return replicate(np.asarray(data.images), devices) if is_wanted else None


def _fresh(variables: Variables, program: Program) -> State:
    # Every optimiser here starts from zeros, which NumPy makes without compiling.
    rule = optimizer(program.optimizer, 0.0, 0.0)
    shapes = jax.eval_shape(rule.init, program.trained(variables["params"]))
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return State(variables["params"], variables["batch_stats"], zeros)
