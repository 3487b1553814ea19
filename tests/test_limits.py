"""Limits on a network's size, the cost front, and rare classes."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.datasets import load_digits

import nas_jax
from nas_jax import InputError
from nas_jax.runs.messages import Result
from nas_jax.searchers import METHODS, Ask, RandomSearch
from tests import instant_pool
from tests.instant_pool import made_up_score
from tests.searching import log_of, search, searched_trials


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "limits", [{"max_params": 4000}, {"max_flops": 90_000, "max_params": 9000}]
)
def test_no_trial_passes_a_limit_and_none_is_lost_to_one(tmp_path, method, limits):
    outcome = search(tmp_path, method=method, max_trials=10, **limits)
    log = log_of(tmp_path)
    assert {trial["status"] for trial in log} == {"ok"}
    assert len(log) == 10 or "collapsed" in outcome.search.ended
    assert max(trial["parameters"] for trial in log) <= limits["max_params"]
    assert max(trial["flops"] for trial in log) <= limits.get("max_flops", np.inf)
    assert outcome.parameters <= limits["max_params"]


@pytest.mark.usefixtures("world")
def test_a_method_that_goes_round_the_space_is_held_to_the_limit_too(tmp_path):
    class Careless(RandomSearch):
        def ask(self, state, rng):
            return Ask(state, tuple(self.space.inner.draw(rng) for _ in range(5))), state

    search(tmp_path, method=Careless, max_trials=6, max_params=20_000)
    assert [trial["parameters"] <= 20_000 for trial in log_of(tmp_path)] == [True] * 6


@pytest.mark.parametrize("method", ["auto", "gsa", "fmcgep"])
def test_a_limit_that_nothing_meets_is_refused_before_any_training(world, tmp_path, method):
    with pytest.raises(InputError, match=r"max_params=50 cannot be met: .* has [\d,]+ parameters"):
        search(tmp_path, method=method, max_params=50)
    assert not world.jobs
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize("method", ["auto", "random"])
def test_the_front_is_every_trial_that_none_beats_and_each_can_be_trained(world, tmp_path, method):
    front = search(tmp_path / "search", method=method, max_trials=40).search.front
    log = log_of(tmp_path / "search")
    costs = [(-x["validation_accuracy"], x["parameters"], x["flops"]) for x in log]
    unbeaten = {x for x in costs if not any(y != x and np.less_equal(y, x).all() for y in costs)}
    assert sorted(costs[point.trial] for point in front) == sorted(unbeaten)
    assert len(front) > 1
    assert all(a.parameters <= b.parameters for a, b in itertools.pairwise(front))
    for point in front:
        options = {"from_run": tmp_path / "search", "trial": point.trial, "progress": None}
        outcome = nas_jax.train(workdir=tmp_path / str(point.trial), **options)
        assert (outcome.architecture, outcome.flops) == (point.architecture, point.flops)


@pytest.mark.parametrize("method", METHODS)
def test_a_model_that_ignores_a_class_never_wins(monkeypatch, tmp_path, method):
    blind = Result(status="ok", validation_loss=0.01, validation_accuracy=0.99, ignored_classes=1)

    def score(trial):
        is_blind = trial.steps > 900 or int(trial.digest(), 16) % 2
        return replace(blind, balanced_accuracy=0.9) if is_blind else made_up_score(trial)

    instant_pool.install(monkeypatch, score)
    outcome = search(tmp_path, method=method, max_trials=12, max_steps=1000)
    assert any(trial["ignored_classes"] for trial in log_of(tmp_path))
    assert (outcome.ignored_classes, outcome.weights_from) == (0, "trial")


def test_only_rare_classes_turn_balancing_on_and_the_user_can_turn_it_off(world, tmp_path):
    images, digits = load_digits(return_X_y=True)
    cases = (digits < 5, None, False), (digits == 0, None, True), (digits == 0, False, False)
    for place, (labels, given, expected) in enumerate(cases):
        data = images.reshape(-1, 8, 8), labels
        search(tmp_path / str(place), data, method="auto", max_trials=2, balance=given)
        assert searched_trials(world)[-1].candidate.recipe.balance == expected


def test_a_real_search_finds_a_faint_class_of_one_in_twenty(tmp_path):
    rng = np.random.default_rng(0)
    labels = (rng.random(4000) < 0.05).astype(int)
    # So faint that the most accurate answer is nearly always the majority.
    images = rng.standard_normal((4000, 4, 4), np.float32) + 0.25 * labels[:, None, None]
    options = {"max_trials": 2, "epochs": 4, "max_params": 2000, "progress": None}
    outcome = nas_jax.search((images, labels), workdir=tmp_path, **options)
    confusion = np.array(nas_jax.evaluate(tmp_path, (images, labels)).confusion)
    recalls = confusion.diagonal() / confusion.sum(1)
    assert recalls[1] > 0.2
    assert outcome.balanced_test_accuracy == pytest.approx(recalls.mean())
    assert recalls.mean() > 0.56


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize(
    "limits", [{"max_flops": 300_000}, {"max_flops": 10**6}, {"max_params": 1200}]
)
def test_a_tight_limit_is_met_and_still_has_starting_designs(tmp_path, limits):
    images = np.random.default_rng(0).integers(256, size=(300, 32, 32, 3), dtype=np.uint8)
    outcome = search(tmp_path, (images, np.arange(300) % 10), method="auto", max_trials=2, **limits)
    assert outcome.search.winner_was_a_start
    assert outcome.recipe.optimizer == "muon"
