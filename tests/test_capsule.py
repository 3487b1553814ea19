"""The capsule head against its worked example and least squares, and CapProNet's recipe."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nas_jax
from nas_jax import InputError
from nas_jax.architecture import Capsule, Recipe, lay_out, parse, to_text
from nas_jax.nn import Network, Training, initial_weights
from nas_jax.nn.capsule import capsule_lengths
from nas_jax.runs.folder import Folder
from nas_jax.runs.messages import Fit
from nas_jax.training.schedules import learning_rates
from tests import instant_pool

# (features, dimension, classes), from each class's two columns.
BASES = np.array([[[1, 0, 0], [1, 1, 0]], [[1, 0, 0], [0, 0, 2]]], float).T
X = np.array([[3.0, 4, 12]])


@pytest.fixture
def _float64():
    with jax.enable_x64():
        yield


@pytest.mark.usefixtures("_float64")
def test_the_worked_example():
    lengths = capsule_lengths(X, BASES, ridge=0)
    loss = optax.softmax_cross_entropy_with_integer_labels(lengths, np.array([0]))
    np.testing.assert_allclose([*lengths[0], *loss], [5, 12.369317, 7.369947], atol=1e-6)
    assert capsule_lengths(X, BASES)[0, 0] == pytest.approx(4.999830, abs=1e-6)
    gradient = jax.grad(lambda bases: capsule_lengths(X, bases, ridge=0)[0, 0])(BASES)
    np.testing.assert_allclose(gradient[..., 0], [[0, 0], [0, 0], [-2.4, 9.6]], atol=1e-6)


@pytest.mark.usefixtures("_float64")
@pytest.mark.parametrize("dimension", [1, 2, 8])
def test_lengths_are_of_least_squares_projections_whatever_the_basis(dimension):
    rng = np.random.default_rng(dimension)
    x, bases = rng.normal(size=(6, 12)), rng.normal(size=(12, dimension, 5))
    expected = [
        np.linalg.norm(w @ np.linalg.lstsq(w, x.T)[0], axis=0) for w in bases.transpose(2, 0, 1)
    ]
    mixed = np.einsum("dil,lij->djl", bases, rng.normal(size=(5, dimension, dimension)))
    for same in bases, mixed:
        np.testing.assert_allclose(capsule_lengths(x, same, ridge=0).T, expected, rtol=1e-6)
    assert (np.asarray(capsule_lengths(x, bases)) <= np.linalg.norm(x, axis=1)[:, None]).all()


@pytest.mark.parametrize("text", ["C6k3 G", "F5", ""])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_black_images_and_zero_features_give_finite_gradients(text, precision):
    architecture = parse(f"{text} capsule")
    weights = initial_weights(lay_out(architecture, (4, 4, 1), 3), 0)

    def loss(params):
        logits, _ = Network(architecture, 3, precision=precision).apply(
            weights | {"params": params},
            jnp.zeros((2, 4, 4, 1)),
            Training(np.zeros(2, np.uint32)),
            mutable=["batch_stats"],
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, np.arange(2)).mean()

    value, gradients = jax.jit(jax.value_and_grad(loss))(weights["params"])
    assert value == pytest.approx(np.log(3))
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())


def test_the_head_stays_in_float32_under_bfloat16():
    architecture = parse("capsule(8)")
    weights = initial_weights(lay_out(architecture, (3, 3, 1), 5), 0)
    images = np.random.default_rng(0).integers(9, size=(4, 3, 3, 1)).astype(np.float32)
    exact, coarse = (
        Network(architecture, 5, precision=p).apply(weights, images)
        for p in ("float32", "bfloat16")
    )
    np.testing.assert_allclose(coarse, exact, rtol=1e-6)


def test_its_text_and_first_weights():
    assert to_text(parse("G capsule(dimension=2)")) == "G capsule(dimension=2)"
    assert parse("G capsule").head == parse("G capsule(4)").head == Capsule(4)
    (bases,) = initial_weights(lay_out(parse("capsule(2)"), (8, 8, 1), 100), 0)["params"].values()
    assert (bases.size, bases.min(), bases.max()) == pytest.approx((12800, -1 / 8, 1 / 8), abs=1e-3)
    with pytest.raises(InputError, match="must come last"):
        parse("capsule F8")


@pytest.mark.full
@pytest.mark.parametrize(("first", "growth"), [(10, 2), (1, 2), (50, 1)])
def test_every_steps_rate_equals_pytorchs(first, growth):
    torch = pytest.importorskip("torch")
    optimizer, per_epoch = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1), 39
    theirs = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(
        optimizer, first * per_epoch, growth
    )
    steps, expected = np.arange(630 * per_epoch), []
    for _ in steps:
        expected += theirs.get_last_lr()
        optimizer.step()
        theirs.step()
    recipe = Recipe(learning_rate=0.1, schedule="sgdr", first_cycle=first, cycle_growth=growth)
    np.testing.assert_allclose(
        learning_rates(recipe, steps, len(steps), per_epoch), expected, atol=2e-8
    )


@pytest.mark.parametrize(
    ("options", "epochs", "decay"),
    [({"arch": "resnet8"}, 310, 1e-4), ({"arch": "wrn10_1", "schedule": "step"}, 500, 5e-4)],
)
def test_the_paper_preset_of_train(monkeypatch, tmp_path, options, epochs, decay):
    world, said = instant_pool.install(monkeypatch), []
    outcome = nas_jax.train(workdir=tmp_path, preset="paper", progress=said.append, **options)
    schedule = options.get("schedule", "sgdr")
    assert outcome.recipe == Recipe(
        "nesterov", 0.1, 128, decay, 0, schedule, 0, 10, 2, ("crop", "flip")
    )
    assert world.jobs[0].trials[0].steps == np.ceil(epochs * 1151 / 128)
    assert not any("Warning" in line for line in said)


@pytest.mark.parametrize(
    ("epochs", "ends"),
    [(300, "150 and 310"), (311, "310 and 630"), (4, "10"), (10, None), (630, None)],
)
def test_a_length_that_ends_in_mid_cycle_is_named_and_still_trains(
    monkeypatch, tmp_path, epochs, ends
):
    instant_pool.install(monkeypatch)
    said = []
    outcome = nas_jax.train(
        workdir=tmp_path, arch="F8", schedule="sgdr", epochs=epochs, progress=said.append
    )
    assert [line.rpartition(": ")[2] for line in said if "mid-cycle" in line] == [ends] * bool(ends)
    assert outcome.steps == np.ceil(epochs * 1151 / 64)


def test_a_search_and_its_winner_take_either_head(monkeypatch, tmp_path):
    world = instant_pool.install(monkeypatch)
    nas_jax.search(
        workdir=tmp_path / "a", max_trials=5, head="capsule", capsule_dim=2, progress=None
    )
    trials = [trial for job in world.jobs if isinstance(job, Fit) for trial in job.trials]
    assert {trial.candidate.architecture.head for trial in trials} == {Capsule(2)}
    for head, text in (None, "capsule(dimension=2)"), ("linear", "O"):
        again = nas_jax.train(workdir=tmp_path / str(head), from_run=tmp_path / "a", head=head)
        assert again.architecture.endswith(f" {text}")
    with pytest.raises(InputError, match="does not go with head=linear"):
        nas_jax.train(workdir=tmp_path / "b", arch="F8", head="linear", capsule_dim=2)


def test_a_long_training_on_two_devices_extends_to_the_same_weights_and_curves(tmp_path):
    arch = "C8k3 " + "add[ | C8k3 D0.1] relu " * 4 + "Ak2"
    options = {"arch": arch, "head": "capsule", "preset": "paper", "devices": 2, "first_cycle": 1}
    whole = nas_jax.train(workdir=tmp_path / "whole", epochs=31, augmentation="crop", **options)
    for epochs in 15, 31:
        parts = nas_jax.train(
            workdir=tmp_path / "parts", epochs=epochs, augmentation="crop", **options
        )
    assert parts.weights_digest == whole.weights_digest
    assert nas_jax.evaluate(tmp_path / "parts").accuracy == parts.test_accuracy > 0.9
    ours, theirs = (Folder(tmp_path / x).curves.read() for x in ("parts", "whole"))
    # The shorter training has its points closer together.
    assert [x.step for x in ours] == sorted({*range(18, 135, 18), 135, *(x.step for x in theirs)})
    assert [point for point in ours if point in theirs] == theirs
