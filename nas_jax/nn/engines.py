"""The ways to compute a network's spatial layers. One set of weights serves all."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nas_jax.nn import convolution, pooling, unrolled
from nas_jax.nn.bilinear import Edges
from nas_jax.nn.products import product, widened

EngineName = Literal["tuned", "unrolled", "stock"]


class Engine(NamedTuple):
    batch_axis: int  # of a map; channels are always last
    convolve: Callable[[Array, Array, int, Edges], Array]
    multiply: Callable[[Array, Array], Array]
    max_pool: Callable[[Array, int, int, Edges], Array]
    average_pool: Callable[[Array, int, int, Edges], Array]


def _max_pool(x: Array, kernel: int, stride: int, padding: Edges) -> Array:
    return _pool(x, -np.inf, lax.max, kernel, stride, padding)


def _average_pool(x: Array, kernel: int, stride: int, padding: Edges) -> Array:
    wide = widened(x)
    sums, counts = (
        _pool(values, 0.0, lax.add, kernel, stride, padding)
        for values in (wide, jnp.ones_like(wide[:1, :, :, :1]))
    )
    return jnp.asarray(sums / counts, x.dtype)


def _pool(
    x: Array, start: float, join: Callable[..., Array], kernel: int, stride: int, padding: Edges
) -> Array:
    window, strides = (1, kernel, kernel, 1), (1, stride, stride, 1)
    pooled: Array = lax.reduce_window(x, start, join, window, strides, ((0, 0), *padding, (0, 0)))
    return pooled


ENGINES: dict[EngineName, Engine] = {
    "tuned": Engine(2, convolution.convolve, product, pooling.max_pool, pooling.average_pool),
    "unrolled": Engine(2, unrolled.convolve, jnp.matmul, pooling.max_pool, pooling.average_pool),
    "stock": Engine(0, convolution.stock, jnp.matmul, _max_pool, _average_pool),
}


def best_engine() -> EngineName:
    by_platform: dict[str, EngineName] = {"cpu": "tuned", "gpu": "unrolled"}
    return by_platform.get(jax.default_backend(), "stock")
