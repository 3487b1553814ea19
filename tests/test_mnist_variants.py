import numpy as np
import pytest
from scipy import ndimage

from nas_jax import InputError
from nas_jax.data import read, split

rng = np.random.default_rng(0)
IMAGES, LABELS = rng.random((60, 28, 28)).astype(np.float32), np.arange(60) % 3


def write(path, rows, images=IMAGES, **form):
    table = np.column_stack([images[rows].reshape(-1, 784), LABELS[rows]])
    np.savetxt(path, table, **{"fmt": "%.9e", "delimiter": "  "} | form)
    return path


@pytest.mark.parametrize(
    ("stem", "train", "stored"),
    [
        ("mnist_all_rotation_normalized_float", "train_valid", IMAGES),
        ("mnist_background_random", "train", IMAGES.swapaxes(1, 2)),
        ("mnist_background_images", "train", IMAGES.swapaxes(1, 2)),
    ],
)
def test_either_published_file_gives_the_whole_set_upright(tmp_path, stem, train, stored):
    write(tmp_path / "another_train.amat", slice(3))
    files = (
        write(tmp_path / f"{stem}_{train}.amat", slice(36), stored),
        write(tmp_path / f"{stem}_test.amat", slice(36, 60), stored),
    )
    for given in map(read, files):
        assert {k: len(v) for k, v in given.labels.items()} == {"train": 30, "val": 6, "test": 24}
        np.testing.assert_array_equal(np.concatenate([*given.images.values()])[..., 0], IMAGES)
        np.testing.assert_array_equal(np.concatenate([*given.labels.values()]), LABELS)
        assert not given.notes


@pytest.mark.parametrize(
    "form", [{"newline": " \r\n"}, {"delimiter": "\t"}, {"encoding": "utf-8-sig"}, {"footer": " "}]
)
def test_a_file_as_people_save_it(tmp_path, form):
    given = read(write(tmp_path / "LATEST.AMAT", slice(5), comments="", **form))
    np.testing.assert_array_equal(given.images["train"][..., 0], IMAGES[:5])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-2000], "number of columns changed"),
        (lambda text: text.replace("  ", ","), "numbers between spaces"),
        (lambda _: "", "784 pixels and a label, not none"),
        (lambda _: "1 2 3\n", "784 pixels and a label, not 3"),
        (lambda text: text[:-16] + "0.5", "not a whole number"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, cause):
    path = write(tmp_path / "cut.amat", slice(5))
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=cause) as caught:
        read(path)
    assert len(str(caught.value)) < 400


@pytest.fixture
def bars(tmp_path):
    """A bar that points up from the centre, as long as its label says."""
    images, labels = np.zeros((620, 28, 28), np.uint8), np.arange(620) % 3
    for image, label in zip(images, labels, strict=True):
        image[8 - 3 * label : 14, 12:16] = 255
    np.savez(tmp_path / "bars.npz", x_train=images, y_train=labels)
    return tmp_path / "bars.npz", images[:3] / 255


def test_regenerated_digits_turn_through_the_whole_circle(bars):
    given = read(f"regenerated_mnist_rd:{bars[0]}")
    assert [len(part) for part in given.labels.values()] == [100, 20, 500]
    images, labels = given.images["test"][..., 0], given.labels["test"]
    np.testing.assert_allclose(images.sum((1, 2)), bars[1].sum((1, 2))[labels], rtol=0.05)
    down, across = np.transpose([ndimage.center_of_mass(image) for image in images]) - 13.5
    assert np.histogram(np.arctan2(down, across), 8)[0].min() > 40


@pytest.mark.parametrize(("variant", "is_smooth"), [("rb", False), ("bi", True)])
def test_regenerated_backgrounds_leave_the_strokes_and_say_what_they_are(bars, variant, is_smooth):
    source, said = f"regenerated_mnist_{variant}:{bars[0]}", []
    data = split(read(source), 0, said.append)
    images = data.images[..., 0]
    assert (images[bars[1][data.labels] == 1] == 1).all()
    correlation = np.corrcoef(images[:, 20].ravel(), images[:, 21].ravel())[0, 1]
    assert correlation > 0.7 if is_smooth else abs(correlation) < 0.05
    assert "regenerated" in said[0].message
    assert split(read(source), 0, said.append).digest() == data.digest()


def test_only_digits_of_mnists_size_are_regenerated():
    with pytest.raises(InputError, match="28x28 grey"):
        read("regenerated_mnist_rd:digits")
