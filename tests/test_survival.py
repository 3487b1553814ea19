"""Real runs that are killed, stopped or starved come back with an unbroken run's answer."""

import functools
import os
import signal
import time

import numpy as np
import pytest
import safetensors.numpy

from nas_jax.searchers import METHODS
from tests.commands import answer_of, logged, run, signal_when, start, wait_for, workers_under

TRIALS = 6
LENGTHS = f"--max_trials={TRIALS}", "--population=3", "--trial_epochs=2", "--epochs=60"
QUICK = "fmcgep"


def search(method, workdir):
    return "search", f"--method={method}", f"--workdir={workdir}", *LENGTHS


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    @functools.cache
    def answer(method):
        run(*search(method, workdir := tmp_path_factory.mktemp(method)))
        return answer_of(workdir)

    return answer


def moment(stage, workdir, rng):
    """Says when it has come: a drawn time into the stage, or the middle of a save."""
    before, delay, began = logged(workdir), rng.uniform(0, 0.1), []

    def is_saving():
        names = (x for folder in (workdir, workdir / "weights") for x in folder.glob(".*.partial"))
        return logged(workdir) > before and any(names)

    def is_time():
        has_begun = {
            "start": (workdir / "run.json").exists,
            "searching": lambda: logged(workdir) > before,
            "final training": lambda: any(workdir.glob("weights/final-*")),
        }[stage]
        if not began and has_begun():
            began.append(time.monotonic())
        return began and time.monotonic() > began[0] + delay

    return is_saving if stage == "saving" else is_time


@pytest.mark.parametrize(
    "method", [x if x == QUICK else pytest.param(x, marks=pytest.mark.full) for x in METHODS]
)
def test_four_kills_leave_the_answer_as_it_was(unbroken, tmp_path, method):
    expected, rng = unbroken(method), np.random.default_rng(list(METHODS).index(method))
    for stage in "start", "searching", "saving", "final training":
        signal_when(search(method, tmp_path), moment(stage, tmp_path, rng), signal.SIGKILL)
        assert not (tmp_path / "result.json").exists()
    with (tmp_path / "trials.jsonl").open("a") as log:
        log.write('{"id": 99, "itera')
    run(*search(method, tmp_path))
    assert answer_of(tmp_path) == expected


def test_a_full_disk_and_a_killed_worker_leave_the_answer_as_it_was(unbroken, tmp_path):
    expected = unbroken(QUICK)
    # The images fit in 120 kB, and no weights do.
    limited = "bash", "-c", 'ulimit -f 120 && exec "$@"', "bash"
    full = run(*search(QUICK, tmp_path), status=1, prefix=limited)
    assert "Once there is room, the same command resumes" in full.stderr
    assert "Traceback" not in full.stderr
    assert not list(tmp_path.rglob("*.partial"))

    process, before = start(*search(QUICK, tmp_path)), logged(tmp_path)
    wait_for(lambda: logged(tmp_path) > before, process)
    for worker in workers_under(process):
        worker.kill()
    assert "A worker died with signal 9" in process.communicate()[1]
    assert answer_of(tmp_path) == expected


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_saves_the_training_and_says_how_to_resume(tmp_path, number, status):
    mirror, workdir = tmp_path / "mirror", tmp_path / "run"
    flags = "train", "--arch=F8", "--epochs=1000000", f"--workdir={workdir}", f"--mirror={mirror}"
    checkpoint, steps = "weights/checkpoint.safetensors", []

    def has_saved():
        if (workdir / checkpoint).exists():
            steps.append(safetensors.numpy.load((workdir / checkpoint).read_bytes())["step"])
        return steps

    found, messages, seconds = signal_when(flags, has_saved, number)
    assert (found, seconds < 10) == (status, True)
    assert messages.endswith("interrupted; the same command resumes a search or a training\n")
    saved = safetensors.numpy.load_file(mirror / checkpoint)["step"]
    assert f"Saved the training at step {saved}" in messages
    assert saved > steps[0]
    assert not os.path.lexists(workdir / ".shared-data")
