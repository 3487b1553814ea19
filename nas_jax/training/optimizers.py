"""The optimisers, with PyTorch's default constants so that recipes carry over."""

import optax
from jax.typing import ArrayLike

from nas_jax.architecture.recipe import OptimizerName
from nas_jax.training.muon import muon

MOMENTUM = 0.9


def optimizer(
    name: OptimizerName, rate: ArrayLike, weight_decay: ArrayLike
) -> optax.GradientTransformation:
    """`rate` and `weight_decay` may be traced. Only AdamW keeps the decay out of the gradient."""
    if name == "muon":
        return muon(rate, weight_decay)
    direction = {
        "adam": optax.scale_by_adam(),
        "adamw": optax.scale_by_adam(),
        "adamax": optax.scale_by_adamax(),
        "rmsprop": optax.scale_by_rms(decay=0.99, eps_in_sqrt=False),
        "momentum": optax.trace(MOMENTUM),
        "nesterov": optax.trace(MOMENTUM, nesterov=True),
        "sgd": optax.identity(),
    }[name]
    decay = optax.add_decayed_weights(weight_decay)
    order = (direction, decay) if name == "adamw" else (decay, direction)
    return optax.chain(*order, optax.scale_by_learning_rate(rate))
