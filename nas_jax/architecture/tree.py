"""Layers joined into an architecture: a pytree whose leaves are the layers.

>>> import jax
>>> network = Architecture(Sequence((Conv(8), Add((Sequence(()), Conv(8))))))
>>> wider = jax.tree.map(lambda x: Conv(16) if isinstance(x, Conv) else x, network)
>>> [leaf.channels for leaf in jax.tree.leaves(wider.body)]
[16, 16]
"""

from typing import Any

import jax

from nas_jax.architecture.layers import (
    Activation,
    Capsule,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Head,
    Node,
    Norm,
    PadChannels,
    Pool,
    Resize,
    Shape,
)


class Join(Node, frozen=True):
    """A part made of other parts."""

    parts: "tuple[Part, ...]"

    def __post_init__(self) -> None:
        if not isinstance(self.parts, tuple):
            raise TypeError(
                f"{type(self).__name__} takes a tuple of parts, so that it can be hashed"
            )


class Sequence(Join, frozen=True, tag="sequence"):
    """Applies its parts in turn. With none, it is the identity."""


class Add(Join, frozen=True, tag="add"):
    """Applies each part to the same input and sums the outputs."""


class Concat(Join, frozen=True, tag="concat"):
    """Applies each part to the same input and joins the outputs' channels."""


Leaf = Conv | Norm | Activation | Pool | GlobalPool | Dropout | PadChannels | Dense | Resize
Part = Leaf | Sequence | Add | Concat


class Architecture(Node, frozen=True):
    """A classifier for images of any size that fits, and for any number of classes."""

    body: Sequence
    head: Head | Capsule = Head()

    def working_size(self, shape: Shape) -> tuple[int, int]:
        """Of images of `shape`, after any `Resize` that the network opens with."""
        first = self.body.parts[:1]
        if first and isinstance(first[0], Resize):
            return first[0].height, first[0].width
        return shape[0], shape[1]

    def scaled_to(self, size: tuple[int, int]) -> "Architecture":
        """For images that are scaled to `size` already. Its weights keep their paths."""
        parts = self.body.parts
        if parts and isinstance(parts[0], Resize):
            return Architecture(Sequence((Resize(*size), *parts[1:])), self.head)
        return self


def count_blocks(parts: tuple[Part, ...]) -> int:
    """A block is a convolution or a join, with the layers that follow it."""
    return sum(isinstance(part, Conv | Join) for part in parts)


def first_blocks(parts: tuple[Part, ...], count: int) -> tuple[Part, ...]:
    """They end before any dense layer or global pool.

    >>> first_blocks((Conv(8), Norm(), Conv(16), Norm(), GlobalPool()), 1) == (Conv(8), Norm())
    True
    """
    for end, part in enumerate(parts if count else ()):
        if isinstance(part, Dense | GlobalPool) or count_blocks(parts[: end + 1]) > count:
            return parts[:end]
    return parts if count else ()


def _register(join: type[Join]) -> None:
    def flatten(node: Join) -> tuple[Any, None]:
        return [(jax.tree_util.SequenceKey(i), part) for i, part in enumerate(node.parts)], None

    jax.tree_util.register_pytree_with_keys(join, flatten, lambda _, parts: join(tuple(parts)))


for _join in Sequence, Add, Concat:
    _register(_join)
jax.tree_util.register_pytree_with_keys(
    Architecture,
    lambda node: (
        [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in ("body", "head")],
        None,
    ),
    lambda _, children: Architecture(*children),
)
