"""Real searches and trainings, through the command and the API."""

import csv
import io
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import nas_jax
from nas_jax import InputError
from nas_jax.architecture import parse, to_json
from nas_jax.cli import main
from tests.commands import logged, result_of, run, scores_of, signal_when

SEARCH = "search", "--max_trials=4", "--trial_epochs=2", "--epochs=6"


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("search")
    return workdir, run(*SEARCH, f"--workdir={workdir}", "--workers=2")


def test_a_search_reports_and_saves_its_model(searched, capsys):
    workdir, done = searched
    result = result_of(workdir)
    assert result["test_accuracy"] > 0.9
    assert result["architecture"] in done.stdout
    assert "Running on the CPU" in done.stderr
    assert "left" in done.stderr
    assert (result["classes"], result["image_size"], result["devices"]) == (
        list("0123456789"),
        [8, 8],
        1,
    )
    assert {"jax", "flax", "python"} <= result["versions"].keys()
    first = json.loads((workdir / "trials.jsonl").read_text().splitlines()[0])
    assert (first["iteration"], first["status"], first["group_size"]) == (0, "ok", 1)
    assert min(first["compile_seconds"], first["train_seconds"], first["validation_accuracy"]) > 0

    assert main(["evaluate", f"--model={workdir}/model", "--json"]) == 0
    evaluation = json.loads(capsys.readouterr().out)
    assert (evaluation["accuracy"], evaluation["images"]) == (result["test_accuracy"], 359)
    assert evaluation["left_out"] == 1797 - 359

    assert main(["predict", f"--model={workdir}"]) == 0
    guesses = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    truths = list(csv.DictReader(io.StringIO((workdir / "splits.csv").read_text())))
    for split in "validation", "test":
        hits = [
            g["label"] == t["label"]
            for g, t in zip(guesses, truths, strict=True)
            if t["split"] == split
        ]
        assert np.mean(hits) == result[f"{split}_accuracy"]
    assert all(len(guess["probability"]) == 8 for guess in guesses)


def test_a_killed_search_resumes_on_one_worker_to_the_same_weights(searched, tmp_path):
    before = tmp_path / "before"
    signal_when([*SEARCH, f"--workdir={before}"], lambda: logged(before), signal.SIGKILL)
    moved = before.rename(tmp_path / "after")
    assert "Resuming" in run(*SEARCH, f"--workdir={moved}", "--workers=1").stderr
    assert scores_of(moved) == scores_of(searched[0])
    assert result_of(moved)["weights_digest"] == result_of(searched[0])["weights_digest"]


def test_train_takes_a_trial_of_a_search_with_its_recipe(searched, tmp_path):
    trial = json.loads((searched[0] / "trials.jsonl").read_text().splitlines()[-1])
    flags = [f"--from={searched[0]}", f"--trial={trial['id']}", "--max_steps=5", "--dropout=0"]
    assert main(["train", f"--workdir={tmp_path}", *flags]) == 0
    result = result_of(tmp_path)
    assert (result["architecture"], result["steps"]) == (trial["architecture"], 5)
    assert result["recipe"] == trial["recipe"] | {"dropout": 0}
    with pytest.raises(InputError, match="has no trial 99"):
        nas_jax.train(workdir=tmp_path / "none", from_run=searched[0], trial=99)


def test_the_test_labels_choose_nothing(arrays, tmp_path):
    scrambled = arrays | {"y_test": np.random.default_rng(0).permutation(arrays["y_test"])}
    honest, blind = (
        nas_jax.search(data, workdir=tmp_path / name, max_trials=2, trial_epochs=3, epochs=5)
        for name, data in [("honest", arrays), ("blind", scrambled)]
    )
    assert (honest.architecture, honest.weights_digest) == (
        blind.architecture,
        blind.weights_digest,
    )
    assert honest.test_accuracy > 0.7 > 0.2 > blind.test_accuracy


def test_a_killed_or_extended_training_ends_with_the_same_weights(tmp_path):
    flags = [
        "train",
        "--arch=C8k3 M F16",
        "--schedule=sgdr",
        "--augmentation=shift",
        "--dropout=0.1",
    ]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    checkpoint = broken / "weights" / "checkpoint.safetensors"
    endless = *flags, f"--workdir={broken}", "--epochs=100000"
    signal_when(endless, checkpoint.exists, signal.SIGKILL)
    done = int(safetensors.numpy.load_file(checkpoint)["step"])  # which the machine's speed decides
    assert "Resuming" in run(*flags, f"--workdir={broken}", f"--max_steps={done + 500}").stderr
    for workdir in broken, whole:
        run(*flags, f"--workdir={workdir}", f"--max_steps={done + 700}")
    assert result_of(broken)["weights_digest"] == result_of(whole)["weights_digest"]


