import dataclasses
import logging

import chex
import jax
import numpy as np
import optax
import pytest

from nas_jax.architecture import Recipe, parse
from nas_jax.nn import Network, Training, log_probabilities, standardize
from nas_jax.training import Agent, Trainer, make_resident
from nas_jax.training.optimizers import optimizer
from nas_jax.training.schedules import learning_rates

# Smooth, so that rounding cannot flip a ReLU and part two trainings that should agree.
SMOOTH = parse("conv(6) norm tanh Ak2 D0.2 conv(8) norm gelu dense(16) norm tanh")
BUSY = {
    "optimizer": "momentum",
    "dropout": 0.1,
    "augmentation": ("flip", "shift"),
    "batch_size": 16,
}


def trained(data, agents, steps, architecture=SMOOTH, **options):
    trainer = Trainer(architecture, agents, data, data.train, **options)
    carry_on(trainer, steps, steps)
    return trainer


def carry_on(trainer, until, total, at_once=32):
    while trainer.step < until:
        trainer.advance(np.arange(trainer.step, min(trainer.step + at_once, until)), total)


def accuracy(architecture, variables, data):
    scores = log_probabilities(
        architecture, variables, data.scale.moments, data.images, data.validation
    )
    return np.mean(scores.argmax(1) == data.labels[data.validation])


@pytest.mark.parametrize("devices", [2, 4])
def test_pmap_equals_one_device(digits, devices):
    agents, architecture = (
        [Agent(Recipe(learning_rate=0.05, **BUSY), seed=1)],
        parse("C6k3 M C8k3 F16"),
    )
    alone, shared = (trained(digits, agents, 4, architecture, devices=n) for n in (1, devices))
    chex.assert_trees_all_close(shared.variables(), alone.variables(), atol=2e-5)


@pytest.mark.parametrize(("devices", "count"), [(4, 1), (2, 2)])
def test_large_weights_are_averaged_as_small_ones_are(digits, devices, count):
    # A convolution's kernel that goes alone, and a dense layer's that is made from all examples.
    architecture = parse("conv(128) tanh Ak4s4 conv(128) tanh dense(300) tanh")
    agents = [Agent(Recipe("sgd", 0.1, 16), seed) for seed in range(count)]
    alone, shared = (trained(digits, agents, 3, architecture, devices=n) for n in (1, devices))
    chex.assert_trees_all_close(shared.snapshot(), alone.snapshot(), atol=2e-5)


@pytest.mark.parametrize("devices", [1, 2])
def test_vmapped_agents_equal_training_them_one_by_one(digits, devices):
    agents = [
        Agent(Recipe(learning_rate=rate, weight_decay=decay, schedule=schedule, **BUSY), seed)
        for seed, (rate, decay, schedule) in enumerate(
            [(0.01, 0.0, "cosine"), (0.03, 0.01, "constant"), (0.1, 0.0, "step")]
        )
    ]
    together = trained(digits, agents, 10, devices=devices)
    for index, agent in enumerate(agents):
        alone = trained(digits, [agent], 10)
        chex.assert_trees_all_close(together.variables(index), alone.variables(), atol=5e-5)
    heads = [together.variables(index)["params"]["head.kernel"] for index in (0, 1)]
    assert np.abs(heads[0] - heads[1]).max() > 0.1


