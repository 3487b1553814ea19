"""TFDS's own builders, downloading from a server on loopback.

`fashion_mnist` is served the real Fashion-MNIST if FASHION_MNIST_IDX names a folder with its
four files, and otherwise handwritten digits in the same format.
"""

import functools
import gzip
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import nas_jax
from nas_jax.data import read, split

REDIRECT = """
import sys
if any("tfds" in word for word in sys.orig_argv[1:]):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.image_classification import mnist
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    mnist.FashionMNIST.URL = {url!r}
    from tensorflow_datasets.image_classification import cifar, colorectal_histology
    colorectal_histology._TILES_DL_URL = {url!r} + "tiles.zip"
    described = cifar.CifarInfo
    cifar.CifarInfo = lambda **fields: described(**fields | dict(url={url!r} + "cifar.tar.gz"))
    mnist._TRAIN_EXAMPLES, mnist._TEST_EXAMPLES = {counts}
"""
STORING = """
    from PIL import Image
    from tensorflow_datasets.core.features.image_feature import _ImageEncoder as Encoder
    stored = lambda x: Image.fromarray(x).convert({mode!r})
    Encoder._encode_image = lambda self, x: self._encode_pil_image(stored(x))
"""
COUNTS = {"train": 1200, "t10k": 300}


def published(prefix):
    """The images and labels of one split."""
    if folder := os.environ.get("FASHION_MNIST_IDX"):
        x, y = (
            gzip.decompress(p.read_bytes()) for p in sorted(Path(folder).glob(f"{prefix}-*.gz"))
        )
        images, labels = np.frombuffer(x[16:], "u1").reshape(-1, 28, 28), np.frombuffer(y[8:], "u1")
    else:
        digits = load_digits()
        images = np.pad(np.kron(15 * digits.images, np.ones((3, 3))), ((0, 0), (2, 2), (2, 2)))
        start = 0 if prefix == "train" else COUNTS["train"]
        images, labels = images[start:].astype("u1"), digits.target[start:].astype("u1")
    return images[: COUNTS[prefix]], labels[: COUNTS[prefix]]


@pytest.fixture
def served(tmp_path, monkeypatch):
    pytest.importorskip("tensorflow_datasets")
    files = tmp_path / "served"
    files.mkdir()
    for prefix in COUNTS:
        images, labels = published(prefix)
        (files / f"{prefix}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(bytes(16) + images.tobytes())
        )
        (files / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(bytes(8) + labels.tobytes())
        )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=files)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        (tmp_path / "sitecustomize.py").write_text(
            REDIRECT.format(url=url, counts=tuple(COUNTS.values()))
        )
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "prepared"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files
        server.shutdown()


def assert_is_the_published_set(given):
    assert given.class_names[:2] == ("T-shirt/top", "Trouser")
    for name, prefix in ("train", "train"), ("test", "t10k"):
        ours = zip(given.images[name], given.labels[name], strict=True)
        theirs = zip(*published(prefix), strict=True)
        assert sorted((x.tobytes(), y) for x, y in ours) == sorted(
            (x.tobytes(), given.class_names[y]) for x, y in theirs
        )


@pytest.mark.full
def test_a_name_is_prepared_once_and_then_trains_without_tensorflow(served, tmp_path):
    assert_is_the_published_set(read("fashion_mnist"))
    for file in served.iterdir():
        file.unlink()
    (tmp_path / "tensorflow.py").write_text("raise ImportError('TensorFlow is not installed')")
    outcome = nas_jax.train("fashion_mnist", workdir=tmp_path / "run", arch="C8k3 M", image_size=14)
    assert (outcome.image_size, outcome.test_images) == ((14, 14), 300)
    assert outcome.test_accuracy > 0.6
    assert nas_jax.evaluate(tmp_path / "run", "fashion_mnist").accuracy == outcome.test_accuracy


