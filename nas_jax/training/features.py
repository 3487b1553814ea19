"""What a network's frozen layers make of images, and the rest of it, which trains on that."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from nas_jax.architecture import Architecture, Sequence, lay_out
from nas_jax.architecture.tree import first_blocks
from nas_jax.data import Dataset
from nas_jax.nn.compiling import KEPT_PROGRAMS, compiler_options
from nas_jax.nn.forward import features
from nas_jax.nn.inference import Moments
from nas_jax.options import AugmentationName
from nas_jax.training.augmentation import Changes, augment, draw_changes


class Divided(NamedTuple):
    """Both are networks in which every weight keeps its path. The prefix's head is not used."""

    prefix: Architecture
    top: Architecture

    @classmethod
    def after(cls, architecture: Architecture, blocks: int) -> "Divided":
        frozen = first_blocks(parts := architecture.body.parts, blocks)
        rest = *[Sequence(())] * len(frozen), *parts[len(frozen) :]
        return cls(Architecture(Sequence(frozen)), Architecture(Sequence(rest), architecture.head))

    def frozen_paths(self, data: Dataset) -> list[str]:
        paths = lay_out(self.prefix, data.shape, data.classes).weights
        return [path for path in paths if not path.startswith("head.")]


def prefix_features(
    prefix: Architecture,
    weights: dict[str, Array],
    data: Dataset,
    rows: np.ndarray,
    noise: np.ndarray,
    kinds: tuple[AugmentationName, ...],
) -> np.ndarray:
    """Of those images, each changed as its noise would change it in a training step."""
    changes = draw_changes(noise, kinds, data.image_size)
    return np.asarray(_program(prefix)(weights, data.scale.moments, data.images[rows], changes))


@functools.lru_cache(maxsize=KEPT_PROGRAMS)
def _program(prefix: Architecture) -> Callable[..., Array]:
    def apply(
        weights: dict[str, Array], moments: Moments, pixels: Array, changes: Changes
    ) -> Array:
        images = augment(pixels, moments, changes, prefix.working_size(pixels.shape[1:]))
        return features(prefix.body, weights, images)

    return jax.jit(apply, compiler_options=compiler_options())
