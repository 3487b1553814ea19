"""Each verb's time on a table of image files and on ten times as many, by command and by API.

    python -m experiments.verb_speed --data=cifar10.npz

Under five minutes on two cores. Each is a whole process with empty caches, and docs/benchmarks.md
has the expected times. Needs the `onnx` extra.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image

from experiments.inputs import load
from experiments.outputs import write_table
from experiments.processes import call_of, command_of, timed
from nas_jax.files import csv_text

DATA = flags.DEFINE_string("data", None, "A TFDS name or an .npz file.", required=True)
IMAGES = flags.DEFINE_integer("images", 30_000, "Of the larger input.", 300)
SKIP = flags.DEFINE_list("skip", [], "Verbs to leave out. Those that take a model need train.")
OUTPUT = flags.DEFINE_string("output", "runs/verb_speed", "For the table.")

NETWORK = "C32k3 M C64k3 M F64"
FUNCTIONS = {"export": "export_model", "report": "write_report"}


def write_files(folder: Path, counts: list[int]) -> list[Path]:
    """As PNG files. Returns a table of the first so many, for each count."""
    data, rows = load(DATA.value), []
    if len(data.labels) < max(counts):
        raise app.UsageError(f"{DATA.value} has only {len(data.labels)} images")
    for row in np.random.default_rng(0).permutation(len(data.labels))[: max(counts)]:
        Image.fromarray(data.images[row].squeeze().astype(np.uint8)).save(folder / f"{row}.png")
        rows.append((f"{row}.png", data.class_names[data.labels[row]]))
    tables = [folder / f"{count}.csv" for count in counts]
    for count, table in zip(counts, tables, strict=True):
        table.write_text(csv_text(("file", "label"), rows[:count]), encoding="utf-8")
    return tables


def calls(table: Path, folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each title opens with its verb."""
    data, run = {"data": str(table)}, str(folder / "trained")
    budget = {"max_trials": 2, "epochs": 1, "trial_epochs": 0.25}
    yield "inspect", data
    yield "train", data | {"workdir": run, "arch": NETWORK, "epochs": 2}
    yield "search", data | {"workdir": str(folder / "searched")} | budget
    yield "predict", data | {"model": run}
    yield "evaluate", data | {"model": run}
    yield "export", {"model": run, "output": str(folder / "a.onnx")}
    yield "export, int8", {"model": run, "output": str(folder / "b.onnx"), "quantize": "int8"}
    yield "report", {"workdir": run}
    yield "grade", {"learning_rate": 0.01}


def main(_: list[str]) -> None:
    counts, rows = [IMAGES.value // 10, IMAGES.value], dict[str, dict[str, str]]()
    with tempfile.TemporaryDirectory() as scratch:
        for count, table in zip(counts, write_files(Path(scratch), counts), strict=True):
            for way in "command", "API":
                for title, options in calls(table, Path(scratch, f"{way}-{count}")):
                    if (verb := title.partition(",")[0]) in SKIP.value:
                        continue
                    call = command_of(verb, **options)
                    if way == "API":
                        call = call_of(FUNCTIONS.get(verb, verb), **options)
                    row = rows.setdefault(title, {"Seconds": title})
                    row[f"{count:,}, {way}"] = f"{timed(call, sample_seconds=None).seconds:.1f}"
    (output := Path(OUTPUT.value)).mkdir(parents=True, exist_ok=True)
    write_table(output / "verbs", list(rows.values()))


if __name__ == "__main__":
    app.run(main)
