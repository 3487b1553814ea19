"""Exports, run by ONNX Runtime and by PyTorch."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from msgspec.structs import replace

import nas_jax
from nas_jax import InputError, RunError
from nas_jax.architecture import Capsule, named_network
from nas_jax.cli import main
from nas_jax.export import exporting, onnx_graph
from nas_jax.searchers import SPACES
from tests.models import AWKWARD_NAMES, drawn_model
from tests.networks import WHOLE_VOCABULARY

FORMATS = [pytest.param(x, marks=[pytest.mark.full] * (x == "torch")) for x in exporting.FORMATS]
NAMED = "linear lenet5 vgg11 resnet18 resnet110 preact_resnet164 wrn28_10 densenet100_12"


def assert_agrees(model, form, folder):
    images = np.random.default_rng(1).integers(256, size=(3, *model.shape), dtype=np.uint8)
    files = nas_jax.export_model(model, format=form, output=folder).files
    if form == "onnx":
        onnx.checker.check_model(files[0], full_check=True)
        session = onnxruntime.InferenceSession(files[0])
        (found,) = session.run(None, {"pixels": images.astype(np.float32)})
        names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    else:
        module = runpy.run_path(files[0])["load"]()
        found, names = module(images).detach().numpy(), module.class_names
    assert tuple(names) == AWKWARD_NAMES
    np.testing.assert_allclose(found, model.predict(images).probabilities, atol=1e-4)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("text", WHOLE_VOCABULARY)
def test_every_layer_is_exported(tmp_path, text, form):
    assert_agrees(drawn_model(text), form, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", NAMED.split())
def test_named_networks_are_exported(tmp_path, name):
    for form in "onnx", "torch":
        assert_agrees(drawn_model(name, (32, 32, 3)), form, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", SPACES)
def test_each_space_is_exported_with_a_capsule_head(tmp_path, name):
    space = SPACES[name]((20, 20, 1))
    drawn = space.candidate(space.draw(np.random.default_rng(0))).architecture
    for form in "onnx", "torch":
        assert_agrees(drawn_model(replace(drawn, head=Capsule(2)), (20, 20, 1)), form, tmp_path)


def test_an_export_that_disagrees_is_not_written(tmp_path, monkeypatch):
    model, honest = drawn_model(named_network("linear")), onnx_graph.onnx_model
    monkeypatch.setattr(onnx_graph, "onnx_model", lambda _: honest(drawn_model("linear", peak=9.0)))
    with pytest.raises(RunError, match="disagrees"):
        nas_jax.export_model(model, output=tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", FORMATS)
def test_only_an_earlier_export_is_replaced(tmp_path, form):
    def export():
        return nas_jax.export_model(drawn_model("linear"), format=form, output=tmp_path / "a" / "b")

    files = export().files
    assert export().files == files
    Path(files[-1]).write_text("my own")
    with pytest.raises(InputError, match="is not an export"):
        export()
    assert Path(files[-1]).read_text() == "my own"


@pytest.mark.full
def test_the_torch_module_needs_neither_jax_nor_this_package(tmp_path):
    nas_jax.export_model(drawn_model("C4k3 G"), format="torch", output=tmp_path / "net.py")
    script = (
        "import sys; sys.modules.update(jax=None, nas_jax=None); import net, torch; "
        "print(net.load()(torch.zeros(2, *net.IMAGE_SHAPE)).sum().round().item())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"2.0"


def test_quantising_reports_both_sides_after_the_run_and_its_data_have_moved(
    arrays, tmp_path, capsys
):
    (tmp_path / "a").mkdir()
    np.savez(tmp_path / "a/data.npz", **arrays)
    options = {"arch": "C32k3 Mk2 C64k3 F32", "head": "capsule", "learning_rate": 0.01, "epochs": 5}
    outcome = nas_jax.train(tmp_path / "a/data.npz", workdir=tmp_path / "a/run", **options)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    flags = "export", f"--output={tmp_path}/small.onnx", "--quantize=int8"
    assert main([*flags, f"--model={moved}/run/model", "--json"]) == 0
    done = json.loads(capsys.readouterr().out)
    assert done["before"]["validation_accuracy"] == pytest.approx(outcome.validation_accuracy)
    assert done["after"]["validation_accuracy"] > outcome.validation_accuracy - 0.03 > 0.9
    assert (tmp_path / "small.onnx").stat().st_size == done["after"]["bytes"]
    assert done["after"]["bytes"] < 0.4 * done["before"]["bytes"]
    nodes = onnx.load(tmp_path / "small.onnx").graph.node
    assert {node.domain for node in nodes} == {""}
    assert "QuantizeLinear" not in [node.op_type for node in nodes][-7:]  # the capsule head

    assert main([*flags, f"--model={moved}/run", "--data=digits"]) == 2
    assert "not the data" in capsys.readouterr().err
    assert (
        main([*flags, f"--model={shutil.copytree(moved / 'run/model', tmp_path / 'alone')}"]) == 2
    )
    assert "not in its run folder" in capsys.readouterr().err


@pytest.mark.parametrize("size", ["64,48", "300,256"])
def test_a_resize_adds_few_numbers_to_an_onnx_file(tmp_path, size):
    model = drawn_model(f"resize({size}) conv(4) G", (256, 200, 1))
    assert_agrees(model, "onnx", tmp_path)
    stored = sum(np.prod(x.dims) for x in onnx.load(tmp_path / "model.onnx").graph.initializer)
    assert stored < model.layout.parameters + 1100
