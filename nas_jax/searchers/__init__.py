"""Search spaces, and one file per method. docs/extending.md shows how to write either."""

from collections.abc import Callable

from nas_jax.architecture import Shape
from nas_jax.searchers.block_spaces import paper_blocks, quick_blocks
from nas_jax.searchers.compact_space import compact_space
from nas_jax.searchers.evocnn import EvoCNN
from nas_jax.searchers.evocnn_space import evocnn_space
from nas_jax.searchers.fmcgep import FuzzyGeneExpression
from nas_jax.searchers.gsa import GravitationalSearch
from nas_jax.searchers.joined import JoinedSearch
from nas_jax.searchers.list_operators import crossover, mutate
from nas_jax.searchers.modern_space import modern_space
from nas_jax.searchers.paper_space import paper_space
from nas_jax.searchers.pso import ParticleSwarm
from nas_jax.searchers.random_search import RandomSearch
from nas_jax.searchers.searcher import Ask, Score, Searcher
from nas_jax.searchers.space import Item, Kind, Point, Slots, Space

METHODS: dict[str, type[Searcher]] = {
    "auto": JoinedSearch,
    "gsa": GravitationalSearch,
    "fmcgep": FuzzyGeneExpression,
    "pso": ParticleSwarm,
    "evocnn": EvoCNN,
    "random": RandomSearch,
}
SPACES: dict[str, Callable[[Shape], Space]] = {
    "modern": modern_space,
    "compact": compact_space,
    "paper": paper_space,
    "blocks": quick_blocks,
    "paper_blocks": paper_blocks,
    "evocnn": evocnn_space,
}

__all__ = [
    "METHODS",
    "SPACES",
    "Ask",
    "EvoCNN",
    "FuzzyGeneExpression",
    "GravitationalSearch",
    "Item",
    "JoinedSearch",
    "Kind",
    "ParticleSwarm",
    "Point",
    "RandomSearch",
    "Score",
    "Searcher",
    "Slots",
    "Space",
    "compact_space",
    "crossover",
    "evocnn_space",
    "modern_space",
    "mutate",
    "paper_blocks",
    "paper_space",
    "quick_blocks",
]
