"""The benchmarks' scripts, at their smallest. No time is judged."""

import json
import re

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests.pictures import write_set
from tests.scripts import ROOT, script, table

pytestmark = pytest.mark.full


def test_the_screen_study_and_the_loading_benchmark_run(tmp_path):
    assert "After 12 trials" in script("screen_study", "--data=digits", "--recipes=3").stdout
    write_set(tmp_path, "{label}/{number}.jpg")
    flags = f"--photos={tmp_path}", "--count=100", "--side=16"
    assert "100 photos at 16x16" in script("loading_speed", *flags).stdout


def test_the_speed_table_compares_like_with_like():
    pytest.importorskip("torch")
    flags = "--quick", "--length=0.01", "--population=2", "--seed=2"
    lines = script("speed", *flags, "--rows=fmcgep_population,predict_one").stdout.splitlines()
    population, prediction = (line.split(" | ") for line in lines if line.startswith("| **"))
    for row in population, prediction:
        ours, twin = map(float, row[1].split("; "))
        assert float(row[2]) == pytest.approx(twin / ours, rel=0.1)
    assert len(set(prediction[-1].removesuffix(" |").split("; "))) == 1
    assert "no row is named" in script("speed", "--rows=nope", status=1).stderr


def test_the_speed_table_notices_accuracies_that_disagree():
    from experiments.contests import Contest
    from experiments.speed import agree

    def agreeing(pairs):
        return agree([Contest("", None, None, None, 0, pairs, 1000)])

    assert agreeing([(0.8, 0.86), (0.7, 0.66), (0.9, 0.9)])
    assert not agreeing([(0.1, 0.9)] + [(0.9, 0.9)] * 5)
    assert not agreeing([(0.8, 0.9)] * 6)


def test_the_default_search_runs_beside_both_peers_and_skips_what_is_done(tmp_path):
    pytest.importorskip("torch")
    digits = load_digits()
    np.savez(
        tmp_path / "small.npz",
        x_train=np.kron(digits.images, np.ones((3, 3))),
        y_train=digits.target,
    )
    flags = f"--data={tmp_path}/small.npz", f"--output={tmp_path}/out", "--no_flip=small"
    script("default_search", *flags, "--scale=0.01", "--only=expert_6,optuna_12")
    again = "--scale=0.4", "--only=mirrored_first_design_48"
    first = script("default_search", *flags, *again).stdout
    rows = table(tmp_path / "out" / "results.csv")
    assert [row["run"] for row in rows] == ["optuna_12", "expert_6", "mirrored_first_design_48"]
    assert (rows[-1]["trials"], "flip" in rows[-1]["augmentation"]) == ("1", True)
    assert script("default_search", *flags, *again).stdout == first

    plain, mirrored = (np.load(tmp_path / "out" / f"small{end}.npz") for end in ("", "_mirrored"))
    is_flipped = mirrored["y_test"] >= 10
    assert 0.4 < is_flipped.mean() < 0.6
    np.testing.assert_array_equal(mirrored["y_test"] % 10, plain["y_test"])
    np.testing.assert_array_equal(
        mirrored["x_test"][is_flipped], plain["x_test"][is_flipped, :, ::-1]
    )


def test_steps_are_timed_on_both_sides():
    pytest.importorskip("torch")
    lines = script("step_speed", "--data=digits", "--arch=resnet8+capsule", "--steps=2").stdout
    ours, twin, ratio = map(float, lines.splitlines()[-2].partition(";")[0].split())
    assert ratio == pytest.approx(twin / ours, abs=0.02)


def test_a_whole_search_is_scored_again_in_a_new_process(tmp_path):
    flags = "--data=digits", f"--workdir={tmp_path}/run", "--time_budget=30"
    figures = json.loads(script("main_job", *flags).stdout)
    assert figures["test_accuracy"] == figures["evaluated_accuracy"] > 0.5


def test_short_trials_are_ranked_against_long_ones(tmp_path):
    flags = "--data=digits", f"--log={tmp_path}/log", "--networks=3", "--steps=4"
    assert script("trial_rank", *flags).stdout.count("Rank correlation") == 2
    steps = [json.loads(line)["steps"] for line in (tmp_path / "log").read_text().splitlines()]
    assert sorted(steps) == [4, 4, 4, 20, 20, 20]


def test_every_layout_of_workers_gives_the_same_trials_and_a_large_set_is_streamed(tmp_path):
    flags = "--parts=workers,streaming", "--trials=1", "--cap=0.1", "--steps=2"
    np.savez(
        tmp_path / "a.npz", x_train=load_digits().images.astype("u1"), y_train=load_digits().target
    )
    script("scaling", f"--data={tmp_path}/a.npz", f"--output={tmp_path}", *flags)
    assert [row["the same trials"] for row in table(tmp_path / "workers.csv")] == ["True"] * 3
    assert [row["GiB of pixels"] for row in table(tmp_path / "streaming.csv")] == ["0.1", "0.3"]


def test_the_verbs_are_timed_both_ways_at_two_sizes(tmp_path):
    script("verb_speed", "--data=digits", "--images=1000", "--skip=search", f"--output={tmp_path}")
    rows = table(tmp_path / "verbs.csv")
    assert [len(rows), *rows[0]] == [
        8,
        "Seconds",
        "100, command",
        "100, API",
        "1,000, command",
        "1,000, API",
    ]


def test_the_protocols_estimate_is_the_manuals():
    made = script("protocol_estimate", "--trials=experiments/results/paper_trials.jsonl").stdout
    page = (ROOT / "docs" / "clusters.md").read_text(encoding="utf-8")
    assert re.search(r"([\d,]+) trainings", made)[0] in page
    for hours, busy in re.findall(r"([\d.]+) h, (\d+%)", made):
        assert f"{float(hours):.0f}; {busy}" in page
