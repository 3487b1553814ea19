"""A network as a row of stages, one for each size of map, so that any depth can be drawn."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nas_jax.architecture import (
    Activation,
    Add,
    Architecture,
    Conv,
    Dense,
    GlobalPool,
    Layout,
    Norm,
    PadChannels,
    Part,
    Placed,
    Pool,
    Projection,
    Sequence,
    Shape,
    lay_out,
)
from nas_jax.architecture.tree import Join

LARGEST, SMALLEST = 64.0, 8.0  # of a box's edges, in the page's pixels


class Stage(NamedTuple):
    shape: Shape
    layers: list[tuple[str, int]]  # each kind, and how many
    parameters: int
    side: float  # of its box
    depth: float


def stages_of(architecture: Architecture, shape: Shape, classes: int) -> list[Stage]:
    *body, head = lay_out(architecture, shape, classes).layers
    joins = list(_joins(architecture.body, "body"))
    sizes = sorted({placed.output[:-1] for placed in body}, key=lambda x: (-math.prod(x), -len(x)))
    groups = [[placed for placed in body if placed.output[:-1] == size] for size in sizes]
    # A join belongs to the stage of its last layer.
    owners = {prefix: placed.path for placed in body for prefix in _prefixes(placed.path)}

    def stage(output: Shape, titles: list[str], layers: list[Placed]) -> Stage:
        share = math.sqrt(math.prod(output[:-1]) / math.prod(shape[:2])) if output[1:] else 0
        side = SMALLEST + (LARGEST - SMALLEST) * min(share, 1) ** 0.7
        depth = min(2 + 3 * math.sqrt(output[-1]), LARGEST)
        parameters = Layout(tuple(layers)).parameters
        return Stage(output, list(Counter(titles).items()), parameters, side, depth)

    stages = [stage(shape, ["image"], [])]
    for layers, later in itertools.pairwise([*groups, [head]]):
        paths = {placed.path for placed in layers}
        titles = [title for placed in layers if (title := _title(placed))]
        titles += [title for path, title in joins if owners.get(path) in paths]
        # After a concatenation, more channels leave than the last layer made.
        made, taken = layers[-1].output, later[0].input
        output = taken if taken[:-1] == made[:-1] else made
        stages.append(stage(output, titles, layers))
    title = "capsule head" if isinstance(head.layer, Projection) else "linear head"
    return [*stages, stage(head.output, [title], [head])]


def _prefixes(path: str) -> Iterator[str]:
    return itertools.accumulate(path.split("."), "{}.{}".format)


def _joins(part: Part, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(part, Join):
        if not isinstance(part, Sequence):
            yield path, "residual sum" if isinstance(part, Add) else "concatenation"
        for index, child in enumerate(part.parts):
            yield from _joins(child, f"{path}.{index}")


def _title(placed: Placed) -> str | None:
    """None for norms, activations and padding, which would crowd the others out."""
    match layer := placed.layer:
        case Conv():
            kind = "whitening" if layer.init == "whitening" else "conv"
            stride = f", stride {layer.stride}" * (layer.stride > 1)
            return f"{layer.kernel}\N{MULTIPLICATION SIGN}{layer.kernel} {kind}{stride}"
        case Pool():
            return f"{layer.kind} pool"
        case GlobalPool():
            return f"global {layer.kind}"
        case Dense():
            return f"dense {layer.units}"
        case Norm() | Activation() | PadChannels():
            return None
    return type(layer).__name__.lower()
