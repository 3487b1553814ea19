"""The papers' scripts, at the smallest size that writes every table and plot."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests.scripts import ROOT, script, table

pytestmark = pytest.mark.full

TINY = "--population=2", "--iterations=1", "--trial_epochs=1", "--epochs=2"


@pytest.mark.parametrize(
    ("name", "flags", "trainings"),
    [
        ("gsa_paper", ["--datasets=mnist_rd", "--methods=gsa"], 10 * 961),
        ("fmcgep_paper", ["--methods=fmcgep,linear", "--seeds=3,7"], 3 * 2 * (421 + 1)),
        ("er_paper", ["--seeds=2"], 2 * 2 * 42),
        ("capsule_paper", [], 6 + 8 + 6 + 6 + 4),
    ],
)
def test_a_dry_run_gives_the_plan_and_needs_no_data(tmp_path, name, flags, trainings):
    plan = script(name, "--preset=paper", "--dry_run", f"--workdir={tmp_path}/run", *flags).stdout
    assert re.search(rf"In all: up to {trainings} trainings, about [\d.]+ (h|min) on an H100", plan)
    assert not (tmp_path / "run").exists()
    assert "unknown method" in script(name, "--methods=nope", status=2).stderr


def test_the_gsa_script_gives_rivals_equal_trainings_and_resumes(tmp_path):
    digits = load_digits()
    images = np.pad(np.kron(digits.images, np.ones((3, 3))), ((0, 0), (2, 2), (2, 2)))
    np.savez(tmp_path / "mnist.npz", x_train=images, y_train=digits.target)
    flags = *TINY, f"--workdir={tmp_path}", f"--data_dir={tmp_path}", "--datasets=mnist_rb"
    first = script("gsa_paper", *flags, "--methods=random,gsa")
    rows = table(tmp_path / "errors.csv")
    assert {row["data"] for row in rows} == {"regenerated_mnist_rb"}
    assert rows[0]["trainings"] == rows[1]["trainings"]
    assert (
        len(table(tmp_path / "best_networks.csv")) == len(table(tmp_path / "search_hours.csv")) == 2
    )
    ours, theirs = sorted(table(tmp_path / "gsa.csv"), key=lambda row: row["method"])
    assert (ours["iterations"], ours["trainings"]) == ("1", rows[1]["trainings"])
    assert float(theirs["value"]) == pytest.approx(float(rows[0]["test error, %"]), abs=0.01)
    again = script("gsa_paper", *flags, "--methods=random,gsa")
    assert (again.stdout, "Trial" in again.stderr) == (first.stdout, False)


def test_the_fmcgep_script_writes_its_tables_and_plots(tmp_path):
    methods = "--methods=fmcgep,evocnn_own,linear"
    script("fmcgep_paper", *TINY, f"--workdir={tmp_path}", "--datasets=digits", methods)
    assert [row["method"] for row in table(tmp_path / "accuracy_and_cost.csv")] == methods[
        10:
    ].split(",")
    for name in "curves", "generations":
        assert (tmp_path / f"digits_{name}.png").stat().st_size > 10_000


def test_the_er_script_trains_once_and_then_only_grades(tmp_path):
    flags = f"--workdir={tmp_path}", "--datasets=digits", "--settings=12", "--epochs=2"
    first, again = (script("er_paper", *flags) for _ in range(2))
    assert (again.stdout, "Setting(" in again.stderr) == (first.stdout, False)
    grades, shares = table(tmp_path / "grades.csv"), table(tmp_path / "share_correct.csv")
    for share in shares:
        correct = sum(row[share["grader"]] == row["true"] for row in grades)
        assert f"({correct} of 12)" in share["all"]


def test_the_capsule_script_shares_its_trainings_with_the_parity_check(tmp_path):
    flags = f"--workdir={tmp_path}", "--datasets=digits", "--epochs=15.5", "--seeds=2"
    script("capsule_paper", *flags, "--tables=pairings", "--methods=sgdr")
    rows = table(tmp_path / "pairings.csv")
    assert [(row["head"], row["schedule"]) for row in rows] == [
        ("capsule(4)", "sgdr (0.5, 2)"),
        ("linear", "sgdr (0.5, 2)"),
    ]
    assert "Training" not in script("torch_parity", *flags).stderr
    ours, theirs = table(tmp_path / "parity.csv")
    assert ours["by seed"] == rows[0]["by seed"]
    assert max(map(float, f"{ours['by seed']} {theirs['by seed']}".split())) < 25


def test_searchers_on_tables_are_scored_on_runs_that_they_did_not_see(tmp_path):
    keys = [np.base_repr(number, 3).zfill(6) for number in range(3**6)]
    for name, sign in ("agreeing", 1), ("opposed", -1):
        rows = (f"{key},{50 + key.count('2')},{50 + sign * key.count('2')},1\n" for key in keys)
        (tmp_path / f"{name}.csv").write_text("layers,run_1,run_2,parameters\n" + "".join(rows))
    tables = f"--tables={tmp_path}/agreeing.csv,{tmp_path}/opposed.csv"
    script(
        "searchers_on_tables", tables, "--seeds=2", "--tuning_seeds=1", f"--workdir={tmp_path}/run"
    )
    for name, regret in ("agreeing", "0.000 ± 0.000"), ("opposed", "6.000 ± 0.000"):
        rows = {row["searcher"]: row for row in table(tmp_path / "run" / f"{name}.csv")}
        assert rows["gsa, improved"]["regret at 300"] == regret
    script("mechanisms", tables, "--seeds=2", f"--workdir={tmp_path}/run")
    regrets = {x["searcher"]: x for x in table(tmp_path / "run" / "regrets.csv")}
    assert (
        float(regrets["gsa"]["agreeing"].split()[0])
        < 1.5
        < float(regrets["gsa"]["opposed"].split()[0])
    )


def test_the_stored_trainings_give_the_manuals_share_of_correct_grades(tmp_path):
    stored = "--results=experiments/results/er_trainings.jsonl", f"--workdir={tmp_path}"
    script("er_paper", *stored, "--datasets=flowers64,vegetables64,cifar10", "--methods=er")
    (row,) = table(tmp_path / "share_correct.csv")
    assert float(row["all"].partition("%")[0]) == pytest.approx(65.9, abs=3)
    assert (
        "does not exist"
        in script("er_paper", *stored, "--datasets=no/cifar10.npz", status=2).stderr
    )


def test_a_verdict_needs_a_paired_interval_a_long_search_and_random_search_beside_it(tmp_path):
    from experiments.evidence import Figure, write_evidence

    def verdicts(gains, iterations=5, random_trainings=20, is_papers_scale=False):
        figures = []
        for seed, gain in enumerate(gains):  # the seeds differ by far more than the methods do
            ours = 1 + 0.3 * seed
            figures += [
                Figure("mnist", "gsa", str(seed), ours, iterations, 20),
                Figure("mnist", "evocnn", str(seed), ours + gain, iterations, 20),
                Figure("mnist", "random", str(seed), ours - gain, iterations, random_trainings),
            ]
        write_evidence(tmp_path / "gsa", figures, "small", "cpu", is_papers_scale)
        script("verdicts", f"--results={tmp_path}", f"--output={tmp_path}/out")
        return [row["Verdict"].partition(":")[0] for row in table(tmp_path / "out" / "GSA_DNN.csv")]

    steady, undecided = [0.1, 0.12, 0.09, 0.11, 0.1], ["not decided"] * 3
    assert verdicts(steady) == ["not decided", "holds", "does not hold"]
    assert verdicts(steady, is_papers_scale=True)[0] == "holds"
    assert verdicts([0.1, -0.1, 0.2, 0, 0.1]) == undecided
    assert verdicts(steady, iterations=4) == verdicts(steady, random_trainings=19) == undecided


def test_the_results_page_is_what_the_stored_evidence_gives(tmp_path):
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8").splitlines()
    made = script("verdicts", f"--output={tmp_path}").stdout.splitlines()
    rows = [line for line in made if line.startswith("| ")]
    assert len(rows) > 30
    assert [row for row in rows if row not in page] == []
