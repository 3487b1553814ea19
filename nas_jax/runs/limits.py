"""The user's limits on a network's size, a space that keeps to them, and the cost front."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from nas_jax.architecture import Candidate
from nas_jax.data import Dataset
from nas_jax.errors import InputError
from nas_jax.options import SearchOptions
from nas_jax.runs.estimates import layout_of, misfit
from nas_jax.runs.records import FrontPoint, Record
from nas_jax.searchers import Point, Space, mutate

PATIENCE = 100  # mutations in a row that shrink nothing
FIRST_DESCENTS, ROAMING_PATIENCE = 3, 10


def excess(candidate: Candidate, data: Dataset, options: SearchOptions) -> float:
    """The largest share of a limit that it takes: over 1 is too much."""
    if not (options.max_params or options.max_flops):
        return 0.0
    if misfit(candidate, data):
        return np.inf
    layout = layout_of(candidate, data)
    pairs = (layout.parameters, options.max_params), (layout.flops, options.max_flops)
    return max(count / limit for count, limit in pairs if limit)


@dataclasses.dataclass(frozen=True)
class LimitedSpace(Space):
    """Another space, in which a point that is too large is redrawn an item at a time."""

    inner: Space
    build: Callable[[Point], Candidate]
    excess: Callable[[Candidate], float]
    fallback: Point | None = None  # within the limits

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def draw(self, rng: np.random.Generator) -> Point:
        return self._within(self.inner.draw(rng), rng)

    def repair(self, point: Point, rng: np.random.Generator) -> Point:
        return self._within(self.inner.repair(point, rng), rng)

    def candidate(self, point: Point) -> Candidate:
        return self.build(point)

    def shrunk(
        self, point: Point, rng: np.random.Generator, roams: bool = False
    ) -> tuple[float, Point]:
        """Mutates it until it fits or shrinks no more. Returns what is left, after its excess.

        If it `roams` it also takes changes that shrink nothing, which finds smaller networks but
        loses the rest of the point.
        """
        least, failures = self.excess(self.build(point)), 0
        while least > 1 and failures < PATIENCE * (ROAMING_PATIENCE if roams else 1):
            other = mutate(self.inner, point, rng)
            found = self.excess(self.build(other))
            failures = 0 if found < least else failures + 1
            if found < least or (roams and found == least):
                least, point = found, other
        return least, point

    def _within(self, point: Point, rng: np.random.Generator) -> Point:
        left, point = self.shrunk(point, rng)
        return point if left <= 1 or self.fallback is None else self.fallback


def limited(
    space: Space, build: Callable[[Point], Candidate], data: Dataset, options: SearchOptions
) -> LimitedSpace:
    """Refuses limits that no network in the space is found to meet."""
    bound = LimitedSpace(space.lists, space, build, lambda found: excess(found, data, options))
    rng, smallest = np.random.default_rng(0), []
    for _ in range(FIRST_DESCENTS):
        smallest.append(bound.shrunk(space.draw(rng), rng, roams=True))
        if smallest[-1][0] <= 1:
            return dataclasses.replace(bound, fallback=smallest[-1][1])
    candidate = build(min(smallest, key=lambda pair: pair[0])[1])
    if fault := misfit(candidate, data):
        raise InputError(f"no network drawn from the space fits the images: {fault}")
    layout = layout_of(candidate, data)
    given = {"max_params": options.max_params, "max_flops": options.max_flops}
    raise InputError(
        f"{' and '.join(f'{name}={limit}' for name, limit in given.items() if limit)} cannot be "
        f"met: the smallest network found in this space has {layout.parameters:,} parameters and "
        f"{layout.flops:,} FLOPs"
    )


def front(records: list[Record]) -> tuple[FrontPoint, ...]:
    """The trials that none beats in accuracy, parameters and FLOPs at once, smallest first."""
    points: list[FrontPoint] = []
    sound = [x for x in records if x.status == "ok"]
    sound = [x for x in sound if not x.ignored_classes] or sound
    for x in sorted(
        sound, key=lambda x: (-(x.validation_accuracy or 0), x.parameters, x.flops, x.id)
    ):
        if not any(p.parameters <= x.parameters and p.flops <= x.flops for p in points):
            points.append(
                FrontPoint(x.id, x.architecture, x.parameters, x.flops, x.validation_accuracy or 0)
            )
    return tuple(sorted(points, key=lambda point: (point.parameters, point.flops)))
