"""What the papers' scripts share: their flags, their data sets and the estimate of their cost."""

import functools
import math
import re
import statistics
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from absl import app, flags

from experiments.inputs import load
from nas_jax import InputError, RunError, SharedPool
from nas_jax.architecture import Candidate, Shape, lay_out
from nas_jax.data import as_images
from nas_jax.progress import to_stderr
from nas_jax.runs.records import Outcome
from nas_jax.stopping import Terminated

T = TypeVar("T")
R = TypeVar("R")

PRESET = flags.DEFINE_enum("preset", "cpu", ["paper", "cpu"], "The full protocol, or a small one.")
DATASETS = flags.DEFINE_list("datasets", None, "Names or paths; by default the paper's.")
METHODS = flags.DEFINE_list("methods", None, "By default the paper's own and its rivals.")
SEEDS = flags.DEFINE_string("seeds", None, "How many, or a list such as 3,4.")
DRY_RUN = flags.DEFINE_bool("dry_run", False, "Print the plan and its estimated cost, and stop.")
WORKDIR = flags.DEFINE_string("workdir", None, "By default runs/SCRIPT/PRESET. It resumes.")
DATA_DIR = flags.DEFINE_string("data_dir", ".", "NAME.npz and .amat files here are used first.")
EPOCHS = flags.DEFINE_float("epochs", None, "Of a full training, in place of the preset's.", 1e-3)
PLATFORM = flags.DEFINE_enum("platform", None, ["cpu", "gpu", "tpu"], "By default the best found.")
PRECISION = flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "Of training.")
WORKERS = flags.DEFINE_integer("workers", None, "Of the one pool; by default as many as fit.", 1)
RAY_ADDRESS = flags.DEFINE_string("ray_address", None, "local, auto or HOST:PORT.")
PARALLEL = flags.DEFINE_integer(
    "parallel", None, "Runs at once; by default the workers and one.", 1
)
MIRROR = flags.DEFINE_string("mirror", None, "A URL, under which each run folder is copied.")

PUBLISHED_VARIANTS = {
    "mnist_rd": "mnist_all_rotation_normalized_float_train_valid.amat",
    "mnist_rb": "mnist_background_random_train.amat",
    "mnist_bi": "mnist_background_images_train.amat",
}
# Shape, classes and training images, so that a dry run downloads nothing.
CATALOGUE = {
    "mnist": ((28, 28, 1), 10, 54_000),
    "fashion_mnist": ((28, 28, 1), 10, 54_000),
    **dict.fromkeys(PUBLISHED_VARIANTS, ((28, 28, 1), 10, 10_000)),
    "cifar10": ((32, 32, 3), 10, 45_000),
    "cifar100": ((32, 32, 3), 100, 45_000),
    "colorectal_histology": ((150, 150, 3), 8, 3_500),
    "tf_flowers": ((64, 64, 3), 5, 2_436),
}
UNEVEN_SIZES = ("tf_flowers",)  # read at the catalogue's size
CPU_SIDE, CPU_VALIDATION, CPU_TEST = 32, 1_000, 5_000


class Speed(NamedTuple):
    """Of a whole machine, with all its workers busy. Rough: it may be out by a factor of three."""

    machine: str
    training_seconds: float  # mostly compiling
    step_seconds: float
    activations: float  # these two in a second
    flops: float


TWO_CORES = Speed("two cores", 1.6, 1e-3, 5e8, 1e12)
H100 = {
    "float32": Speed("an H100", 0.6, 1e-3, 2.5e10, 2e13),
    "bfloat16": Speed("an H100", 0.6, 5e-4, 5e10, 5e14),
}


class Data:
    """A data set at the preset's size, which is read only when it is needed."""

    def __init__(self, given: str, cpu_images: int) -> None:
        self._given, self._is_small = given, PRESET.value == "cpu"
        self._most = cpu_images if self._is_small else sys.maxsize
        self.source, self._reading = _source(given), threading.Lock()
        is_made = self.source.startswith("regenerated_")
        self.name = self.source.partition(":")[0] if is_made else safe_name(Path(given).stem)

    @property
    def arrays(self) -> dict[str, Any]:
        with self._reading:  # once, though many runs ask
            return self._arrays

    @functools.cached_property
    def _arrays(self) -> dict[str, Any]:
        side = CATALOGUE[self.source][0][0] if self.source in UNEVEN_SIZES else None
        data = load(self.source, side)
        side = CPU_SIDE if self._is_small and max(data.image_size) > CPU_SIDE else None
        limits = (self._most, CPU_VALIDATION, CPU_TEST) if self._is_small else (None,) * 3
        splits = {"train": data.train, "val": data.validation, "test": data.test}
        arrays: dict[str, Any] = {"class_names": data.class_names}
        for (name, rows), limit in zip(splits.items(), limits, strict=True):
            kept = np.sort(np.random.default_rng(0).permutation(rows)[:limit])
            arrays[f"x_{name}"] = as_images(data.images[kept], name, (side, side) if side else None)
            arrays[f"y_{name}"] = data.labels[kept]
        return arrays

    def for_final_training(self) -> dict[str, Any]:
        """As a search's winner gets them, but for one image of each class, since `train` scores."""
        arrays = dict(self.arrays)
        _, kept = np.unique(arrays["y_val"], return_index=True)
        for train, validation in ("x_train", "x_val"), ("y_train", "y_val"):
            moved = np.delete(arrays[validation], kept, axis=0)
            arrays[train] = np.concatenate([arrays[train], moved])
            arrays[validation] = np.asarray(arrays[validation])[kept]
        return arrays

    @functools.cached_property
    def outline(self) -> tuple[Shape, int, int]:
        """The shape, the classes and the training images."""
        if self._given not in CATALOGUE or self.source.endswith(".npz"):
            images = self.arrays["x_train"]
            return images.shape[1:], len(self.arrays["class_names"]), len(images)
        (side, _, channels), classes, count = CATALOGUE[self._given]
        side = min(side, CPU_SIDE) if self._is_small else side
        return (side, side, channels), classes, min(count, self._most)

    def seconds(self, candidates: Sequence[Candidate], epochs: float) -> float:
        """The mean estimate for training one of these."""
        (shape, classes, images), speed = self.outline, _speed()

        def per_image(candidate: Candidate) -> float:
            layout = lay_out(candidate.architecture, shape, classes)
            work = layout.activations / speed.activations + 3 * layout.flops / speed.flops
            return work + speed.step_seconds / candidate.recipe.batch_size

        return speed.training_seconds + epochs * images * statistics.fmean(
            map(per_image, candidates)
        )


