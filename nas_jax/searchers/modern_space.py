"""The default space: the networks and recipes of quick modern trainings, searched together."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from nas_jax.architecture import (
    Activation,
    Add,
    Architecture,
    Candidate,
    Capsule,
    Conv,
    GlobalPool,
    Head,
    Norm,
    Part,
    Pool,
    Resize,
    Sequence,
    Shape,
)
from nas_jax.searchers.choice_space import AUGMENTATIONS, ChoiceSpace, recipe_of, slots_of
from nas_jax.searchers.space import Items, Kind, Point, Slots

WIDTHS = (4, 6, 8, 9, 10, 12, 14, 16, 20, 24, 32, 48, 64, 96, 128)
GROWTHS = (1, 1.5, 2, 3)
RATES = (1e-4, 3e-4, 1e-3, 2e-3, 4e-3, 6e-3, 8e-3, 0.011, 0.016, 0.025, 0.05, 0.1, 0.3)
BATCH_SIZES = (16, 32, 64, 128, 256, 512)
MOST_BLOCKS, MOST_CHANNELS = 16, 1024
SMALLEST_SIDE = 16  # that images are scaled down to, or that a stem trims
SMALLEST_POOLED = 4
WARMUP_STEPS = 30


@dataclasses.dataclass(frozen=True)
class ModernSpace(ChoiceSpace):
    def candidate(self, point: Point) -> Candidate:
        blocks, chosen = point[0], self.choices(point)
        warmup_steps = 0 if chosen["optimizer"] == "muon" else WARMUP_STEPS
        recipe = recipe_of(chosen, warmup_steps=warmup_steps)
        layers = *self._body(blocks, chosen), GlobalPool(chosen["pooling"])
        head = Capsule() if chosen["head"] == "capsule" else Head()
        return Candidate(
            Architecture(Sequence(layers), head), recipe, (self.shape[0], self.shape[1])
        )

    def _body(self, blocks: Items, chosen: Mapping[str, Any]) -> list[Part]:
        size, width = self.size_at(chosen["side"]), chosen["width"]
        layers: list[Part] = [] if size == self.shape[:2] else [Resize(*size)]
        stem = self._stem(chosen["stem"], min(size), chosen["stride"], width)
        layers += stem
        shape = stem[0].output_shape((*size, self.shape[2]))
        for block in blocks:
            width *= block.numbers[0] if block.numbers else 1
            channels, halves = _channels(width), min(shape[:2]) >= SMALLEST_POOLED
            parts: list[Any] = [Conv(channels, init="identity"), Norm(), Activation()]
            if block.kind == "residual" and channels == shape[2]:
                first = Conv(channels, init="he"), Norm(), Activation()
                parts = [Add((Sequence(()), Sequence((*first, *parts))))]
            elif block.kind == "pool" and halves:
                parts.insert(1, Pool(kernel=2))
            elif block.kind == "stride" and halves:
                parts[0] = Conv(channels, stride=2, init="identity")
            layers += parts
            for layer in parts * (not isinstance(parts[0], Add)):
                shape = layer.output_shape(shape)
        return layers

    def _stem(self, kind: str, side: int, stride: int, width: float) -> list[Any]:
        channels = max(_channels(width / 2), min(16 * stride, _channels(2 * width)))
        # Wide enough to have a direction for each pair of channels, and to skip no pixel.
        kernel = max(math.ceil(math.sqrt(min(channels / 2, 9) / self.shape[2])), stride + 1)
        padding: Any = 0 if side >= SMALLEST_SIDE else "same"
        if kind == "learned":
            return [Conv(channels, kernel, stride, padding), Norm(), Activation()]
        channels = min(channels, 2 * kernel**2 * self.shape[2])
        channels -= (
            channels % 16 * (channels > 16)
        )  # the faintest directions are not worth a vector
        return [Conv(channels, kernel, stride, padding, init="whitening"), Activation()]


def _channels(width: float) -> int:
    """Wide layers fill whole vectors, and lie on a grid on which agents share programs."""
    unit = 2 if width < 32 else 4 if width < 64 else 16
    return min(max(unit * round(width / unit), 6), MOST_CHANNELS)


def sides_of(shape: Shape) -> tuple[int, ...]:
    """The longer side's choices.

    >>> sides_of((150, 100, 3))
    (16, 24, 32, 48, 64, 96, 128, 150)
    """
    longest = max(shape[:2])
    steps = (factor * 2**power for power in range(3, 10) for factor in (2, 3))
    return *(side for side in steps if side < 0.9 * longest), longest


def modern_space(shape: Shape) -> ModernSpace:
    blocks = (
        Kind("pool", (GROWTHS,), 0.4),
        Kind("stride", (GROWTHS,), 0.1),
        Kind("plain", odds=0.3),
        Kind("residual", odds=0.2),
    )
    choices: dict[str, tuple[Any, ...]] = {
        "width": WIDTHS,
        "side": sides_of(shape),
        "stem": ("whitening", "learned"),
        "stride": (1, 2),
        "pooling": ("max", "average"),
        "head": ("linear", "capsule"),
        "optimizer": ("muon", "adamw", "nesterov"),
        "rate": RATES,
        "batch_size": BATCH_SIZES,
        "weight_decay": (0.0, 1e-4, 1e-3, 0.01, 0.1),
        "label_smoothing": (0.0, 0.05, 0.1, 0.2, 0.3),
        **dict.fromkeys(AUGMENTATIONS, (0, 1)),
    }
    return ModernSpace((Slots(blocks, 2, MOST_BLOCKS), *slots_of(choices)), shape, tuple(choices))
