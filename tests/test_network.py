"""Whole networks: the engines against each other and against the PyTorch twin.

Gradients are compared in float64, since in float32 one ReLU may change sides.
"""

import ast

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

from nas_jax.architecture import Architecture, Capsule, lay_out, named, parse, to_text
from nas_jax.export import torch_source, torch_weights
from nas_jax.nn import Network, Training, flatten, initial_weights, log_probabilities
from tests.networks import WHOLE_VOCABULARY

pytestmark = pytest.mark.usefixtures("strict_dtypes")

SHAPE, CLASSES, BATCH = (11, 14, 2), 3, 4
NOISE = np.arange(BATCH, dtype=np.uint32)
rng = np.random.default_rng(0)
IMAGES = rng.normal(size=(BATCH, *SHAPE))
COTANGENT = rng.normal(size=(BATCH, CLASSES))
# Narrow, but deep enough that their blocks are scanned.
BACKBONES = [
    to_text(Architecture(network.body, Capsule(2)))
    for network in (
        named.cifar_resnet(32, 6),
        named.preact_resnet(47, 2),
        named.wide_resnet(28, 1),
        named.densenet(16, 3),
    )
]


def some_weights(architecture, dtype=np.float64):
    """Off their starting values, so that no bias or statistic goes unnoticed."""
    rng = np.random.default_rng(1)
    weights = initial_weights(lay_out(architecture, SHAPE, CLASSES), seed=0)
    return jax.tree.map(lambda w: (w + rng.uniform(-0.1, 0.1, w.shape)).astype(dtype), weights)


def training_pass(architecture, engine, weights, images):
    """The logits, the weights' gradients with the new statistics, and the images' gradient."""

    def forward(params, images):
        return Network(architecture, CLASSES, engine).apply(
            weights | {"params": params}, images, Training(NOISE), mutable=["batch_stats"]
        )

    @jax.jit
    def both(params, images):
        logits, pull_back, statistics = jax.vjp(forward, params, images, has_aux=True)
        to_params, to_images = pull_back(COTANGENT)
        return logits, to_params | statistics["batch_stats"], to_images

    with jax.enable_x64():
        return jax.tree.map(np.asarray, both(weights["params"], images))


def assert_all_close(found, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-7), found, expected
    )


@pytest.mark.parametrize("engine", ["tuned", "unrolled"])
@pytest.mark.parametrize("text", WHOLE_VOCABULARY)
def test_the_engines_agree(text, engine):
    architecture = parse(text)
    weights = some_weights(architecture)
    assert_all_close(*(training_pass(architecture, e, weights, IMAGES) for e in (engine, "stock")))

    single = some_weights(architecture, np.float32), IMAGES.astype(np.float32)
    tuned, stock = (
        jax.jit(Network(architecture, CLASSES, e).apply)(*single) for e in (engine, "stock")
    )
    np.testing.assert_allclose(tuned, stock, atol=1e-4)


@pytest.mark.parametrize("between", ["norm relu", "norm", "norm tanh", "elu", "norm gelu"])
def test_pooling_first_changes_nothing(between):
    # An empty sequence keeps the pool in its place, and the weights under their paths.
    first, last = (parse(f"conv(6) {between} {rest}") for rest in ("M []", "[] M"))
    weights = some_weights(first)
    if "norm" in between:
        weights["params"]["body.1.scale"] *= [1, -1, 1, -1, -1, 1]
    assert_all_close(*(training_pass(x, "tuned", weights, IMAGES) for x in (first, last)))


def test_every_product_of_a_cpu_step_has_the_quick_form():
    architecture = parse("C24k3 C32k3 A C48k5 C40k3s2 C16k1 F20")
    weights = initial_weights(lay_out(architecture, (24, 24, 3), CLASSES), 0)

    def loss(weights, images):
        return Network(architecture, CLASSES, "tuned").apply(weights, images).sum()

    def products(jaxpr):
        for equation in jaxpr.eqns:
            yield from [equation] * (equation.primitive.name == "dot_general")
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from products(inner)

    found = list(products(jax.make_jaxpr(jax.grad(loss))(weights, np.ones((64, 24, 24, 3), "f"))))
    assert len(found) > 30
    for product in found:
        contracted = product.params["dimension_numbers"][0][0]
        assert contracted in ((), (product.invars[0].aval.ndim - 1,)), product


def test_repeated_blocks_are_compiled_once():
    def products(depth):
        network = named.cifar_resnet(depth)
        weights = initial_weights(lay_out(network, SHAPE, CLASSES), 0)
        program = jax.make_jaxpr(Network(network, CLASSES).apply)(weights, IMAGES.astype("f"))
        return str(program).count("dot_general")

    assert products(32) == products(110) < products(26)


def test_scanned_blocks_equal_blocks_that_are_written_out(monkeypatch):
    architecture = parse(WHOLE_VOCABULARY[-1])
    weights = some_weights(architecture)
    scanned = training_pass(architecture, "stock", weights, IMAGES)
    monkeypatch.setattr("nas_jax.architecture.layout.FEWEST_REPEATS", 99)
    assert_all_close(scanned, training_pass(architecture, "stock", weights, IMAGES))


def test_each_scanned_block_has_its_own_dropout_mask():
    architecture = parse("add[D0.5] " * 4 + "head(bias=false)")
    weights = {"params": {"head.kernel": np.ones((10_000, 1), np.float32)}}
    images = np.ones((BATCH, 100, 100, 1), np.float32)
    total = Network(architecture, 1).apply(weights, images, Training(NOISE))
    np.testing.assert_allclose(total, 10_000, rtol=0.15)  # one shared mask would give eight times


