"""Trials, their failures and the winner, over instant workers and a made-up clock."""

import dataclasses
import itertools

import numpy as np
import pytest
from msgspec.structs import replace

import nas_jax
from nas_jax import RunError
from nas_jax.architecture import Candidate, Recipe, parse
from nas_jax.runs.messages import Fit, Result
from nas_jax.searchers import METHODS, SPACES, Kind, Slots, Space
from tests import instant_pool
from tests.instant_pool import made_up_score
from tests.searching import log_of, search, searched_trials

EVEN_METHODS = [name for name in METHODS if name != "auto"]
DIVERGED = Result(status="diverged", error="the loss was not finite")


@dataclasses.dataclass(frozen=True)
class TinySpace(Space):
    def candidate(self, point):
        width, rate = point[0][0].numbers
        return Candidate(parse(f"F{width} F{width}"), Recipe(learning_rate=rate), (8, 8))


def use_space(monkeypatch, widths, rates):
    space = TinySpace((Slots((Kind("dense", (widths, rates)),)),))
    for name in SPACES:
        monkeypatch.setitem(SPACES, name, lambda _: space)


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize("method", METHODS)
def test_the_number_of_workers_changes_nothing(tmp_path, method):
    outcomes = [search(tmp_path / str(n), method=method, max_trials=20, workers=n) for n in (1, 3)]
    assert log_of(tmp_path / "1") == log_of(tmp_path / "3")
    assert outcomes[0].weights_digest == outcomes[1].weights_digest
    search(tmp_path / "other", method=method, max_trials=20, seed=1)
    assert log_of(tmp_path / "other") != log_of(tmp_path / "1")


@pytest.mark.parametrize("method", EVEN_METHODS)
def test_an_exhausted_space_ends_with_the_reason(world, monkeypatch, tmp_path, method):
    use_space(monkeypatch, (4, 8), (0.1, 0.2))
    outcome = search(tmp_path, method=method, max_trials=50)
    assert len(searched_trials(world)) == outcome.search.trials <= 4
    assert "exhausted" in outcome.search.ended


def test_agents_whose_shapes_match_are_grouped(world, monkeypatch, tmp_path):
    use_space(monkeypatch, (4, 8), tuple(rate / 1000 for rate in range(1, 99)))
    search(tmp_path, max_trials=10, population=10, group_size=3)
    groups = [job for job in world.jobs if isinstance(job, Fit)]
    assert all(len({trial.candidate.architecture for trial in job.trials}) == 1 for job in groups)
    assert all(len(set(job.seeds)) == len(job.trials) for job in groups)
    assert max(trial["group_size"] for trial in log_of(tmp_path)) == 3


@pytest.mark.parametrize("method", EVEN_METHODS)
def test_a_network_that_does_not_fit_fails_alone(world, monkeypatch, tmp_path, method):
    use_space(monkeypatch, np.array([2, 9]), np.geomspace(1e-3, 1e-1, 30))
    outcome = search(tmp_path, method=method, max_trials=16, population=8, head="capsule")
    failed = [trial for trial in log_of(tmp_path) if trial["status"] != "ok"]
    assert {(t["architecture"], "all 2 features" in t["error"]) for t in failed} == {
        ("F2 F2 capsule", True)
    }
    assert len(searched_trials(world)) + len(failed) == outcome.search.trials


def test_an_oversized_candidate_is_never_started(world, monkeypatch, tmp_path):
    use_space(monkeypatch, (4, 10**7), (0.1, 0.2, 0.3))
    outcome = search(tmp_path, method="random", max_trials=6)
    assert sorted(trial["status"] for trial in log_of(tmp_path)) == ["ok"] * 3 + ["too_large"] * 3
    assert len(searched_trials(world)) == 3
    assert outcome.architecture == "F4 F4 O"


@pytest.mark.parametrize("method", METHODS)
def test_a_diverged_first_trial_does_not_win(monkeypatch, tmp_path, method):
    calls = itertools.count()
    instant_pool.install(
        monkeypatch, lambda trial: made_up_score(trial) if next(calls) else DIVERGED
    )
    outcome = search(tmp_path, method=method, max_trials=6)
    (failed,) = (trial for trial in log_of(tmp_path) if trial["status"] == "diverged")
    assert (failed["validation_accuracy"], outcome.search.failed_trials) == (None, 1)
    assert outcome.search.winner != failed["id"]


@pytest.mark.parametrize(
    "budget", [{"max_trials": 3}, {"max_trials": 10_000}, {"time_budget": "2h"}]
)
@pytest.mark.parametrize("method", METHODS)
def test_if_every_trial_fails_there_is_no_model(monkeypatch, tmp_path, budget, method):
    instant_pool.install(monkeypatch, lambda _: DIVERGED)
    with pytest.raises(RunError, match=r"trials failed.*the loss was not finite"):
        search(tmp_path, method=method, **budget)
    assert len(log_of(tmp_path)) <= 30
    assert not (tmp_path / "model").exists()
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize(
    ("final", "kept"),
    [
        (Result(status="ok", validation_loss=0.0, validation_accuracy=1.0), "training"),
        (Result(status="ok", validation_loss=9.0, validation_accuracy=0.01), "trial"),
        (DIVERGED, "trial"),
    ],
)
def test_the_better_model_on_validation_is_kept(monkeypatch, tmp_path, final, kept):
    world = instant_pool.install(
        monkeypatch, lambda t: final if t.steps == 777 else made_up_score(t)
    )
    outcome = search(tmp_path, max_trials=5, max_steps=777)
    scores = outcome.search.validation_accuracy, outcome.search.final_validation_accuracy
    assert (outcome.weights_from, scores[1]) == (kept, final.validation_accuracy)
    assert outcome.validation_accuracy == scores[kept == "training"]
    trial_weights = (
        tmp_path / "weights" / f"trial-{outcome.search.winner}.safetensors"
    ).read_bytes()
    assert (world.jobs[-1].weights == trial_weights) == (kept == "trial")


@pytest.mark.usefixtures("world")
def test_training_a_winner_keeps_its_searchs_splits_and_size(tmp_path):
    found = search(tmp_path / "search", max_trials=3, split_seed=3, image_size=16)
    again = nas_jax.train(workdir=tmp_path / "train", from_run=tmp_path / "search")
    for name in "architecture", "recipe", "parameters", "data_digest":
        assert getattr(again, name) == getattr(found, name)


@pytest.mark.parametrize(
    ("method", "figure", "best"),
    [
        ("fmcgep", "validation_accuracy", max),
        ("evocnn", "validation_accuracy", max),
        ("gsa", "validation_loss", min),
    ],
)
def test_the_winner_is_best_by_its_methods_own_fitness(monkeypatch, tmp_path, method, figure, best):
    def contrary(trial):
        return replace(result := made_up_score(trial), validation_accuracy=result.loss / 4)

    instant_pool.install(monkeypatch, contrary)
    outcome = search(tmp_path / "run", method=method, max_trials=15)
    assert outcome.search.winner == best(log_of(tmp_path / "run"), key=lambda t: t[figure])["id"]
    (tmp_path / "run" / "result.json").unlink()
    again = nas_jax.train(workdir=tmp_path / "again", from_run=tmp_path / "run", progress=None)
    assert again.architecture == outcome.architecture