def _source(given: str) -> str:
    folder = Path(DATA_DIR.value).expanduser()
    if not folder.is_dir():
        raise InputError(f"data_dir={folder} is not a folder")
    local = [folder / f"{given}.npz"]
    if given in PUBLISHED_VARIANTS:
        local = [folder / PUBLISHED_VARIANTS[given]]
        given = f"regenerated_{given}:{_source('mnist')}"
    return next((str(path) for path in local if path.is_file()), given)


def _speed() -> Speed:
    return TWO_CORES if PRESET.value == "cpu" else H100[PRECISION.value]


def chosen_data(papers: Sequence[str], cpu_images: int) -> list[Data]:
    chosen = [Data(given, cpu_images) for given in DATASETS.value or papers]
    if len({data.name for data in chosen}) < len(chosen):
        raise InputError("two of the data sets have one name, and so would share a folder")
    return chosen


def chosen_seeds(usual: int) -> list[int]:
    given = SEEDS.value or str(usual)
    if not re.fullmatch(r"\d{1,4}|(\d{1,9},)+\d{0,9}", given):
        raise InputError(f"seeds={given}: expected a count, or a list such as 3,4")
    numbers = [int(word) for word in given.split(",") if word]
    return sorted(set(numbers)) if "," in given else list(range(max(numbers[0], 1)))


def workdir(script: str) -> Path:
    return Path(WORKDIR.value or f"runs/{script}/{PRESET.value}").expanduser()


def side_by_side(run: Callable[[SharedPool, T], R], items: Iterable[T]) -> list[R]:
    """On one pool, which no single population could fill."""
    pool = SharedPool(workers=WORKERS.value, platform=PLATFORM.value, ray_address=RAY_ADDRESS.value)
    with pool:
        return pool.map(functools.partial(run, pool), items, PARALLEL.value)


def run_options(pool: SharedPool, workdir: Path, name: str) -> dict[str, Any]:
    """Those of the run in the folder `name`, under the script's `workdir`."""
    return {
        "pool": pool,
        "workdir": workdir / name,
        "precision": PRECISION.value,
        "mirror": MIRROR.value and f"{MIRROR.value.rstrip('/')}/{name}",
        "progress": lambda line: to_stderr(f"{name}: {line}"),
    }


def describe_preset() -> str:
    return f"preset {PRESET.value}, {PRECISION.value}"


def is_full_length() -> bool:
    return PRESET.value == "paper" and not EPOCHS.value


def error_of(outcome: Outcome) -> float:
    """On the test split, in percent."""
    return round(100 * (1 - outcome.test_accuracy), 3)


def safe_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def print_plan(jobs: Iterable[tuple[str, int, float]]) -> None:
    """Each job is its description, its most trainings and their estimated seconds."""
    trainings, seconds = 0, 0.0
    for description, count, cost in jobs:
        print(f"{description}: up to {count} trainings, about {_time(cost)}")
        trainings, seconds = trainings + count, seconds + cost
    print(f"In all: up to {trainings} trainings, about {_time(seconds)} on {_speed().machine}")


def _time(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{math.ceil(seconds / 60)} min"


def run(main: Callable[[], None]) -> None:
    """Exits as the command does, with one message and no traceback."""

    def guarded(arguments: list[str]) -> int:
        try:
            if arguments[1:]:
                raise InputError(f"unexpected argument {arguments[1]!r}")
            main()
        except (InputError, RunError) as error:
            print(error, file=sys.stderr)
            return 2 if isinstance(error, InputError) else 1
        except (KeyboardInterrupt, Terminated) as stop:
            print("Interrupted; the same command resumes", file=sys.stderr)
            return getattr(stop, "code", 130)
        return 0

    app.run(guarded)
