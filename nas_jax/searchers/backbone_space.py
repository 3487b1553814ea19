"""The space over a pretrained backbone: how much of it to keep and to train, and what to add."""

import dataclasses
from typing import Any

from msgspec.structs import replace

from nas_jax.architecture import (
    Activation,
    Architecture,
    Candidate,
    Capsule,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Head,
    Norm,
    Part,
    Resize,
    Sequence,
    Shape,
)
from nas_jax.architecture.tree import count_blocks, first_blocks
from nas_jax.searchers.choice_space import AUGMENTATIONS, ChoiceSpace, recipe_of, slots_of
from nas_jax.searchers.space import Kind, Point, Slots

SIDES = (64, 80, 96, 128, 160, 192, 224, 288)  # the longer one
USUAL_SIDE, LEARNED_SIDE = 128, 224  # even tiny images gain from being enlarged towards the last
RATES = (1e-4, 3e-4, 5e-4, 7e-4, 1e-3, 1.5e-3, 2e-3, 3e-3, 4e-3, 6e-3)
WIDTHS, MOST_ADDED = (64, 128, 256, 512), 2
WARMUP_STEPS = 8
SILENT_HEAD = Head(init="normal:0:0")  # so that the first gradients do no harm below it


@dataclasses.dataclass(frozen=True)
class BackboneSpace(ChoiceSpace):
    """`cut` and `frozen` count blocks, of which the stem is the first."""

    parts: tuple[Part, ...]

    @property
    def blocks(self) -> int:
        return count_blocks(self.parts)

    def candidate(self, point: Point) -> Candidate:
        chosen, added = self.choices(point), point[0]
        layers = [Resize(*self.size_at(chosen["side"])), *first_blocks(self.parts, chosen["cut"])]
        for item in (item for item in added if item.kind == "conv"):
            layers += Conv(int(item.numbers[0]), 1), Norm(), Activation()
        layers.append(GlobalPool(chosen["pooling"]))
        for item in (item for item in added if item.kind != "conv"):
            (number,) = item.numbers
            is_dense = item.kind == "dense"
            layers += (Dense(int(number)), Norm(), Activation()) if is_dense else [Dropout(number)]
        head = Capsule() if chosen["head"] == "capsule" else SILENT_HEAD
        recipe = replace(
            recipe_of(chosen, warmup_steps=WARMUP_STEPS),
            frozen=min(chosen["frozen"], chosen["cut"]),
            head_rate_factor=chosen["head_rate_factor"],
        )
        size = self.shape[0], self.shape[1]
        return Candidate(Architecture(Sequence(tuple(layers)), head), recipe, size)


def backbone_space(shape: Shape, parts: tuple[Part, ...]) -> BackboneSpace:
    """`parts` are the backbone's, up to its global pool."""
    blocks = count_blocks(parts)
    added = Kind("conv", (WIDTHS,)), Kind("dense", (WIDTHS,)), Kind("dropout", ((0.1, 0.3, 0.5),))
    choices: dict[str, tuple[Any, ...]] = {
        "cut": tuple(range(2, blocks + 1)),
        "frozen": tuple(range(blocks + 1)),
        "side": SIDES,
        "pooling": ("average", "max"),
        "head": ("linear", "capsule"),
        "optimizer": ("muon", "adamw"),
        "rate": RATES,
        "head_rate_factor": (1.0, 2.0, 5.0, 10.0, 30.0),
        "batch_size": (16, 32, 64, 128),
        "weight_decay": (0.0, 0.01, 0.1),
        "label_smoothing": (0.0, 0.1, 0.2),
        **dict.fromkeys(AUGMENTATIONS, (0, 1)),
    }
    lists = Slots(added, 0, MOST_ADDED), *slots_of(choices)
    return BackboneSpace(lists, shape, tuple(choices), parts)
