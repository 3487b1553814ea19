"""Search spaces, and one file per method."""

from collections.abc import Callable

from nas_jax.architecture import Shape
from nas_jax.searchers.compact_space import compact_space
from nas_jax.searchers.gsa import GravitationalSearch
from nas_jax.searchers.paper_space import paper_space
from nas_jax.searchers.pso import ParticleSwarm
from nas_jax.searchers.random_search import RandomSearch
from nas_jax.searchers.searcher import Ask, Score, Searcher
from nas_jax.searchers.space import Item, Kind, Point, Slots, Space

METHODS: dict[str, type[Searcher]] = {
    "gsa": GravitationalSearch,
    "pso": ParticleSwarm,
    "random": RandomSearch,
}
SPACES: dict[str, Callable[[Shape], Space]] = {"compact": compact_space, "paper": paper_space}

__all__ = [
    "METHODS",
    "SPACES",
    "Ask",
    "GravitationalSearch",
    "Item",
    "Kind",
    "ParticleSwarm",
    "Point",
    "RandomSearch",
    "Score",
    "Searcher",
    "Slots",
    "Space",
    "compact_space",
    "paper_space",
]
