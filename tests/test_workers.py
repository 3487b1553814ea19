import itertools
import types

import psutil
import pytest

from nas_jax.architecture import Candidate, Recipe, parse
from nas_jax.runs import jobs, launch, pool
from nas_jax.runs.launch import Setup
from nas_jax.runs.messages import Advanced, Failed, Fit, Fitted, Trial
from nas_jax.training import Trainer


@pytest.fixture
def job(digits, tmp_path):
    digits.share(tmp_path / "data")

    def make(text="F8", steps=20, rates=(0.01,), **options):
        recipes = (Recipe("sgd", rate) for rate in rates)
        trials = tuple(Trial(Candidate(parse(text), recipe, (8, 8)), steps) for recipe in recipes)
        return Fit(str(tmp_path / "data"), trials, tuple(range(len(rates))), **options)

    return make


def test_a_diverged_trial_stops_early(job):
    (result,), weights = (
        (fitted := jobs.fit(job("dense(8)", 10_000, (1e20,)), id)).results,
        fitted.weights,
    )
    assert (result.status, result.validation_accuracy, weights) == ("diverged", None, (None,))
    assert result.steps < 100


def test_a_diverged_agent_leaves_its_group_unharmed(job):
    together = jobs.fit(job("dense(8)", rates=(0.01, 1e20)), id).results
    (alone,) = jobs.fit(job("dense(8)"), id).results
    assert [(result.status, result.group_size) for result in together] == [
        ("ok", 2),
        ("diverged", 2),
    ]
    assert together[0].loss == pytest.approx(alone.loss, rel=1e-5)


def test_a_training_short_of_time_still_reaches_its_schedules_end(job, monkeypatch):
    clock, places, advance = types.SimpleNamespace(now=0.0), [], Trainer.advance

    def slowing_advance(self, at, total):
        clock.now += len(at) * (0.01 if clock.now < 2 else 0.02)
        places.extend(at)
        return advance(self, at, total)

    monkeypatch.setattr(jobs, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Trainer, "advance", slowing_advance)
    (result,) = jobs.fit(job(steps=100_000, seconds=10), id).results
    assert clock.now == pytest.approx(10, abs=0.3)
    assert result.steps == len(places)
    assert all(earlier < later for earlier, later in itertools.pairwise(places))
    assert 99_000 < places[-1] < 100_000


def last_event(workers, kills=0):
    """Kills the worker in mid-training, up to `kills` times."""
    while True:
        for _, event in workers.wait(60):
            if not isinstance(event, Advanced):
                return event
            if kills and event.step == 1:
                kills -= 1
                for child in psutil.Process().children():
                    child.kill()


def test_a_fault_stays_with_its_job(job):
    with pool.Pool([Setup("cpu")]) as workers:
        workers.submit("unfit", lambda: job("M M M M"))
        event = last_event(workers)
        assert (event.status, "does not fit" in event.error) == ("error", True)

        workers.submit("killed twice", lambda: job(steps=10**9))
        assert last_event(workers, kills=2) == Failed(
            "crashed", "its worker died twice, last with signal 9"
        )

        workers.submit("killed once", lambda: job(steps=3000))
        event = last_event(workers, kills=1)
        assert isinstance(event, Fitted)
        assert event.results[0].steps == 3000
    assert not psutil.Process().children()


def test_a_worker_sees_one_of_the_gpus_that_the_user_chose(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    environment = launch.worker_environment(Setup("gpu", accelerator=1))
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["JAX_PLATFORMS"]) == ("7", "cuda")
