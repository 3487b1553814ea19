from typing import get_args

import jax
import numpy as np
import pytest

from nas_jax import InputError
from nas_jax.architecture import (
    Activation,
    Architecture,
    Conv,
    Dense,
    Head,
    Leaf,
    Norm,
    Pool,
    Sequence,
    from_json,
    lay_out,
    parse,
    to_json,
    to_text,
)
from tests.networks import WHOLE_VOCABULARY, random_architecture


def test_the_papers_notation():
    expected = (
        *(Conv(32, 3), Norm(), Activation("relu"), Pool("max", 3, 2, 0)),
        *(Pool("average", 3, 2, 0), Dense(100), Norm(), Activation("relu")),
    )
    assert (
        parse("C32k3 M A F100") == parse(" C32k3\tM A F100 O\n") == Architecture(Sequence(expected))
    )


def test_every_architecture_survives_text_json_and_flattening():
    rng = np.random.default_rng(0)
    for _ in range(500):
        architecture = random_architecture(rng)
        leaves, structure = jax.tree.flatten(architecture)
        copies = parse(to_text(architecture)), from_json(to_json(architecture))
        assert {architecture, *copies, jax.tree.unflatten(structure, leaves)} == {architecture}


def test_is_an_immutable_pytree_of_layers():
    architecture = parse("conv(4) add[ | norm]")
    assert jax.tree.leaves(architecture) == [Conv(4), Norm(), Head()]
    assert parse("add[norm | norm]") != parse("concat[norm | norm]")
    with pytest.raises(AttributeError):
        architecture.body.parts[0].channels = 5


def test_pools_shrink_28_as_in_the_paper():
    layers = lay_out(parse("M A M"), (28, 28, 1), 10).layers
    assert [placed.output for placed in layers] == [(13, 13, 1), (6, 6, 1), (2, 2, 1), (10,)]


def test_counts_by_hand():
    layout = lay_out(parse("C8k3s2 concat[ | conv(4,kernel=1,bias=true)] G F5"), (10, 6, 3), 2)
    assert layout.parameters == 27 * 8 + 16 + 8 * 4 + 4 + 12 * 5 + 10 + 5 * 2 + 2
    assert layout.flops == 2 * (15 * 27 * 8 + 15 * 8 * 4 + 12 * 5 + 5 * 2)
    assert layout.weights["body.3.1.kernel"].shape == (1, 1, 8, 4)


def test_resnet110_has_its_published_count():
    def block(width, shrinks):
        shortcut = f"Mk1 pad_channels({width // 2})" if shrinks else ""
        return f"add[{shortcut} | C{width}k3s{1 + shrinks} conv({width}) norm] relu"

    blocks = [block(w, i == 0 and w > 16) for w in (16, 32, 64) for i in range(18)]
    assert lay_out(parse(f"C16k3 {' '.join(blocks)} G"), (32, 32, 3), 10).parameters == 1_727_962


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("C32 M", "'C32' is not a layer"),
        ("C32k3,M", "'C32k3,M' is not a layer"),
        ("C0k3", "channels must be from 1"),
        ("C8k0", "kernel must be from 1"),
        ("C8k3s0", "stride must be from 1"),
        ("C8k3s99999999999999999999", "stride must be from 1 to"),
        ("D1", "below 1"),
        ("O C8k3", "must come last"),
        ("add[C8k3 | M", "not closed"),
        ("C8k3 ]", "no opening bracket"),
        ("[M | A]", "not closed"),
        ("conv(8,colour=red)", "colour"),
        ("conv(8,channels=9)", "given twice"),
        ("conv", "channels"),
        ("pool(padding=2)", "half its kernel"),
        ("[" * 5000, "nest"),
    ],
)
def test_malformed_text_names_its_fault(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


@pytest.mark.parametrize("text", ["", "[]", '{"body": {"parts": [{"type": "conv"}]}}'])
def test_malformed_json(text):
    with pytest.raises(InputError, match="malformed architecture"):
        from_json(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("M M M", r"body.2 \(M\).*3x3 window exceeds its 1x1 input"),
        ("F8 C8k3", "needs a map"),
        ("add[ | C8k3]", r"\(8, 8, 1\), \(8, 8, 8\)"),
        ("concat[ | M]", r"\(8, 8, 1\), \(3, 3, 1\)"),
    ],
)
def test_a_misfit_names_its_layer(text, cause):
    with pytest.raises(InputError, match=cause):
        lay_out(parse(text), (8, 8, 1), 10)


def test_the_networks_that_every_form_is_tested_on_have_every_layer():
    bodies = [parse(text).body for text in WHOLE_VOCABULARY]
    assert set(map(type, jax.tree.leaves(bodies))) == set(get_args(Leaf))
