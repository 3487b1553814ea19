"""The saved model, and prediction."""

from nas_jax.model.model import Evaluation, Model, Predictions

__all__ = ["Evaluation", "Model", "Predictions"]
