"""Stored run folders and models open in every release, and nothing in them is run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nas_jax
from nas_jax import InputError
from tests.searching import contents

STORED = Path(__file__).parent / "stored"
SEARCH = {"method": "random", "max_trials": 2, "max_params": 2500, "epochs": 30}


@pytest.fixture
def old(tmp_path):
    """A whole search in format 1, without its report."""
    return shutil.copytree(STORED / "format_1", tmp_path / "old")


def test_format_1_opens_whole(old, tmp_path):
    result = json.loads((old / "result.json").read_text())
    before = contents(old)
    outcome = nas_jax.search(workdir=old, **SEARCH)
    assert outcome.weights_digest == result["weights_digest"]
    assert nas_jax.evaluate(old / "model").accuracy == result["test_accuracy"] > 0.7
    expected = np.loadtxt(STORED / "format_1_probabilities.csv", delimiter=",")
    np.testing.assert_allclose(nas_jax.predict(old).probabilities[:20], expected, atol=1e-5)
    assert "Majority baseline" in (old / "report.html").read_text(encoding="utf-8")
    nas_jax.export_model(old, output=tmp_path / "model.onnx")
    assert contents(old).items() >= before.items()


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize(
    ("pattern", "change", "cause"),
    [
        ("run.json", lambda x: x.replace(b'"format": 1', b'"format": 2'), "newer nas_jax"),
        ("model/model.json", lambda x: x.replace(b'"format": 1', b'"format": 2'), "newer nas_jax"),
        *(
            (pattern, lambda x: x[: len(x) // 3] + b"\n", "damaged")
            for pattern in (
                *("run.json", "standing.json", "result.json", "trials.jsonl", "curves.jsonl"),
                *("model/model.json", "model/*.safetensors", "weights/trial-*"),
            )
        ),
    ],
)
def test_a_newer_or_damaged_file_is_named_and_nothing_changes(old, pattern, change, cause):
    (path,) = old.glob(pattern)
    path.write_bytes(change(path.read_bytes()))
    before = contents(old)
    with pytest.raises(InputError, match=f"{path.name} .*{cause}"):
        nas_jax.search(workdir=old, **SEARCH | {"max_trials": 4})
    assert contents(old) == before


@pytest.mark.filterwarnings("ignore")
def test_nothing_in_someone_elses_folder_is_run_or_followed(old, tmp_path, monkeypatch):
    (old / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    run = json.loads((old / "run.json").read_text())
    run["settings"] |= {"method": "theirs:Method", "space": "theirs:space"}
    run["origin"]["flags"] = {"x; touch ran #": 1}
    (old / "run.json").write_text(json.dumps(run))
    (ours := tmp_path / "ours.txt").write_text("ours")
    (old / ".report.html.partial").symlink_to(ours)
    monkeypatch.chdir(old)

    assert "touch ran" not in nas_jax.write_report(".").read_text(encoding="utf-8")
    nas_jax.evaluate(".")
    nas_jax.train(workdir=tmp_path / "again", from_run=".", max_steps=1)
    with pytest.raises(InputError, match="method was theirs:Method"):
        nas_jax.search(workdir=".", **SEARCH)
    shutil.copy(STORED / "format_1" / "run.json", old)
    for name in "curves.jsonl", "model":
        (old / name).rename(tmp_path / name)
        (old / name).symlink_to(tmp_path / name)
        with pytest.raises(InputError, match=f"{name} is a link"):
            nas_jax.search(workdir=".", **SEARCH | {"max_trials": 4})
    assert (ours.read_text(), (tmp_path / "ran").exists()) == ("ours", False)
