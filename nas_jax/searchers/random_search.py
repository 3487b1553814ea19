"""Random search: the baseline that every method must beat at the same number of trainings."""

from collections.abc import Sequence

import numpy as np

from nas_jax.searchers.searcher import Ask, Score, Searcher


class RandomSearch(Searcher):
    """Draws a fresh population in every iteration. Its state is the iteration's number."""

    def init(self) -> int:
        return 0

    def ask(self, state: int, rng: np.random.Generator) -> tuple[Ask, int]:
        return Ask(state, self.draw_population(rng)), state

    def tell(self, state: int, scores: Sequence[Score]) -> int:
        return state + 1
