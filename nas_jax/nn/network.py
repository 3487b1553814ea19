"""The Flax module that an architecture describes.

>>> import numpy as np
>>> from nas_jax.architecture import lay_out, parse
>>> from nas_jax.nn import initial_weights
>>> architecture = parse("C8k3 M F16")
>>> weights = initial_weights(lay_out(architecture, (8, 8, 1), classes=3), seed=0)
>>> Network(architecture, classes=3).apply(weights, np.ones((5, 8, 8, 1), "float32")).shape
(5, 3)
"""

import chex
from flax import linen
from jax import Array

from nas_jax.architecture import Architecture, lay_out
from nas_jax.nn.engines import EngineName
from nas_jax.nn.forward import Training, logits
from nas_jax.nn.weights import collection_of, sample
from nas_jax.options import Precision


class Network(linen.Module):
    """Maps (batch, height, width, channels) images to logits.

    In training, pass a `Training` and make the `batch_stats` collection mutable.
    """

    architecture: Architecture
    classes: int
    engine: EngineName | None = None
    precision: Precision = "float32"
    device_axis: str | None = None
    frozen: int = 0  # the first blocks, which run as in prediction

    @linen.compact
    def __call__(self, images: Array, training: Training | None = None) -> Array:
        chex.assert_rank(images, 4)
        layout = lay_out(self.architecture, images.shape[1:], self.classes)
        variables = {
            path: self.variable(
                collection_of(weight),
                path,
                lambda weight=weight: sample(weight, self.make_rng("params")),
            )
            for path, weight in layout.weights.items()
        }
        weights = {path: variable.value for path, variable in variables.items()}
        settings = self.engine, self.precision, self.device_axis, self.frozen
        found, statistics = logits(
            self.architecture, self.classes, weights, images, training, *settings
        )
        if training:
            for path, value in statistics.items():
                variables[path].value += training.novelty * (value - variables[path].value)
        return found