@pytest.mark.full
@pytest.mark.usefixtures("served")
def test_a_set_that_was_prepared_as_tfrecords():
    prepare = (
        "import tensorflow_datasets as tfds; tfds.builder('fashion_mnist').download_and_prepare("
        "download_config=tfds.download.DownloadConfig(try_download_gcs=False))"
    )
    subprocess.run([sys.executable, "-c", prepare], check=True)
    assert_is_the_published_set(read("fashion_mnist"))


@pytest.mark.full
@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("<html>Log in")])
def test_a_failed_download_says_where_the_files_go(served, spoil):
    spoil(next(served.iterdir()))
    with pytest.raises(
        nas_jax.InputError, match=r"cannot download fashion_mnist.*downloads/manual"
    ):
        read("fashion_mnist")


@pytest.mark.usefixtures("served")
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("fashion_mnsit", "did you mean fashion_mnist"),
        ("ag_news_subset", "not one of images with one label"),
    ],
)
def test_a_wrong_name(name, cause):
    with pytest.raises(nas_jax.InputError, match=cause):
        read(name)


@pytest.mark.full
@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_from_files_in_its_published_form(served, tmp_path, classes):
    images = np.random.default_rng(0).integers(256, size=(600, 32, 32, 3), dtype=np.uint8)
    labels, names = np.arange(600) % classes, [f"class{number}" for number in range(classes)]
    folder, files = "cifar-100-binary", {"train": 0, "test": 500}
    lists = {"fine_label_names": names, "coarse_label_names": names[:20]}
    if classes == 10:
        folder, lists = "cifar-10-batches-bin", {"batches.meta": names}
        files = {f"data_batch_{n + 1}": 100 * n for n in range(5)} | {"test_batch": 500}
    columns = [labels // 5] * (classes == 100) + [
        labels,
        images.transpose(0, 3, 1, 2).reshape(600, -1),
    ]
    (tmp_path / folder).mkdir()
    for file, rows in zip(
        files, np.split(np.column_stack(columns), [*files.values()][1:]), strict=True
    ):
        rows.astype(np.uint8).tofile(tmp_path / folder / f"{file}.bin")
    for file, lines in lists.items():
        (tmp_path / folder / f"{file}.txt").write_text("\n".join(lines))
    shutil.make_archive(served / "cifar", "gztar", tmp_path, folder)

    for given in read(f"cifar{classes}"), read(f"cifar{classes}"):  # prepared, and then reopened
        found = dict(zip(map(bytes, given.images["test"]), given.labels["test"], strict=True))
        assert found == {bytes(images[row]): names[labels[row]] for row in range(500, 600)}
        assert len(given.images["train"]) == 500


@pytest.mark.full
@pytest.mark.parametrize("mode", [None, "P", "RGBA"])
def test_the_colorectal_set_from_tiles_in_its_published_form(served, tmp_path, mode):
    if mode:  # as in the sets whose builders store each file as it came
        with (tmp_path / "sitecustomize.py").open("a") as file:
            file.write(STORING.format(mode=mode))
    names = "tumor", "stroma", "complex", "lympho", "debris", "mucosa", "adipose", "empty"
    root, rng, tiles = "Kather_texture_2016_image_tiles_5000", np.random.default_rng(0), {}
    for number, name in enumerate(names, 1):
        (folder := tmp_path / root / f"{number:02}_{name.upper()}").mkdir(parents=True)
        for place, tile in enumerate(51 * rng.integers(6, size=(5, 150, 150, 3), dtype=np.uint8)):
            Image.fromarray(tile).save(folder / f"{place}.tif")
            tiles[bytes(tile)] = name
    shutil.make_archive(served / "tiles", "zip", tmp_path, root)
    data = split(read("colorectal_histology"), 0, lambda _: None)
    assert {
        bytes(x): data.class_names[y] for x, y in zip(data.images, data.labels, strict=True)
    } == tiles
    assert sorted(data.labels[data.test]) == list(range(8))
