"""How the experiments write their tables and plots."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from nas_jax.files import csv_text


def write_table(stem: Path, rows: Sequence[Mapping[str, object]], is_shown: bool = True) -> None:
    """As `stem.csv`, and on standard output in Markdown."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[str(row.get(name, "")) for name in header] for row in rows]
    Path(f"{stem}.csv").write_text(csv_text(header, cells), encoding="utf-8")
    lines = (f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *cells))
    print(f"\n{stem}.csv\n", *(lines if is_shown else ()), sep="\n", flush=True)


@contextlib.contextmanager
def plot(stem: Path, panels: int = 1) -> Iterator[Any]:
    """Gives a row of axes, and then writes them as `stem.png`."""
    figure = Figure((4.8 * panels, 3.6), layout="constrained")
    yield figure.subplots(1, panels, squeeze=False)[0]
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.locator_params("x", integer=True)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small")
    figure.savefig(f"{stem}.png", dpi=130)
    print(f"\n{stem}.png", flush=True)


def interval(values: Any, form: str) -> str:
    """The mean, and half the width of its 95% interval if there are several values."""
    mean = format(np.mean(values), form)
    return f"{mean} ± {half_interval(values):{form.lstrip('+')}}" if len(values) > 1 else mean


def half_interval(values: Any) -> float:
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
