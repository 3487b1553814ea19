"""Sets that stay on disk give what they give in memory."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import nas_jax
from nas_jax import InputError, processes
from nas_jax.architecture import Recipe, parse
from nas_jax.caches import private_cache
from nas_jax.data import Dataset, read, stored
from nas_jax.training import Agent, Trainer
from tests.pictures import load, picture, save, write_set


@pytest.fixture
def on_disk(monkeypatch, tmp_path):
    def shrink():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(stored, "MOST_IN_MEMORY", 1000)
        monkeypatch.setattr(stored, "CHUNK_VALUES", 700)

    return shrink


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_rows_are_read_as_from_an_array(on_disk, dtype):
    on_disk()
    rng = np.random.default_rng(0)
    array = rng.integers(255, size=(60, 5, 4, 3)).astype(dtype)
    images = stored.joined([array[:7], array[7:]])
    assert isinstance(images, stored.Stored)
    for rows in 3, np.arange(60), np.arange(0), rng.integers(60, size=(4, 9)), np.array([5, 6, 6]):
        np.testing.assert_array_equal(images[rows], array[rows], strict=True)
    np.testing.assert_array_equal(images[10:50][5:][np.array([34, 0])], array[[49, 15]])
    with pytest.raises(IndexError):
        images[:10][10]


def sources(arrays, tmp_path):
    write_set(tmp_path / "photos", count=12)
    save(tmp_path / "photos" / "cat" / "0.png", picture(1, shape=(8, 8)))  # the first is grey
    save(tmp_path / "photos" / "dog" / "deep.png", picture(2, shape=(8, 8)).astype(np.uint16) * 99)
    by_plane = {k: np.stack([x] * 3, 1) * 1.0 if k[0] == "x" else x for k, x in arrays.items()}
    np.savez(tmp_path / "plain.npz", **arrays)
    np.savez_compressed(tmp_path / "planes.npz", **by_plane)
    return [
        (tmp_path / "photos", {}),
        (tmp_path / "photos", {}),  # from the cache
        (tmp_path / "plain.npz", {}),
        (tmp_path / "planes.npz", {"image_size": 6}),
        (arrays, {}),
    ]


def test_every_kind_of_source_gives_the_same_set(on_disk, arrays, tmp_path):
    cases = sources(arrays, tmp_path)
    expected = [load(source, **options) for source, options in cases]
    on_disk()
    for place, ((source, options), small) in enumerate(zip(cases, expected, strict=True)):
        load(source, **options).share(tmp_path / str(place))
        large = Dataset.shared(tmp_path / str(place))
        assert isinstance(large.images, stored.Stored)
        assert (large.digest(), large.scale) == (small.digest(), small.scale)
        np.testing.assert_array_equal(np.asarray(large.images), small.images, strict=True)
    (cached,) = private_cache("images").glob("*.pixels")
    assert cached.samefile(tmp_path / "1" / "images.pixels")
    assert not list(private_cache("images").glob("*.partial"))


def test_training_and_prediction_are_the_same(on_disk, arrays, tmp_path):
    def trained(data):
        trainer = Trainer(parse("F8"), [Agent(Recipe(), 0)], data, data.train)
        for _ in range(3):
            trainer.advance(np.arange(5), 5)
        return trainer.variables()["params"]["head.kernel"]

    np.savez(path := tmp_path / "data.npz", **arrays)
    model = nas_jax.Model.load(Path(__file__).parent / "stored" / "finished")
    expected = trained(load(path)), model.predict(path).probabilities
    on_disk()
    np.testing.assert_array_equal(trained(load(path)), expected[0])
    np.testing.assert_array_equal(model.predict(path).probabilities, expected[1])


def test_loading_holds_only_a_small_part_of_a_large_set(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(2000, 128, 128), dtype=np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=np.arange(2000) % 2)
    monkeypatch.setattr(stored, "MOST_IN_MEMORY", 2**20)
    monkeypatch.setattr(stored, "CHUNK_VALUES", 2**18)
    tracemalloc.start()
    given = read(tmp_path / "data.npz")
    given.joined()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 10


def test_damage_and_a_small_disk_are_named(on_disk, arrays, tmp_path):
    on_disk()
    np.savez(path := tmp_path / "data.npz", **arrays)
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="Bad CRC"):
        load(path)
    (abandoned := private_cache("images") / "nas_jax-killed.partial").touch()
    with pytest.raises(InputError, match="XDG_CACHE_HOME to a larger disk"):
        stored.blank((2**40, 2**10, 2**5, 3), np.uint8)
    assert not abandoned.exists()


@pytest.mark.parametrize(
    ("line", "name"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_memory_is_that_of_the_job(tmp_path, monkeypatch, line, name):
    (tmp_path / "own").write_text(f"{line}\n")
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text("12345\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(processes, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(processes, "GROUPS", tmp_path)
    assert processes.memory() == 12345
