"""Budgets, protocols and the layout of workers, over instant workers and a made-up clock."""

import pytest

from nas_jax import InputError
from nas_jax.architecture import Recipe
from nas_jax.options import RunOptions
from nas_jax.runs import messages
from nas_jax.runs.launch import Setup
from nas_jax.runs.machine import Machine
from nas_jax.runs.messages import Ready, Result
from tests import instant_pool
from tests.instant_pool import made_up_score
from tests.searching import iterations_of, log_of, search, searched_trials


@pytest.mark.parametrize("trials", [7, 12, 40])
def test_max_trials_counts_distinct_trainings_over_three_iterations(world, tmp_path, trials):
    outcome = search(tmp_path, max_trials=trials)
    log = log_of(tmp_path)
    assert [trial["id"] for trial in log] == list(range(trials))
    assert len(searched_trials(world)) == len(set(searched_trials(world))) == trials
    assert outcome.search.iterations >= 3
    assert outcome.search.winner == min(log, key=lambda trial: trial["validation_loss"])["id"]
    assert sum(isinstance(job, messages.Test) for job in world.jobs) == 1
    assert len(list(tmp_path.glob("weights/*"))) == 2


def test_the_paper_preset(monkeypatch, tmp_path):
    poor = Result(status="ok", validation_loss=9.0, validation_accuracy=0.01)
    world = instant_pool.install(monkeypatch, lambda t: poor if t.steps > 99 else made_up_score(t))
    outcome = search(tmp_path, preset="paper")
    log, final = log_of(tmp_path), world.jobs[-2]
    assert sum(trial["iteration"] == 0 for trial in log) == 30
    assert 15 <= log[-1]["iteration"] <= 20
    assert len(log) <= 950
    assert {trial["steps"] for trial in log} == {18}  # 1,151 images in batches of 64
    assert outcome.recipe == Recipe("adam", 0.001, 64, schedule="constant")
    assert (final.train_on_validation, final.trials[0].steps) == (True, 2247)  # 100 times 1,438
    assert outcome.weights_from == "training"
    assert outcome.validation_accuracy == outcome.search.validation_accuracy


@pytest.mark.parametrize("seconds", [8, 30, 120, 600])
def test_a_time_budget_is_kept(world, tmp_path, seconds):
    outcome = search(tmp_path, time_budget=seconds)
    assert 0.75 * seconds - 4 < world.now <= seconds
    assert outcome.search.iterations >= 3 or seconds < 30


def test_a_larger_time_budget_adds_to_the_run(world, tmp_path):
    first = search(tmp_path, time_budget=60)
    second = search(tmp_path, time_budget="3m")
    assert second.search.trials > first.search.trials
    assert 120 < world.now <= 180


def test_a_hopeless_time_budget_is_refused_early_and_can_be_raised(world, tmp_path):
    with pytest.raises(InputError, match=r"too short.*at least \d+ seconds"):
        search(tmp_path, time_budget=2)
    assert world.now < 2
    assert search(tmp_path, time_budget=20).search.trials > 1


def test_each_accelerator_gets_a_worker_and_the_final_training_gets_all(monkeypatch, tmp_path):
    world = instant_pool.install(monkeypatch, found=Ready("gpu", "a GPU", 3, 2**34))
    monkeypatch.setattr("nas_jax.runs.machine.cores", lambda: 2)
    outcome = search(tmp_path, max_trials=6, workers=None)
    assert world.setups[1] == [Setup("gpu", accelerator=index) for index in range(3)]
    assert (outcome.devices, outcome.precision, outcome.recipe.batch_size) == (3, "bfloat16", 33)
    with pytest.raises(InputError, match="devices=4: this machine has only 3"):
        search(tmp_path, max_trials=6, devices=4)


@pytest.mark.parametrize(("gibibytes", "workers"), [(1, 1), (9, 2), (60, 3)])
def test_workers_share_a_gpu_as_far_as_cores_and_memory_allow(
    monkeypatch, tmp_path, gibibytes, workers
):
    found = Ready("gpu", "a GPU", 1, gibibytes * 2**30, 2**40)
    world = instant_pool.install(monkeypatch, found=found)
    monkeypatch.setattr("nas_jax.runs.machine.cores", lambda: 3)
    search(tmp_path, max_trials=30, workers=None)
    assert world.setups[1] == [Setup(shares_gpu=workers > 1)] * workers
    assert not world.setups[-1][0].shares_gpu


def test_trainings_that_might_not_fit_one_gpu_together_take_turns():
    machine = Machine(Ready("gpu", "a GPU", 2, 100), RunOptions())
    assert [machine.free_memory([10, 40, 20], workers) for workers in (2, 4, 6)] == [100, 60, 40]


@pytest.mark.usefixtures("world")
def test_the_fmcgep_papers_protocol_logs_each_generation(tmp_path):
    outcome = search(tmp_path, method="fmcgep", preset="paper")
    log, generations = log_of(tmp_path), iterations_of(tmp_path)
    assert [line["iteration"] for line in generations] == list(range(21))
    assert generations[-1]["trials"] == len(log) <= 420
    assert generations[-1]["best_fitness"] == pytest.approx(
        outcome.search.validation_accuracy, abs=1e-6
    )
    for line in generations:
        assert line["degree"] == pytest.approx(
            line["mean_fitness"] / line["best_fitness"], abs=1e-4
        )
        assert line["crossover_rate"] == pytest.approx(1.5 - line["degree"], abs=1e-4)
        assert {"mutation_rate", "constant_mutation_rate"} < line.keys()
    assert {(t["steps"], t["recipe"]["batch_size"]) for t in log} == {(90, 128)}  # ten epochs
    assert len({t["recipe"]["optimizer"] for t in log}) == 4


@pytest.mark.usefixtures("world")
def test_a_search_ends_by_iterations_or_under_the_preset_by_trials(tmp_path):
    assert search(tmp_path / "a", method="random", population=3, iterations=2).search.trials == 9
    assert search(tmp_path / "a", method="random", population=3, iterations=3).search.trials == 12
    rival = search(tmp_path / "b", method="random", population=2, preset="paper", max_trials=50)
    assert (rival.search.trials, rival.search.iterations) == (50, 25)
