"""Muon, label smoothing, the two patterned initialisers, and scores by class."""

import dataclasses

import chex
import numpy as np
import optax
import pytest
from scipy.special import log_softmax
from sklearn.metrics import balanced_accuracy_score, log_loss

from nas_jax import InputError
from nas_jax.architecture import Recipe, lay_out, parse
from nas_jax.nn import Network, flatten, initial_weights, standardize
from nas_jax.training import Agent, Trainer, metrics, muon
from tests.test_training import accuracy, trained

WHITENED = parse("conv(8,kernel=2,padding=0,init=whitening) relu conv(16,init=identity) norm relu")


@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (1, 1, 4, 24), (2, 2, 1, 4)])
def test_muon_steps_along_optaxs_direction_and_keeps_the_norm(shape):
    rng = np.random.default_rng(0)
    filters, gradient = rng.standard_normal((2, *shape), np.float32)
    axes = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
    theirs = optax.contrib.scale_by_muon(ns_steps=3, weight_dimension_numbers=axes)
    direction = np.asarray(theirs.update(gradient, theirs.init(filters))[0])
    norm, rank = np.linalg.norm(filters), min(filters.size // shape[-1], shape[-1])
    expected = filters - 0.01 * muon.FILTER_RATE * norm / rank**0.5 * direction
    params, ours = {"kernel": filters, "bias": np.ones(3, "f")}, muon.muon(0.01, 0.5)
    updates, _ = ours.update(
        {"kernel": gradient, "bias": np.ones(3, "f")}, ours.init(params), params
    )
    found = optax.apply_updates(params, updates)
    np.testing.assert_allclose(
        found["kernel"], expected * norm / np.linalg.norm(expected), atol=1e-4
    )
    np.testing.assert_allclose(found["bias"], 1 - 0.01 * (1 + 0.5), rtol=1e-5)  # as AdamW


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_whitening_stem_decorrelates_the_patches_and_is_never_trained(digits, optimizer):
    agents = [Agent(Recipe(optimizer, 0.008, weight_decay=0.1), 0)]
    before, after = (trained(digits, agents, steps, WHITENED).variables() for steps in (0, 60))
    stem = before["params"]["body.0.kernel"]
    np.testing.assert_array_equal(after["params"]["body.0.kernel"], stem)
    assert accuracy(WHITENED, after, digits) > 0.93

    images = np.asarray(standardize(digits.images[digits.train], digits.scale.moments))[..., 0]
    patches = np.lib.stride_tricks.sliding_window_view(images, (2, 2), (1, 2)).reshape(-1, 4)
    outputs = patches @ stem.reshape(4, 8)
    np.testing.assert_allclose(outputs[:, ::2], -outputs[:, 1::2])
    np.testing.assert_allclose(
        outputs[:, ::2].T @ outputs[:, ::2] / len(outputs), np.eye(4), atol=0.08
    )


def test_muon_trains_alike_alone_among_agents_and_over_devices(digits):
    agents = [Agent(Recipe("muon", rate, 16, augmentation=("turn",)), 1) for rate in (0.004, 0.01)]
    alone = trained(digits, agents[1:], 3, WHITENED).variables()
    chex.assert_trees_all_close(trained(digits, agents, 3, WHITENED).variables(1), alone, atol=2e-4)
    shared = trained(digits, agents[1:], 3, WHITENED, devices=2).variables()
    chex.assert_trees_all_close(shared, alone, atol=2e-4)


def test_an_identity_convolution_starts_by_passing_its_input_on():
    images = np.random.default_rng(0).random((2, 5, 5, 3), np.float32)
    kernel = flatten(initial_weights(lay_out(parse("conv(5,init=identity)"), (5, 5, 3), 2), 0))
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    outputs = np.einsum("bhwcij,ijco->bhwo", patches, kernel["body.0.kernel"])
    np.testing.assert_allclose(outputs[..., :3], images)
    assert outputs[..., 3:].std() > 0.05


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("C4k3 conv(8,init=whitening)", "must come first"),
        ("conv(8,kernel=33,init=whitening)", "at most 1024 values"),
        ("dense(8,init=identity)", "init must be one of xavier, he, he_out, normal"),
    ],
)
def test_misplaced_layers_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        lay_out(parse(text), (8, 8, 1), 3)


def test_label_smoothing_gives_the_loss_by_its_definition(digits):
    architecture, rows = parse("dense(8) tanh"), digits.train[:32]
    trainer = Trainer(
        architecture, [Agent(Recipe(batch_size=32, label_smoothing=0.3), 0)], digits, rows
    )
    images = standardize(digits.images[rows], digits.scale.moments)
    scores = log_softmax(Network(architecture, 10).apply(trainer.variables(), images), 1)
    expected = -0.7 * scores[np.arange(32), digits.labels[rows]].mean() - 0.3 * scores.mean()
    assert trainer.advance(np.arange(1), 10)[0] == pytest.approx(expected, rel=1e-5)


def test_a_training_starts_from_given_weights(digits):
    first = trained(digits, [Agent(Recipe("muon", 0.008), 0)], 5, WHITENED).variables()
    second = trained(digits, [Agent(Recipe(), 7, flatten(first))], 0, WHITENED).variables()
    chex.assert_trees_all_equal(second, first)


def test_scores_by_class_agree_with_scikit_learn_and_a_sample_stands_for_the_whole(digits):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, len(digits.labels), p=[0.7, 0.27, 0.03])
    data = dataclasses.replace(digits, labels=labels, class_names=("a", "b", "c"))
    rows, logits = data.train, rng.standard_normal((len(labels), 3)) + 1.5 * np.eye(3)[labels]
    scores = log_softmax(logits, 1)
    found = metrics.Metrics(scores[rows], data, rows, rows)
    assert found.loss == pytest.approx(log_loss(labels[rows], np.exp(scores[rows])))
    guesses = scores[rows].argmax(1)
    assert found.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels[rows], guesses))
    softer = metrics.Metrics(log_softmax(logits / 2, 1)[rows], data, rows, rows)
    assert softer.balanced_loss() == pytest.approx(found.balanced_loss())

    few = metrics.sample(data, rows, 150)
    assert (len(few), (labels[few] == 2).sum()) == (150, (labels[rows] == 2).sum())
    blind = log_softmax(np.broadcast_to([1.0, 0, 0], (150, 3)), 1)
    majority = metrics.Metrics(blind, data, few, rows)
    assert majority.accuracy == pytest.approx((labels[rows] == 0).mean())
    assert (majority.balanced_accuracy, majority.ignored_classes, found.ignored_classes) == (
        pytest.approx(1 / 3),
        2,
        0,
    )
