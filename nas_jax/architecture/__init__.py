"""Immutable, hashable descriptions of networks and their recipes."""

from nas_jax.architecture.layers import (
    Activation,
    Capsule,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Head,
    Norm,
    PadChannels,
    Pool,
    Projection,
    Resize,
    Shape,
    Weight,
    edges,
    padding_of,
)
from nas_jax.architecture.layout import Layout, Placed, lay_out
from nas_jax.architecture.named import named_network
from nas_jax.architecture.recipe import Candidate, Recipe
from nas_jax.architecture.text import from_json, parse, to_json, to_text
from nas_jax.architecture.tree import Add, Architecture, Concat, Leaf, Part, Sequence

__all__ = [
    "Activation",
    "Add",
    "Architecture",
    "Candidate",
    "Capsule",
    "Concat",
    "Conv",
    "Dense",
    "Dropout",
    "GlobalPool",
    "Head",
    "Layout",
    "Leaf",
    "Norm",
    "PadChannels",
    "Part",
    "Placed",
    "Pool",
    "Projection",
    "Recipe",
    "Resize",
    "Sequence",
    "Shape",
    "Weight",
    "edges",
    "from_json",
    "lay_out",
    "named_network",
    "padding_of",
    "parse",
    "to_json",
    "to_text",
]
