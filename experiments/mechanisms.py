"""GSA and FMCGEP with each mechanism switched off, on tables of trained networks.

    python -m experiments.mechanisms --tables=nas_bench_201_cifar10.csv,nas_bench_macro.csv

Needs the `experiments` extra. About five minutes on two cores. The settings are the papers', and
nothing is tuned. `experiments.searchers_on_tables` describes the files.
"""

from pathlib import Path

import joblib
from absl import app, flags

from experiments.evidence import Figure, write_evidence
from experiments.outputs import interval, write_table
from experiments.table_search import REPORTED, Settings, search
from nas_jax.searchers import METHODS

TABLES = flags.DEFINE_list("tables", None, "CSV files.", required=True)
SEEDS = flags.DEFINE_integer("seeds", 100, "Searches behind each figure.", 1)
WORKDIR = flags.DEFINE_string("workdir", "runs/mechanisms", "For the results.")

POPULATIONS = {"gsa": 30, "fmcgep": 20, "pso": 30, "evocnn": 20, "random": 20}
SWITCHED: dict[str, Settings] = {
    "gsa: no masses": {"use_masses": False},
    "gsa: constant gravity": {"schedule": "constant"},
    "gsa: linear gravity": {"schedule": "linear"},
    "gsa: no crossover": {"use_crossover": False},
    "gsa: no mutation": {"use_mutation": False},
    "fmcgep: no homeotic genes": {"use_homeotic_genes": False},
    "fmcgep: no fuzzy control": {"use_fuzzy_control": False},
    "fmcgep: no crossover": {"use_crossover": False},
    "fmcgep: no mutation": {"use_mutation": False},
    "fmcgep: no constant mutation": {"use_constant_mutation": False},
    "fmcgep: no elitism": {"use_elitism": False},
    "fmcgep: no tournaments": {"tournament_size": 1},
}


def figure_of(path: str, name: str, seed: int) -> Figure:
    """A search that collapses before its last evaluation keeps its best."""
    method = name.partition(":")[0]
    settings = {"population": POPULATIONS[method]} | SWITCHED.get(name, {})
    regrets, iterations = search(path, METHODS[method], settings, seed)
    return Figure(Path(path).stem, name, str(seed), round(regrets[-1], 3), iterations, len(regrets))


def main(_: list[str]) -> None:
    if missing := [path for path in TABLES.value if not Path(path).is_file()]:
        raise app.UsageError(f"{missing[0]} is not a file")
    (workdir := Path(WORKDIR.value)).mkdir(parents=True, exist_ok=True)
    figures, rows = [], []
    with joblib.Parallel(-1) as parallel:
        for name in *POPULATIONS, *SWITCHED:
            rows.append({"searcher": name})
            for path in TABLES.value:
                found = parallel(
                    joblib.delayed(figure_of)(path, name, x) for x in range(SEEDS.value)
                )
                rows[-1][Path(path).stem] = interval([x.value for x in found], ".3f")
                figures += found
    write_table(workdir / "regrets", rows)
    scale = f"up to {REPORTED[-1]} distinct evaluations of a table of trained networks"
    write_evidence(workdir / "mechanisms", figures, scale, "cpu")


if __name__ == "__main__":
    app.run(main)
