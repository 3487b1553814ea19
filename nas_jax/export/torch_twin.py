"""The PyTorch twin of an architecture: generated source that needs only torch.

The source defines `build()`, which returns a module from (batch, channels, height, width) images
to logits. Its modules nest as the architecture does, so weights keep their paths.
"""

import itertools
import math
import textwrap
from collections.abc import Mapping
from typing import assert_never

import numpy as np

from nas_jax.architecture import (
    Activation,
    Architecture,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Norm,
    PadChannels,
    Part,
    Placed,
    Pool,
    Projection,
    Resize,
    Sequence,
    Shape,
    lay_out,
    padding_of,
    to_text,
)
from nas_jax.architecture.torch_form import to_torch, torch_name
from nas_jax.architecture.tree import Join
from nas_jax.nn.capsule import FLOOR, RIDGE

_MODULES = {
    "relu": "ReLU",
    "elu": "ELU",
    "selu": "SELU",
    "tanh": "Tanh",
    "gelu": "GELU",
    "silu": "SiLU",
}

_HELPERS = {
    "Add": """
class Add(nn.Sequential):
    def forward(self, x):
        first, *others = (branch(x) for branch in self)
        return sum(others, first)
""",
    "Concat": """
class Concat(nn.Sequential):
    def forward(self, x):
        return torch.cat([branch(x) for branch in self], 1)
""",
    "PaddedConv": '''
class PaddedConv(nn.Conv2d):
    """Pads by (left, right, top, bottom)."""

    def __init__(self, *args, edges, **kwargs):
        super().__init__(*args, **kwargs)
        self.edges = edges

    def forward(self, x):
        return super().forward(nn.functional.pad(x, self.edges))
''',
    "PaddedAverage": '''
class PaddedAverage(nn.AvgPool2d):
    """Pads by (left, right, top, bottom), and leaves the padding out of each average."""

    def __init__(self, *args, edges):
        super().__init__(*args)
        self.edges = edges

    def forward(self, x):
        inside = nn.functional.pad(torch.ones_like(x[:1, :1]), self.edges)
        return super().forward(nn.functional.pad(x, self.edges)) / super().forward(inside)
''',
    "CReLU": """
class CReLU(nn.Module):
    def forward(self, x):
        return torch.cat([x, -x], 1).relu()
""",
    "Capsule": f'''
class Capsule(nn.Module):
    """Each score is the length of the features' projection on that class's subspace."""

    def __init__(self, features, dimension, classes):
        super().__init__()
        bases = torch.empty(classes, dimension, features).uniform_(-1, 1) / features**0.5
        self.weight = nn.Parameter(bases)

    def forward(self, x):
        with torch.autocast(x.device.type, enabled=False):
            x, bases = x.movedim(1, -1).flatten(1).to(self.weight.dtype), self.weight
            ridge = {RIDGE} * torch.eye(bases.shape[1], dtype=x.dtype, device=x.device)
            inverse, z = torch.linalg.inv_ex(bases @ bases.mT + ridge)[0], bases @ x.T
            return ((z * (inverse @ z)).sum(1).T + {FLOOR}).sqrt()
''',
    "Resize": """
class Resize(nn.Upsample):
    def forward(self, x):
        return nn.functional.interpolate(x, self.size, mode="bilinear", antialias=True)
""",
    "GlobalMax": """
class GlobalMax(nn.Module):
    def forward(self, x):
        return x.amax((2, 3))
""",
    "MapLinear": '''
class MapLinear(nn.Linear):
    """Flattens by row, column and channel, which is free for channels-last maps."""

    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1).flatten(1))
''',
}


def torch_source(architecture: Architecture, shape: Shape, classes: int) -> str:
    """The twin's source, for images of `shape` (height, width, channels)."""
    placed = {layer.path: layer for layer in lay_out(architecture, shape, classes).layers}

    def source(part: Part, path: str) -> str:
        if not isinstance(part, Join):
            return _layer_source(placed[path])
        children = [source(child, f"{path}.{i}") for i, child in enumerate(part.parts)]
        for index, pair in enumerate(itertools.pairwise(part.parts), 1):
            # Nothing else reads a norm's output, so PyTorch may overwrite it.
            if isinstance(part, Sequence) and isinstance(pair[0], Norm) and pair[1] == Activation():
                children[index] = "nn.ReLU(inplace=True)"
        lines = "".join(f"{child},\n" for child in children)
        name = type(part).__name__.replace("Sequence", "nn.Sequential")
        return f"{name}(\n{textwrap.indent(lines, '    ')})" if lines else f"{name}()"

    build = (
        f"body = {source(architecture.body, 'body')}\n"
        f"head = {_layer_source(placed['head'])}\n"
        "return nn.Sequential(OrderedDict(body=body, head=head))\n"
    )
    helpers = "".join(f"{text}\n" for name, text in _HELPERS.items() if f" {name}(" in build)
    return (
        f'"""{to_text(architecture)}"""\n\n'
        "from collections import OrderedDict\n\nimport torch\nfrom torch import nn\n\n"
        f"{helpers}\ndef build():\n{textwrap.indent(build, '    ')}"
    )


def torch_weights(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Renames and transposes weights, keyed by path, into the twin's state dictionary."""
    state = {}
    for path, array in weights.items():
        layer, _, name = path.rpartition(".")
        state[f"{layer}.{torch_name(name)}"] = np.array(to_torch(array), order="C")
    return state


def _layer_source(placed: Placed) -> str:
    layer, shape = placed.layer, placed.input
    is_map = len(shape) == 3
    match layer:
        case Conv() | Pool():
            return _window_source(layer, shape)
        case Dense():
            name = "MapLinear" if is_map else "nn.Linear"
            return f"{name}({math.prod(shape)}, {layer.units}, bias={layer.bias})"
        case Projection():
            return f"Capsule({math.prod(shape)}, {layer.dimension}, {layer.classes})"
        case Norm():
            return f"nn.BatchNorm{2 if is_map else 1}d({shape[-1]}, eps={layer.epsilon})"
        case Activation(function="crelu"):
            return "CReLU()"
        case Activation():
            return f"nn.{_MODULES[layer.function]}()"
        case GlobalPool():
            average = "nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())"
            return "GlobalMax()" if layer.kind == "max" else average
        case Resize():
            return f"Resize({placed.output[:2]})"
        case Dropout():
            return f"nn.Dropout({layer.rate})"
        case PadChannels():
            widths = (0, 0, 0, 0, 0, layer.extra) if is_map else (0, layer.extra)
            return f"nn.ZeroPad{3 if is_map else 1}d({widths})"
    assert_never(layer)


def _window_source(layer: Conv | Pool, shape: Shape) -> str:
    (top, bottom), (left, right) = padding_of(layer, shape)
    window, uneven = f"{layer.kernel}, {layer.stride}", (left, right, top, bottom)
    is_even = top == bottom and left == right
    if isinstance(layer, Conv):
        arguments = f"{shape[-1]}, {layer.channels}, {window}, bias={layer.bias}"
        if is_even:
            return f"nn.Conv2d({arguments}, padding={top, left})"
        return f"PaddedConv({arguments}, edges={uneven})"
    if layer.kind == "max":
        if is_even:
            return f"nn.MaxPool2d({window}, {top, left})"
        return f"nn.Sequential(nn.ConstantPad2d({uneven}, -torch.inf), nn.MaxPool2d({window}))"
    if is_even:
        return f"nn.AvgPool2d({window}, {top, left}, count_include_pad=False)"
    return f"PaddedAverage({window}, edges={uneven})"
