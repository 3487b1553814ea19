"""CapProNet's head (Zhang, Edraki and Qi, 2018): each class owns a subspace of the features."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

RIDGE = 1e-4
FLOOR = 1e-12  # under the root, whose gradient at zero is not finite
_EXACT = lax.Precision.HIGHEST


def capsule_lengths(x: Array, bases: Array, ridge: float = RIDGE) -> Array:
    """The length of each example's projection on each class's subspace, in at least float32.

    `x` is (batch, features) and `bases` is (features, dimension, classes). With z = W'x, a length
    is sqrt(z' (W'W + ridge * I)^-1 z).

    >>> bases = jnp.array([[[1.0, 1], [1, 0]], [[0, 0], [1, 0]], [[0, 0], [0, 2]]])
    >>> capsule_lengths(jnp.array([[3.0, 4, 12]]), bases, ridge=0).round(4).tolist()[0][0]
    5.0
    """
    # The bases are made orthonormal, so that only one product grows with the batch.
    orthonormal = orthonormal_bases(bases, ridge)
    coordinates = jnp.tensordot(x.astype(bases.dtype), orthonormal, 1, precision=_EXACT)
    return jnp.sqrt(jnp.square(coordinates).sum(1) + FLOOR)


def orthonormal_bases(bases: Array | np.ndarray, ridge: float = RIDGE) -> Array:
    gram = jnp.einsum("dil,djl->lij", bases, bases, precision=_EXACT)
    identity = jnp.broadcast_to(jnp.eye(bases.shape[1], dtype=bases.dtype), gram.shape)
    root = jnp.linalg.cholesky(gram + ridge * identity)
    inverse = lax.linalg.triangular_solve(root, identity, left_side=True, lower=True)
    return jnp.einsum("lij,djl->dil", inverse, bases, precision=_EXACT)