def test_curves_have_each_epoch_once_and_change_no_weight(tmp_path):
    options = {"arch": "linear", "schedule": "constant", "learning_rate": 0.01}
    plain = nas_jax.train(workdir=tmp_path / "plain", epochs=5, **options)
    for epochs in 2, 5:
        logged = nas_jax.train(workdir=tmp_path / "run", epochs=epochs, curves=True, **options)
    points = list(map(json.loads, (tmp_path / "run" / "curves.jsonl").read_text().splitlines()))
    assert [point["step"] for point in points] == [18, 36, 54, 72, 90]
    assert points[-1]["validation_accuracy"] == logged.validation_accuracy > 0.85
    assert points[-1]["training_loss"] < points[0]["training_loss"]
    assert logged.weights_digest == plain.weights_digest


def test_a_model_from_8_devices_serves_on_one(arrays, tmp_path):
    names = ["=1+1", "a,b", 'say "c"', "-1", "é", "007", "NA", "two\nlines", "@x", "j"]
    np.savez(tmp_path / "data.npz", **arrays, class_names=names)
    (tmp_path / "net.json").write_text(to_json(parse("C8k3 M F32")), encoding="utf-8-sig")
    outcome = nas_jax.train(
        tmp_path / "data.npz",
        workdir=tmp_path / "run",
        arch=tmp_path / "net.json",
        devices=8,
        learning_rate=0.01,
    )
    assert (outcome.devices, outcome.test_accuracy > 0.8) == (8, True)
    shutil.copytree(tmp_path / "run" / "model", tmp_path / "copy")
    flags = f"--model={tmp_path}/copy", f"--data={tmp_path}/data.npz"
    evaluation = json.loads(run("evaluate", *flags, "--json").stdout)
    assert evaluation["accuracy"] == outcome.test_accuracy
    assert np.sum(evaluation["confusion"], 1).tolist() == np.bincount(arrays["y_test"]).tolist()
    assert evaluation["images"] == 1001
    rows = list(csv.DictReader(io.StringIO(run("predict", *flags).stdout)))
    assert [row["image"] for row in rows] == list(map(str, range(1001)))
    assert {row["label"] for row in rows} == {"'=1+1", "'@x", *names[1:8], "j"}


def test_a_saved_model_refuses_what_it_cannot_score(searched, arrays, tmp_path):
    model, images = nas_jax.Model.load(searched[0]), arrays["x_test"]
    assert model.predict(images[:1]).labels == model.predict(images.astype(float)).labels[:1]
    for data, cause in [
        (images[:, :6], r"takes images of shape \(8, 8, 1\)"),
        (images / 255, "one scale"),
        (images * 4000.0, "one scale"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.predict(data)
    with pytest.raises(InputError, match="not its labels"):
        model.evaluate(images)
    with pytest.raises(InputError, match="classes that the training images lack: '10'"):
        model.evaluate((images, arrays["y_test"] + 1))

    copy = shutil.copytree(searched[0] / "model", tmp_path / "model")
    (weights,) = copy.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(InputError, match="missing or damaged"):
        nas_jax.Model.load(copy)
    (copy / "model.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer nas_jax"):
        nas_jax.Model.load(copy)


def test_evaluate_repeats_a_score_from_overlapping_splits_in_any_pixel_type(arrays, tmp_path):
    x, y = arrays["x_test"], arrays["y_test"]
    data = {"x_train": x[:800], "y_train": y[:800], "x_val": x[700:], "y_val": y[700:]}
    outcome = nas_jax.train(data, workdir=tmp_path, arch="F16", max_steps=50, schedule="constant")
    words = {key: value.astype(np.uint16) for key, value in data.items()}
    evaluation = nas_jax.evaluate(tmp_path, words)
    assert (evaluation.accuracy, evaluation.images) == (outcome.test_accuracy, outcome.test_images)
    unlabelled = {"x_test": x, "y_test": np.full(len(x), -1), "class_names": list("0123456789")}
    assert len(nas_jax.predict(tmp_path, unlabelled).labels) == len(x)

    (tmp_path / "result.json").unlink()
    with pytest.raises(InputError, match="has trained for 50 steps, more than 10"):
        nas_jax.train(data, workdir=tmp_path, arch="F16", max_steps=10, schedule="constant")


def test_a_search_whose_trials_all_diverge_exits_with_1(tmp_path, capsys):
    flags = "--max_trials=2", "--optimizer=sgd", "--learning_rate=1e30"
    assert main(["search", f"--workdir={tmp_path}", *flags]) == 1
    assert "all 2 trials failed" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        {"time_budget": 45},
        {"method": "pso", "max_trials": 3, "precision": "bfloat16", "image_size": 12},
        {"preset": "paper", "max_trials": 3, "trial_epochs": 10, "epochs": 30},
    ],
)
def test_other_searches_deliver_the_model_that_they_scored(tmp_path, options):
    outcome = nas_jax.search(workdir=tmp_path, **options)
    assert nas_jax.evaluate(tmp_path).accuracy == outcome.test_accuracy > 0.7


@pytest.mark.parametrize(
    "page",
    [
        "architectures.md",
        *(pytest.param(page, marks=pytest.mark.full) for page in ("python.md", "clusters.md")),
    ],
)
def test_the_manuals_examples_run(page, tmp_path):
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path)
