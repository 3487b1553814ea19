"""One whole search from the command line, with its time, its memory and a second scoring.

    python -m experiments.main_job --data=fashion_mnist --workdir=runs/main_job

Ten minutes on two cores. On Fashion-MNIST it is expected to train over 30 networks and to score
over 91% on the test split, within 660 s and 4 GiB.
"""

import json
import subprocess
from pathlib import Path

from absl import app, flags

from experiments.processes import command_of, timed
from nas_jax.processes import cores

DATA = flags.DEFINE_string("data", "fashion_mnist", "A TFDS name or an .npz path.")
WORKDIR = flags.DEFINE_string("workdir", "runs/main_job", "A folder that does not exist yet.")
METHOD = flags.DEFINE_string("method", "gsa", "The search method.")
TIME_BUDGET = flags.DEFINE_string("time_budget", "600", "The search's budget.")
SEED = flags.DEFINE_integer("seed", 0, "The search's seed.")


def main(_: list[str]) -> None:
    workdir = Path(WORKDIR.value)
    if workdir.exists():
        raise app.UsageError(f"{workdir} exists, and a resumed search would not be timed from cold")
    chosen = {holder.name: holder.value for holder in (DATA, WORKDIR, METHOD, TIME_BUDGET, SEED)}
    search = timed(command_of("search", **chosen))

    evaluate = command_of("evaluate", model=workdir, data=DATA.value, json=True)
    result = json.loads((workdir / "result.json").read_text())
    trials = [json.loads(line) for line in (workdir / "trials.jsonl").read_text().splitlines()]
    searched = json.loads((workdir / "standing.json").read_text())["search_seconds"]
    workers_time, final_time = (cores() * x for x in (searched, search.seconds - searched))
    compiling = sum(trial["compile_seconds"] for trial in trials)
    waiting = (
        workers_time - compiling - sum(t["train_seconds"] + t["validation_seconds"] for t in trials)
    )
    figures = {
        "seconds": round(search.seconds, 1),
        "peak_gib": round(search.peak_bytes / 2**30, 2),
        "compiling_share": round(
            compiling / workers_time, 3
        ),  # both of the time until the search ends
        "waiting_share": round(waiting / workers_time, 3),
        "share_of_whole_run": round((compiling + waiting) / (workers_time + final_time), 3),
        "cached_programs": sum(trial["cached_programs"] for trial in trials),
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
