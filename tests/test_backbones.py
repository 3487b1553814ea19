"""Reading and fetching pretrained weights."""

import hashlib
import http.server
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from nas_jax import InputError, pretrained
from nas_jax.architecture import Architecture, Resize, Sequence, lay_out, named_network
from nas_jax.nn.forward import features
from nas_jax.pretrained import sources
from tests import resnets

REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
ADDRESS = f"/timm/resnet18.a1_in1k/resolve/{REVISION}/model.safetensors"
# Loads resnet18 as if the file with this digest were the published one.
LOADING = """
import sys
from nas_jax import InputError, pretrained
from nas_jax.pretrained import sources
sources.PUBLISHED["resnet18"] = pretrained.Provenance("timm/resnet18.a1_in1k", sys.argv[1], "mit")
try:
    print(len(pretrained.load("resnet18", print).weights))
except InputError as error:
    print(error)
"""


def features_of(backbone, images):
    network = Architecture(Sequence((Resize(*images.shape[1:3]), *backbone.parts)))
    weights = backbone.weights_for(network, images.shape[1:])
    return np.asarray(jax.jit(features, static_argnums=0)(network.body, weights, images))


def pictures(*shape):
    return np.random.default_rng(0).standard_normal(shape, "f")


@pytest.mark.parametrize(("stages", "has_bottlenecks"), [((2, 1, 1, 1), 0), ((1, 2, 1, 1), 1)])
def test_features_equal_a_plain_forward_pass(tmp_path, stages, has_bottlenecks):
    state, images = resnets.made_up_state(stages, has_bottlenecks), pictures(2, 40, 33, 3)
    found = features_of(pretrained.load(resnets.write(tmp_path, state)), images)
    np.testing.assert_allclose(found, resnets.reference_features(state, images), atol=1e-4)
    assert found.std() > 0.05


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_published_weights_give_pytorchs_features(name):
    backbone, images = pretrained.load(name), pictures(2, 128, 96, 3)
    state = safetensors.numpy.load_file(sources.find(name, print).path)
    wanted = resnets.reference_features(state, images, resnets.torch_layer)
    np.testing.assert_allclose(features_of(backbone, images), wanted, atol=1e-4)
    assert backbone.parts == named_network(name).body.parts[:-1]


@pytest.mark.parametrize(("name", "count"), [("resnet18", 11_689_512), ("resnet50", 25_557_032)])
def test_the_named_networks_have_the_published_sizes(name, count):
    assert lay_out(named_network(name), (224, 224, 3), 1000).parameters == count


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
def test_equal_channels_meet_the_stem_as_that_grey_in_colour(tmp_path, channels):
    backbone = pretrained.load(resnets.write(tmp_path, resnets.made_up_state()))
    network = Architecture(Sequence((Resize(8, 8), *backbone.parts)))
    kernel = backbone.weights_for(network, (8, 8, channels))["body.1.kernel"]
    assert kernel.shape == (7, 7, channels, 64)
    np.testing.assert_allclose(kernel.sum(2), backbone.weights["body.1.kernel"].sum(2), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_weights_of_half_precision_are_read(tmp_path, dtype):
    state = {name: x.astype(dtype) for name, x in resnets.made_up_state().items()}
    found = pretrained.load(resnets.write(tmp_path, state)).weights["body.2.scale"]
    np.testing.assert_array_equal(found, state["bn1.weight"].astype("f"), strict=True)


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        (None, "not stated"),
        ("---\r\nlicense: 'mit'\r\n---", "mit"),
        ("license:\n- cc0-1.0", "cc0-1.0"),
    ],
)
def test_a_folder_is_recorded_by_its_name_digest_and_licence(tmp_path, card, licence):
    folder = Path(resnets.write(tmp_path / "mine", resnets.made_up_state()))
    if card:
        (folder / "README.md").write_text(card, encoding="utf-8-sig")
    digest = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    assert pretrained.load(str(folder)).provenance == pretrained.Provenance("mine", digest, licence)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layer2.0.bn1.running_var": None}, "layer2.0.bn1.running_var is missing"),
        ({"layer3.0.conv1.weight": None}, "holds no ResNet"),
        ({"conv1.weight": np.ones((64, 3, 3, 3), "f")}, "conv1.weight is missing or misshapen"),
        ({"layer1.0.se.fc1.weight": np.ones(3, "f")}, "also has layer1.0.se.fc1.weight"),
        ({"bn1.bias": np.full(64, np.nan, "f")}, "bn1.bias is not finite"),
    ],
)
def test_other_networks_are_refused(tmp_path, changes, message):
    state = {name: x for name, x in (resnets.made_up_state() | changes).items() if x is not None}
    with pytest.raises(InputError, match=message):
        pretrained.load(resnets.write(tmp_path, state))


def test_other_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="expected resnet18, resnet50 or a folder"):
        pretrained.load("resnet19")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="never a pickle"):
        pretrained.load(str(tmp_path))
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="is damaged"):
        pretrained.load(str(tmp_path))
    (tmp_path / "config.json").write_text('{"architecture": "resnetblur18"}')
    with pytest.raises(InputError, match="describes a resnetblur18"):
        pretrained.load(str(tmp_path))


def load_from(port, home, digest):
    own = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(home), "NO_PROXY": "127.0.0.1"}
    others = {name: x for name, x in os.environ.items() if not name.startswith("HF_")}
    environment = others | own | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    command = sys.executable, "-c", LOADING, digest
    return subprocess.check_output(command, env=environment, text=True, timeout=60)


def test_weights_are_fetched_once_checked_and_then_work_offline(tmp_path):
    content = Path(
        resnets.write(tmp_path, resnets.made_up_state()), "model.safetensors"
    ).read_bytes()
    digest = hashlib.sha256(content).hexdigest()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_file = self.path == ADDRESS
            self.send_response(200 if is_file else 404)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", digest)
            self.send_header("Content-Length", len(content) * is_file)
            self.end_headers()
            return is_file

        def do_GET(self):
            self.wfile.write(content * self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_port
        assert "has another SHA-256" in load_from(port, tmp_path, "0" * 64)
        next(tmp_path.glob("hub/*/snapshots/*/*")).write_text("damaged")
        assert load_from(port, tmp_path, digest) == "Downloading timm/resnet18.a1_in1k, 20 MB\n60\n"
        server.shutdown()
    assert load_from(port, tmp_path, digest) == "60\n"


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_failed_download_soon_says_where_to_put_the_file(tmp_path, is_silent):
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))
        if is_silent:
            hub.listen()
        began, said = time.monotonic(), load_from(hub.getsockname()[1], tmp_path, "")
    assert time.monotonic() - began < 25  # the client's own retries take longer
    assert f"{ADDRESS} by other means" in said
    assert "put it in a folder as model.safetensors" in said
