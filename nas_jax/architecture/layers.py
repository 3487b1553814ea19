"""The leaves of an architecture. Each knows its output shape, its weights and its cost."""

import math
import re
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import msgspec

from nas_jax.errors import InputError
from nas_jax.options import MAX_CAPSULE_DIMENSION

Shape = tuple[int, ...]
"""Of one example: (height, width, channels) for a map, or (features,) for a vector."""

MAX_NUMBER = 2**24
MAX_WHITENED = 1024

Padding = int | Literal["same"]
Initializer = str
"""`xavier`, `he`, `he_out` or `normal:MEAN:DEVIATION`; for a `Conv` also one of `PATTERNS`."""
PATTERNS = "identity", "whitening"

Reduction = Literal["max", "average"]
ActivationName = Literal["relu", "elu", "selu", "tanh", "gelu", "silu", "crelu"]

_INITIALIZER = re.compile(r"xavier|he|he_out|normal:-?\d{1,6}(\.\d+)?:\d{1,6}(\.\d+)?")


class Weight(NamedTuple):
    """One array of a layer. It starts as `constant + spread * noise`, under any `pattern`."""

    shape: Shape
    constant: float = 0.0
    spread: float = 0.0
    noise: Literal["uniform", "normal"] = "uniform"
    trained: bool = True
    pattern: str | None = None


