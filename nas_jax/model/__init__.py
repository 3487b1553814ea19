"""The saved model, and prediction."""

from nas_jax.model.model import Evaluation, Model, Predictions, weights_file

__all__ = ["Evaluation", "Model", "Predictions", "weights_file"]
