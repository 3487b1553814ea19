"""Muon (Jordan and others, 2024) for the filters, and AdamW for every other weight.

A bank of filters steps along its momentum made orthogonal, and then goes back to its former norm.
So its rate is an angle, which suits trainings of any length and needs no weight decay.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from nas_jax.nn.products import apart, turned

FILTER_RATE = 5.0  # over Adam's, so that one rate suits both
MOMENTUM = 0.7
NEWTON_SCHULZ_STEPS, COEFFICIENTS = 3, (3.4445, -4.775, 2.0315)


def muon(rate: ArrayLike, weight_decay: ArrayLike) -> optax.GradientTransformation:
    def move(direction: Array, filters: Array) -> Array:
        norm, matrix = jnp.linalg.norm(filters), direction.reshape(-1, filters.shape[-1])
        length = FILTER_RATE * rate * norm / min(matrix.shape) ** 0.5
        moved = apart(filters - length * orthogonal(matrix).reshape(filters.shape))
        return moved * (norm / (jnp.linalg.norm(moved) + 1e-30)) - filters

    def kinds(params: Any) -> Any:
        return jax.tree.map(lambda array: "filters" if array.ndim == 4 else "others", params)

    filters = optax.chain(optax.trace(MOMENTUM, nesterov=True), optax.stateless_with_tree_map(move))
    others = optax.adamw(rate, weight_decay=weight_decay)
    return optax.partition({"filters": filters, "others": others}, kinds)


def orthogonal(matrix: Array) -> Array:
    """Draws its singular values towards 1, as `optax.contrib.muon` does in slower products."""
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonal(matrix.T).T
    linear, cubic, quintic = COEFFICIENTS
    identity = jnp.eye(matrix.shape[1], dtype=matrix.dtype)

    # Each step multiplies by a polynomial of the Gram matrix, so only small squares are iterated.
    def step(_: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        gram, total = carried
        factor = apart(linear * identity + cubic * gram + quintic * (gram @ gram))
        return factor @ gram @ factor, total @ factor

    matrix = apart(matrix / (jnp.linalg.norm(matrix) + 1e-30))
    _, total = lax.fori_loop(0, NEWTON_SCHULZ_STEPS, step, (turned(matrix) @ matrix, identity))
    return apart(matrix @ total)
