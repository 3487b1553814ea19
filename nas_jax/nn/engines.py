"""The two ways to compute a network's spatial layers. One set of weights serves both."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen
from jax import Array, lax

from nas_jax.nn import convolution, pooling
from nas_jax.nn.convolution import Edges

EngineName = Literal["tuned", "stock"]
Precision = Literal["float32", "bfloat16"]


class Engine(NamedTuple):
    batch_axis: int  # of a map; channels are always last
    convolve: Callable[[Array, Array, int, Edges], Array]
    max_pool: Callable[[Array, int, int, Edges], Array]
    average_pool: Callable[[Array, int, int, Edges], Array]


def _convolve(x: Array, kernel: Array, stride: int, padding: Edges) -> Array:
    order = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=order)


def _max_pool(x: Array, kernel: int, stride: int, padding: Edges) -> Array:
    return linen.max_pool(x, (kernel, kernel), (stride, stride), padding)


def _average_pool(x: Array, kernel: int, stride: int, padding: Edges) -> Array:
    window, strides = (kernel, kernel), (stride, stride)
    wide = x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x
    pooled = linen.avg_pool(wide, window, strides, padding, count_include_pad=False)
    return jnp.asarray(pooled, x.dtype)


ENGINES: dict[EngineName, Engine] = {
    "tuned": Engine(2, convolution.convolve, pooling.max_pool, pooling.average_pool),
    "stock": Engine(0, _convolve, _max_pool, _average_pool),
}


def best_engine() -> EngineName:
    return "tuned" if jax.default_backend() == "cpu" else "stock"
