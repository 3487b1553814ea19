"""One search of a table of trained networks, scored on runs that it never saw."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nas_jax.searchers import Kind, Score, Searcher, Slots, Space

REPORTED = (100, 300)  # distinct evaluations
MOST_PROPOSALS = 3000  # a search that only repeats itself ends here, and keeps its best

Settings = dict[str, Any]


class Table(NamedTuple):
    rows: dict[str, int]
    runs: np.ndarray  # (network, run), with NaN where a run is missing
    parameters: list[int]


@functools.cache
def read_table(path: str) -> Table:
    frame = pd.read_csv(path, index_col=0, dtype={0: str})
    sizes = frame.filter(like="parameters").iloc[:, 0]
    return Table(
        {key: row for row, key in enumerate(frame.index)},
        frame.filter(like="run_").to_numpy(),
        (sizes * (10**6 if "million" in str(sizes.name) else 1)).round().astype(int).tolist(),
    )


def evaluations(
    searcher: Searcher, table: Table, seen: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Each row that a search asks for, after its iteration. Each slot's options are shuffled."""
    (slots,) = searcher.space.lists
    orders = [rng.permutation(len(slots.kinds)).astype(str) for _ in range(slots.longest)]
    state = searcher.init()
    while True:
        ask, state = searcher.ask(state, rng)
        rows = [
            table.rows["".join(order[int(x.kind)] for order, x in zip(orders, items, strict=True))]
            for (items,) in ask.points
        ]
        yield from ((ask.iteration, row) for row in rows)
        scores = [Score(1 - seen[row], seen[row], table.parameters[row]) for row in rows]
        state = searcher.tell(state, scores)


def regrets(path: str, method: type[Searcher], settings: Settings, seed: int) -> np.ndarray:
    """After each distinct evaluation, how far the best seen falls short on the runs not seen."""
    found, _ = search(path, method, settings, seed)
    return np.pad(found, (0, REPORTED[-1] - len(found)), constant_values=np.nan)


def search(
    path: str, method: type[Searcher], settings: Settings, seed: int
) -> tuple[list[float], int]:
    """The regrets, and the iteration of the last new evaluation."""
    table = read_table(path)
    whole = np.flatnonzero(np.isfinite(table.runs).all(0))
    searched = whole[seed % len(whole)]
    seen = table.runs[:, searched] / 100
    unseen = np.nanmean(np.delete(table.runs, searched, 1), 1)
    last = max(table.rows)
    kinds = tuple(Kind(str(option)) for option in range(int(last[0]) + 1))
    space = Space((Slots(kinds, len(last), len(last)),))
    searcher = method(space, iterations=REPORTED[-1] // settings["population"], **settings)

    found: dict[int, float] = {}
    best, last_news = None, 0
    asked = evaluations(searcher, table, seen, np.random.default_rng(seed))
    for iteration, row in itertools.islice(asked, MOST_PROPOSALS):
        best = row if best is None or seen[row] > seen[best] else best
        last_news = last_news if row in found else iteration
        found.setdefault(row, unseen.max() - unseen[best])
        if len(found) == REPORTED[-1]:
            break
    return list(found.values()), last_news
