"""Runs the command as a user would, in processes that a test can kill."""

import json
import subprocess
import sys
import time

import psutil

COMMAND = sys.executable, "-m", "nas_jax"


def run(*arguments, status=0, prefix=()):
    done = subprocess.run(
        [*prefix, *COMMAND, *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    return done


def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return psutil.Popen([*COMMAND, *arguments], text=True, **pipes)


def wait_for(is_time, process):
    while not (found := is_time()):
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)
    return found


def signal_when(arguments, is_time, number):
    """Signals only the driver, and checks that all its processes end. Returns its messages too."""
    process = start(*arguments)
    wait_for(is_time, process)
    children = wait_for(lambda: process.children(recursive=True), process)  # none, between workers
    began = time.monotonic()
    process.send_signal(number)
    process.wait()
    seconds = time.monotonic() - began
    _, alive = psutil.wait_procs(children, timeout=3)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive), alive
    return process.returncode, process.communicate()[1], seconds


def workers_under(process):
    return [x for x in process.children(recursive=True) if "nas_jax.runs.worker" in x.cmdline()]


def logged(workdir):
    path = workdir / "trials.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def result_of(workdir):
    return json.loads((workdir / "result.json").read_text())


def scores_of(workdir):
    trials = map(json.loads, (workdir / "trials.jsonl").read_text().splitlines())
    return sorted((t["id"], t["architecture"], t["validation_loss"]) for t in trials)


def answer_of(workdir):
    result = result_of(workdir)
    return scores_of(workdir), result["search"], result["weights_digest"]
