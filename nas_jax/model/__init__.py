"""The saved model, and prediction."""

from nas_jax.model.model import Model, read_weights, saved_digest
from nas_jax.model.results import Evaluation, Predictions

__all__ = ["Evaluation", "Model", "Predictions", "read_weights", "saved_digest"]
