"""One forward pass through an architecture's tree, as a function of weights keyed by path."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, assert_never

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from nas_jax.architecture import (
    Activation,
    Add,
    Architecture,
    Concat,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Leaf,
    Norm,
    PadChannels,
    Part,
    Pool,
    Projection,
    Resize,
    Sequence,
    Shape,
    padding_of,
)
from nas_jax.architecture.layout import repeated_block
from nas_jax.architecture.tree import first_blocks
from nas_jax.nn.activations import ACTIVATIONS, RISING
from nas_jax.nn.capsule import capsule_lengths
from nas_jax.nn.dropout import dropout
from nas_jax.nn.engines import ENGINES, Engine, EngineName, best_engine
from nas_jax.nn.normalization import moments, normalize
from nas_jax.nn.products import apart
from nas_jax.nn.sharing import dense
from nas_jax.nn.stacking import stack, unstack
from nas_jax.options import Precision


class Training(NamedTuple):
    """What a training step adds to a forward pass. All of it is traced."""

    noise: Array  # one uint32 for each example, from which its dropout masks come
    novelty: ArrayLike = 0.1  # this batch's share in the running statistics
    dropout: ArrayLike | None = None  # the recipe's, before each dense layer and the head


def logits(
    architecture: Architecture,
    classes: int,
    weights: Mapping[str, Array],
    images: Array,
    training: Training | None = None,
    engine: EngineName | None = None,
    precision: Precision = "float32",
    device_axis: str | None = None,
    frozen: int = 0,
) -> tuple[Array, dict[str, Array]]:
    """Also returns the batch's statistics by path, of the blocks after the `frozen` ones."""
    forward = Pass(ENGINES[engine or best_engine()], weights, training, device_axis)
    prefix = first_blocks(architecture.body.parts, frozen)
    is_exact = precision == "float32"
    # Accelerators round float32 products unless told not to.
    with jax.default_matmul_precision("highest" if is_exact else None):
        x = jnp.moveaxis(
            images if is_exact else images.astype(precision), 0, forward.engine.batch_axis
        )
        x = dataclasses.replace(forward, training=None).in_turn(prefix, "body", 0, x)
        x = forward.in_turn(architecture.body.parts, "body", len(prefix), x)
        x = forward.apply(architecture.head.layer(classes), "head", x)
    return x.astype(images.dtype), forward.statistics


def features(body: Sequence, weights: Mapping[str, Array], images: Array) -> Array:
    """What `body` makes of the images in prediction. Examples come first."""
    forward = Pass(ENGINES[best_engine()], weights, None, None)
    with jax.default_matmul_precision("highest"):
        x = forward.apply(body, "body", jnp.moveaxis(images, 0, forward.engine.batch_axis))
    return jnp.moveaxis(x, forward.batch_axis(x), 0)


