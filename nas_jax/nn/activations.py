"""The activation functions."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from nas_jax.architecture import Activation
from nas_jax.nn.products import apart

SELU_SCALE, SELU_FLOOR = 1.0507009873554805, 1.7580993408473768


def _exponential_unit(
    function: Callable[[Array], Array], scale: float, floor: float
) -> Callable[[Array], Array]:
    """Its slope is read off its output, which saves a second exponential and keeping the input."""
    unit = jax.custom_vjp(lambda x: function(x))
    unit.defvjp(
        lambda x: (y := apart(function(x)), y),
        lambda y, gradient: (gradient * jnp.where(y > 0, scale, y + floor),),
    )
    return unit


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "elu": _exponential_unit(jax.nn.elu, 1.0, 1.0),
    "selu": _exponential_unit(jax.nn.selu, SELU_SCALE, SELU_FLOOR),
    "tanh": jnp.tanh,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "crelu": lambda x: jax.nn.relu(jnp.concatenate([x, -x], -1)),
}
# These commute with a maximum.
RISING = Activation("relu"), Activation("elu"), Activation("selu"), Activation("tanh")
