"""Matrix products, and their gradients, in the one form that XLA's quick CPU library takes.

That form contracts the left operand's last axis. Left to itself, autodiff contracts the first,
which is slower and wakes a thread pool that the other devices need.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint


def apart(x: Array) -> Array:
    """Has a CPU write `x`, and its gradient, to memory, and not fuse them with what reads them."""
    written: Array = lax.optimization_barrier(x) if jax.default_backend() == "cpu" else x
    return written


def widened(x: Array) -> Array:
    """In at least float32, since bfloat16 is too coarse for long sums and for transforms."""
    return x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x


@jax.custom_vjp
def product(left: Array, right: Array) -> Array:
    """`left @ right`, for operands with the same leading axes."""
    return left @ right


def _product_gradients(operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    left, right = operands
    if left.shape[-1] <= gradient.shape[-1]:  # the smaller one is turned
        return gradient @ right.mT, turned(left) @ gradient
    return gradient @ right.mT, turned(apart(turned(gradient) @ left))


product.defvjp(lambda left, right: (left @ right, (left, right)), _product_gradients)


@jax.custom_vjp
def turned_product(left: Array, right: Array) -> Array:
    """`left.T @ right`, whose right operand's gradient then needs nothing turned."""
    return turned(left) @ right


turned_product.defvjp(
    lambda left, right: (turned(left) @ right, (left, right)),
    lambda operands, gradient: (operands[1] @ gradient.T, operands[0] @ gradient),
)


def turned(matrices: Array) -> Array:
    """Transposes. A CPU makes a copy, which XLA would otherwise fold into a product."""
    if jax.default_backend() != "cpu":
        return matrices.mT
    copy: Array = with_layout_constraint(matrices.mT, Layout(tuple(range(matrices.ndim))))
    return copy


def along(axis: int, matrix: np.ndarray, x: Array) -> Array:
    """Multiplies one axis by a constant matrix. No data moves, if later axes hold most of it."""

    @jax.custom_vjp
    def multiply(x: Array) -> Array:
        return _along(axis, matrix, x)

    multiply.defvjp(
        lambda x: (_along(axis, matrix, x), None),
        lambda _, gradient: (_along(axis, matrix.T, gradient),),
    )
    return multiply(x)


def _along(axis: int, matrix: np.ndarray, x: Array) -> Array:
    leading = x.shape[:axis]
    copies = np.broadcast_to(matrix, (*leading, *matrix.shape)).astype(x.dtype)
    result = jnp.matmul(copies, x.reshape(*leading, x.shape[axis], -1))
    return result.reshape(*leading, len(matrix), *x.shape[axis + 1 :])