@dataclasses.dataclass(frozen=True)
class Pass:
    """In training, `statistics` collects the batch's statistics, by path."""

    engine: Engine
    weights: Mapping[str, Array]
    training: Training | None
    device_axis: str | None
    statistics: dict[str, Array] = dataclasses.field(default_factory=dict)

    def apply(self, part: Part | Projection, path: str, x: Array) -> Array:
        match part:
            case Sequence(parts):
                return self.in_turn(parts, path, 0, x)
            case Add(parts) | Concat(parts):
                x = apart(x)  # or each block would compute the sum of all before it again
                ys = [self.apply(branch, f"{path}.{i}", x) for i, branch in enumerate(parts)]
                is_sum = isinstance(part, Add)
                return functools.reduce(jnp.add, ys) if is_sum else jnp.concatenate(ys, -1)
        return self._layer(part, path, x)

    def in_turn(self, parts: tuple[Part, ...], path: str, index: int, x: Array) -> Array:
        """Applies the parts from `index` on."""
        while index < len(parts):
            part, (period, repeats) = parts[index], repeated_block(parts[index:], self._shape(x))
            if repeats:
                x, used = self._repeat(parts, path, index, period, repeats, x), period * repeats
            elif isinstance(part, Norm) or part in RISING:
                x, used = self._pointwise(parts[index : index + 3], f"{path}.{index}", x)
            else:
                x, used = self.apply(part, f"{path}.{index}", x), 1
            index += used
        return x

    def _pointwise(self, parts: tuple[Part, ...], path: str, x: Array) -> tuple[Array, int]:
        """Applies a norm, a rising activation and a max pool, or those that `parts` opens with.

        The pool goes first, which gives the same values and leaves the others fewer of them.
        """
        rest: list[Any] = [*parts, None]
        norm = rest.pop(0) if isinstance(rest[0], Norm) else None
        activation = rest.pop(0) if rest[0] in RISING else None
        pool = rest.pop(0) if isinstance(rest[0], Pool) and rest[0].kind == "max" else None
        is_fused = norm is not None and activation == Activation("relu")
        if norm:
            x = self._norm(norm, path, x, is_fused, pool)
        elif pool:
            x = self._layer(pool, path, x)
        if activation and not is_fused:
            x = self._layer(activation, path, x)
        return x, len(parts) + 1 - len(rest)

    def _repeat(
        self, parts: tuple[Part, ...], path: str, start: int, period: int, repeats: int, x: Array
    ) -> Array:
        """Scans the first block over the stacked weights of all, so that it is compiled once."""
        copies: dict[str, list[str]] = {}
        for index in range(start, start + period):
            for name in self.weights:
                if (rest := name.removeprefix(f"{path}.{index}.")) != name:
                    copies[name] = [f"{path}.{index + n * period}.{rest}" for n in range(repeats)]

        def block(x: Array, own: tuple[dict[str, Array], Array]) -> tuple[Array, dict[str, Array]]:
            weights, salt = own
            training = self.training and self.training._replace(noise=self.training.noise + salt)
            inner = Pass(self.engine, weights, training, self.device_axis)
            return inner.in_turn(parts[: start + period], path, start, x), inner.statistics

        stacked = {name: stack([self.weights[n] for n in copies[name]]) for name in copies}
        salts = np.random.default_rng(0).integers(2**32, size=repeats, dtype=np.uint32)
        x, statistics = lax.scan(block, x, (stacked, jnp.asarray(salts)))
        for name, values in statistics.items():
            self.statistics.update(zip(copies[name], unstack(values), strict=True))
        return x

    def _layer(self, layer: Leaf | Projection, path: str, x: Array) -> Array:
        engine, training, batch_axis = self.engine, self.training, self.batch_axis(x)

        def dropped(rate: ArrayLike | None) -> Array:
            if training is None or rate is None:
                return x
            return dropout(x, rate, training.noise, zlib.crc32(path.encode()), batch_axis)

        def flattened() -> Array:
            examples = jnp.moveaxis(dropped(training and training.dropout), batch_axis, 0)
            return examples.reshape(len(examples), -1)

        def weight(name: str) -> Array:
            return jnp.asarray(self.weights[f"{path}.{name}"], x.dtype)

        def biased(y: Array, has_bias: bool) -> Array:
            return y + lax.broadcast(weight("bias"), y.shape[:-1]) if has_bias else y

        match layer:
            case Conv():
                y = engine.convolve(
                    x, weight("kernel"), layer.stride, padding_of(layer, self._shape(x))
                )
                return biased(y, layer.bias)
            case Dense():
                y = dense(engine.multiply, flattened(), weight("kernel"), self.device_axis)
                return biased(y, layer.bias)
            case Projection():
                return capsule_lengths(flattened(), self.weights[f"{path}.kernel"])
            case Norm():
                return self._norm(layer, path, x, False, None)
            case Activation():
                return ACTIVATIONS[layer.function](x)
            case Pool():
                pool = engine.max_pool if layer.kind == "max" else engine.average_pool
                return pool(x, layer.kernel, layer.stride, padding_of(layer, self._shape(x)))
            case GlobalPool():
                spatial = tuple(axis for axis in range(3) if axis != batch_axis)
                return x.max(spatial) if layer.kind == "max" else x.mean(spatial)
            case Resize():
                size = [layer.height, layer.width]
                size.insert(batch_axis, x.shape[batch_axis])
                return jax.image.resize(x, (*size, x.shape[-1]), "linear")
            case Dropout():
                return dropped(layer.rate)
            case PadChannels():
                return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, layer.extra)])
        assert_never(layer)

    def _norm(self, layer: Norm, path: str, x: Array, relu: bool, pool: Pool | None) -> Array:
        scale, bias, mean, variance = (
            self.weights[f"{path}.{name}"] for name in ("scale", "bias", "mean", "variance")
        )
        if self.training:
            devices = lax.axis_size(self.device_axis) if self.device_axis else 1
            count, (mean, variance) = x.size // len(scale) * devices, moments(x, self.device_axis)
            self.statistics[f"{path}.mean"] = mean
            self.statistics[f"{path}.variance"] = variance * (count / max(count - 1, 1))
        if pool:  # under a negative scale the least value becomes the greatest
            signs = lax.broadcast(jnp.where(scale < 0, -1, 1).astype(x.dtype), (1, 1, 1))
            x = self._layer(pool, path, x * signs) * signs
        return normalize(x, mean, scale * lax.rsqrt(variance + layer.epsilon), bias, relu)

    def batch_axis(self, x: Array) -> int:
        return self.engine.batch_axis if x.ndim == 4 else 0

    def _shape(self, x: Array) -> Shape:
        return x.shape[: self.batch_axis(x)] + x.shape[self.batch_axis(x) + 1 :]
