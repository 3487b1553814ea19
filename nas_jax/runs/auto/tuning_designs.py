"""The starting designs over a pretrained backbone."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from nas_jax.runs.auto.designs import HEAVY, LIGHT
from nas_jax.runs.auto.forecast import Forecast
from nas_jax.runs.estimates import training_bytes
from nas_jax.runs.limits import LimitedSpace
from nas_jax.searchers import Point
from nas_jax.searchers.backbone_space import LEARNED_SIDE, SIDES, USUAL_SIDE, BackboneSpace

# By the fewest training images: each batch size, with its rate and the head's multiple of that.
# A high rate forgets more of the backbone than a few images can teach it again.
PACES = {1024: {32: (2e-3, 5.0), 64: (3e-3, 5.0)}, 256: {32: (1e-3, 10.0)}, 0: {16: (7e-4, 10.0)}}
FEWEST_FINAL_STEPS = 100  # that the time must allow, or the shortest trials would take most of it
FROZEN_SHARES = 0.3, 0.55, 1


class Design(NamedTuple):
    cut: int
    frozen: int
    side: int = USUAL_SIDE
    batch_size: int = 32
    augmentation: tuple[str, ...] = LIGHT
    optimizer: str = "muon"
    rate: float = 2e-3
    head_rate_factor: float = 5.0


class TuningDesigner:
    def __init__(self, space: LimitedSpace, forecast: Forecast, memory: int) -> None:
        assert isinstance(space.inner, BackboneSpace)
        self._space, self._backbone, self._forecast = space, space.inner, forecast
        self._blocks, self._memory = self._backbone.blocks, memory

    def typical(self) -> Point:
        return self._point(Design(self._blocks, self._blocks // 3))

    def starts(self) -> tuple[Point, ...]:
        """The best by forecast within any limits, and then others that differ in one main way.

        Those that keep its size, frozen blocks and augmentation share all its features.
        """
        if not (usual := self._usual):
            return ()
        kinds, cuts = {*usual.augmentation}, range(max(usual.frozen, 2), self._blocks + 1)
        others = (
            usual._replace(augmentation=tuple(kinds - {"flip"})),
            self._best(usual._replace(cut=cut) for cut in cuts if abs(cut - usual.cut) > 1),
            usual._replace(optimizer="adamw", rate=1e-3, head_rate_factor=10.0),
            usual._replace(augmentation=(*kinds, "turn")),
            usual._replace(augmentation=HEAVY),
        )
        return tuple(map(self._point, filter(self._fits, filter(None, (usual, *others)))))

    @functools.cached_property
    def _usual(self) -> Design | None:
        most = max(LEARNED_SIDE, *self._backbone.shape[:2])
        sizes = next(x for least, x in PACES.items() if len(self._forecast.data.train) >= least)
        shapes = (
            Design(cut, frozen, side, size)
            for cut, side, size in itertools.product(range(2, self._blocks + 1), SIDES, sizes)
            for frozen in {math.ceil(share * cut) for share in FROZEN_SHARES}
            if side <= most
        )
        if not (shape := self._best(shapes)):
            return None
        return self._best(
            shape._replace(frozen=frozen, batch_size=size, rate=rate, head_rate_factor=factor)
            for frozen in range(shape.cut + 1)
            for size, (rate, factor) in sizes.items()
        )

    def _point(self, design: Design) -> Point:
        choices: dict[str, Any] = design._asdict() | dict.fromkeys(design.augmentation, 1)
        choices |= {
            "pooling": "average",
            "head": "linear",
            "label_smoothing": 0.1,
            "weight_decay": 0.0,
        }
        return self._backbone.point((), choices)

    def _fits(self, design: Design) -> bool:
        candidate = self._space.candidate(self._point(design))
        needed = training_bytes(candidate, self._forecast.data)
        return self._space.excess(candidate) <= 1 and needed <= self._memory

    def _best(self, designs: Iterable[Design]) -> Design | None:
        def rank(design: Design) -> tuple[float, float]:
            forecast, candidate = self._forecast, self._space.candidate(self._point(design))
            needed = FEWEST_FINAL_STEPS * forecast.step_work(candidate, forecast.devices)
            needed += forecast.closing_work(candidate)
            return max(needed / forecast.work, 1), forecast.final_error(candidate)

        return min(filter(self._fits, designs), key=rank, default=None)
