"""Each paper's claims beside our figures, with a verdict: the tables and plot of docs/results.md.

    python -m experiments.verdicts

It takes seconds, and reads only the small files that the papers' scripts leave.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure as Canvas

from experiments.claims import CLAIMS, Claim
from experiments.evidence import About, Figure, read_evidence
from experiments.outputs import half_interval, interval, write_table
from experiments.papers import safe_name

RESULTS = flags.DEFINE_string("results", "experiments/results", "The folder of evidence.")
OUTPUT = flags.DEFINE_string("output", "runs/verdicts", "For the tables and the plot.")

HOLDS, FAILS, OPEN = "holds", "does not hold", "not decided"
COLOURS = {HOLDS: "#1a7f37", FAILS: "#cf222e"}
FEWEST_ITERATIONS = 5


class Finding(NamedTuple):
    claim: Claim
    data: str
    ours: list[float]
    theirs: list[float]  # paired with ours
    verdict: str

    def row(self, form: str) -> dict[str, object]:
        rival, gains = self.claim.rival, np.subtract(self.theirs, self.ours)
        return {
            "Claim": self.claim.text,
            "Published": self.claim.published
            if rival
            else f"{self.claim.published} {self.theirs[0]:g}".strip(),
            "Data": self.data,
            "Pairs": len(self.ours),
            "Ours": interval(self.ours, form),
            "Rival": format(np.mean(self.theirs), form) if rival else "",
            "Gain": interval(gains, f"+{form}") if rival else "",
            "Verdict": self.verdict,
        }


def verdict_of(gains: Sequence[float] | np.ndarray) -> str:
    """By whether their 95% interval excludes zero.

    >>> verdict_of([1, 2, 1.5]), verdict_of([-1, -2, -1.5]), verdict_of([1, -2, 4]), verdict_of([9])
    ('holds', 'does not hold', 'not decided', 'not decided')
    """
    if len(gains) < 2 or abs(np.mean(gains)) <= half_interval(gains):
        return OPEN
    return HOLDS if np.mean(gains) > 0 else FAILS


def counts(own: list[Figure], all_figures: list[Figure]) -> bool:
    """A search must be long enough to act, and have random search at no less cost beside it."""
    random = {(x.data, x.case): x.trainings for x in all_figures if x.method == "random"}
    return all(
        x.iterations >= FEWEST_ITERATIONS and random.get((x.data, x.case), 0) >= x.trainings
        for x in own
        if x.trainings > 1
    )


def findings(claim: Claim, figures: list[Figure], about: About) -> Iterator[Finding]:
    values = {(x.data, x.method, x.case): x.value for x in figures}
    groups: dict[str, list[Figure]] = {}
    for x in figures:
        is_paired = (x.data, claim.rival, x.case) in values or x.data in claim.levels
        if x.method == claim.method and is_paired and claim.only in (None, x.data):
            groups.setdefault("all" if claim.is_pooled else x.data, []).append(x)
    for data, own in groups.items():
        ours, rival = [x.value for x in own], claim.rival
        theirs = [values[x.data, rival, x.case] if rival else claim.levels[x.data] for x in own]
        verdict = verdict_of(np.subtract(theirs, ours))
        if not counts(own, figures):
            verdict = f"{OPEN}: too short, or no random search"
        elif not (rival or about.is_papers_scale):
            verdict = f"{OPEN}: a smaller scale"
        yield Finding(claim, data, ours, theirs, verdict)


def draw(path: Path, found: dict[str, list[Finding]]) -> None:
    """Each gain as a share of the rival's figure, so that errors and regrets fit one axis."""
    panels = {paper: [x for x in own if x.claim.rival] for paper, own in found.items()}
    heights = [len(own) + 2 for own in panels.values()]
    canvas = Canvas((8, 0.19 * sum(heights) + 0.6), layout="constrained")
    rows = canvas.subplots(len(panels), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (paper, own) in zip(rows, panels.items(), strict=True):
        for place, x in enumerate(own):
            gains = 100 * np.subtract(x.theirs, x.ours) / (np.mean(x.theirs) or 1)
            error = half_interval(gains) if len(gains) > 1 else 0
            axes.errorbar(
                gains.mean(), place, xerr=error, fmt="o", ms=3, c=COLOURS.get(x.verdict, "grey")
            )
        axes.set_yticks(range(len(own)), [f"{x.claim.text}: {x.data}" for x in own], fontsize=7)
        axes.set(title=paper, ylim=(len(own) - 0.3, -0.7))
        axes.axvline(0, color="black", linewidth=0.6)
    axes.set_xlabel("Less error than the rival, %, with its 95% interval")
    canvas.savefig(path, dpi=110)


def main(_: list[str]) -> None:
    (output := Path(OUTPUT.value)).mkdir(parents=True, exist_ok=True)
    stems = {claim.evidence for claims in CLAIMS.values() for claim in claims}
    paths = (Path(RESULTS.value, stem) for stem in sorted(stems))
    evidence = {x.name: read_evidence(x) for x in paths if x.with_suffix(".csv").exists()}
    if not evidence:
        raise app.UsageError(f"{RESULTS.value} holds none of {sorted(stems)} as a CSV file")
    scales = [
        {"Evidence": name, "Scale": about.scale, "Device": about.device, "Version": about.version}
        for name, (_, about) in evidence.items()
    ]
    write_table(output / "scales", scales)
    found = {}
    for paper, claims in CLAIMS.items():
        run = [claim for claim in claims if claim.evidence in evidence]
        if own := [x for claim in run for x in findings(claim, *evidence[claim.evidence])]:
            found[paper] = own
            rows = [x.row(".3f" if x.claim.evidence == "mechanisms" else ".2f") for x in own]
            write_table(output / safe_name(paper), rows)
    draw(output / "verdicts.png", found)


if __name__ == "__main__":
    app.run(main)
