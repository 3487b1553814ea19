"""Prediction on files, its probabilities, and the scikit-learn estimator."""

import csv
import dataclasses
import io

import numpy as np
import pytest
import tifffile
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import nas_jax
from nas_jax import ImageClassifier, InputError
from nas_jax.cli import main
from nas_jax.data import PixelScale, read, streaming
from nas_jax.nn.temperature import best_temperature, loss_at
from tests.models import drawn_model
from tests.pictures import picture, save, write_set


def test_files_of_any_mode_give_what_their_arrays_do(tmp_path):
    grey = picture(0, shape=(13, 12))
    colour, words = np.dstack([grey] * 3), grey.astype(np.uint16) * 257
    for name, pixels in ("a.png", grey), ("b.bmp", colour), ("c.png", words):
        save(tmp_path / name, pixels)
    for model, array in [
        (drawn_model("C4k3"), colour),
        (drawn_model("C4k3", (13, 12, 1)), grey),
        (drawn_model("C4k3", (13, 12, 1), "uint16", 60_000.0), words),
    ]:
        found = model.predict(tmp_path)
        assert found.images == ["a.png", "b.bmp", "c.png"]
        expected = model.predict(np.stack([array] * 3)).probabilities
        np.testing.assert_allclose(found.probabilities, expected, atol=1e-6)


def test_a_depth_that_cannot_be_converted_is_refused(tmp_path):
    path = save(tmp_path / "twelve.png", picture(0, shape=(13, 12)).astype(np.uint16) * 16)
    with pytest.raises(InputError, match=r"twelve\.png: its 16-bit values reach only"):
        drawn_model("linear").predict(path)
    with pytest.raises(InputError, match="trained on rescaled values"):
        drawn_model("linear", dtype="float32", peak=1.0, lowest=-1.0).predict(
            save(path, picture(0))
        )


