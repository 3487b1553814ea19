"""The command that repeats a run."""

import shlex
from typing import Any

import msgspec

from nas_jax.architecture import Recipe
from nas_jax.options import SearchOptions, TrainOptions
from nas_jax.runs import tuning
from nas_jax.runs.records import Budget, Run

UNKNOWN_DATA = "YOUR_DATA"


def command_of(run: Run, budget: Budget, workdir: str) -> str:
    """With every setting that differs from its default. Paths start beside the run's folder."""
    settings, origin = dict(run.settings), run.origin
    is_pretrained = bool(settings.get("pretrained_digest"))
    defaults = msgspec.to_builtins(SearchOptions() if run.plan else TrainOptions())
    values: dict[str, Any] = {"data": (origin and origin.source) or UNKNOWN_DATA}
    values["workdir"] = f"{workdir}-again"
    if run.plan:
        values["time_budget"], values["max_trials"] = budget.seconds, budget.trials
        values["iterations"] = budget.iterations
        if is_pretrained or (settings["method"], settings["space"]) == ("auto", "modern"):
            del settings["space"]
    else:
        values |= {"arch": settings["architecture"], "max_steps": budget.steps or settings["steps"]}
        unset, usual = (
            msgspec.json.decode(msgspec.json.encode(recipe))
            for recipe in (Recipe(), tuning.RECIPE if is_pretrained else Recipe())
        )
        settings |= {name: x for name, x in unset.items() if settings.get(name) is None}
        defaults |= usual
    values |= {name: x for name, x in settings.items() if x != defaults.get(name, x)}
    values |= origin.flags if origin else {}
    flags = (_flag(name, value) for name, value in values.items() if _is_flag(name, value))
    return " ".join(["nas-jax", "search" if run.plan else "train", *flags])


def _is_flag(name: str, value: Any) -> bool:
    """A name from someone else's `run.json` must not reach a shell."""
    return value is not None and name.isidentifier()


def _flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    if isinstance(value, dict):
        value = [
            f"{key}={str(x).lower() if isinstance(x, bool) else x}" for key, x in value.items()
        ]
    if isinstance(value, list):
        value = ",".join(value) or "none"
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return f"--{name}={shlex.quote(text)}"
