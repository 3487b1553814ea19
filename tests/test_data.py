import numpy as np
import pytest
import scipy.io
from sklearn.model_selection import train_test_split

from nas_jax import InputError
from nas_jax.data import read, split
from nas_jax.data.arrays import READERS


def load(source, seed=0, image_size=None):
    notes = []
    return split(read(source, image_size), seed, notes.append), " ".join(map(str, notes))


def noise(count, *shape):
    return np.random.default_rng(count).integers(
        256, size=(count, *(shape or (6, 5))), dtype=np.uint8
    )


def sizes(data):
    return len(data.train), len(data.validation), len(data.test)


def test_class_sorted_input_is_split_in_proportion():
    labels = np.repeat([0, 1, 2], [6000, 3000, 1000])
    data, notes = load((noise(10_000), labels))
    assert np.bincount(labels[data.test]).tolist() == [1200, 600, 200]
    assert np.bincount(labels[data.validation]).tolist() == [480, 240, 80]
    assert sorted([*data.train, *data.validation, *data.test]) == list(range(10_000))
    assert "a fifth" in notes


def test_given_splits_are_kept():
    given = {
        f"{axis}_{name}": array
        for name, count in [("train", 100), ("val", 40), ("test", 30)]
        for axis, array in [("x", noise(count)), ("y", np.arange(count) % 2)]
    }
    data, notes = load(given)
    assert (sizes(data), notes) == ((100, 40, 30), "")
    np.testing.assert_array_equal(data.images[data.test, ..., 0], given["x_test"])
    assert sizes(load({k: v for k, v in given.items() if "test" not in k})[0]) == (100, 20, 20)
    assert sizes(load({k: v for k, v in given.items() if "val" not in k})[0]) == (80, 20, 30)