def model_of(images):
    scale = PixelScale.measure(images, np.arange(len(images)))
    return dataclasses.replace(drawn_model("linear", images.shape[1:]), scale=scale)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_twelve_bits_and_sixteen_are_not_confused(tmp_path, dtype, is_sparse):
    rng = np.random.default_rng(0)
    twelve = rng.uniform(0, 4095, (60, 32, 32, 1)) * rng.uniform(0.5, 1, (60, 1, 1, 1))
    twelve = (twelve * (rng.random(twelve.shape) < 0.05 if is_sparse else 1)).astype(dtype)
    for own, other in (twelve, 16 * twelve), (16 * twelve, twelve):
        model, path = model_of(own[:50]), tmp_path / "a.tif"
        tifffile.imwrite(path, other[50, ..., 0])
        for given in other[50:], path:
            with pytest.raises(InputError, match="give both on one scale"):
                model.predict(given)
        assert len(model.predict(own[50:] // 2).labels) == 10

    assert model_of(twelve).predict(save(tmp_path / "dark" / "a.png", picture(0) // 30)).labels
    with_a_hot_pixel = twelve[50:51].copy()
    with_a_hot_pixel[0, 0, 0] = 2**15
    assert len(model_of(twelve).predict(with_a_hot_pixel).labels) == 1
    for name, image in ("a.tif", 16 * twelve[0]), ("b.tif", twelve[1]), ("c.tif", twelve[2] // 16):
        tifffile.imwrite(tmp_path / name, image[..., 0])
    assert model_of(twelve).predict(f"{tmp_path}/*.tif", skip_bad=True).images == [
        f"{tmp_path}/b.tif"
    ]


def test_the_command_streams_files_and_names_the_bad_ones_last(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streaming, "STREAMED_VALUES", 2 * 13 * 12 * 3)
    (model := drawn_model("linear")).save(tmp_path / "model")
    names = ["new/=a.png", "new/b, c.png", "new/d.jpg", "new/e.png", "new/f.png"]
    for seed, name in enumerate(names):
        save(tmp_path / name, picture(seed, shape=(20 + seed, 30, 3)))
    assert [len(part.labels) for part in model.stream("new")] == [2, 1, 2]

    def predicted(*arguments, status=0):
        assert main(["predict", "--model=model", *arguments]) == status
        out, err = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(out))), err

    rows, _ = predicted("--data=new")
    assert [row["image"] for row in rows] == ["'=a.png", "b, c.png", "d.jpg", "e.png", "f.png"]
    listed, _ = predicted(*names)
    assert [row["probability"] for row in listed] == [row["probability"] for row in rows]
    assert predicted("--data=new/*.*")[0] == predicted("--data", *names)[0] == listed
    assert predicted("--data=new/f.png,new/d.jpg")[0] == [listed[4], listed[2]]
    assert predicted("--data=new/b, c.png")[0] == [listed[1]]
    (tmp_path / "new/c.png").touch()
    for flags, status in ((), 2), (("--skip_bad",), 0):
        found, err = predicted("--data=new", *flags, status=status)
        assert (found, "c.png" in err) == (rows, True)


def test_a_model_from_a_folder_repeats_its_score_on_it(tmp_path):
    write_set(tmp_path / "photos", classes=("10", "2", "1"), count=30)
    options = {"arch": "C8k3 G", "learning_rate": 0.03, "max_steps": 100}
    outcome = nas_jax.train(tmp_path / "photos", workdir=tmp_path / "photos/run", **options)
    scored = nas_jax.evaluate(tmp_path / "photos/run", tmp_path / "photos")
    assert (scored.accuracy, scored.images, scored.left_out) == (outcome.test_accuracy, 18, 72)
    given = read(tmp_path / "photos")
    as_words = given.images["train"].astype(np.uint16), given.labels["train"]
    assert nas_jax.evaluate(tmp_path / "photos/run", as_words) == scored
    found = nas_jax.predict(tmp_path / "photos/run", tmp_path / "photos")
    assert found.labels == [name.split("/")[0] for name in found.images]
    # Its 14 validation images are all right, which is no ground for certainty.
    assert 0.85 < found.probabilities.max(1).mean() < 0.97


@pytest.mark.parametrize("true", [0.3, 1.0, 2.5])
def test_the_temperature_is_the_one_of_least_loss(true):
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((4000, 4))
    labels = (logits / true + rng.gumbel(size=logits.shape)).argmax(1)
    scores, weights = log_softmax(logits, 1), rng.uniform(0.5, 2, len(labels))
    own = scores[np.arange(len(labels)), labels]

    def loss(temperature):
        return log_loss(labels, softmax(scores / temperature, 1), sample_weight=weights)

    found = best_temperature(scores, own, weights, 20)
    assert found == pytest.approx(minimize_scalar(loss, bounds=(0.1, 10)).x, rel=2e-3)
    assert found == pytest.approx(true, rel=0.1)
    assert loss_at(found, scores, own, weights) == pytest.approx(loss(found))


def test_probabilities_are_calibrated_despite_label_smoothing(arrays, tmp_path):
    options = {"arch": "F64", "label_smoothing": 0.5, "learning_rate": 0.01}
    outcome = nas_jax.train(workdir=tmp_path, **options)
    found = nas_jax.predict(tmp_path, arrays)
    assert found.probabilities.max(1).mean() == pytest.approx(outcome.test_accuracy, abs=0.04)


def test_the_estimator_works_in_cross_validation():
    X, y = load_digits(return_X_y=True)
    estimator = ImageClassifier(arch="F64", options={"learning_rate": 0.01})
    assert is_classifier(estimator)
    assert clone(estimator).get_params() == estimator.get_params()
    assert cross_val_score(estimator, X, y, cv=2).min() > 0.88
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_the_estimator_searches_paths_and_keeps_the_type_of_labels(tmp_path):
    rows = write_set(tmp_path / "photos", classes=("10", "-1", "2"), count=30)
    X, y = [tmp_path / "photos" / name for name, _ in rows], [int(label) for _, label in rows]
    estimator = ImageClassifier(max_trials=1, epochs=30, workdir=tmp_path / "runs")
    assert estimator.fit(X, y, groups=np.arange(90) % 10).score(X, y) > 0.9
    assert estimator.classes_.tolist() == [-1, 2, 10]
    np.testing.assert_allclose(estimator.predict_proba(X[:2]).sum(1), 1, atol=1e-6)
    assert estimator.predict(X[0]).tolist() == [10]
    assert str(tmp_path) not in (estimator.workdir_ / "splits.csv").read_text()
    assert "ImageClassifier" in estimator._repr_html_()
