"""How many trials each rung of successive halving has."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

KEPT_SHARE, CYCLE_GROWTH = 1 / 3, 2
USUAL_ITERATIONS, LARGEST_POPULATION = 3, 30
FEWEST_STARTS, MOST_STARTS = 4, 6


class Rungs(msgspec.Struct, frozen=True):
    """The first rung has `first` trials, and then `population` more in each iteration."""

    first: int
    population: int
    iterations: int
    promoted: tuple[int, ...]  # to each later rung

    @property
    def trials(self) -> int:
        return self.first + self.population * self.iterations + sum(self.promoted)

    def duration(self, workers: int, overhead: float, length: float) -> float:
        """If a trial on the first rung trains for `length`, and every trial adds `overhead`."""
        first = -(-self.first // workers) + self.iterations * -(-self.population // workers)
        turns = first, *(-(-count // workers) for count in self.promoted)
        return sum(n * (overhead + length * CYCLE_GROWTH**rung) for rung, n in enumerate(turns))


def shrinking_rungs(
    most: int, workers: int, population: int | None, iterations: int | None, halves: bool
) -> Iterator[Rungs]:
    """From `most` trials on the first rung down to two, in counts that keep the workers busy.

    >>> next(shrinking_rungs(12, 2, None, None, halves=True))
    Rungs(first=6, population=2, iterations=3, promoted=(4, 2))
    """
    for count in sorted({round(x) for x in np.geomspace(2, max(most, 2), 400)}, reverse=True):
        first = min(count, max(FEWEST_STARTS, min(count // 2, MOST_STARTS)))
        first -= first % workers * (first > workers)
        turns = iterations or USUAL_ITERATIONS
        fitting = min((count - first) // turns, count // (turns + 1), LARGEST_POPULATION)
        size = population or max(fitting - fitting % workers, min(workers, count), 2)
        first = min(max(first, size), count)
        turns = min((count - first) // size, count if iterations is None else iterations)
        counts = [first + size * turns]
        while halves and counts[-1] >= 4:
            kept = max(math.ceil(KEPT_SHARE * counts[-1]), 2)
            counts.append(kept - kept % workers if kept > workers else kept)
        yield Rungs(first, size, turns, tuple(counts[1:]))
        if count <= FEWEST_STARTS:  # to try the designs matters more than to promote them
            yield Rungs(first, size, turns, ())
