"""How a network is trained, and the candidate that pairs the two."""

import math
from collections.abc import Hashable
from typing import Annotated, Any, Literal

import msgspec

from nas_jax.architecture.tree import Architecture
from nas_jax.options import AugmentationName

OptimizerName = Literal["adam", "adamw", "adamax", "rmsprop", "momentum", "nesterov", "sgd", "muon"]
ScheduleName = Literal["cosine", "sgdr", "step", "constant"]


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Everything about a training but its length and seed. Cycles are counted in epochs."""

    optimizer: OptimizerName = "adam"
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=1e30)] = 1e-3
    batch_size: Annotated[int, msgspec.Meta(ge=2, le=2**16)] = 64
    weight_decay: Annotated[float, msgspec.Meta(ge=0, le=1e30)] = 0.0
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    schedule: ScheduleName = "cosine"
    warmup_steps: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    first_cycle: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 10.0
    cycle_growth: Annotated[float, msgspec.Meta(ge=1, le=1e9)] = 2.0
    augmentation: tuple[AugmentationName, ...] = ()
    label_smoothing: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    balance: bool = False
    frozen: Annotated[int, msgspec.Meta(ge=0, le=10**6)] = 0  # the first blocks, norms and all
    head_rate_factor: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 1.0  # and of dense layers

    def in_use(self) -> dict[str, Any]:
        """What identifies it in a run folder, where these are absent unless they are set."""
        optional = "label_smoothing", "balance", "frozen", "head_rate_factor"
        unset = {name: getattr(Recipe(), name) for name in optional}
        return {name: x for name, x in msgspec.structs.asdict(self).items() if x != unset.get(name)}


def static_part(recipe: Recipe) -> tuple[OptimizerName, bool, bool, int, int]:
    """What is compiled into a step. Recipes that agree in this can be vmapped together."""
    switches = bool(recipe.augmentation), recipe.dropout > 0
    return recipe.optimizer, *switches, recipe.batch_size, recipe.frozen


def cycle_at(recipe: Recipe, epoch: float) -> tuple[float, float]:
    """The start and the length of the warm-restart cycle that holds `epoch`.

    In closed form: `optax.sgdr_schedule` lists every cycle, and so compiles for each length.

    >>> cycle_at(Recipe(), 300)
    (150.0, 160.0)
    """
    first, growth, nudge = recipe.first_cycle, recipe.cycle_growth, 1e-9
    if growth == 1:
        return first * math.floor(epoch / first + nudge), first
    cycle = math.floor(math.log1p(epoch / first * (growth - 1)) / math.log(growth) + nudge)
    return first * (growth**cycle - 1) / (growth - 1), first * growth**cycle


class Candidate(msgspec.Struct, frozen=True):
    """What a searcher proposes. `image_size` is (height, width)."""

    architecture: Architecture
    recipe: Recipe
    image_size: tuple[int, int]

    @property
    def program(self) -> Hashable:
        """Equal for candidates that share one compiled step."""
        return self.architecture, static_part(self.recipe)
