"""Random changes to images. They are drawn as numbers, so one program serves every recipe."""

import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nas_jax.nn import standardize
from nas_jax.nn.dropout import scramble
from nas_jax.nn.inference import Moments
from nas_jax.nn.products import apart
from nas_jax.options import AugmentationName

GENTLE = "flip", "shift", "crop"
REACHES = {"shift": 1 / 16, "crop": 1 / 8}  # of a side
LEAST_VIEW, MOST_VIEW, MOST_STRETCH = 0.65, 1.05, 1.15  # of a side, under `scale`
SCALED_SHARE = 0.5
MOST_GAIN, MOST_LIGHT, MOST_TINT = 1.3, 0.3, 0.1  # the last two in deviations of the pixels
HOLE = 0.4  # of a side


class Changes(NamedTuple):
    """For each image. A last axis of two is for its height and its width."""

    view: Any  # the share of each side that is shown; negative for a mirror image
    offset: Any  # of the view's centre, in pixels
    is_padded: Any  # with black; else the edge is repeated
    is_transposed: Any
    gain: Any
    light: Any  # added to the channels, three at a time
    hole: Any  # its centre, in shares of the sides


def draw_changes(
    noise: np.ndarray,
    kinds: tuple[AugmentationName, ...],
    size: tuple[int, int],
    share: float = 1.0,
) -> Changes:
    """All of an image's changes come from its own uint32 of `noise`.

    If it may be shifted, only `share` of each side is shown, so that small images shrink less.
    """
    salts, sides = itertools.count(1), np.array(size)

    def uniform(low: Any, high: Any, count: int = 1) -> np.ndarray:
        salt = np.array([next(salts) * 0x9E3779B1 % 2**32 for _ in range(count)], np.uint32)
        drawn: np.ndarray = low + (high - low) * (scramble(noise[..., None] + salt) / 2**32)
        return drawn

    def each(value: float, count: int = 1) -> np.ndarray:
        return np.full((*noise.shape, count), value, float)

    view, is_transposed = each(1, 2), each(0)
    gain, light, hole = each(1), each(0, 3), each(-1, 2)
    if "scale" in kinds:  # only of some, since interpolation blurs and the test images are sharp
        stretch = MOST_STRETCH ** (uniform(-0.5, 0.5) * np.array([1, -1]))
        view = np.where(uniform(0, 1) < SCALED_SHARE, uniform(LEAST_VIEW, MOST_VIEW) * stretch, 1)
    view *= share if "shift" in kinds else 1
    offset = uniform(-0.5, 0.5, 2) * sides * (1 - view)
    for kind, part in REACHES.items():
        if kind in kinds:
            reach = np.maximum((part * sides).round(), 1)
            offset += np.floor(uniform(-reach, reach + 1, 2))
    if "flip" in kinds:
        view[..., 1] *= np.where(noise & 1, -1, 1)
    if "turn" in kinds:  # an oblong can only be turned by half
        view *= np.where(uniform(0, 1) < 0.5, -1, 1)
        is_transposed = (uniform(0, 1) < 0.5) & (size[0] == size[1])
        view[..., :1] *= np.where(is_transposed, -1, 1)
    if "colour" in kinds:
        gain = MOST_GAIN ** uniform(-1, 1)
        light = uniform(-MOST_LIGHT, MOST_LIGHT) + uniform(-MOST_TINT, MOST_TINT, 3)
    if "cutout" in kinds:
        hole = uniform(0, 1, 2)
    fields = view, offset, each("crop" in kinds), is_transposed, gain, light, hole
    return Changes(*(field.astype(np.float32) for field in fields))


def augment(pixels: Array, moments: Moments, changes: Changes, size: tuple[int, int]) -> Array:
    """The changed images, standardised and scaled to `size` as a `Resize` would."""
    count, height, width, channels = pixels.shape
    down = _sampling(changes, 0, height, size[0])
    across = _sampling(changes, 1, width, size[1])
    # Two plain products for each image, with its height and width swapped between them.
    rows = down @ pixels.astype(np.float32).reshape(count, height, -1)
    columns = apart(rows.reshape(count, size[0], width, channels).swapaxes(1, 2))
    swapped = (across @ columns.reshape(count, width, -1)).reshape(count, *size[::-1], channels)
    images = swapped.swapaxes(1, 2)
    if size[0] == size[1]:
        images = jnp.where(changes.is_transposed.reshape(-1, 1, 1, 1) > 0, swapped, images)

    light = changes.light[:, np.arange(channels) % 3].reshape(count, 1, 1, channels)
    images = standardize(images, moments) * changes.gain.reshape(-1, 1, 1, 1) + light
    in_rows, in_columns = (
        abs(_centres(side) - changes.hole[:, axis, None]) < HOLE / 2
        for axis, side in enumerate(size)
    )
    is_hidden = in_rows[:, :, None, None] & in_columns[:, None, :, None]
    return apart(jnp.where(is_hidden, 0, images))


def _sampling(changes: Changes, axis: int, side: int, length: int) -> Array:
    """For each image, a (length, side) matrix that interpolates along one axis."""
    view, offset = changes.view[:, axis, None], changes.offset[:, axis, None]
    places = side * (0.5 + view * (_centres(length) - 0.5)) + offset
    reach = jnp.maximum(abs(view) * side / length, 1)[..., None]
    pixels = (np.arange(side, dtype=np.float32) + 0.5).reshape(1, 1, -1)
    weights = jnp.maximum(1 - abs(places.clip(0.5, side - 0.5)[..., None] - pixels) / reach, 0)
    is_black = (changes.is_padded > 0) & (abs(places - side / 2) > side / 2)
    return apart(jnp.where(is_black[..., None], 0, weights / weights.sum(-1, keepdims=True)))


def _centres(length: int) -> np.ndarray:
    return (np.arange(length, dtype=np.float32)[None] + 0.5) / length
