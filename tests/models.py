"""Models with drawn weights, which need no training."""

import numpy as np

from nas_jax import Model
from nas_jax.architecture import lay_out, named_network, parse
from nas_jax.data import PixelScale
from nas_jax.nn import flatten, initial_weights

AWKWARD_NAMES = '"""\nraise SystemExit #', "<script>alert(1)</script>", "=1+1\r=2", "-1", "$é_{$\\"


def drawn_model(architecture, shape=(13, 12, 3), dtype="uint8", peak=255.0, lowest=0.0):
    if isinstance(architecture, str):
        architecture = named_network(architecture) or parse(architecture)
    rng = np.random.default_rng(0)
    weights = flatten(initial_weights(lay_out(architecture, shape, len(AWKWARD_NAMES)), 0))
    for name, array in weights.items():
        if not name.endswith("kernel"):
            shift = 2 if name.endswith("variance") else 0  # which keeps deep networks unsure
            weights[name] = array + shift + rng.uniform(-0.2, 0.2, array.shape).astype(np.float32)
    moments = (tuple(x * peak * (1 + 0.1 * i) for i in range(shape[2])) for x in (0.4, 0.25))
    scale = PixelScale(dtype, peak, peak, *moments, lowest)
    return Model(architecture, weights, shape, True, scale, AWKWARD_NAMES, np.zeros(0, "<u8"), 0.7)
