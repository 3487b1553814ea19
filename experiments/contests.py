"""One job done by nas_jax and then by its PyTorch twin, each as a whole process."""

import dataclasses
import io
import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.inputs import load
from experiments.processes import Timed, call_of, command_of, timed
from nas_jax import Model
from nas_jax.architecture import Architecture, Candidate, lay_out, to_text
from nas_jax.data import Dataset
from nas_jax.export import torch_source, torch_weights
from nas_jax.nn import flatten, initial_weights
from nas_jax.processes import cores
from nas_jax.runs.folder import Folder
from nas_jax.runs.launch import ALLOCATOR
from nas_jax.runs.messages import Trial
from nas_jax.training.batches import Stream
from nas_jax.training.schedules import learning_rates

# Ours, but keeping blocks of every size: PyTorch takes its large ones anew for each operation.
TWIN_ALLOCATOR = f"{ALLOCATOR}:glibc.malloc.mmap_max=0"


class Contest(NamedTuple):
    name: str
    ours: Timed
    api: Timed | None
    twin: Timed
    flops: float  # of the direct algorithm
    accuracies: list[tuple[float, float]]  # ours and the twin's, of each network
    scored: int  # images behind each accuracy


def starting_point(
    architecture: Architecture, data: Dataset, seed: int
) -> tuple[str, dict[str, np.ndarray]]:
    """The twin's source, and the weights that our training starts from."""
    start = flatten(initial_weights(lay_out(architecture, data.shape, data.classes), seed))
    return torch_source(architecture, data.shape, data.classes), torch_weights(start)


