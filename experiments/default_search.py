"""The default search beside its PyTorch peers, as whole processes from cold.

    python -m experiments.default_search --data=cifar10 --output=runs/default_search

On two cores the six parts take 22, 25, 15, 6, 4 and 18 minutes for each data set. A run that is
repeated skips what `results.jsonl` holds. docs/benchmarks.md has the expected scores.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags

from experiments.inputs import load
from experiments.outputs import write_table
from experiments.processes import command_of, timed
from nas_jax.files import Log

PARTS = ("optuna", "expert", "ablations", "limit", "mirror", "pretrained")

DATA = flags.DEFINE_list("data", ["cifar10"], "TFDS names or .npz paths.")
OUTPUT = flags.DEFINE_string("output", "runs/default_search", "The folder for all results.")
CHOSEN = flags.DEFINE_list("parts", list(PARTS), "Which comparisons to make.")
ONLY = flags.DEFINE_list("only", None, "Run only these, such as auto_120 or expert_600.")
NO_FLIP = flags.DEFINE_list("no_flip", ["mnist"], "Data sets that the expert must not flip.")
FEW = flags.DEFINE_integer("training_images", None, "Keep this many, drawn at random.")
SCALE = flags.DEFINE_float("scale", 1.0, "Multiplies every budget.")
SEED = flags.DEFINE_integer("seed", 0, "Of every run.")


class Entry(NamedTuple):
    name: str
    seconds: float
    options: tuple[str, ...] = ()  # of a search
    is_mirrored: bool = False


def entries(part: str) -> Iterator[Entry]:
    # With one trial there is no choice, so the first starting design gets the whole budget.
    unsearched = "--max_trials=1"
    limit, names = "--max_params=30000", ("halving", "screen", "gravity")
    switches = {name: f"--method_settings=use_{name}=false" for name in names}
    if part == "optuna":
        yield from (Entry("auto", 120), Entry("optuna", 1200))
    elif part == "expert":
        yield from (Entry("auto", 600), Entry("auto", 300), Entry("expert", 600))
    elif part == "ablations":
        yield Entry("auto", 300)
        yield from (Entry(f"no_{name}", 300, (flag,)) for name, flag in switches.items())
    elif part == "limit":
        yield Entry("limited", 120, (limit,))
        yield Entry("limited_no_gravity", 120, (limit, switches["gravity"]))
        yield Entry("limited_first_design", 120, (limit, unsearched))
    elif part == "pretrained":
        start, small = "--pretrained=resnet18", "--max_params=3000000"
        yield from (Entry("pretrained", 300), Entry("auto", 150))
        yield from (Entry("from_resnet18", seconds, (start,)) for seconds in (150, 300))
        yield Entry("from_resnet18_limited", 150, (start, small))
    else:
        yield Entry("mirrored", 120, (), is_mirrored=True)
        yield Entry("mirrored_first_design", 120, (unsearched,), is_mirrored=True)


def as_arrays(source: str, path: Path, is_mirrored: bool) -> None:
    """One file for both sides. Mirrored, half of the images are flipped into new classes."""
    data = load(source)
    arrays: dict[str, Any] = {}
    for name, rows in ("train", np.union1d(data.train, data.validation)), ("test", data.test):
        if name == "train" and FEW.value:
            rows = np.sort(np.random.default_rng(0).permutation(rows)[: FEW.value])
        images, labels = data.images[rows], data.labels[rows]
        if is_mirrored:
            half = np.random.default_rng(0).random(len(rows)) < 0.5
            images[half], labels[half] = images[half, :, ::-1], labels[half] + data.classes
        arrays |= {f"x_{name}": images, f"y_{name}": labels}
    np.savez(path, **arrays)


def run(entry: Entry, arrays: Path, workdir: Path, flips: bool) -> dict[str, Any]:
    seconds, seed = f"{entry.seconds:g}", str(SEED.value)
    if entry.name in ("optuna", "expert", "pretrained"):
        module = f"experiments.peers.{entry.name}_torch"
        done = timed(
            [sys.executable, "-m", module, str(arrays), seconds, seed, *["no-flip"] * (not flips)]
        )
        return dict(json.loads(done.output.splitlines()[-1]), seconds=round(done.seconds, 1))
    shutil.rmtree(workdir, ignore_errors=True)  # a resumed search would not be timed from cold
    search = command_of("search", data=arrays, workdir=workdir, time_budget=seconds, seed=seed)
    done = timed([*search, *entry.options])
    result = json.loads((workdir / "result.json").read_text())
    return {
        "test_accuracy": round(result["test_accuracy"], 4),
        "seconds": round(done.seconds, 1),
        "validation_accuracy": round(result["validation_accuracy"], 4),
        "search_share": round(result["search_seconds"] / done.seconds, 2),
        **{key: result["search"][key] for key in ("trials", "winner", "winner_was_a_start")},
        "parameters": result["parameters"],
        "augmentation": ",".join(result["recipe"]["augmentation"]),
    }


def main(_: list[str]) -> None:
    if unknown := set(CHOSEN.value) - set(PARTS):
        raise app.UsageError(f"unknown parts {sorted(unknown)}; expected any of {PARTS}")
    output = Path(OUTPUT.value)
    output.mkdir(parents=True, exist_ok=True)
    log = Log(output / "results.jsonl", dict[str, Any])
    log.path.touch()
    log.mend()
    for source in DATA.value:
        name = Path(source).stem + (f"_{FEW.value}" if FEW.value else "")
        for entry in (entry for part in CHOSEN.value for entry in entries(part)):
            entry = entry._replace(seconds=entry.seconds * SCALE.value)
            key = {"data": name, "run": f"{entry.name}_{entry.seconds:g}", "seed": SEED.value}
            is_done = any(key.items() <= line.items() for line in log.read())
            if is_done or (ONLY.value and key["run"] not in ONLY.value):
                continue
            arrays = output / f"{name}{'_mirrored' * entry.is_mirrored}.npz"
            if not arrays.exists():
                as_arrays(source, output / "partial.npz", entry.is_mirrored)
                (output / "partial.npz").rename(arrays)
            workdir = output / "-".join(map(str, key.values()))
            log.append(key | run(entry, arrays, workdir, name not in NO_FLIP.value))
    write_table(output / "results", log.read())


if __name__ == "__main__":
    app.run(main)