@pytest.mark.parametrize(("devices", "count"), [(1, 1), (2, 2)])
def test_resident_images_give_the_same_training_an_epoch_a_call(
    digits, monkeypatch, devices, count
):
    agents = [Agent(Recipe(**BUSY | {"batch_size": 4}), seed) for seed in range(count)]
    assert make_resident(digits, devices) is None
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        resident = make_resident(digits, devices)
        patch.setattr("nas_jax.training.trainer.RESIDENT_BYTES", 1000)
        assert make_resident(digits, devices) is None
    assert len(resident.devices()) == devices
    sent, kept = (
        trained(digits, agents, 40, devices=devices, resident=x) for x in (None, resident)
    )
    chex.assert_trees_all_close(kept.snapshot(), sent.snapshot(), atol=1e-4)
    assert sent.steps_per_call < kept.steps_per_call == -(-len(digits.train) // 4)


def test_tiled_layers_train_alike_on_two_devices_and_in_a_group(digits, monkeypatch):
    agents = [Agent(Recipe("momentum", 0.02, 16), seed) for seed in range(2)]
    expected = trained(digits, agents[1:], 5, parse("C6k3 conv(7) norm tanh G")).variables()
    monkeypatch.setattr("nas_jax.nn.costs.best_tile", lambda _: (3, 4))
    first, second = (
        trained(digits, agents, 5, parse("C6k3 conv(7) norm tanh G"), devices=2) for _ in range(2)
    )
    chex.assert_trees_all_close(first.variables(1), expected, atol=2e-5)
    chex.assert_trees_all_equal(first.snapshot(), second.snapshot())


@pytest.mark.parametrize("devices", [1, 2])
def test_ten_rates_and_lengths_compile_once(digits, devices, caplog):
    architecture = parse(f"F{5 + devices}")
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for number in range(1, 11):
            recipe = Recipe(
                learning_rate=number / 1000, weight_decay=number / 99, dropout=number / 20
            )
            trained(digits, [Agent(recipe, number)], 7 * number, architecture, devices=devices)
    compiled = [line for line in caplog.messages if line.startswith("Finished XLA compilation")]
    assert len([line for line in compiled if "_factor" not in line]) == 1, compiled


def test_a_snapshot_carries_on_exactly_however_steps_are_grouped(digits):
    agents = [Agent(Recipe(**BUSY | {"optimizer": "adam"}), seed=3)]
    unbroken, first, second = (Trainer(SMOOTH, agents, digits, digits.train) for _ in range(3))
    carry_on(unbroken, 90, 90)
    carry_on(first, 41, 90, at_once=5)
    second.restore(first.snapshot(), first.step)
    carry_on(second, 90, 90)
    chex.assert_trees_all_equal(second.snapshot(), unbroken.snapshot())


@pytest.mark.parametrize("schedule", ["cosine", "constant"])
def test_running_statistics_keep_up_in_50_steps(digits, schedule):
    architecture = parse("C16k3 M C32k3 F32")
    variables = trained(
        digits, [Agent(Recipe("adam", 3e-3, schedule=schedule), 0)], 50, architecture
    ).variables()
    images = standardize(digits.images[digits.validation], digits.scale.moments)
    training = Training(np.zeros(len(images), np.uint32))
    logits, _ = Network(architecture, 10).apply(
        variables, images, training, mutable=["batch_stats"]
    )
    in_training_mode = np.mean(np.asarray(logits).argmax(1) == digits.labels[digits.validation])
    assert in_training_mode > 0.85
    assert accuracy(architecture, variables, digits) == pytest.approx(in_training_mode, abs=0.05)


@pytest.mark.parametrize(("engine", "units"), [("tuned", 32), ("stock", 33), ("unrolled", 34)])
def test_bfloat16_learns_and_keeps_float32_weights(digits, monkeypatch, engine, units):
    monkeypatch.setattr("nas_jax.nn.forward.best_engine", lambda: engine)
    architecture = parse(f"C8k3 Mk2 D0.1 C16k3 Ak2 F{units}")  # so that each is compiled afresh
    agents = [Agent(Recipe(learning_rate=0.01, dropout=0.1), 0)]
    variables = trained(digits, agents, 100, architecture, precision="bfloat16").variables()
    assert {leaf.dtype.name for leaf in jax.tree.leaves(variables)} == {"float32"}
    assert accuracy(architecture, variables, digits) > 0.9


def test_a_set_smaller_than_one_batch_is_learnt(digits):
    few, architecture = digits.train[:10], parse("F32")
    data = dataclasses.replace(digits, train=few, validation=few)
    variables = trained(data, [Agent(Recipe(learning_rate=0.01), 0)], 40, architecture).variables()
    assert accuracy(architecture, variables, data) == 1


def test_the_first_step_of_a_warm_up_is_that_of_a_lower_rate(digits):
    recipes = Recipe("sgd", 0.4, warmup_steps=4), Recipe("sgd", 0.1)
    chex.assert_trees_all_close(*(trained(digits, [Agent(r, 0)], 1).variables() for r in recipes))


def test_warm_restarts_match_the_published_table():
    table = {
        0: 0.1,
        10: 0.1,
        30: 0.1,
        70: 0.1,
        150: 0.1,
        310: 0.1,
        2.5: 0.0853553,
        5: 0.05,
        20: 0.05,
    }
    table |= {230: 0.05, 9: 0.00244717, 29: 0.000615583, 100: 0.0691342, 300: 0.000960736}
    table |= {309: 9.63798e-6, 500: 0.0354858}
    steps = 390 * np.array(list(table))
    rates = learning_rates(Recipe(learning_rate=0.1, schedule="sgdr"), steps, 390 * 630, 390)
    np.testing.assert_allclose(rates, list(table.values()), atol=1e-7)


@pytest.mark.parametrize(("first", "growth"), [(1, 2), (5, 1), (2, 3)])
def test_warm_restarts_equal_optaxs_at_every_step(first, growth):
    lengths = [7 * first * growth**cycle for cycle in range(4)]
    cycles = [
        {"init_value": 1, "peak_value": 1, "warmup_steps": 0, "decay_steps": n} for n in lengths
    ]
    steps = np.arange(sum(lengths))
    recipe = Recipe(learning_rate=1, schedule="sgdr", first_cycle=first, cycle_growth=growth)
    expected = optax.sgdr_schedule(cycles)(steps)
    np.testing.assert_allclose(learning_rates(recipe, steps, len(steps), 7), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("cosine", [1, 0.503142, 0.5, 0.148675, 0.146447]),
        ("step", [1, 1, 0.1, 0.1, 0.01]),
        ("constant", [1] * 5),
    ],
)
def test_other_schedules(schedule, expected):
    rates = learning_rates(
        Recipe(learning_rate=1, schedule=schedule), np.array([0, 249, 250, 374, 375]), 500, 1
    )
    np.testing.assert_allclose(rates, expected, atol=1e-6)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [
        ("adam", "Adam", {}),
        ("adamw", "AdamW", {}),
        ("adamax", "Adamax", {}),
        ("rmsprop", "RMSprop", {}),
        ("momentum", "SGD", {"momentum": 0.9}),
        ("nesterov", "SGD", {"momentum": 0.9, "nesterov": True}),
        ("sgd", "SGD", {}),
    ],
)
def test_optimisers_equal_pytorchs(name, theirs, options):
    torch = pytest.importorskip("torch")
    weights, *gradients = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)
    parameter = torch.tensor(weights, requires_grad=True)
    reference = getattr(torch.optim, theirs)([parameter], lr=0.01, weight_decay=0.1, **options)
    rule = optimizer(name, 0.01, 0.1)
    state = jax.tree.map(np.zeros_like, rule.init(weights))  # as the trainer starts it
    for gradient in gradients:
        updates, state = rule.update(gradient, state, weights)
        weights, parameter.grad = weights + updates, torch.tensor(gradient)
        reference.step()
    np.testing.assert_allclose(weights, parameter.detach(), atol=1e-5)
