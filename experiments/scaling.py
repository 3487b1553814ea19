"""How a run scales: over workers, over hundreds of networks, and past the size of memory.

    python -m experiments.scaling --data=fashion_mnist.npz --parts=workers,endurance,streaming

Needs Linux and the `ray` extra. On two cores the parts take about ten, ten and four minutes.
docs/benchmarks.md has their figures.
"""

import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image

from experiments.outputs import write_table
from experiments.processes import command_of, timed
from nas_jax.data import read, stored
from nas_jax.runs.folder import Folder

DATA = flags.DEFINE_string("data", "fashion_mnist", "A TFDS name or an .npz path.")
PARTS = flags.DEFINE_list("parts", ["workers", "endurance", "streaming"], "Which to run.")
OUTPUT = flags.DEFINE_string("output", "runs/scaling", "The folder for the tables.")
TRIALS = flags.DEFINE_integer("trials", 40, "Of each search that is timed.")
NETWORKS = flags.DEFINE_integer("networks", 300, "Trials of the endurance run.", 40)
CAP = flags.DEFINE_float("cap", 1.0, "GiB of memory. The streamed set is three times as large.")
STEPS = flags.DEFINE_integer("steps", 1000, "Of each streamed training.")

MIB, SIDE, NETWORK = 2**20, 64, "C16k3 M C32k3 M C64k3 G"


def workers(scratch: Path) -> list[dict[str, Any]]:
    """Whole commands. The final training is one step."""
    one_core = "taskset", "-c", str(min(os.sched_getaffinity(0)))
    cases = {
        "one worker on one core": (one_core, ["--workers=1"]),
        "two workers": ((), ["--workers=2"]),
        "two Ray workers": ((), ["--workers=2", "--ray_address=local"]),
    }
    search = command_of("search", data=DATA.value, method="gsa", max_trials=TRIALS.value)
    lengths = "--population=20", "--trial_epochs=0.05", "--max_steps=1"
    rows, first = [], None
    for place, (name, (prefix, options)) in enumerate(cases.items()):
        folder = Folder(scratch / str(place))
        command = [*prefix, *search, *lengths, f"--workdir={folder.path}", *options]
        # Sampling memory takes a twentieth of a core, which only one worker would leave free.
        done = timed(command, sample_seconds=None)
        trials = sorted((x.id, x.architecture, x.loss) for x in folder.trials.read())
        first, searching = first or trials, folder.standing().search_seconds or math.inf
        busy = sum(record.seconds for record in folder.trials.read())
        rows.append(
            {
                "workers": name,
                "seconds": round(done.seconds, 1),
                "until the search ended": searching,
                "networks a minute": round(60 * len(trials) / searching, 2),
                "seconds in trials": round(busy, 1),
                "the same trials": trials == first,
            }
        )
    return rows


def endurance(scratch: Path) -> list[dict[str, Any]]:
    """Memory is that of all processes, over the twenty trials up to each mark."""
    folder, cache = Folder(scratch / "run"), scratch / "cache"
    samples: list[tuple[int, int]] = []
    disk = {"run folder": 0, "compile cache": 0}

    def watch(resident: int) -> None:
        log = folder.trials.path
        count = log.read_bytes().count(b"\n") if log.exists() else 0
        if samples and count != samples[-1][0]:
            for name, place in zip(disk, (folder.path, cache), strict=True):
                disk[name] = max(disk[name], _bytes_under(place))
        if count < NETWORKS.value:
            samples.append((count, resident))

    options = "--method=random", "--population=20", f"--max_trials={NETWORKS.value}"
    lengths = "--trial_epochs=1", "--max_steps=1"
    command = [*command_of("search", workdir=folder.path), *options, *lengths]
    timed(command, environment={"XDG_CACHE_HOME": str(cache)}, watch=watch)
    rows: list[dict[str, Any]] = []
    for mark in range(20, NETWORKS.value + 1, 20):
        held = [resident for count, resident in samples if mark - 20 <= count < mark]
        rows.append({"trial": mark, "peak MiB": max(held) // MIB})
    distinct = len({record.architecture for record in folder.trials.read()})
    rows[-1] |= {f"{name}, MiB": round(size / MIB, 1) for name, size in disk.items()}
    rows[-1] |= {"distinct networks": distinct}
    return rows


def streaming(scratch: Path) -> list[dict[str, Any]]:
    """The large set's pages are dropped from the system's cache five times a second."""
    count = math.ceil(3 * CAP.value * 2**30 / (3 * SIDE**2))
    sets = {"in memory": min(count // 3, stored.MOST_IN_MEMORY // (3 * SIDE**2)), "streamed": count}
    rows = []
    for name, images in sets.items():
        source, folder = scratch / f"{images}.npz", Folder(scratch / name)
        _write_set(source, images)

        def evict(_: int, folder: Folder = folder) -> None:
            for path in folder.shared_data.glob("*/images.pixels"):
                with path.open("rb") as file:
                    os.fdatasync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        options = f"--data={source}", f"--workdir={folder.path}", f"--max_steps={STEPS.value}"
        command = [*command_of("train", arch=NETWORK), *options]
        done = timed(command, watch=evict if name == "streamed" else None)
        loading = folder.standing().loading_seconds
        rows.append(
            {
                "set": name,
                "GiB of pixels": round(images * 3 * SIDE**2 / 2**30, 2),
                "peak GiB": round(done.peak_bytes / 2**30, 2),
                "seconds of loading": loading,
                "seconds after it": round(done.seconds - loading, 1),
            }
        )
        source.unlink()
    return rows


def _write_set(path: Path, count: int) -> None:
    """Distinct colour images, made from the data's, with a thousand in each held-out split."""
    given, rng = read(DATA.value), np.random.default_rng(0)
    originals = (Image.fromarray(x.squeeze()) for x in np.asarray(given.images["train"][:2000]))
    bases = np.stack([np.asarray(x.convert("RGB").resize((SIDE, SIDE))) for x in originals])
    arrays: dict[str, Any] = {}
    for split, size in ("train", count - 2000), ("val", 1000), ("test", 1000):
        rows, shape = rng.integers(len(bases), size=size), (size, SIDE, SIDE, 3)
        images = np.memmap(path.with_suffix(f".{split}"), np.uint8, "w+", shape=shape)
        for start in range(0, size, 1000):
            images[start : start + 1000] = bases[rows[start : start + 1000]]
        images[:, 0, :4] = rng.integers(256, size=(size, 4, 3))
        arrays |= {f"x_{split}": images, f"y_{split}": given.labels["train"][rows]}
        path.with_suffix(f".{split}").unlink()
    np.savez(path, **arrays)


def _bytes_under(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        try:
            total += path.stat().st_size
        except FileNotFoundError:  # the run goes on meanwhile
            continue
    return total


def main(_: list[str]) -> None:
    parts = {part.__name__: part for part in (workers, endurance, streaming)}
    if unknown := set(PARTS.value) - parts.keys():
        raise app.UsageError(f"unknown parts {sorted(unknown)}; expected any of {list(parts)}")
    (output := Path(OUTPUT.value)).mkdir(parents=True, exist_ok=True)
    for name in PARTS.value:
        with tempfile.TemporaryDirectory(dir=output) as scratch:
            write_table(output / name, parts[name](Path(scratch)))


if __name__ == "__main__":
    app.run(main)
