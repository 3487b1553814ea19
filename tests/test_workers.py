import itertools
import subprocess
import sys
import types

import psutil
import pytest

from nas_jax.architecture import Candidate, Recipe, parse
from nas_jax.runs import jobs, launch, pool, stepping
from nas_jax.runs.estimates import cold_seconds, cpu_devices
from nas_jax.runs.launch import Setup
from nas_jax.runs.messages import Advanced, Failed, Fit, Fitted, Result, Trial
from nas_jax.runs.program_cache import cache_environment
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
    assert result.steps < 200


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

    for module in jobs, stepping:
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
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
            "crashed", "2 workers ended on it; the last died with signal 9"
        )

        workers.submit("killed once", lambda: job(steps=3000))
        event = last_event(workers, kills=1)
        assert isinstance(event, Fitted)
        assert event.results[0].steps == 3000
    assert not psutil.Process().children()


def test_a_worker_that_hangs_or_runs_out_of_memory_is_tried_once_more(job, monkeypatch):
    monkeypatch.setattr(launch, "STALLED_SECONDS", 3.0)
    said = []
    with pool.Pool([Setup("cpu")], say=said.append) as workers:
        workers.describe()
        for child in psutil.Process().children():
            child.suspend()
        workers.submit("stopped", lambda: job())
        assert isinstance(last_event(workers), Fitted)
        assert said == ["A worker hung for 3 s, so its job runs again"]

        workers.submit("greedy", lambda: job("pad_channels(16000000) F16000000"))
        event = last_event(workers)
        assert (event.status, len(said), "MemoryError" in event.error) == ("crashed", 2, True)

        workers.describe()
        monkeypatch.setattr(launch, "SILENT_SECONDS", 0.1)
        workers.submit("busy and silent", lambda: job("C9k3 C9k3 C9k3 F9"))
        while len(said) == 2:
            assert not workers.wait(1)
        assert said[-1] == "A worker hung for 0 s, so its job runs again"


def test_a_worker_sees_one_of_the_gpus_that_the_user_chose(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    environment = launch.worker_environment(Setup("gpu", accelerator=1))
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["JAX_PLATFORMS"]) == ("7", "cuda")


def fit_in_a_new_worker(job):
    with pool.Pool([Setup("cpu")]) as workers:
        workers.submit("trial", lambda: job)
        return last_event(workers).results[0]


def test_a_later_worker_compiles_nothing_and_gets_the_same_result(job, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, second = (fit_in_a_new_worker(job("C4k3 F8")) for _ in range(2))
    assert (first.cached_programs, second.cached_programs) == (0, 3)  # step, scoring and schedule
    assert first.validation_loss == second.validation_loss


@pytest.mark.parametrize("fault", ["others can write", "is a file"])
def test_a_cache_that_is_unsafe_or_cannot_be_made_is_done_without(
    job, tmp_path, monkeypatch, fault
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (folder := tmp_path / "nas_jax" / "programs").parent.mkdir()
    if fault == "is a file":
        folder.touch()
    else:
        folder.mkdir()
        folder.chmod(0o777)
    assert fit_in_a_new_worker(job()).status == "ok"
    assert not list(folder.glob("*"))


def test_a_cache_entry_that_a_kill_cut_short_is_written_again(job, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = fit_in_a_new_worker(job())
    (entry,) = tmp_path.glob("nas_jax/programs/jit_loop*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    entry.with_name(entry.name.replace("-cache", "-atime")).unlink()
    later = [fit_in_a_new_worker(job()) for _ in range(2)]
    assert [(x.cached_programs, x.loss) for x in later] == [(2, first.loss), (3, first.loss)]
    assert "cache" not in capfd.readouterr().err


def test_an_unlimited_cache_is_kept_though_it_has_no_stamps(job, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "-1")
    assert [fit_in_a_new_worker(job()).cached_programs for _ in range(2)] == [0, 3]


def test_the_users_own_cache_settings_stand(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "1000")
    assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in cache_environment()
    assert "JAX_COMPILATION_CACHE_DIR" in cache_environment()
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "elsewhere")
    assert cache_environment() == {}


def test_plans_do_not_count_on_the_cache(digits):
    candidate = Candidate(parse("C8k3 M C8k3 F8"), Recipe(), (8, 8))
    results = (Result(status="ok", compile_seconds=0.2, cached_programs=n) for n in (1, 3))
    compiled, cached = (cold_seconds(result, candidate, digits) for result in results)
    assert compiled == 0.2 < 1 < cached


@pytest.mark.parametrize(
    ("module", "absent"),
    [("runs.launch", "jax"), ("model", "flax"), ("runs.training", "sklearn")],
)
def test_start_up_waits_for_no_needless_import(module, absent):
    code = f"import sys, nas_jax.{module}; sys.exit({absent!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("text", "batch_size", "cores", "expected"),
    [
        ("C64k3 C64k3 G", 512, 2, 2),
        ("C64k3 C64k3 G", 512, 6, 4),
        ("C256k3 C256k3 G", 32, 16, 4),
        ("C64k3 C64k3 G", 511, 2, 1),
        ("C4k3 G", 64, 2, 1),
        ("C64k3 C64k3 F9000", 512, 2, 1),
    ],
)
def test_cpu_devices_share_only_work_that_repays_it(digits, text, batch_size, cores, expected):
    candidate = Candidate(parse(text), Recipe(batch_size=batch_size), (8, 8))
    assert cpu_devices(candidate, digits, cores) == expected
