"""The starting designs: points of the modern space that suit the data and the time."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from nas_jax.nn.costs import LANES
from nas_jax.runs.auto.forecast import Forecast
from nas_jax.runs.limits import LimitedSpace
from nas_jax.searchers import Item, Point
from nas_jax.searchers.modern_space import WIDTHS, ModernSpace, sides_of

USUAL_SIDE, LAST_SIDE = 32, 5  # of the images, and at most of the last map
NEAR_ENOUGH = 1.01  # of the least forecast error; among such designs the cheapest is taken
LIGHT, HEAVY = ("flip", "shift"), ("colour", "cutout", "flip", "scale", "shift")
GROWTHS, NARROW_GROWTHS = ((2, 2), (3, 1.5)), ((1.5, 1.5), (1.5, 1), (2, 1), (1, 1))
# By the share of the error that is for want of images: a higher rate overfits less.
RATES = {0.55: 0.016, 0.4: 0.011, 0.0: 0.008}
LARGEST_DEEP_SIDE = 24  # on a larger map, a second block costs the most and adds the least
USUAL_BATCHES = 32, 64, 128, 256, 512
FULL_WIDTHS = tuple(width for width in WIDTHS if width % LANES == 0)
FEWEST_BATCHES = 16  # in an epoch
CPU_BATCH = 64  # for each core; a larger one is no quicker


class Design(NamedTuple):
    side: int
    width: int = 32
    growths: tuple[float, float] = GROWTHS[0]  # of the last two stages
    block: str | None = "plain"  # after each pool
    batch_size: int = 64
    augmentation: tuple[str, ...] = LIGHT
    stride: int = 1
    rate: float = RATES[0]
    is_classic: bool = False  # a learned stem, AdamW and a capsule head


class Designer:
    def __init__(self, space: LimitedSpace, forecast: Forecast) -> None:
        assert isinstance(space.inner, ModernSpace)
        self._space, self._modern, self._forecast = space, space.inner, forecast

    def middling(self) -> Design:
        return Design(min(sides_of(self._modern.shape), key=lambda side: abs(side - USUAL_SIDE)))

    def typical(self) -> Point:
        return self.point(self.middling())

    def usual(self) -> Design:
        """The best by forecast, whatever the limits. Each choice is made twice, in turn."""
        design = self.middling()
        for _ in range(2):
            design = self._best(self._resolutions(design))
            design = self._best(self._depths(design))
            design = self._best(self._recipes(design))
        return design

    def starts(self) -> tuple[Point, ...]:
        """The usual design, narrowed to any limit, and then others that differ in one main way."""
        usual = self.usual()
        narrower = (usual._replace(width=width) for width in WIDTHS[::-1] if width <= usual.width)
        first = next(filter(self._fits, narrower), None)
        refitted = usual if first == usual else self._within_limits(usual)
        kinds = {*refitted.augmentation}
        widths = FULL_WIDTHS if first == usual else WIDTHS
        residual = (refitted._replace(block="residual", width=width) for width in widths)
        fitting = list(filter(self._fits, residual))
        others = (
            refitted,
            refitted._replace(augmentation=tuple(kinds - {"flip"})),
            refitted._replace(augmentation=(*kinds, "turn")),
            self._best(fitting) if fitting else None,
            refitted._replace(augmentation=LIGHT if refitted.augmentation == HEAVY else ()),
            refitted._replace(is_classic=True),
        )
        designs = filter(self._fits, filter(None, (first, *others)))
        return tuple(dict.fromkeys(self.point(self._rated(design)) for design in designs))

    def _within_limits(self, usual: Design) -> Design:
        """The best by forecast of every shape, each at the greatest width that fits."""
        sides = [side for side in sides_of(self._modern.shape) if side <= usual.side]
        widest = []
        for side, stride, growths, block in itertools.product(
            sides, (1, 2), GROWTHS + NARROW_GROWTHS, ("plain", None)
        ):
            shape = usual._replace(side=side, stride=stride, growths=growths, block=block)
            widths = [shape._replace(width=width) for width in WIDTHS if width <= usual.width]
            widest += widths[: bisect.bisect(widths, False, key=lambda x: not self._fits(x))][-1:]
        # The forecast knows nothing of depth, which is given up only if it must be.
        design = self._best([x for x in widest if x.block] or widest or [usual])
        return self._best(self._recipes(design))

    def _rated(self, design: Design) -> Design:
        usual = design._replace(augmentation=LIGHT)  # so that its variants share its rate
        share = self._forecast.overfitting(self._space.candidate(self.point(usual)))
        return design._replace(rate=next(rate for least, rate in RATES.items() if share >= least))

    def point(self, design: Design) -> Point:
        size = self._modern.size_at(design.side)
        first_side = math.sqrt(math.prod(size)) / design.stride
        stages = min(max(math.ceil(math.log2(first_side / LAST_SIDE)), 2), 6)
        # The width is that of the third stage from the end, and any before it are as wide.
        growths = (*[1] * stages, *design.growths)[-stages:]
        blocks = []
        for stage, growth in enumerate(growths, 1):
            blocks.append(Item("pool", (growth,)))
            if design.block and first_side / 2**stage <= LARGEST_DEEP_SIDE:
                blocks.append(Item(design.block if stage >= stages - 1 else "plain"))
        choices: dict[str, Any] = design._asdict() | dict.fromkeys(design.augmentation, 1)
        choices |= {"stem": "whitening", "pooling": "average", "head": "linear"}
        choices |= {"optimizer": "muon", "label_smoothing": 0.1, "weight_decay": 0.0}
        if design.is_classic:
            choices |= {"stem": "learned", "head": "capsule", "optimizer": "adamw", "rate": 0.004}
            choices |= {"weight_decay": 0.1}
        return self._modern.point(tuple(blocks), choices)

    def _resolutions(self, design: Design) -> Iterator[Design]:
        *smaller, whole = sides_of(self._modern.shape)
        # A small image has no detail to spare, and the final training starts smaller anyway.
        sides = *(side for side in smaller if side >= USUAL_SIDE), whole
        for side, width in itertools.product(sides, FULL_WIDTHS):
            # A stride sees the finer pixels for nearly nothing, so it is used where there are any.
            for stride in (1, 2) if side >= 1.5 * USUAL_SIDE else (1,):
                if stride == 2 or 2 * side > 1.1 * sides[-1]:
                    yield design._replace(side=side, stride=stride, width=width)

    def _depths(self, design: Design) -> Iterator[Design]:
        for growths, width in itertools.product(GROWTHS, FULL_WIDTHS):
            yield design._replace(growths=growths, width=width)

    def _recipes(self, design: Design) -> Iterator[Design]:
        forecast = self._forecast
        most = len(forecast.data.train) / FEWEST_BATCHES
        most = min(most, CPU_BATCH * forecast.devices) if forecast.is_cpu else most
        fitting = [size for size in USUAL_BATCHES if size <= most]
        for size, kinds in itertools.product(fitting or [16], (("flip",), LIGHT, HEAVY)):
            yield design._replace(batch_size=size, augmentation=kinds)

    def _fits(self, design: Design) -> bool:
        return self._space.excess(self._space.candidate(self.point(design))) <= 1

    def _best(self, designs: Iterable[Design]) -> Design:
        candidates = {design: self._space.candidate(self.point(design)) for design in designs}
        errors = {design: self._forecast.final_error(x) for design, x in candidates.items()}
        least = min(errors.values())
        return min(
            (design for design, error in errors.items() if error <= NEAR_ENOUGH * least),
            key=lambda x: (self._forecast.step_work(candidates[x]) / x.batch_size, errors[x]),
        )
