"""Flax modules built from architectures, and the kernels that they run on."""

from typing import TYPE_CHECKING, Any

from nas_jax.nn.compiling import compiler_options
from nas_jax.nn.engines import EngineName
from nas_jax.nn.forward import Training
from nas_jax.nn.inference import log_probabilities, standardize
from nas_jax.nn.temperature import probabilities_at
from nas_jax.nn.weights import Variables, flatten, initial_weights, nest
from nas_jax.options import Precision

if TYPE_CHECKING:
    from nas_jax.nn.network import Network

__all__ = [
    "EngineName",
    "Network",
    "Precision",
    "Training",
    "Variables",
    "compiler_options",
    "flatten",
    "initial_weights",
    "log_probabilities",
    "nest",
    "probabilities_at",
    "standardize",
]


def __getattr__(name: str) -> Any:
    """Prediction does not wait for Flax to be imported."""
    if name != "Network":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nas_jax.nn.network import Network

    return Network
