"""One whole search from the command line, with its time, its memory and a second scoring.

    python -m experiments.main_job --data=fashion_mnist --workdir=runs/main_job

Ten minutes on two cores. On Fashion-MNIST it is expected to train over 30 networks and to score
over 91% on the test split, within 660 s and 4 GiB.
"""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
from absl import app, flags

DATA = flags.DEFINE_string("data", "fashion_mnist", "A TFDS name or an .npz path.")
WORKDIR = flags.DEFINE_string("workdir", "runs/main_job", "A folder that does not exist yet.")
METHOD = flags.DEFINE_string("method", "gsa", "The search method.")
TIME_BUDGET = flags.DEFINE_string("time_budget", "600", "The search's budget.")
SEED = flags.DEFINE_integer("seed", 0, "The search's seed.")

COMMAND = (sys.executable, "-m", "nas_jax")


def resident_bytes(process: psutil.Process) -> int:
    """Of a process and all its children. Pages that they share count once for each."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total


def main(_: list[str]) -> None:
    workdir = Path(WORKDIR.value)
    if workdir.exists():
        raise app.UsageError(f"{workdir} exists, and a resumed search would not be timed from cold")
    chosen = [
        holder.name + f"={holder.value}" for holder in (DATA, WORKDIR, METHOD, TIME_BUDGET, SEED)
    ]
    began, peak = time.monotonic(), 0
    search = psutil.Popen(
        [*COMMAND, "search", *(f"--{flag}" for flag in chosen)], stdout=sys.stderr
    )
    while search.poll() is None:
        peak = max(peak, resident_bytes(search))
        time.sleep(0.25)
    seconds = time.monotonic() - began
    if search.returncode:
        sys.exit(search.returncode)

    evaluate = [*COMMAND, "evaluate", f"--model={workdir}/model", f"--data={DATA.value}", "--json"]
    result = json.loads((workdir / "result.json").read_text())
    trials = [json.loads(line) for line in (workdir / "trials.jsonl").read_text().splitlines()]
    figures = {
        "seconds": round(seconds, 1),
        "peak_gib": round(peak / 2**30, 2),
        "trials": len(trials),
        "distinct_networks": len({t["architecture"] for t in trials if t["status"] == "ok"}),
        "iterations": result["search"]["iterations"],
        "trial_steps": trials[0]["steps"],
        "final_steps": result["steps"],
        **{name: result[name] for name in ("architecture", "parameters", "test_accuracy")},
        "evaluated_accuracy": json.loads(subprocess.check_output(evaluate))["accuracy"],
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    app.run(main)
