"""What the tests of the search's driver share."""

import json

import nas_jax
from nas_jax.runs.messages import Fit


def search(workdir, data="digits", **options):
    return nas_jax.search(
        data, workdir=workdir, progress=None, **{"workers": 2, "method": "gsa"} | options
    )


def log_of(workdir):
    lines = (workdir / "trials.jsonl").read_text().splitlines()
    return sorted(map(json.loads, lines), key=lambda trial: trial["id"])


def iterations_of(workdir):
    return list(map(json.loads, (workdir / "iterations.jsonl").read_text().splitlines()))


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def searched_trials(world):
    fits = (job for job in world.jobs if isinstance(job, Fit) and not job.send_checkpoints)
    return [trial for job in fits for trial in job.trials]
