"""Workers that answer at once with made-up scores, to try the driver's logic many times over."""

import contextlib
import types

import numpy as np
import safetensors.numpy
from msgspec.structs import replace

from nas_jax.runs import context, final, launch, sites
from nas_jax.runs.messages import Advanced, Fitted, Ready, Result, Test, Tested


def made_up_score(trial):
    """Arbitrary, except that longer trainings do better."""
    loss = int(trial.digest(), 16) % 1000 / 1000 + 200 / trial.steps
    return Result(status="ok", validation_loss=loss, validation_accuracy=1 / (1 + loss))


def made_up_model(folder):
    (file,) = folder.glob("*.safetensors")
    return types.SimpleNamespace(weights=safetensors.numpy.load_file(file))


def tested(job):
    count = len(np.load(f"{job.data}/{job.split}.npy"))
    return Tested(0.5, 0.5, 0, 1.0, [0] * count, [0.5] * count)


def install(monkeypatch, score=made_up_score, found=None, pace=lambda _: 0.02):
    """Returns a namespace with the `jobs` submitted, the `setups` seen, and a clock, `now`.

    A training takes a second and its `pace` a step by that clock, and a test takes half a second.
    """
    world = types.SimpleNamespace(jobs=[], setups=[], now=0.0)

    class InstantPool:
        def __init__(self, setups, *_):
            self.arrange(setups)

        def reach(self):
            return None

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        @property
        def idle(self):
            return self.size - len(self.running)

        def describe(self):
            return found or Ready("cpu", "cpu", 1, None)

        def arrange(self, setups):
            self.size, self.running = len(setups), []
            world.setups.append(list(setups))

        def is_warm(self, program):
            return False

        def submit(self, key, make_job, refresh=True, program=None, cost=None):
            world.jobs.append(job := make_job())
            seconds, events = (0.5, [tested(job)]) if isinstance(job, Test) else fitted(job)
            self.running.append((world.now + seconds, key, events))

        def wait(self, timeout):
            self.running.reverse()  # so that results come in another order than the jobs
            first = min(self.running, key=lambda entry: entry[0])
            world.now = max(min(first[0], world.now + timeout), world.now)
            if first[0] > world.now:
                return []
            self.running.remove(first)
            return [(first[1], event) for event in first[2]]

    def fitted(job):
        step = pace(job.trials[0])
        steps = min(job.trials[0].steps, int(((job.seconds or 1e9) - 0.8) / step))
        costs = {"compile_seconds": 0.8, "train_seconds": steps * step, "validation_seconds": 0.2}
        results = [
            replace(score(t), steps=steps, group_size=len(job.trials), **costs) for t in job.trials
        ]
        weights = [
            safetensors.numpy.save({"loss": np.array(result.loss)})
            if result.status == "ok" and result.shortfall(job.criterion) <= job.keep_below
            else None
            for result in results
        ]
        checkpoints = [Advanced(1, 0.0, 0.0, safetensors.numpy.save({}))] * job.send_checkpoints
        return results[0].seconds, [*checkpoints, Fitted(tuple(results), tuple(weights))]

    clock = types.SimpleNamespace(monotonic=lambda: world.now)
    monkeypatch.setattr(launch, "Launched", contextlib.nullcontext)
    monkeypatch.setattr(sites, "Pool", InstantPool)
    monkeypatch.setattr(context, "time", clock)
    monkeypatch.setattr(final, "Model", types.SimpleNamespace(load=made_up_model))
    monkeypatch.setattr("nas_jax.api.time", clock)
    monkeypatch.setattr("nas_jax.api.write_report", lambda _: None)
    return world
