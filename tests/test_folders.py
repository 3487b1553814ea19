"""Folders, zips and published binary files."""

import gzip
import io
import os
import shutil
import struct
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

import nas_jax
from nas_jax import InputError
from nas_jax.data import decoders, folders, image_cache, loading, read
from tests.pictures import REAL_DATA, load, needs_real_data, picture, save, write_set


@pytest.fixture
def clean(tmp_path):
    write_set(tmp_path / "clean")
    return tmp_path / "clean"


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder)


@pytest.mark.parametrize(
    "layout",
    [
        "photos/{label}/{number:02}.png",
        "a/b/{label}/{number:02}.PNG",
        "{label}/batch/{number:02}.bmp",
        "Train/{label}/{number:02}",
        "{label}/{number:02}.tif",
        "blood_test/{label}/{number:02}.png",
    ],
)
def test_other_layouts_give_the_same_data(clean, tmp_path, layout):
    write_set(tmp_path / "other", layout)
    assert load(tmp_path / "other").digest() == load(clean).digest()
    assert load(zipped(tmp_path / "other")).digest() == load(clean).digest()


def test_clutter_and_wrong_suffixes_change_nothing(clean):
    expected = load(clean).digest()
    for name in ".git/a.png", "__MACOSX/cat/a.png", "cat/._00.png", "cat/.cache/a.png", "logo.png":
        save(clean / name, picture(1))
    for name in ".DS_Store", "cat/Thumbs.db", "dog/notes.txt", "README", "docs/a.md":
        (clean / name).parent.mkdir(exist_ok=True)
        (clean / name).write_text("text")
    (clean / "cat/00.png").rename(clean / "cat/00.jpg")
    (clean / "dog/01.png").rename(clean / "dog/01.txt")
    assert load(zipped(clean)).digest() == expected
    (clean / "cat" / "loop").symlink_to(clean)
    os.mkfifo(clean / "cat" / "pipe.png")
    assert load(clean).digest() == expected
    assert [(x.kind, x.items) for x in nas_jax.inspect(clean).problems] == [
        ("unlabelled", ("logo.png",))
    ]


@pytest.mark.parametrize(
    "layouts",
    [
        ("train/{label}", "val/{label}", "test/{label}"),
        ("all/TRAIN/{label}", "all/Valid/{label}", "all/Testing/{label}"),
        ("seg_train/seg_train/{label}", "validation/{label}", "test_set/images/{label}"),
        ("{label}/train", "{label}/val", "{label}/test"),
    ],
)
def test_the_users_splits_are_kept(tmp_path, layouts):
    for count, layout in zip((6, 3, 4), layouts, strict=True):
        write_set(tmp_path, layout + "/{number}.png", count=count, seed=count)
    save(tmp_path / layouts[0].split("/")[0].format(label="cat") / "preview.png", picture(0))
    found = nas_jax.inspect(tmp_path)
    assert found.counts == {x: {"train": 6, "validation": 3, "test": 4} for x in ("cat", "dog")}


def test_classes_match_by_name_and_numbers_sort_as_numbers(tmp_path):
    accent = unicodedata.normalize("NFD", "é")
    write_set(tmp_path, "train/{label}/{number}.png", ("10", "2", "1", "é"))
    write_set(tmp_path, "test/{label}/{number}.png", ("10", accent), seed=1)
    data = load(tmp_path)
    assert data.class_names == ("1", "2", "10", "é")
    assert data.labels[data.test].tolist() == [2] * 10 + [3] * 10
    write_set(tmp_path, "test/{label}/{number}.png", ("new",), seed=2)
    with pytest.raises(InputError, match="test split has classes that the training images lack"):
        load(tmp_path)
    assert nas_jax.inspect(tmp_path).problems[-1].kind == "unusable"


def test_a_class_may_be_called_train_and_a_test_folder_may_lack_labels(tmp_path):
    write_set(tmp_path / "a", classes=("bus", "train"))
    assert load(tmp_path / "a").class_names == ("bus", "train")
    write_set(tmp_path / "b", "train/{label}/{number}.png")
    write_set(tmp_path / "b", "test/{serial}.png", seed=1)
    assert len(load(tmp_path / "b").labels) == 20


@pytest.mark.parametrize(
    ("layouts", "cause"),
    [
        (["{serial}"], "no image has a label"),
        (["train/{serial}", "test/{serial}"], "no image has a label"),
        (["train/{label}/{number}", "bus/{serial}"], "may be a split or a class"),
        ([f"{x}/{{label}}/{{number}}" for x in ("train", "val", "valid")], "the same split"),
        (["cat/{serial}"], "only one class"),
    ],
)
def test_unclear_layouts_are_refused(tmp_path, layouts, cause):
    for seed, layout in enumerate(layouts):
        write_set(tmp_path, layout + ".png", seed=seed)
    with pytest.raises(InputError, match=cause):
        load(tmp_path)


@pytest.mark.usefixtures("world")
def test_every_unreadable_file_is_named_before_a_run_and_a_flag_skips_them(clean, tmp_path):
    expected, whole = load(clean).digest(), (clean / "cat/00.png").read_bytes()
    bad = {"cut.png": whole[:100], "empty.jpg": b"", "page.jpeg": b"<html>", "phone.heic": b"?"}
    bad["garbled.png"] = whole[:41] + bytes(20) + whole[61:]
    for name, content in bad.items():
        (clean / "cat" / name).write_bytes(content)
    (clean / "dog/link.png").symlink_to("gone.png")
    options = {"workdir": tmp_path / "run", "max_trials": 1, "progress": None}
    with pytest.raises(InputError, match="--skip_bad") as error:
        nas_jax.search(clean, **options)
    assert all(name in str(error.value) for name in (*bad, "dog/link.png"))
    assert not (tmp_path / "run").exists()
    assert nas_jax.search(clean, skip_bad=True, **options).data_digest == expected


