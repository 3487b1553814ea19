"""The order of a training's images, and the changes made to them."""

import jax
import numpy as np
import pytest
from PIL import Image

from nas_jax.data.dataset import class_weights
from nas_jax.training.augmentation import augment, draw_changes
from nas_jax.training.batches import Stream


def changed(image, kinds, count=600, size=None, share=1.0):
    noise = Stream(count, 0).between(0, count)[1]
    changes = draw_changes(noise, kinds, image.shape[:2], share)
    moments = np.zeros(image.shape[2], "f"), np.ones(image.shape[2], "f")
    images = np.broadcast_to(image, (count, *image.shape))
    return np.asarray(augment(images, moments, changes, size or image.shape[:2]))


def distinct(images):
    assert np.abs(images - np.round(images)).max() < 0.01
    return {np.round(image).astype(int).tobytes() for image in images}


def numbered(height, width, channels=1):
    return np.arange(1, height * width * channels + 1, dtype=np.uint16).reshape(height, width, -1)


def test_every_epoch_shows_every_image_once_and_from_alternate_sides():
    images, noise = Stream(101, seed=0).between(0, 303)
    epochs = images.reshape(3, 101)
    assert (np.sort(epochs) == np.arange(101)).all()
    assert (epochs[0] != epochs[1]).any()
    sides = np.take_along_axis(noise.reshape(3, 101) & 1, epochs.argsort(), 1)
    assert (sides[:-1] != sides[1:]).all()
    assert 30 < sides[0].sum() < 70
    later = Stream(101, seed=0).between(64, 250)
    np.testing.assert_array_equal(later, (images[64:250], noise[64:250]))


def test_balancing_raises_each_rare_class_to_half_of_the_largest():
    labels = np.repeat([0, 1, 2], [900, 500, 7])
    images, _ = Stream(len(labels), 0, class_weights(labels)[labels]).between(0, 20 * len(labels))
    shown = np.bincount(labels[images])
    np.testing.assert_allclose(shown / shown[0], [1, 500 / 900, 0.5], rtol=0.01)
    assert len(np.unique(images)) == len(labels)


@pytest.mark.parametrize(
    ("kind", "shape", "reach", "filling"),
    [("shift", (32, 16), (2, 1), "edge"), ("crop", (32, 32), (4, 4), "constant")],
)
def test_every_flip_and_offset_is_reached_and_nothing_else(kind, shape, reach, filling):
    image = numbered(*shape)
    padded = np.pad(image, [(reach[0],) * 2, (reach[1],) * 2, (0, 0)], filling)
    views = np.lib.stride_tricks.sliding_window_view(padded, image.shape).reshape(-1, *image.shape)
    expected = distinct(np.concatenate([views, views[:, :, ::-1]]))
    assert distinct(changed(image, ("flip", kind), 1500)) == expected
    assert distinct(changed(image, ())) == distinct(image[None])


def test_turns_are_by_quarters_or_for_an_oblong_by_half_and_never_mirror():
    square, oblong = numbered(7, 7, 3), numbered(6, 9, 2)
    quarters = [np.rot90(square, k) for k in range(4)]
    assert distinct(changed(square, ("turn",))) == distinct(np.stack(quarters))
    assert len(distinct(changed(square, ("turn", "flip")))) == 8
    assert distinct(changed(oblong, ("turn",))) == distinct(np.stack([oblong, oblong[::-1, ::-1]]))


def test_scaling_shows_a_part_of_half_of_the_images():
    ramp = np.broadcast_to(np.arange(40, dtype=np.float32)[None, :, None], (40, 40, 1))
    slopes = np.diff(changed(ramp, ("scale",))[:, 20, 15:25, 0])
    assert 0.4 < np.isclose(slopes, 1, atol=1e-4).all(1).mean() < 0.6
    assert 0.6 < slopes.mean(1).min() < 0.7 < 1.05 < slopes.mean(1).max() < 1.13


def test_colour_is_one_gain_and_an_offset_for_each_channel_and_a_cutout_is_one_box():
    image = numbered(10, 10, 5) / 100
    steps = changed(image, ("colour",))[:, 1:] - changed(image, ("colour",))[:, :-1]
    gains = steps.reshape(600, -1) / 0.5
    assert gains.std(1).max() < 1e-4
    assert 0.76 < gains.min() < 0.8 < 1.25 < gains.max() < 1.31
    holes = changed(image, ("cutout",))[..., 0] == 0
    assert (holes == holes.any(1)[:, None] & holes.any(2)[..., None]).all()
    assert (holes.sum((1, 2)).min(), holes.sum((1, 2)).max()) == (4, 16)


@pytest.mark.parametrize("size", [(21, 13), (8, 8), (31, 20)])
def test_training_shrinks_images_as_prediction_and_pillow_do(size):
    image = np.random.default_rng(0).random((32, 20, 1), np.float32)
    (found,) = changed(image, (), 1, size)
    pillows = Image.fromarray(image[..., 0]).resize(size[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(found[..., 0], pillows, atol=1e-5)
    np.testing.assert_allclose(found, jax.image.resize(image, (*size, 1), "linear"), atol=1e-5)


def test_small_images_are_cropped_only_if_they_may_be_shifted():
    image = numbered(32, 32)
    assert len({x.tobytes() for x in changed(image, (), 50, (21, 21), share=0.8)}) == 1
    assert np.ptp(changed(image, ("shift",), 50, (21, 21), share=0.8), (1, 2)).max() < 0.82 * 1024
