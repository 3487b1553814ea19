"""Splits that keep groups and copies together, and what `inspect` says of them."""

import csv
import json
import shutil

import numpy as np
import pytest

import nas_jax
from nas_jax import InputError
from nas_jax.cli import main
from tests.pictures import load, picture, save, write_set


def sides(data, keys):
    return [set(np.asarray(keys)[rows]) for rows in (data.train, data.validation, data.test)]


@pytest.mark.parametrize("seed", range(30))
def test_no_group_or_image_spans_two_splits_and_each_has_every_class(seed):
    rng = np.random.default_rng(seed)
    classes, count = rng.integers(2, 6), rng.integers(20, 60)
    groups = np.repeat(np.arange(count), rng.integers(3, 20, count))
    labels = groups % classes if seed % 2 else rng.integers(classes, size=len(groups))
    images = picture(seed, shape=(len(groups), 5, 5))
    images[rng.integers(len(groups), size=5)] = 0
    data = load({"x_train": images, "y_train": labels, "slide": groups}, seed, group="slide")
    for keys in groups, data.fingerprints:
        assert sum(map(len, sides(data, keys))) == len(set.union(*sides(data, keys)))
    assert sides(data, labels) == [set(range(classes))] * 3
    assert 0.1 < len(data.test) / len(groups) < 0.32


@pytest.mark.usefixtures("world")
def test_a_pattern_or_a_column_names_the_groups_and_the_run_records_them(tmp_path):
    rows = []
    for patient in range(10):
        layout = f"photos/{{label}}/p{patient}_{{number}}.png"
        rows += [(*row, str(patient)) for row in write_set(tmp_path, layout, count=2, seed=patient)]
    lines = map(",".join, [("path", "kind", "Patient ID"), *rows])
    (tmp_path / "all.csv").write_text("\n".join(lines))
    by_column = load(tmp_path / "all.csv", group="patient_id")
    options = {"workdir": tmp_path / "run", "max_trials": 1, "progress": None}
    outcome = nas_jax.search(tmp_path / "photos", group=r"^p(\d+)_", **options)
    assert outcome.data_digest == by_column.digest()
    with (tmp_path / "run" / "splits.csv").open() as file:
        lines = list(csv.DictReader(file))
    assert len({(line["group"], line["split"]) for line in lines}) == 10
    assert all(line["image"].startswith(f"{line['label']}/p{line['group']}_") for line in lines)
    for group, cause in ("doctor", "does not match"), ("p", "three groups"), ("(", "not a column"):
        with pytest.raises(InputError, match=cause):
            load(tmp_path / "photos", group=group)


def test_a_group_in_the_users_test_split_is_left_out_of_training(arrays):
    groups = {"patient_train": np.arange(700) // 10, "patient_test": 69 + np.arange(1001) // 10}
    data = load(arrays | groups, group="patient")
    assert np.flatnonzero(data.split_names() == "left_out").tolist() == list(range(690, 700))
    with pytest.raises(InputError, match="x_test has 1001 images but 0 groups"):
        load(arrays | {"patient": groups["patient_train"]}, group="patient")
    with pytest.raises(InputError, match="no array of that name"):
        load(arrays, group="patient")


def test_inspect_names_every_problem_and_exits_with_0(tmp_path, capsys):
    write_set(tmp_path, "train/{label}/{number}.png")
    write_set(tmp_path, "test/{label}/{number}.png", count=3, seed=1)
    save(tmp_path / "train/Cat/only.png", picture(5, shape=(16, 16)))
    shutil.copy(tmp_path / "train/cat/0.png", tmp_path / "train/dog/same.png")
    shutil.copy(tmp_path / "test/dog/0.png", tmp_path / "train/dog/leak.png")
    (tmp_path / "train/dog/bad.png").touch()
    assert main(["inspect", f"--data={tmp_path}", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["classes"], found["images"]) == (["Cat", "cat", "dog"], 29)
    assert (found["splits"]["left_out"], found["sizes"]) == (1, {"8x8": 28, "16x16": 1})
    items = {problem["kind"]: problem["items"] for problem in found["problems"]}
    assert items.pop("unreadable")[0].startswith("train/dog/bad.png")
    assert items == {
        "similar_classes": ["'Cat'", "'cat'"],
        "duplicates": ["train/dog/leak.png = test/dog/0.png"],
        "label_conflict": ["train/cat/0.png (cat) = train/dog/same.png (dog)"],
        "leak": ["train/dog/leak.png"],
        "small_class": ["'Cat'"],
    }
    assert main(["inspect", f"--data={tmp_path}/train/cat"]) == 0
    assert "no image has a label" in capsys.readouterr().out