def test_inputs_past_a_limit_are_refused(clean, tmp_path, monkeypatch):
    Image.new("1", (20_000, 10_000)).save(clean / "cat/huge.png")
    assert "which is the limit" in nas_jax.inspect(clean).problems[0].items[0]
    with zipfile.ZipFile(tmp_path / "out.zip", "w") as archive:
        archive.write(clean / "cat/00.png", "cat/00.png")
        archive.writestr("../escaped.png", b"")
    with pytest.raises(InputError, match="outside itself"):
        read(tmp_path / "out.zip")
    with zipfile.ZipFile(tmp_path / "dense.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/zeros.bmp", bytes(10**6))
    monkeypatch.setattr(folders, "HARMLESS_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        read(tmp_path / "dense.zip")
    monkeypatch.setattr("nas_jax.data.labels.MAX_CLASSES", 1)
    with pytest.raises(InputError, match="2 classes; the limit"):
        read(clean)
    monkeypatch.setattr(folders, "MAX_FILES", 5)
    with pytest.raises(InputError, match="more than 5 files"):
        read(clean)


def test_processes_decode_what_one_does_in_the_same_order(clean, monkeypatch):
    (clean / "cat/05.png").write_bytes(b"")
    files = folders.files_in(clean)
    alone = list(decoders.decode_all(files, (6, 6)))
    monkeypatch.setattr(decoders, "FILES_PER_PROCESS", 1)
    monkeypatch.setattr(decoders, "cores", lambda: 3)
    assert list(decoders.decode_all(files, (6, 6))) == alone
    assert [place for place, x in enumerate(alone) if x.fault] == [5]


def test_the_cache_serves_only_unchanged_files_and_stays_small(clean, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = load(clean).digest()
    with monkeypatch.context() as patch:
        patch.delattr(loading, "_decode")
        assert load(clean).digest() == first
    (entry,) = tmp_path.glob("cache/**/*.pixels")
    entry.write_bytes(bytes(entry.stat().st_size))
    assert load(clean).digest() == first

    changed, before = clean / "cat/00.png", (clean / "cat/00.png").stat()
    save(changed, picture(99))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    monkeypatch.setattr(image_cache, "MOST_BYTES", entry.stat().st_size + 100)
    np.testing.assert_array_equal(load(clean).images[0], picture(99))
    assert len(list(tmp_path.glob("cache/**/*.pixels"))) == 1


def test_paths_in_python_and_a_medmnist_file(clean, tmp_path, arrays):
    paths = sorted(clean.glob("*/*"))
    assert load((paths, [path.parent.name for path in paths])).digest() == load(clean).digest()
    kinds = {"x": "images", "y": "labels"}
    renamed = {f"{key[2:]}_{kinds[key[0]]}": value[..., None] for key, value in arrays.items()}
    np.savez(tmp_path / "med.npz", **renamed)
    assert load(tmp_path / "med.npz").digest() == load(arrays).digest()


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_idx_files_load_from_their_folder_its_zip_or_any_one(arrays, tmp_path):
    (folder := tmp_path / "mnist").mkdir()
    for split, prefix in ("train", "train"), ("test", "t10k"):
        images, labels = idx(arrays[f"x_{split}"]), idx(arrays[f"y_{split}"].astype(np.uint8))
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{prefix}-labels.idx1-ubyte").write_bytes(labels)
    for source in folder, zipped(folder), folder / "t10k-labels.idx1-ubyte":
        assert load(source).digest() == load(arrays).digest()
    for content, cause in [
        (labels[:-1], "not that of the shape"),
        (b"<html>", "not an IDX file"),
        (struct.pack(">4B2I", 0, 0, 8, 2, 2**31, 2**31), "GiB of memory"),
    ]:
        (folder / "t10k-labels.idx1-ubyte").write_bytes(content)
        with pytest.raises(InputError, match=f"t10k-labels.*{cause}"):
            read(folder)


@pytest.mark.parametrize(
    ("train", "test", "names", "coarse"),
    [
        ("data_batch_1.bin", "test_batch.bin", "batches.meta.txt", b""),
        ("train.bin", "test.bin", "fine_label_names.txt", b"\7"),
    ],
)
def test_cifars_binary_files(tmp_path, train, test, names, coarse):
    images = picture(0, shape=(12, 32, 32, 3))
    records = io.BytesIO()
    for number, image in enumerate(images):
        records.write(coarse + bytes([number % 2]) + image.transpose(2, 0, 1).tobytes())
    for name in train, test:
        (tmp_path / name).write_bytes(records.getvalue())
    (tmp_path / names).write_text("ship\nfrog\n\n")
    given = read(tmp_path)
    np.testing.assert_array_equal(given.images["test"], images)
    assert given.labels["train"].tolist() == ["ship", "frog"] * 6
    (tmp_path / test).write_bytes(records.getvalue()[:-5])
    with pytest.raises(InputError, match="whole CIFAR records"):
        read(tmp_path)


def test_cifars_pickles_are_refused(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"\x80\x02}q")
    with pytest.raises(InputError, match="pickles"):
        read(tmp_path)


@needs_real_data
def test_the_vegetables_keep_their_splits():
    data = load(REAL_DATA / "vegetables", image_size=16)
    for rows, folder in (data.train, "train"), (data.validation, "val"), (data.test, "test"):
        files = (REAL_DATA / "vegetables").glob(f"{folder}/*/*")
        assert {data.names[row] for row in rows} == {"/".join(x.parts[-3:]) for x in files}
    assert [name.split("/")[1] for name in data.names] == [data.class_names[x] for x in data.labels]
