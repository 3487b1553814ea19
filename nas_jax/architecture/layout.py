"""An architecture laid out on an image shape: each layer's shapes, the weights and the cost."""

import math
from collections.abc import Generator
from typing import NamedTuple

from nas_jax.architecture.layers import Activation, Layer, Projection, Resize, Shape, Weight
from nas_jax.architecture.text import describe
from nas_jax.architecture.tree import Add, Architecture, Leaf, Part, Sequence
from nas_jax.errors import InputError

FEWEST_REPEATS, LONGEST_BLOCK = 4, 4


class Placed(NamedTuple):
    path: str
    layer: Leaf | Projection
    input: Shape
    output: Shape


class Layout(NamedTuple):
    layers: tuple[Placed, ...]

    @property
    def weights(self) -> dict[str, Weight]:
        """Every array, named by its layer's path in the tree, such as `body.3.1.0.kernel`."""
        return {
            f"{placed.path}.{name}": weight
            for placed in self.layers
            for name, weight in placed.layer.weights(placed.input).items()
        }

    @property
    def parameters(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.weights.values() if weight.trained)

    @property
    def flops(self) -> int:
        """Of the convolutions and dense layers, in one image's forward pass."""
        return sum(placed.layer.flops(placed.input) for placed in self.layers)

    @property
    def activations(self) -> int:
        """The numbers that all the layers put out for one image."""
        return sum(math.prod(placed.output) for placed in self.layers)


def lay_out(architecture: Architecture, shape: Shape, classes: int) -> Layout:
    """Raises `InputError`, naming the layer, if the architecture does not fit `shape`.

    >>> from nas_jax.architecture import parse
    >>> layout = lay_out(parse("C8k3 M"), (28, 28, 1), classes=10)
    >>> layout.layers[-1].input, layout.parameters
    ((13, 13, 8), 13618)
    """

    def place_all() -> Generator[Placed, None, None]:
        features = yield from _place(architecture.body, "body", shape)
        yield from _place(architecture.head.layer(classes), "head", features)

    layout = Layout(tuple(place_all()))
    reader = next(placed for placed in layout.layers if not isinstance(placed.layer, Resize))
    for placed in layout.layers:
        if placed is not reader and getattr(placed.layer, "init", None) == "whitening":
            raise InputError(f"layer {placed.path} whitens the images, so it must come first")
    return layout


def repeated_block(parts: tuple[Part, ...], shape: Shape) -> tuple[int, int]:
    """The length and the count of the equal residual blocks that `parts` opens with, or zeros.

    >>> from nas_jax.architecture import parse
    >>> repeated_block(parse("add[ | C8k3] relu " * 5 + "G").body.parts, (4, 4, 8))
    (2, 5)
    """
    for period in range(1, LONGEST_BLOCK + 1):
        block, repeats = parts[:period], 1
        while block == parts[repeats * period : (repeats + 1) * period]:
            repeats += 1
        if repeats >= FEWEST_REPEATS and any(isinstance(part, Add) for part in block):
            *_, last = _place(Sequence((*block, Activation())), "", shape)
            if last.output == shape:
                return period, repeats
    return 0, 0


def _place(part: Part | Projection, path: str, shape: Shape) -> Generator[Placed, None, Shape]:
    if isinstance(part, Layer):
        try:
            output = part.output_shape(shape)
        except InputError as error:
            raise InputError(f"layer {path} ({describe(part)}) does not fit: {error}") from None
        yield Placed(path, part, shape, output)
        return output

    outputs = []
    for index, child in enumerate(part.parts):
        outputs.append((yield from _place(child, f"{path}.{index}", shape)))
        if isinstance(part, Sequence):
            shape = outputs[-1]
    if isinstance(part, Sequence):
        return shape

    is_sum = isinstance(part, Add)
    if len({output if is_sum else output[:-1] for output in outputs}) != 1:
        raise InputError(f"the branches of {path} ({describe(part)}) have the shapes {outputs}")
    return outputs[0] if is_sum else (*outputs[0][:-1], sum(output[-1] for output in outputs))
