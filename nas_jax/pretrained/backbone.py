"""A ResNet's weights, as timm and torchvision name them, laid on an `Architecture`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors

from nas_jax.architecture import Architecture, Conv, Norm, Part, Resize, Sequence, Shape, lay_out
from nas_jax.architecture.named import imagenet_resnet
from nas_jax.architecture.torch_form import from_torch, torch_name
from nas_jax.architecture.tree import count_blocks
from nas_jax.errors import InputError
from nas_jax.pretrained.sources import Provenance, find

STEM = "body.1.kernel"


@dataclasses.dataclass(frozen=True)
class Backbone:
    """`weights` have the paths that they take in a network of a `Resize` and then `parts`."""

    parts: tuple[Part, ...]  # up to the global pool
    weights: dict[str, np.ndarray] = dataclasses.field(repr=False)
    provenance: Provenance

    def blocks_in(self, architecture: Architecture) -> int:
        """How many of its blocks the network opens with."""
        return count_blocks(self._shared(architecture))

    def weights_for(self, architecture: Architecture, shape: Shape) -> dict[str, np.ndarray]:
        """Those of the layers that the network shares with it, for images of `shape`."""
        count = len(self._shared(architecture))
        own = {path: x for path, x in self.weights.items() if int(path.split(".")[1]) <= count}
        return own | {STEM: _for_channels(own[STEM], shape[-1])} if own else {}

    def _shared(self, architecture: Architecture) -> tuple[Part, ...]:
        parts = architecture.body.parts
        pairs = zip(parts[1:], self.parts, strict=False)
        same = tuple(part for part, _ in itertools.takewhile(lambda x: x[0] == x[1], pairs))
        return same if same and isinstance(parts[0], Resize) else ()


def load(given: str, say: Callable[[str], None] = lambda _: None) -> Backbone:
    """`given` is `resnet18`, `resnet50` or a folder. The depth is read from the weights' names."""
    path, provenance = find(given, say)
    state = _read(path)
    stages = tuple(
        sum(name.startswith(f"layer{stage}.") and name.endswith(".conv1.weight") for name in state)
        for stage in (1, 2, 3, 4)
    )
    if not all(stages):
        raise InputError(f"{path} holds no ResNet with the names that timm and torchvision give")
    has_bottlenecks = "layer1.0.conv3.weight" in state
    parts = imagenet_resnet(stages, has_bottlenecks).body.parts[:-1]
    weights = dict(_by_path(parts, _layer_names(stages, has_bottlenecks), state, path))
    return Backbone(parts, weights, provenance)


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = [x for x in file.keys() if not x.startswith("fc.") and "tracked" not in x]  # noqa: SIM118
            return {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is no safetensors file: {error}") from None


def _layer_names(stages: tuple[int, ...], has_bottlenecks: bool) -> Iterator[str]:
    """In the order of the tree, in which a block's shortcut comes first."""
    yield from ("conv1", "bn1")
    for stage, blocks in enumerate(stages, 1):
        for block in range(blocks):
            names = [f"{x}{n}" for n in range(1, 3 + has_bottlenecks) for x in ("conv", "bn")]
            if not block and (stage > 1 or has_bottlenecks):
                names[:0] = "downsample.0", "downsample.1"
            yield from (f"layer{stage}.{block}.{name}" for name in names)


def _by_path(
    parts: tuple[Part, ...], names: Iterator[str], state: Mapping[str, np.ndarray], file: Path
) -> Iterator[tuple[str, np.ndarray]]:
    layout = lay_out(Architecture(Sequence((Resize(32, 32), *parts))), (32, 32, 3), 2)
    layers = [placed for placed in layout.layers if isinstance(placed.layer, Conv | Norm)]
    unused = set(state)
    for placed, layer_name in zip(layers, names, strict=True):
        for own, weight in placed.layer.weights(placed.input).items():
            name = f"{layer_name}.{torch_name(own)}"
            array = from_torch(state.get(name, np.zeros(0)))
            if array.shape != weight.shape:
                raise InputError(f"{file} is no plain ResNet: {name} is missing or misshapen")
            array = np.ascontiguousarray(array, np.float32)
            if not np.isfinite(array).all():
                raise InputError(f"{file} is damaged: {name} is not finite")
            unused.remove(name)
            yield f"{placed.path}.{own}", array
    if unused:
        raise InputError(f"{file} is no plain ResNet: it also has {min(unused)}")


def _for_channels(kernel: np.ndarray, channels: int) -> np.ndarray:
    """An image with equal channels gets the features of that grey in colour."""
    places, colours = np.arange(channels), np.arange(3)
    is_used = places[:, None] % 3 == colours if channels >= 3 else np.ones((channels, 3))
    shares = (is_used / is_used.sum(0, keepdims=True)).astype(np.float32)
    return np.ascontiguousarray(np.einsum("hwio,ci->hwco", kernel, shares))
