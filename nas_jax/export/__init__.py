"""Forms of a network that run without JAX."""

from nas_jax.export.torch_twin import torch_source, torch_weights

__all__ = ["torch_source", "torch_weights"]
