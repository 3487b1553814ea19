"""The small files in which a script leaves its figures, a line for each seed or case."""

import csv
import importlib.metadata
from collections.abc import Iterable
from pathlib import Path

import msgspec

from nas_jax.files import csv_text


class Figure(msgspec.Struct, frozen=True):
    """Those that agree in `data` and `case` are paired. A lower value is better."""

    data: str
    method: str
    case: str  # a seed, or a seed and a setting
    value: float  # a test error or a regret in points; or 100 for a wrong grade, and else 0
    iterations: int = 0  # of a search, after its first population
    trainings: int = 1


class About(msgspec.Struct, frozen=True):
    scale: str
    device: str
    version: str
    is_papers_scale: bool


def write_evidence(
    stem: Path, figures: Iterable[Figure], scale: str, device: str, is_papers_scale: bool = False
) -> None:
    """As `stem.csv` and `stem.json`, which `experiments.verdicts` reads."""
    rows = (msgspec.structs.astuple(figure) for figure in figures)
    Path(f"{stem}.csv").write_text(csv_text(Figure.__struct_fields__, rows), encoding="utf-8")
    about = About(scale, device, importlib.metadata.version("nas_jax"), is_papers_scale)
    Path(f"{stem}.json").write_bytes(msgspec.json.encode(about) + b"\n")


def read_evidence(stem: Path) -> tuple[list[Figure], About]:
    with Path(f"{stem}.csv").open(encoding="utf-8-sig", newline="") as file:
        figures = msgspec.convert(list(csv.DictReader(file)), list[Figure], strict=False)
    return figures, msgspec.json.decode(Path(f"{stem}.json").read_bytes(), type=About)
