"""The speed table: nas_jax against its PyTorch twin, as whole processes, from cold caches.

    python -m experiments.speed --grey=fashion_mnist --colour=cifar10 --seed=5
    python -m experiments.speed --grey=fashion_mnist --rows=train
    python -m experiments.speed --quick --platform=gpu

Needs the `torch` extra and Linux. The table takes about half an hour on two cores, and `--quick`,
which needs no data, under eight minutes. It ends with status 1 if the two sides' accuracies
disagree. docs/benchmarks.md has the figures.
"""

import functools
import math
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

from experiments.contests import Arena, Contest
from experiments.processes import command_of, timed
from experiments.speed_rows import NAMES, Rows
from nas_jax.processes import cores
from nas_jax.progress import brief

GREY = flags.DEFINE_string("grey", "fashion_mnist", "A TFDS name or an .npz path, of about 28x28.")
COLOUR = flags.DEFINE_string("colour", "cifar10", "The same, of about 32x32.")
ROWS = flags.DEFINE_list("rows", None, f"Any of {', '.join(NAMES)}.")
SEED = flags.DEFINE_integer("seed", 0, "Draws the networks.", 0)
POPULATION = flags.DEFINE_integer("population", None, "By default three for each core.", 2)
LENGTH = flags.DEFINE_float("length", 1, "A factor on every row's steps and predicted images.", 0)
PLATFORM = flags.DEFINE_enum("platform", "cpu", ["cpu", "gpu"], "A GPU's sides use bfloat16.")
QUICK = flags.DEFINE_bool("quick", False, "The populations only, one a core, on made-up images.")
API = flags.DEFINE_bool("api", True, "Also times searching, training and predicting in Python.")
COMPILE = flags.DEFINE_bool(
    "torch_compile", False, "Also tries torch.compile, and keeps the quicker."
)

LARGEST_POPULATION = 16
# Dropout masks and rounding part the two trainings, and short ones end far from settled.
MEAN_SLACK, SINGLE_SLACK = 0.03, 0.15
PEAK = """import sys, time, torch
is_gpu = sys.argv[1] == "gpu"
x = torch.ones(2 * [8192 if is_gpu else 2048], device="cuda" if is_gpu else "cpu")
x, best = x.bfloat16() if is_gpu else x, 0
for _ in range(20):
    began = time.perf_counter()
    float((x @ x)[0, 0])
    best = max(best, 2 * len(x) ** 3 / (time.perf_counter() - began))
print(best)"""
JAX_PEAK = """import time, jax
x = jax.numpy.ones((2048, 2048))
best = 0
for _ in range(20):
    began = time.perf_counter()
    (x @ x).block_until_ready()
    best = max(best, 2 * len(x) ** 3 / (time.perf_counter() - began))
print(best)"""


def agree(contests: list[Contest]) -> bool:
    """Whether each gap in accuracy, and their mean, is within its slack and the sampling error."""
    gaps = np.array([ours - theirs for x in contests for ours, theirs in x.accuracies])
    error = 2 * math.sqrt(0.5 / min(x.scored for x in contests))
    is_mean_close = len(gaps) == 1 or abs(gaps.mean()) <= MEAN_SLACK + error / math.sqrt(len(gaps))
    return bool(is_mean_close and abs(gaps).max() <= SINGLE_SLACK + error)


def line(name: str, contests: list[Contest], peak: float) -> str:
    ours, twin = np.array([(x.ours.seconds, x.twin.seconds) for x in contests]).T
    ratios, flops = twin / ours, sum(x.flops for x in contests)
    spread = f"{np.exp(np.log(ratios).mean()):.2f}; {ratios.min():.2f}" if len(ratios) > 1 else ""
    api = [x.api.seconds / x.ours.seconds for x in contests if x.api]
    fullest = max(contests, key=lambda x: x.ours.peak_bytes / x.twin.peak_bytes)
    accuracies = np.mean([pair for x in contests for pair in x.accuracies], axis=0)
    cells = (
        name,
        f"{ours.sum():.1f}; {twin.sum():.1f}",
        f"{twin.sum() / ours.sum():.2f}",
        spread,
        f"{np.mean(api):.2f}" if api else "",
        f"{fullest.ours.peak_bytes / 2**30:.2f}; {fullest.twin.peak_bytes / 2**30:.2f}",
        f"{flops / ours.sum() / peak:.0%}; {flops / twin.sum() / peak:.0%}",
        "{:.1%}; {:.1%}".format(*accuracies) + ("" if agree(contests) else " DISAGREE"),
    )
    return f"| {' | '.join(cells)} |"


def main(_: list[str]) -> int:
    jax.config.update("jax_platforms", "cpu")  # this process must leave a GPU to its children
    names = ROWS.value or (NAMES[:2] if QUICK.value else NAMES)
    if unknown := set(names) - set(NAMES):
        raise app.UsageError(f"no row is named {unknown.pop()}; choose from {', '.join(NAMES)}")
    probes = [PEAK] if PLATFORM.value == "gpu" else [PEAK, JAX_PEAK]
    peak = max(float(timed([sys.executable, "-c", x, PLATFORM.value]).output) for x in probes)
    print(f"{cores()} cores; the best matrix product ran at {peak / 1e9:.0f} GFLOP/s")
    for verb in "--help", "grade":
        print(f"{verb}: {timed(command_of(verb)).seconds:.2f} s")
    print(
        "\nPairs are ours; the twin's.\n\n| Row | Seconds | Ratio | Geometric mean; least "
        "| API over command | Peak GiB, where worst | Share of peak | Accuracy |\n"
        + "|---" * 8
        + "|"
    )

    def arena(scratch: str, arrays: dict[str, np.ndarray], with_api: bool = False) -> Arena:
        with_api &= API.value and not QUICK.value
        return Arena(Path(scratch), arrays, PLATFORM.value, with_api, COMPILE.value)

    grey, colour = (None, None) if QUICK.value else (GREY.value, COLOUR.value)
    population = POPULATION.value or min(
        max(cores(), 2) * (1 if QUICK.value else 3), LARGEST_POPULATION
    )
    all_agree = True
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            rows = Rows(
                functools.partial(arena, scratch),
                grey,
                colour,
                SEED.value,
                population,
                LENGTH.value,
            )
            contests = list(getattr(rows, name)())
        print(line(f"**{name}**", contests, peak), flush=True)
        for contest in contests:
            if len(contests) > 1:
                print(line(f"`{brief(contest.name)}`", [contest], peak), flush=True)
        all_agree &= agree(contests)
    return 0 if all_agree else 1


if __name__ == "__main__":
    app.run(main)