def test_a_class_is_split_as_by_scikit_learn():
    images = np.arange(200, dtype=np.uint8).reshape(-1, 1, 1)
    data = split(read((images, np.arange(200) // 100)), 5, lambda _: None)
    state = np.random.RandomState(5)
    held = [
        train_test_split(x, test_size=20, random_state=state)[1]
        for x in np.split(images.ravel(), 2)
    ]
    assert set(data.test) == set(np.concatenate(held))


def test_splits_depend_on_their_seed():
    digests = [load("digits", seed)[0].digest() for seed in (0, 0, 1)]
    assert digests[0] == digests[1] != digests[2]


def test_small_classes_reach_every_split_or_are_named():
    labels = np.array(["common"] * 500 + ["three"] * 3 + ["lone"])
    data, notes = load((noise(504), labels))
    assert all("three" in labels[rows] for rows in (data.train, data.validation, data.test))
    assert "lone" in labels[data.train]
    assert "'lone'" in notes
    assert "'three'" not in notes


def test_copies_stay_on_one_side():
    data, _ = load((np.tile(noise(100), (3, 1, 1)), np.arange(300) % 2))
    sides = [set(rows % 100) for rows in (data.train, data.validation, data.test)]
    assert sum(map(len, sides)) == 100
    assert sum(sizes(data)) == 300


def test_copies_of_given_test_images_are_left_out(arrays):
    arrays["x_train"][[5, 9]] = arrays["x_test"][:2]
    data, notes = load(arrays)
    assert {5, 9}.isdisjoint([*data.train, *data.validation])
    assert "Left out 2 training images" in notes


def changed(arrays, axis, change):
    return {key: change(value) if key[0] == axis else value for key, value in arrays.items()}


@pytest.mark.parametrize(
    ("axis", "change"),
    [
        ("x", lambda x: x[..., None]),
        ("x", lambda x: x[:, None]),
        ("x", lambda x: x.astype(np.int64)),
        ("x", lambda x: x.astype(np.float32)),
        ("x", lambda x: x.astype(">u2").astype(">i4")),
        ("x", lambda x: x.astype(np.uint16)),
        ("x", np.asfortranarray),
        ("x", lambda x: x.tolist()),
        ("y", lambda y: y[:, None]),
        ("y", lambda y: y.astype(float)),
        ("y", lambda y: y.tolist()),
        ("y", lambda y: list(np.eye(10)[y])),
        ("y", lambda y: y.astype(np.uint8)),
        ("y", lambda y: np.eye(10)[y]),
        ("y", lambda y: y.astype(str)),
        ("y", lambda y: y.astype(bytes)),
        ("y", lambda y: y.astype(str).astype(object)),
    ],
)
def test_other_ways_to_keep_the_same_data(arrays, axis, change):
    assert load(changed(arrays, axis, change))[0].digest() == load(arrays)[0].digest()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_files_equal_arrays(arrays, tmp_path, save):
    save(tmp_path / "d.npz", **{key.replace("x", "X"): value for key, value in arrays.items()})
    assert load(tmp_path / "d.npz")[0].digest() == load(arrays)[0].digest()


def test_labels_keep_their_meaning(arrays):
    data, _ = load(changed(arrays, "y", lambda y: np.array([10, 2, -1])[y % 3]))
    assert data.class_names == ("-1", "2", "10")
    assert data.labels.tolist() == [2 - y % 3 for y in [*arrays["y_train"], *arrays["y_test"]]]
    data, _ = load(
        changed(arrays, "y", lambda y: y % 2 * 2) | {"class_names": ["z", "unused", "007"]}
    )
    assert data.class_names == ("z", "007")
    assert data.labels[:4].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("scale", [np.uint16(4000), np.float32(-0.001)])
def test_words_and_floats_keep_their_contrast(arrays, scale):
    data, _ = load(changed(arrays, "x", lambda x: x * scale))
    mean, deviation = data.scale.moments
    standardized = (data.images[data.train] - mean) / deviation
    assert data.images.dtype == scale.dtype
    assert (standardized.mean(), standardized.std()) == pytest.approx((0, 1), abs=1e-3)


def test_image_size_takes_the_central_square():
    images = np.zeros((1, 20, 60, 3), np.uint16)
    images[:, :, 15:45] = [1000, 40_000, 7]
    fitted = read(images, image_size=8).images["train"]
    np.testing.assert_array_equal(fitted, np.tile([1000, 40_000, 7], (1, 8, 8, 1)))


def with_nan(x):
    return np.where(np.arange(len(x))[:, None, None] == 3, np.nan, x)


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("x_train", with_nan, "image 3 of x_train has a pixel that is NaN"),
        (
            "x_test",
            lambda x: x * np.float64(1e300),
            "x_test has a pixel that is NaN, infinite or beyond",
        ),
        ("x_train", lambda x: x.reshape(-1, 64), r"x_train has shape \(700, 64\)"),
        ("x_train", lambda x: x[:0], "x_train is empty"),
        ("x_train", lambda x: x.astype(str), "must hold numbers"),
        ("x_train", lambda x: [x[0], x[1, :4]], "differ in shape"),
        ("x_train", lambda x: x[:-1], "x_train has 699 images but y_train has 700 labels"),
        ("x_test", lambda x: x[:, :6], r"x_test has images of shape \(6, 8, 1\)"),
        ("x_test", lambda x: x / 255, "give both on one scale"),
        ("x_train", lambda x: x / 255, "give both on one scale"),
        ("y_train", np.zeros_like, "only one class, '0'"),
        ("y_train", lambda y: y / 7, "label 1 of y_train is not a whole number"),
        ("y_train", lambda y: np.where(y == 2, np.nan, y), "label 2 of y_train is not a whole"),
        ("y_train", lambda y: [None, *map(str, y[1:])], "label 0 of y_train is blank"),
        ("y_train", lambda y: np.ones((700, 2)), "not one-hot"),
        ("y_test", lambda y: y + 1, "y_test has classes that the training images lack: '10'"),
        ("y_train", None, "not its labels, y_train"),
        ("x_test", None, "not its images, x_test"),
        ("class_names", lambda _: ["a", "b"], "holds the label 2"),
        ("class_names", lambda _: ["a"] * 10, "repeats 'a'"),
        ("Xval", lambda _: [], "has 'xval'; name that split x_val and y_val"),
        ("y_train", lambda y: [np.nan, *map(str, y[1:])], "label 0 of y_train is blank"),
        ("y_train", lambda y: [[1, 2], *y[1:]], "one number or text per image"),
    ],
)
def test_bad_arrays_name_their_fault(arrays, key, change, cause):
    value = arrays.pop(key, None)
    with pytest.raises(InputError, match=cause):
        load(arrays | ({key: change(value)} if change else {}))


def test_floats_on_two_scales_are_refused(arrays):
    floats = changed(arrays, "x", lambda x: x * 15.9)
    with pytest.raises(InputError, match="one scale"):
        load(floats | {"x_test": floats["x_test"] / 255})


def test_other_arrays_are_named_and_ignored(arrays):
    data, notes = load(arrays | {"train_ids": [1], "values": [2], "class_names": None})
    assert data.digest() == load(arrays)[0].digest()
    assert "'train_ids', 'values'" in notes


def test_too_few_distinct_images():
    with pytest.raises(InputError, match="three distinct images"):
        load((np.zeros((50, 4, 4)), np.arange(50) % 2))


def test_bad_files_name_their_fault(arrays, tmp_path):
    np.savez(tmp_path / "whole.npz", **arrays)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:5000])
    (tmp_path / "empty.npz").touch()
    (tmp_path / "text.npz").write_text("x_train,y_train\n")
    np.savez(tmp_path / "objects.npz", **arrays | {"y_train": arrays["y_train"].astype(object)})
    np.savez(tmp_path / "unnamed.npz", arrays["x_train"])
    np.save(tmp_path / "header.npy", arrays["x_train"])
    (tmp_path / "header.npy").write_bytes(
        (tmp_path / "header.npy").read_bytes().replace(b"}", b" ", 1)
    )
    for name, cause in [
        ("header.npy", "cannot read .*header.npy"),
        ("missing.npz", "does not exist"),
        ("cut.npz", "cannot read .*cut.npz"),
        ("empty.npz", "cannot read .*empty.npz"),
        ("text.npz", "something other than arrays"),
        ("objects.npz", "something other than arrays"),
        ("unnamed.npz", "needs x_train and y_train, but has 'arr_0'"),
        (".", "holds no images"),
    ]:
        with pytest.raises(InputError, match=cause):
            load(str(tmp_path / name))


def test_a_new_format_of_arrays_needs_only_its_reader(arrays, tmp_path, monkeypatch):
    monkeypatch.setitem(READERS, ".mat", lambda path: scipy.io.loadmat(path, squeeze_me=True))
    scipy.io.savemat(tmp_path / "a.mat", {key.title(): x for key, x in arrays.items()})
    assert load(tmp_path / "a.mat")[0].digest() == load(arrays)[0].digest()
    (tmp_path / "a.mat").write_text("damaged")
    with pytest.raises(InputError, match=r"cannot read .* \.mat file"):
        load(tmp_path / "a.mat")