@dataclasses.dataclass
class Arena:
    """Holds one data set, which has all three splits and no image twice."""

    scratch: Path
    arrays: Mapping[str, np.ndarray]
    platform: str = "cpu"
    with_api: bool = False
    tries_compiling: bool = False

    def __post_init__(self) -> None:
        self.file = self._fresh().with_suffix(".npz")
        np.savez(self.file, **self.arrays)  # type: ignore[arg-type]
        self.data = load(self.file)

    def population(self, space: str, count: int, steps: int, size: int, seed: int) -> Contest:
        """A random search's first population. Ours also tests and saves the winner."""
        options = {"method": "random", "space": space, "population": count, "max_trials": count}
        options |= {"trial_epochs": (steps - 0.5) * size / len(self.data.train), "seed": seed}
        ours, api, workdir = self._run("search", options | {"max_steps": 1})
        records = sorted(Folder(workdir).trials.read(), key=lambda record: -record.flops)
        if failed := [record for record in records if record.steps != steps]:
            raise RuntimeError(f"a trial did not take its {steps} steps: {failed[0]}")
        jobs = self._fresh()
        for index, record in enumerate(records):
            trial = Trial(record.candidate(), steps)
            self._write_training(jobs / f"{index:04}", trial, trial.seed(seed), ["val"])
        twin = self._twin(jobs, min(cores(), count))
        theirs = [_scores(job)["val"] for job in sorted(jobs.iterdir())]
        pairs = [(r.validation_accuracy or 0, x) for r, x in zip(records, theirs, strict=True)]
        scored = len(self.data.validation)
        flops = sum(record.flops for record in records) * (3 * steps * size + scored)
        return Contest(f"{count} from {space}", ours, api, twin, flops, pairs, scored)

    def training(self, name: str, trial: Trial) -> Contest:
        architecture, recipe = trial.candidate.architecture, trial.candidate.recipe
        fields = "optimizer", "learning_rate", "batch_size", "weight_decay", "schedule"
        options = {field: getattr(recipe, field) for field in fields}
        options |= {"arch": to_text(architecture), "max_steps": trial.steps}
        ours, api, workdir = self._run("train", options)
        jobs, outcome = self._fresh(), Folder(workdir).outcome()
        assert outcome is not None
        self._write_training(jobs / "only", trial, 0, ["val", "test"])
        twin = self._twin(jobs)
        pair = outcome.test_accuracy, _scores(jobs / "only")["test"]
        images = (
            3 * trial.steps * recipe.batch_size + len(self.data.validation) + outcome.test_images
        )
        return Contest(name, ours, api, twin, outcome.flops * images, [pair], outcome.test_images)

    def prediction(self, candidate: Candidate, images: np.ndarray, labels: np.ndarray) -> Contest:
        """With a model that is trained briefly first."""
        options = {"arch": to_text(candidate.architecture), "max_steps": 5}
        timed(command_of("train", **options, data=self.file, workdir=(run := self._fresh())))
        model, file, jobs = Model.load(run), self._fresh().with_suffix(".npz"), self._fresh()
        np.savez(file, x_test=images)
        options = {"model": str(run), "data": str(file)}
        ours = timed(command_of("predict", **options))
        api = timed(call_of("predict", **options)) if self.with_api else None
        source = torch_source(model.architecture, model.shape, self.data.classes)
        head = {k: x / model.temperature for k, x in model.weights.items() if k.startswith("head.")}
        self._write(jobs / "only", source, torch_weights(model.weights | head), {"rates": []})
        twin = self._twin(jobs, data_file=file)
        mine, theirs = (
            np.loadtxt(io.StringIO(x.output), delimiter=",", skiprows=1, ndmin=2)
            for x in (ours, twin)
        )
        np.testing.assert_allclose(
            mine[:, 2], theirs[:, 2], atol=1e-4 if self.platform == "cpu" else 0.1
        )
        flops = lay_out(model.architecture, model.shape, self.data.classes).flops * len(images)
        pairs = [(float(np.mean(mine[:, 1] == labels)), float(np.mean(theirs[:, 1] == labels)))]
        return Contest(to_text(model.architecture), ours, api, twin, flops, pairs, len(images))

    def _run(self, verb: str, options: dict[str, Any]) -> tuple[Timed, Timed | None, Path]:
        shared = options | {"data": str(self.file), "platform": self.platform}
        ours = timed(command_of(verb, **shared, workdir=(workdir := self._fresh())))
        again = shared | {"workdir": str(self._fresh())}
        return ours, timed(call_of(verb, **again)) if self.with_api else None, workdir

    def _write_training(self, job: Path, trial: Trial, seed: int, splits: list[str]) -> None:
        """With our first weights, our order of images and our rates."""
        recipe, count = trial.candidate.recipe, len(self.data.train)
        assert not any((recipe.warmup_steps, recipe.dropout, recipe.augmentation)), (
            "not in the twin"
        )
        rates = learning_rates(
            recipe, np.arange(trial.steps), trial.steps, count / recipe.batch_size
        )
        settings = {"optimizer": recipe.optimizer, "decay": recipe.weight_decay, "splits": splits}
        start = starting_point(trial.candidate.architecture, self.data, seed)
        self._write(job, *start, settings | {"rates": rates.tolist()})
        places, _ = Stream(count, seed).between(0, trial.steps * recipe.batch_size)
        np.save(job / "rows.npy", self.data.train[places].reshape(trial.steps, -1))

    def _write(self, job: Path, source: str, weights: Any, settings: dict[str, Any]) -> None:
        job.mkdir()
        (job / "source.py").write_text(source)
        np.savez(job / "weights.npz", **weights)
        moments, device = (self.data.scale.mean, self.data.scale.deviation), self.platform
        shared = {"moments": moments, "device": device.replace("gpu", "cuda")}
        (job / "job.json").write_text(json.dumps(settings | shared))

    def _twin(self, jobs: Path, processes: int = 1, data_file: Path | None = None) -> Timed:
        """The quickest of the ways to run it."""
        command = [sys.executable, "-m", "experiments.twin", str(data_file or self.file), str(jobs)]
        threads = str(cores() // processes)
        environment = {"GLIBC_TUNABLES": TWIN_ALLOCATOR, "OMP_NUM_THREADS": threads}
        modes = (
            ["tuned"] + ["untuned"] * (self.platform == "gpu") + ["compiled"] * self.tries_compiling
        )
        return min(
            timed(*[[*command, mode]] * processes, environment=environment) for mode in modes
        )

    def _fresh(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def _scores(job: Path) -> dict[str, float]:
    scores: dict[str, float] = json.loads((job / "scores.json").read_text())
    return scores
