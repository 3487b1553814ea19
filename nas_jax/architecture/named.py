"""Well-known networks, which the papers compare their searches with."""

import re
from collections.abc import Callable

from nas_jax.architecture.layers import (
    Activation,
    Conv,
    Dense,
    GlobalPool,
    Norm,
    PadChannels,
    Pool,
)
from nas_jax.architecture.tree import Add, Architecture, Concat, Part, Sequence
from nas_jax.errors import InputError

NAMES = (
    "linear, lenet5, vgg11 to vgg19, resnet18, resnet50, resnet110 (depth 6n + 2), "
    "preact_resnet164 (9n + 2), wrn28_10 (6n + 4) or densenet100_12 (6n + 4)"
)
VGG_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
DEEPEST, WIDEST = 1202, 64
BOTTLENECK_DEPTHS = 152, 200  # the names of other networks, though the depths are 6n + 2


def linear() -> Architecture:
    return Architecture(Sequence(()))


def lenet5() -> Architecture:
    """LeCun et al., 1998, in its usual form: full connections and plain average pools."""
    tanh, pool = Activation("tanh"), Pool("average", 2)
    features = Conv(6, 5, bias=True), tanh, pool, Conv(16, 5, padding=0, bias=True), tanh, pool
    return Architecture(Sequence((*features, Dense(120, True), tanh, Dense(84, True), tanh)))


def vgg(depth: int = 16, width: int = 64) -> Architecture:
    """Simonyan and Zisserman, 2015, with batch norm, and dense layers to suit small images."""
    layers: list[Part] = []
    for stage, convolutions in enumerate(VGG_STAGES[depth]):
        layers += [Conv(width * min(2**stage, 8)), Norm(), Activation()] * convolutions
        layers.append(Pool("max", 2, 2, "same"))
    return Architecture(Sequence((*layers, *(Dense(8 * width), Norm(), Activation()) * 2)))


def imagenet_resnet(
    stages: tuple[int, ...], has_bottlenecks: bool = False, width: int = 64
) -> Architecture:
    """He et al., 2016, whose stem quarters the side. `stages` counts each one's blocks."""
    layers: list[Part] = [*_normalized(width, 7, 2), Activation(), Pool("max", 3, 2, 1)]
    block, widening = (_bottleneck, 4) if has_bottlenecks else (_residual, 1)
    for stage, blocks in enumerate(stages):
        channels, stride = widening * width * 2**stage, 2 if stage else 1
        shortcut = _normalized(channels, 1, stride) if stage or has_bottlenecks else ()
        layers += block(channels, stride, shortcut) + block(channels) * (blocks - 1)
    return Architecture(Sequence((*layers, GlobalPool())))


def resnet18(width: int = 64) -> Architecture:
    return imagenet_resnet((2, 2, 2, 2), width=width)


