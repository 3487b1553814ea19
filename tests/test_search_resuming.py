"""Killing, resuming and extending a search, over instant workers."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

import nas_jax
from nas_jax import InputError, RunError
from nas_jax.runs.folder import Folder
from nas_jax.runs.messages import Result
from nas_jax.searchers import METHODS
from tests import instant_pool
from tests.instant_pool import made_up_score
from tests.searching import contents, iterations_of, log_of, search, searched_trials


class Killed(BaseException):
    pass


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize("method", METHODS)
def test_a_kill_in_any_write_resumes_to_the_same_run(tmp_path, monkeypatch, arrays, method):
    options = {"method": method, "max_trials": 7, "population": 3}
    unbroken = search(tmp_path / "unbroken", arrays, **options)
    for fatal in itertools.count():
        writes = itertools.count()

        def tear(descriptor, writes=writes, fatal=fatal):
            if next(writes) == fatal:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - 9)
                raise Killed

        monkeypatch.setattr(os, "fsync", tear)
        try:
            search(tmp_path / str(fatal), arrays, **options)
            break
        except Killed:
            resumed = search(tmp_path / str(fatal), arrays, **options)
        assert log_of(tmp_path / str(fatal)) == log_of(tmp_path / "unbroken")
        assert iterations_of(tmp_path / str(fatal)) == iterations_of(tmp_path / "unbroken")
        assert (resumed.search, resumed.weights_digest) == (
            unbroken.search,
            unbroken.weights_digest,
        )
    assert fatal > 15


def test_a_moved_run_is_extended_by_a_larger_budget(world, tmp_path):
    first = search(tmp_path / "part", max_trials=9)
    before = log_of(tmp_path / "part")
    moved = (tmp_path / "part").rename(tmp_path / "moved")
    assert all(os.fsencode(tmp_path) not in content for content in contents(moved).values())
    second = search(moved, max_trials=25)
    assert log_of(moved)[:9] == before
    assert len(searched_trials(world)) == second.search.trials == 25
    assert second.validation_accuracy >= first.validation_accuracy


@pytest.mark.parametrize("budget", [{"max_trials": 5}, {"time_budget": 60}, {}])
def test_a_finished_run_does_nothing_more(world, tmp_path, budget):
    outcome = search(tmp_path, **budget)
    before, jobs = contents(tmp_path), len(world.jobs)
    assert search(tmp_path, **budget) == outcome
    assert (contents(tmp_path), len(world.jobs)) == (before, jobs)


@pytest.mark.usefixtures("world")
def test_another_run_is_refused_and_nothing_is_touched(tmp_path, arrays):
    search(tmp_path, max_trials=4)
    before = contents(tmp_path)
    for change, cause in [
        ({"seed": 3}, "seed was 0 and is now 3"),
        ({"method": "pso"}, "method was gsa and is now pso"),
        ({"batch_size": 32}, "batch_size was not set and is now 32"),
        ({"split_seed": 1}, "split_seed was 0 and is now 1"),
        ({"data": arrays}, "data was"),
    ]:
        with pytest.raises(InputError, match=cause):
            search(tmp_path, max_trials=8, **change)
    with pytest.raises(InputError, match="verb was search and is now train"):
        nas_jax.train(workdir=tmp_path, arch="F8")
    with Folder(tmp_path), pytest.raises(InputError, match="another process"):
        search(tmp_path, max_trials=8)
    assert contents(tmp_path) == before


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("run.json", '{"format": 99}', "newer nas_jax"),
        ("run.json", "{", "run.json is damaged"),
        ("run.json", None, "no run.json"),
        ("trials.jsonl", "rubbish\n", "trials.jsonl is damaged"),
    ],
)
def test_a_folder_that_cannot_be_read_is_left_alone(tmp_path, name, content, cause):
    search(tmp_path, max_trials=4)
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_text(content)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=cause):
        search(tmp_path, max_trials=8)
    assert contents(tmp_path) == before


def test_a_crashed_final_training_is_a_failure_that_resumes(monkeypatch, tmp_path):
    crash = Result(status="crashed", error="its worker died")
    instant_pool.install(monkeypatch, lambda t: crash if t.steps > 100 else made_up_score(t))
    with pytest.raises(RunError, match="final training failed: its worker died"):
        search(tmp_path, max_trials=5)
    with pytest.raises(InputError, match=r"max_trials=2: .* already holds 5"):
        search(tmp_path, max_trials=2)
    (checkpoint,) = tmp_path.glob("weights/final-*")
    checkpoint.write_bytes(b"cut")
    with pytest.raises(InputError, match=f"{checkpoint.name} is damaged"):
        search(tmp_path, max_trials=5)
    checkpoint.unlink()
    world = instant_pool.install(monkeypatch)
    assert search(tmp_path, max_trials=5).weights_from == "training"
    assert not searched_trials(world)


def test_an_extension_that_does_no_better_keeps_the_model_and_its_winner(monkeypatch, tmp_path):
    perfect = Result(status="ok", validation_loss=0.0, validation_accuracy=1.0)
    instant_pool.install(monkeypatch, lambda t: perfect if t.steps > 100 else made_up_score(t))
    first, second = (search(tmp_path, max_trials=trials) for trials in (2, 30))
    assert min(log_of(tmp_path), key=lambda t: t["validation_loss"])["id"] != first.search.winner
    assert (second.search.trials, second.search.winner) == (30, first.search.winner)
    assert (second.architecture, second.weights_digest) == (
        first.architecture,
        first.weights_digest,
    )


@pytest.mark.usefixtures("world")
def test_a_stored_default_search_that_was_killed_on_its_first_rung_resumes(tmp_path):
    old = shutil.copytree(Path(__file__).parent / "stored" / "auto", tmp_path / "old")
    before = log_of(old)
    assert before[-1]["iteration"] > 0
    assert search(old, method="auto", max_trials=12).search.trials == 12
    assert log_of(old)[: len(before)] == before


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize("method", ["gsa", "pso", "random"])
def test_a_search_that_the_first_release_stored_is_extended(tmp_path, method):
    old = shutil.copytree(Path(__file__).parent / "stored" / method, tmp_path / "old")
    before = log_of(old)
    assert search(old, method=method, population=4, max_trials=14).search.trials == 14
    assert log_of(old)[: len(before)] == before


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize(
    ("verb", "options"), [(nas_jax.search, {"max_trials": 2}), (nas_jax.train, {"arch": "F8"})]
)
def test_a_run_that_predates_an_option_had_its_default(tmp_path, verb, options):
    first = verb(workdir=tmp_path, **options)
    run = json.loads((tmp_path / "run.json").read_text())
    del run["settings"]["seed"]
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert verb(workdir=tmp_path, **options) == first
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        verb(workdir=tmp_path, seed=1, **options)