class Node(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Any part of an architecture: immutable, hashable and equal by value."""


class Layer(Node, frozen=True):
    """A leaf. Subclasses override what differs from passing the input through."""

    smallest: ClassVar[dict[str, int]] = {}

    def __post_init__(self) -> None:
        for field, least in self.smallest.items():
            value = getattr(self, field)
            if value != "same" and not least <= value <= MAX_NUMBER:
                raise InputError(f"{field} must be from {least} to {MAX_NUMBER}, not {value}")

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def weights(self, shape: Shape) -> dict[str, Weight]:
        return {}

    def flops(self, shape: Shape) -> int:
        """Two for each multiply-add of the direct algorithm, in one example's forward pass."""
        return 0


class Conv(Layer, frozen=True, tag="conv"):
    """A square convolution. "same" padding puts any odd zero at the bottom and right."""

    channels: int
    kernel: int = 3
    stride: int = 1
    padding: Padding = "same"
    bias: bool = False
    init: Initializer = "xavier"

    smallest: ClassVar = {"channels": 1, "kernel": 1, "stride": 1, "padding": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_initializer(self.init, PATTERNS)

    def output_shape(self, shape: Shape) -> Shape:
        if self.init == "whitening" and self.kernel**2 * shape[-1] > MAX_WHITENED:
            raise InputError(f"it can whiten patches of at most {MAX_WHITENED} values")
        return *_slide(shape, self.kernel, self.stride, self.padding), self.channels

    def weights(self, shape: Shape) -> dict[str, Weight]:
        return _affine((self.kernel, self.kernel, shape[-1], self.channels), self.init, self.bias)

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(self.output_shape(shape)) * self.kernel**2 * shape[-1]


class Resize(Layer, frozen=True, tag="resize"):
    """Scales a map bilinearly, with antialiasing where it shrinks."""

    height: int
    width: int

    smallest: ClassVar = {"height": 1, "width": 1}

    def output_shape(self, shape: Shape) -> Shape:
        _require_map(shape)
        return self.height, self.width, shape[-1]


class Norm(Layer, frozen=True, tag="norm"):
    """Batch normalisation of each channel."""

    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        if not 0 < self.epsilon < 1:
            raise InputError(f"epsilon must lie between 0 and 1, not {self.epsilon}")

    def weights(self, shape: Shape) -> dict[str, Weight]:
        return {
            "scale": Weight(shape[-1:], 1.0),
            "bias": Weight(shape[-1:]),
            "mean": Weight(shape[-1:], trained=False),
            "variance": Weight(shape[-1:], 1.0, trained=False),
        }


class Activation(Layer, frozen=True, tag="activation"):
    """`crelu` keeps the ReLU of the input and of its negative, which doubles the channels."""

    function: ActivationName = "relu"

    def __post_init__(self) -> None:
        _require_choice("function", self.function, ActivationName)

    def output_shape(self, shape: Shape) -> Shape:
        return *shape[:-1], shape[-1] * (2 if self.function == "crelu" else 1)


class Pool(Layer, frozen=True, tag="pool"):
    """A square pool. Padding never wins a maximum and never counts in an average."""

    kind: Reduction = "max"
    kernel: int = 3
    stride: int = 2
    padding: Padding = 0

    smallest: ClassVar = {"kernel": 1, "stride": 1, "padding": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_choice("kind", self.kind, Reduction)
        if self.padding != "same" and 2 * self.padding > self.kernel:
            raise InputError("a pool's padding must be at most half its kernel")

    def output_shape(self, shape: Shape) -> Shape:
        return *_slide(shape, self.kernel, self.stride, self.padding), shape[-1]


class GlobalPool(Layer, frozen=True, tag="global_pool"):
    kind: Reduction = "average"

    def __post_init__(self) -> None:
        _require_choice("kind", self.kind, Reduction)

    def output_shape(self, shape: Shape) -> Shape:
        _require_map(shape)
        return shape[-1:]


class Dropout(Layer, frozen=True, tag="dropout"):
    rate: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.rate < 1:
            raise InputError(f"rate must be at least 0 and below 1, not {self.rate}")


class PadChannels(Layer, frozen=True, tag="pad_channels"):
    """Appends `extra` channels of zeros, as a shortcut with no weights does."""

    extra: int

    smallest: ClassVar = {"extra": 0}

    def output_shape(self, shape: Shape) -> Shape:
        return *shape[:-1], shape[-1] + self.extra


class Dense(Layer, frozen=True, tag="dense"):
    """A fully connected layer. A map is flattened by row, then column, then channel."""

    units: int
    bias: bool = False
    init: Initializer = "xavier"

    smallest: ClassVar = {"units": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_initializer(self.init)

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def weights(self, shape: Shape) -> dict[str, Weight]:
        return _affine((math.prod(shape), self.units), self.init, self.bias)

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape) * self.units


class Head(Node, frozen=True, tag="head"):
    """The output layer, whose width is the data's number of classes."""

    bias: bool = True
    init: Initializer = "xavier"

    def __post_init__(self) -> None:
        _require_initializer(self.init)

    def layer(self, classes: int) -> Dense:
        return Dense(classes, self.bias, self.init)


class Projection(Layer, frozen=True, tag="projection"):
    """What a capsule head becomes once the classes are known. It flattens as `Dense` does."""

    classes: int
    dimension: int

    def output_shape(self, shape: Shape) -> Shape:
        if self.dimension >= math.prod(shape):
            raise InputError(f"each class's subspace would hold all {math.prod(shape)} features")
        return (self.classes,)

    def weights(self, shape: Shape) -> dict[str, Weight]:
        features = math.prod(shape)
        return {"kernel": Weight((features, self.dimension, self.classes), spread=features**-0.5)}

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape) * self.dimension * self.classes


class Capsule(Node, frozen=True, tag="capsule"):
    """An output layer whose scores are the lengths of projections on one subspace per class."""

    dimension: int = 4

    def __post_init__(self) -> None:
        if not 1 <= self.dimension <= MAX_CAPSULE_DIMENSION:
            raise InputError(
                f"dimension must be from 1 to {MAX_CAPSULE_DIMENSION}, not {self.dimension}"
            )

    def layer(self, classes: int) -> Projection:
        return Projection(classes, self.dimension)


def edges(size: int, kernel: int, stride: int, padding: Padding) -> tuple[int, int]:
    """The padding before and after one axis."""
    if padding != "same":
        return padding, padding
    total = max((-(-size // stride) - 1) * stride + kernel - size, 0)
    return total // 2, total - total // 2


def padding_of(window: Conv | Pool, shape: Shape) -> tuple[tuple[int, int], tuple[int, int]]:
    """(top, bottom) and (left, right)."""
    down, across = (edges(n, window.kernel, window.stride, window.padding) for n in shape[:2])
    return down, across


def _slide(shape: Shape, kernel: int, stride: int, padding: Padding) -> Shape:
    _require_map(shape)
    padded = [size + sum(edges(size, kernel, stride, padding)) for size in shape[:2]]
    if min(padded) < kernel:
        raise InputError(f"its {kernel}x{kernel} window exceeds its {shape[0]}x{shape[1]} input")
    return tuple((size - kernel) // stride + 1 for size in padded)


def _affine(shape: Shape, init: Initializer, bias: bool) -> dict[str, Weight]:
    fan_in, fan_out = math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]
    match init.split(":"):
        case ["xavier"]:
            kernel = Weight(shape, spread=math.sqrt(6 / (fan_in + fan_out)))
        case ["identity" | "whitening"]:
            kernel = Weight(shape, spread=fan_in**-0.5, pattern=init)
        case ["normal", mean, deviation]:
            kernel = Weight(shape, float(mean), float(deviation), "normal")
        case _:
            kernel = Weight(
                shape, 0, math.sqrt(2 / (fan_in if init == "he" else fan_out)), "normal"
            )
    return {"kernel": kernel} | ({"bias": Weight(shape[-1:])} if bias else {})


def _require_initializer(init: Initializer, patterns: tuple[str, ...] = ()) -> None:
    if not (_INITIALIZER.fullmatch(init) or init in patterns):
        known = ", ".join(("xavier", "he", "he_out", *patterns, "normal:MEAN:DEVIATION"))
        raise InputError(f"init must be one of {known}, not {init!r}")


def _require_map(shape: Shape) -> None:
    if len(shape) != 3:
        raise InputError("it needs a map, but a dense layer or global pool has made a vector")


def _require_choice(field: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"{field} must be one of {', '.join(get_args(choices))}, not {value!r}")
