"""The saved model, and prediction."""

from nas_jax.model.model import Model, weights_file
from nas_jax.model.results import Evaluation, Predictions

__all__ = ["Evaluation", "Model", "Predictions", "weights_file"]
