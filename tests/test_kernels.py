"""The tuned layers against `lax`, outputs and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from jax import lax

from nas_jax.architecture import edges
from nas_jax.nn import convolution, costs, pooling, tiles, transforms
from nas_jax.nn.activations import ACTIVATIONS
from nas_jax.nn.bilinear import REAL_POINTS, fourier, toom_cook
from nas_jax.nn.dropout import dropout
from nas_jax.nn.normalization import moments, normalize

pytestmark = pytest.mark.usefixtures("strict_dtypes")


def assert_same_function(ours, theirs, *arguments, tolerance=2e-5):
    def output_and_gradients(function):
        def both(*arguments):
            output, pull_back = jax.vjp(function, *arguments)
            cotangent = np.random.default_rng(1).normal(size=output.shape).astype(np.float32)
            return output, *pull_back(cotangent)

        return map(np.asarray, jax.jit(both)(*arguments))

    for found, expected in zip(
        output_and_gradients(ours), output_and_gradients(theirs), strict=True
    ):
        assert found.shape == expected.shape
        assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected) + 1e-6


def stock(stride, padding):
    order = "HWNC", "HWIO", "HWNC"
    return lambda x, w: lax.conv_general_dilated(x, w, (stride,) * 2, padding, None, None, order)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_every_bilinear_form_is_a_correlation():
    rng = np.random.default_rng(0)
    for _ in range(400):
        size, kernel, stride = rng.integers(1, [34, 10, 4])
        padding = edges(size, kernel, stride, rng.integers(4) if size >= kernel else "same")
        x, taps = rng.normal(size=size), rng.normal(size=kernel)
        expected = np.correlate(np.pad(x, padding), taps)
        forms = [fourier(size, kernel, padding, stride, len(expected))]
        forms += [
            toom_cook(size, kernel, padding, stride, tile)
            for tile in range(1, len(REAL_POINTS) - kernel + 2)
        ]
        for form in forms:
            products = (form.inputs @ x).reshape(form.points, -1) * (form.taps @ taps)[:, None]
            np.testing.assert_allclose(
                form.outputs @ products.ravel(), expected[::stride], atol=1e-7
            )


@pytest.mark.parametrize(
    ("height", "width", "inputs", "outputs", "kernel", "stride", "padding"),
    [
        (8, 8, 1, 4, 3, 1, "same"),
        (7, 10, 3, 5, 4, 2, "same"),
        (2, 3, 2, 3, 7, 1, "same"),
        (9, 14, 6, 7, 3, 1, "same"),
        (6, 11, 8, 5, 2, 1, "same"),
        (13, 13, 5, 9, 6, 1, "same"),
        (2, 1, 6, 6, 7, 1, "same"),
        (1, 3, 6, 6, 4, 1, "same"),
        (2, 2, 6, 5, 6, 2, "same"),
        (1, 1, 5, 5, 5, 1, 2),
        (100, 90, 5, 4, 8, 1, "same"),
        (10, 7, 6, 4, 3, 2, "same"),
        (10, 12, 5, 4, 5, 3, 2),
        (9, 6, 6, 4, 4, 1, 0),
        (4, 5, 6, 4, 2, 1, 3),
        (8, 5, 7, 3, 1, 2, "same"),
        (8, 5, 2, 3, 1, 1, 1),
        (8, 9, 6, 3, 3, 2, 1),
        (9, 8, 6, 3, 2, 3, 0),
        (3, 4, 6, 3, 3, 2, 0),
        (12, 11, 6, 3, 5, 2, "same"),
        (28, 28, 40, 48, 3, 1, "same"),
        (32, 20, 50, 40, 7, 1, "same"),
        (64, 70, 8, 8, 11, 1, "same"),
        (97, 85, 5, 4, 3, 1, "same"),
        (6, 130, 5, 4, 4, 2, "same"),
        (101, 9, 5, 4, 2, 3, 0),
        (90, 9, 5, 4, 9, 1, 7),
        (3, 200, 5, 4, 3, 90, "same"),
    ],
)
def test_convolution(height, width, inputs, outputs, kernel, stride, padding):
    pads = tuple(edges(size, kernel, stride, padding) for size in (height, width))
    assert_same_function(
        lambda x, w: convolution.convolve(x, w, stride, pads),
        stock(stride, "SAME" if padding == "same" else [(padding, padding)] * 2),
        normal(height, width, 2, inputs),
        normal(kernel, kernel, inputs, outputs),
    )


@pytest.mark.parametrize("seed", range(16))
def test_tiles_of_any_size_with_any_padding_in_any_pieces(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 8))
    pads = tuple(map(tuple, rng.integers(size, size=(2, 2)).tolist()))
    sides = [int(rng.integers(max(size - sum(pair), 1), 15)) for pair in pads]
    tile = tuple(rng.integers(2, costs.LONGEST_TILE - size + 2, size=2).tolist())
    monkeypatch.setattr(tiles, "PIECE_VALUES", 1)
    monkeypatch.setattr(tiles, "FEWEST_TILES", int(rng.integers(1, 20)))
    assert_same_function(
        lambda x, w: tiles.by_tiles(x, w, pads, tile),
        stock(1, pads),
        normal(*sides, 6, 5),
        normal(size, size, 5, 3),
    )


def test_transforms_a_row_at_a_time(monkeypatch):
    monkeypatch.setattr(transforms, "CACHED_VALUES", 0)
    forms = costs.best_transforms(costs.Layer(9, 14, 2, 6, 7, 5, 1, ((2, 2), (2, 2))))
    assert_same_function(
        lambda x, w: transforms.by_transforms(x, w, *forms),
        stock(1, "SAME"),
        normal(9, 14, 2, 6),
        normal(5, 5, 6, 7),
    )


@pytest.mark.parametrize(
    ("side", "width", "size", "is_tiled"),
    [(32, 32, 3, True), (150, 16, 5, True), (28, 200, 7, False), (4, 256, 3, False)],
)
def test_tiles_are_chosen_where_they_were_measured_to_win(side, width, size, is_tiled):
    layer = costs.Layer(side, side, 32, width, width, size, 1, ((size // 2,) * 2,) * 2)
    assert (costs.best_tile(layer) is not None) == is_tiled


POOLS = [
    (3, 2, 0),
    (2, 2, 0),
    (3, 2, "same"),
    (2, 2, "same"),
    (3, 1, 1),
    (1, 2, 0),
    (2, 3, 0),
    (5, 2, 2),
    (3, 2, 1),
    (2, 3, 1),
    (4, 3, "same"),
    (9, 7, 4),
]


@pytest.mark.parametrize(("kernel", "stride", "padding"), POOLS)
def test_pools_with_and_without_ties(kernel, stride, padding):
    noise = normal(9, 12, 1, 3)
    x = np.concatenate([noise, noise.round(), np.ones_like(noise), -np.abs(noise)], axis=2)
    pads = tuple(edges(size, kernel, stride, padding) for size in x.shape[:2])

    def reduced(x, start, operation):
        window, strides = (kernel, kernel, 1, 1), (stride, stride, 1, 1)
        return lax.reduce_window(x, start, operation, window, strides, (*pads, (0, 0), (0, 0)))

    assert_same_function(
        lambda x: pooling.max_pool(x, kernel, stride, pads),
        lambda x: reduced(x, -np.inf, lax.max),
        x,
    )
    assert_same_function(
        lambda x: pooling.average_pool(x, kernel, stride, pads),
        lambda x: reduced(x, 0.0, lax.add) / reduced(jnp.ones_like(x), 0.0, lax.add),
        x,
    )


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("shape", [(5, 6, 4, 3), (8, 3)])
def test_batch_norm(shape, relu):
    def theirs(x, scale, bias):
        norm = linen.BatchNorm(use_running_average=False, use_fast_variance=False)
        weights = {"params": {"scale": scale, "bias": bias}}
        y, _ = norm.apply(weights, x, mutable=["batch_stats"])
        return jax.nn.relu(y) if relu else y

    def ours(x, scale, bias):
        mean, variance = moments(x, None)
        return normalize(x, mean, scale * lax.rsqrt(variance + 1e-5), bias, relu)

    assert_same_function(
        ours,
        theirs,
        3 * normal(*shape) + 5,
        *normal(2, 3),
    )


@pytest.mark.parametrize("name", ["elu", "selu"])
def test_exponential_units(name):
    assert_same_function(
        ACTIVATIONS[name], getattr(jax.nn, name), np.linspace(-9, 9, 73, dtype="f")
    )


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.5])
def test_dropout_masks_are_independent_coin_tosses(rate):
    x, noise = np.ones((200, 500), np.float32), np.arange(200, dtype=np.uint32)
    first, second = (np.asarray(dropout(x, rate, noise, salt, 0)) for salt in (12345, 99999))
    assert first.mean() == pytest.approx(1, abs=0.01)
    gone = first == 0
    assert gone.mean() == pytest.approx(rate, abs=0.005)
    for both in gone[1:] & gone[:-1], gone[:, 1:] & gone[:, :-1], gone & (second == 0):
        assert both.mean() == pytest.approx(rate**2, abs=0.005)
