"""The report's plots, as SVG. They hold none of the user's text."""

import io
import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from nas_jax.runs.messages import CurvePoint
from nas_jax.runs.records import FrontPoint, Record

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#9aa3ad"
MOST_CELLS, MOST_LABELS = 200, 8


def progress(records: Sequence[Record], winner: int | None) -> bytes:
    figure, (axes,) = _figure(1)
    sound = sorted((x for x in records if x.status == "ok"), key=lambda record: record.id)
    accuracies = [record.validation_accuracy or 0.0 for record in sound]
    best = list(itertools.accumulate(accuracies, max))
    axes.step([x.id for x in sound], best, where="post", color=GREY, label="Best so far")
    for chosen, label, style in (
        ([x for x in sound if not x.rung], "Trial", {"color": BLUE}),
        ([x for x in sound if x.rung], "Trained on from an earlier trial", {"color": ORANGE}),
        ([x for x in sound if x.id == winner], "Winner", {"mfc": "none", "mec": "k", "ms": 13}),
    ):
        if chosen:
            points = [x.id for x in chosen], [x.validation_accuracy for x in chosen]
            axes.plot(*points, "o", label=label, **_dots(len(sound)) | style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _label(axes, "Trial", "Validation accuracy")
    figure.legend(loc="upper center", ncols=4, frameon=False)
    return _svg(figure)


def cost_front(records: Sequence[Record], front: Sequence[FrontPoint]) -> bytes:
    figure, panels = _figure(2)
    sound = [record for record in records if record.status == "ok"]
    for axes, cost, title in zip(
        panels, ("parameters", "flops"), ("Parameters", "FLOPs an image"), strict=True
    ):
        for points, colour in (sound, GREY), (front, BLUE):
            places = [getattr(x, cost) for x in points], [x.validation_accuracy for x in points]
            axes.plot(*places, "o", color=colour, **_dots(len(points)))
        for x in front if len(front) <= MOST_LABELS else ():  # more would overlap
            place = getattr(x, cost), x.validation_accuracy
            axes.annotate(str(x.trial), place, (-4, 5), textcoords="offset points", ha="right")
        costs = [getattr(record, cost) for record in sound]
        axes.set(xscale="log", xlim=(min(costs) / 2, max(costs) * 2))
        steps = (1, 2, 5) if max(costs) < 30 * min(costs) else (1,)
        axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.margins(y=0.12)
        _label(axes, title, "Validation accuracy")
    return _svg(figure)


def curves(points: Sequence[CurvePoint]) -> bytes:
    figure, panels = _figure(2)
    for axes, measure in zip(panels, ("accuracy", "loss"), strict=True):
        for split, colour in ("training", GREY), ("validation", BLUE):
            values = np.array([getattr(x, f"{split}_{measure}") for x in points], float)
            style = {"color": colour, "marker": "o" if len(points) < 30 else ""}
            axes.plot([x.epoch for x in points], values, label=split.title(), ms=4, **style)
        _label(axes, "Epoch", measure.title())
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="upper center", ncols=2, frameon=False
    )
    return _svg(figure)


def confusion(cells: Sequence[tuple[int, int, int]], classes: int) -> bytes:
    """For more classes than a table can show. Beyond `MOST_CELLS`, neighbours share a cell."""
    side = min(classes, MOST_CELLS)
    labels, guesses, counts = np.transpose(cells)
    shares = np.zeros((side, side))
    np.add.at(shares, (labels * side // classes, guesses * side // classes), counts)
    shares /= np.maximum(shares.sum(1, keepdims=True), 1)
    figure = Figure((7, 5.6))
    axes = figure.add_axes((0.1, 0.1, 0.88, 0.87))
    extent = 0.5, classes + 0.5, classes + 0.5, 0.5
    norm = matplotlib.colors.PowerNorm(0.5, 0, 1)  # so that rare mistakes show
    image = axes.imshow(shares, "Blues", norm, interpolation="none", extent=extent)
    axes.set(xlabel="Predicted class, by number", ylabel="True class, by number")
    figure.colorbar(image, format=PercentFormatter(1), label="Share of the true class")
    return _svg(figure)


def _figure(count: int) -> tuple[Figure, Any]:
    figure = Figure((10, 3.3))
    margins = {"left": 0.08, "right": 0.985, "bottom": 0.15, "top": 0.88, "wspace": 0.22}
    return figure, figure.subplots(1, count, squeeze=False, gridspec_kw=margins)[0]


def _dots(count: int) -> dict[str, Any]:
    return {"ms": 6 if count < 100 else 3, "mew": 1}


def _label(axes: Any, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(color="#e8ebee")
    axes.spines[["top", "right"]].set_visible(False)
    if "ccuracy" in up:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _svg(figure: Figure) -> bytes:
    """The same figure gives the same bytes."""
    output = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "nas_jax", "svg.fonttype": "none"}):
        figure.savefig(output, format="svg", metadata={"Date": None})
    return output.getvalue()