def cifar_resnet(depth: int = 20, width: int = 16) -> Architecture:
    """He et al., 2016: the CIFAR network of depth 6n + 2, whose shortcuts have no weights."""
    layers: list[Part] = [*_normalized(width), Activation()]
    for stage in range(3):
        channels, stride = width * 2**stage, 2 if stage else 1
        shortcut = (Pool("average", 1, stride), PadChannels(channels // 2)) if stage else ()
        layers += _residual(channels, stride, shortcut) + _residual(channels) * (depth // 6 - 1)
    return Architecture(Sequence((*layers, GlobalPool())))


def preact_resnet(depth: int = 164, width: int = 16) -> Architecture:
    """He et al., 2016: pre-activation bottleneck blocks, to a depth of 9n + 2."""

    def bottleneck(channels: int, stride: int) -> tuple[Part, ...]:
        middle = _activated(channels // 4, 3, stride)
        return *_activated(channels // 4, 1), *middle, *_activated(channels, 1)

    return _preactivated(width, 4 * width, (depth - 2) // 9, bottleneck)


def wide_resnet(depth: int = 28, widening: int = 10) -> Architecture:
    """Zagoruyko and Komodakis, 2016, to a depth of 6n + 4, with no dropout."""

    def pair(channels: int, stride: int) -> tuple[Part, ...]:
        return *_activated(channels, 3, stride), *_activated(channels)

    return _preactivated(16, 16 * widening, (depth - 4) // 6, pair)


def densenet(depth: int = 100, growth: int = 12) -> Architecture:
    """Huang et al., 2017: the form with bottlenecks and compression, to a depth of 6n + 4."""
    new = Sequence((*_activated(4 * growth, 1), *_activated(growth)))
    channels, count = 2 * growth, (depth - 4) // 6
    layers: list[Part] = [_conv(channels)]
    for stage in range(3):
        if stage:
            channels //= 2
            layers += *_activated(channels, 1), Pool("average", 2)
        layers += [Concat((Sequence(()), new))] * count
        channels += count * growth
    return Architecture(Sequence((*layers, Norm(), Activation(), GlobalPool())))


def named_network(name: str) -> Architecture | None:
    """None if `name` is of no family here. `ResNet-18` and `resnet18` are the same."""
    families = "linear|lenet|vgg|resnet|preact_resnet|wrn|densenet"
    plain = name.strip().lower().replace("-", "_")
    if not (found := re.fullmatch(rf"({families})_?(\d{{0,9}})(?:_(\d{{1,9}}))?", plain)):
        return None
    depth, width = int(found[2] or 0), int(found[3] or 0)
    match found[1], width:
        case "linear", 0 if not depth:
            return linear()
        case "lenet", 0 if depth == 5:
            return lenet5()
        case "vgg", 0 if depth in VGG_STAGES:
            return vgg(depth)
        case "resnet", 0 if depth == 18:
            return resnet18()
        case "resnet", 0 if depth == 50:
            return imagenet_resnet((3, 4, 6, 3), has_bottlenecks=True)
        case "resnet", 0 if depth in range(8, DEEPEST + 1, 6) and depth not in BOTTLENECK_DEPTHS:
            return cifar_resnet(depth)
        case "preact_resnet", 0 if depth in range(11, DEEPEST + 1, 9):
            return preact_resnet(depth)
        case "wrn" | "densenet", _ if depth in range(10, DEEPEST + 1, 6) and 0 < width <= WIDEST:
            return (wide_resnet if found[1] == "wrn" else densenet)(depth, width)
    raise InputError(f"there is no network named {name}; choose from {NAMES}")


def _preactivated(
    stem: int, first: int, blocks: int, branch: Callable[[int, int], tuple[Part, ...]]
) -> Architecture:
    """Three stages, whose widths double from `first`. A `branch` opens with norm and ReLU."""
    layers: list[Part] = [_conv(stem)]
    for stage in range(3):
        channels, stride = first * 2**stage, 2 if stage else 1
        stack: list[Part] = [Add((Sequence(()), Sequence(branch(channels, 1))))] * blocks
        if stage or channels != stem:  # the shortcut then projects the activated input
            norm, relu, *rest = branch(channels, stride)
            stack[:1] = norm, relu, Add((_conv(channels, 1, stride), Sequence(tuple(rest))))
        layers += stack
    return Architecture(Sequence((*layers, Norm(), Activation(), GlobalPool())))


def _conv(channels: int, kernel: int = 3, stride: int = 1) -> Conv:
    return Conv(channels, kernel, stride, kernel // 2, init="he_out")


def _activated(channels: int, kernel: int = 3, stride: int = 1) -> tuple[Part, ...]:
    return Norm(), Activation(), _conv(channels, kernel, stride)


def _normalized(channels: int, kernel: int = 3, stride: int = 1) -> tuple[Part, ...]:
    return _conv(channels, kernel, stride), Norm()


def _bottleneck(
    channels: int, stride: int = 1, shortcut: tuple[Part, ...] = ()
) -> tuple[Part, ...]:
    """The 3x3 layer has the stride, as in torchvision and timm."""
    narrow = *_normalized(channels // 4, 1), Activation(), *_normalized(channels // 4, 3, stride)
    branch = *narrow, Activation(), *_normalized(channels, 1)
    return Add((Sequence(shortcut), Sequence(branch))), Activation()


def _residual(channels: int, stride: int = 1, shortcut: tuple[Part, ...] = ()) -> tuple[Part, ...]:
    branch = *_normalized(channels, 3, stride), Activation(), *_normalized(channels)
    return Add((Sequence(shortcut), Sequence(branch))), Activation()