def twin_of(architecture, weights):
    torch = pytest.importorskip("torch")
    namespace = {}
    exec(torch_source(architecture, SHAPE, CLASSES), namespace)
    twin = namespace["build"]().double()
    twin.load_state_dict({k: torch.tensor(v) for k, v in torch_weights(flatten(weights)).items()})
    return torch, twin


@pytest.mark.full
@pytest.mark.parametrize("engine", ["tuned", "stock"])
@pytest.mark.parametrize("text", WHOLE_VOCABULARY + BACKBONES, ids=lambda text: text[:60])
def test_the_twin_agrees(text, engine):
    architecture = parse(text.replace("D0.5", "D0"))
    weights = some_weights(architecture)
    torch, twin = twin_of(architecture, weights)
    assert (
        sum(p.numel() for p in twin.parameters())
        == lay_out(architecture, SHAPE, CLASSES).parameters
    )

    images = torch.tensor(IMAGES, requires_grad=True)
    with jax.enable_x64():
        ours = jax.jit(Network(architecture, CLASSES, engine).apply)(weights, IMAGES)
        assert_all_close(ours, twin.eval()(images.permute(0, 3, 1, 2)).detach().numpy())

    expected = twin.train()(images.permute(0, 3, 1, 2))
    expected.backward(torch.tensor(COTANGENT))
    theirs = {name: weight.grad.numpy() for name, weight in twin.named_parameters()}
    theirs |= {name: value.numpy() for name, value in twin.named_buffers() if "running" in name}
    logits, by_path, to_images = training_pass(architecture, engine, weights, IMAGES)
    assert_all_close(
        (logits, torch_weights(by_path), to_images),
        (expected.detach().numpy(), theirs, images.grad.numpy()),
    )


@pytest.mark.full
@pytest.mark.parametrize("text", ["M", "Mk2", "pool(padding=same) Mk2s1", "global_pool(kind=max)"])
def test_ties_on_constant_images_break_as_in_the_twin(text):
    architecture, constant = parse(text), np.ones_like(IMAGES)
    weights = some_weights(architecture)
    torch, twin = twin_of(architecture, weights)
    images = torch.tensor(constant, requires_grad=True)
    twin(images.permute(0, 3, 1, 2)).backward(torch.tensor(COTANGENT))
    assert_all_close(
        training_pass(architecture, "tuned", weights, constant)[2], images.grad.numpy()
    )


@pytest.mark.full
@pytest.mark.parametrize("text", WHOLE_VOCABULARY)
def test_flops_equal_pytorchs_count(text):
    text = text.replace("capsule(3)", "O")  # PyTorch also counts that head's work on its weights
    torch, twin = twin_of(parse(text), some_weights(parse(text)))
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        twin.eval()(torch.tensor(IMAGES[:1]).permute(0, 3, 1, 2))
    assert lay_out(parse(text), SHAPE, CLASSES).flops == counter.get_total_flops()


@pytest.mark.parametrize("text", WHOLE_VOCABULARY)
def test_the_twin_needs_only_torch(text):
    tree = ast.parse(torch_source(parse(text), SHAPE, CLASSES))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", node.names[0].name) for node in imports} == {
        "collections",
        "torch",
    }


@pytest.mark.parametrize(
    ("init", "variance"),
    [("xavier", 2 / (9 * 64 + 9 * 128)), ("he", 2 / (9 * 64)), ("he_out", 2 / (9 * 128))],
)
def test_numpy_and_flax_start_from_the_same_distribution(init, variance):
    architecture = parse(f"conv(128,init={init}) norm G")
    ours = initial_weights(lay_out(architecture, (3, 3, 64), CLASSES), seed=0)
    flaxs = jax.jit(Network(architecture, CLASSES).init)(jax.random.key(0), jnp.ones((1, 3, 3, 64)))
    assert jax.tree.map(np.shape, ours) == jax.tree.map(np.shape, flaxs)
    for weights in ours, flaxs:
        assert np.mean(np.square(weights["params"]["body.0.kernel"])) == pytest.approx(
            variance, rel=0.03
        )
        assert np.all(weights["params"]["body.1.scale"] == 1)


def test_black_images_give_finite_gradients():
    architecture = parse("C6k3 M C6k3 F5")
    weights = jax.tree.map(np.float64, initial_weights(lay_out(architecture, SHAPE, CLASSES), 0))
    results = training_pass(architecture, "tuned", weights, np.zeros_like(IMAGES))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def test_a_prediction_never_depends_on_its_batch_mates():
    architecture = parse("C6k3 M C6k3 F5")
    images = np.random.default_rng(2).integers(256, size=(300, *SHAPE), dtype=np.uint8)
    model = (
        architecture,
        some_weights(architecture, np.float32),
        (np.float32([99, 99]), np.float32([50, 50])),
    )
    together = log_probabilities(*model, images, np.arange(300))
    for rows in np.arange(290, 300), np.arange(2100) % 300:
        np.testing.assert_array_equal(log_probabilities(*model, images, rows), together[rows])
    for rows in [299], [7, 200, 3]:  # so few take another engine, which rounds otherwise
        np.testing.assert_allclose(
            log_probabilities(*model, images, np.array(rows)), together[rows], atol=5e-6
        )
