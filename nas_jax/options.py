"""Each verb's options, declared once for the command and the Python API.

This module imports nothing heavy, so that help and mistakes are answered at once.
"""

import functools
import re
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from nas_jax.checking import checked, require_known
from nas_jax.errors import InputError

MAX_CAPSULE_DIMENSION = 256
LABEL = "the column of a table that holds the labels"
SKIP_BAD = "leave out unreadable files and faulty rows"

Count = Annotated[int, Meta(ge=1, le=10**12)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Epochs = Annotated[float, Meta(gt=0, le=10**9)]
Processes = Annotated[int, Meta(ge=1, le=1024)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Precision = Literal["float32", "bfloat16"]
AugmentationName = Literal["flip", "shift", "crop", "turn", "scale", "colour", "cutout"]


def _help(text: str) -> Meta:
    return Meta(description=text)


class DataOptions(msgspec.Struct, frozen=True, kw_only=True):
    split_seed: Annotated[Seed, _help("seed of the splits")] = 0
    label: Annotated[str | None, _help(LABEL)] = None
    group: Annotated[
        str | None, _help("a column, or a pattern in file names, whose values stay in one split")
    ] = None
    test_share: Annotated[
        Annotated[float, Meta(gt=0, le=0.5)] | None,
        _help("of a test split that is drawn; else 0.2"),
    ] = None
    image_size: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None, _help("crop and scale images to this square")
    ] = None
    skip_bad: Annotated[bool, _help(SKIP_BAD)] = False


class RecipeOptions(DataOptions, frozen=True, kw_only=True):
    """Each of its own replaces one part of the recipe, which checks its value."""

    optimizer: Annotated[
        str | None, _help("adam, adamw, adamax, rmsprop, momentum, nesterov, sgd or muon")
    ] = None
    learning_rate: Annotated[float | None, _help("the schedule's highest rate")] = None
    batch_size: Annotated[int | None, _help("images in a step, over all devices")] = None
    weight_decay: Annotated[float | None, _help("decay of every weight")] = None
    dropout: Annotated[float | None, _help("rate before each dense layer and the head")] = None
    schedule: Annotated[str | None, _help("cosine, sgdr (warm restarts), step or constant")] = None
    warmup_steps: Annotated[int | None, _help("steps over which the rate rises at first")] = None
    first_cycle: Annotated[float | None, _help("epochs until sgdr's first restart")] = None
    cycle_growth: Annotated[float | None, _help("each sgdr cycle's length over the last's")] = None
    augmentation: Annotated[
        str | tuple[str, ...] | None,
        _help("none, or any of flip,shift,crop,turn,scale,colour,cutout"),
    ] = None
    label_smoothing: Annotated[float | None, _help("share of a label spread over all")] = None
    balance: Annotated[bool | None, _help("show images of rare classes more often")] = None
    frozen: Annotated[int | None, _help("pretrained blocks that stay as they are")] = None
    head_rate_factor: Annotated[
        float | None, _help("of the head's and dense layers' rate over the others'")
    ] = None

    def recipe_changes(self) -> dict[str, Any]:
        changes = {name: getattr(self, name) for name in own_options(RecipeOptions)}
        if self.augmentation is not None:
            changes["augmentation"] = _kinds(self.augmentation)
        return {name: value for name, value in changes.items() if value is not None}


class RunOptions(RecipeOptions, frozen=True, kw_only=True):
    epochs: Annotated[Epochs | None, _help("length of the (final) training")] = None
    max_steps: Annotated[Count | None, _help("limit on the (final) training's steps")] = None
    head: Annotated[Literal["linear", "capsule"] | None, _help("linear or capsule")] = None
    capsule_dim: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_CAPSULE_DIMENSION)] | None,
        _help("of each class's subspace; by default 4"),
    ] = None
    pretrained: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        _help("start from resnet18, resnet50 or a folder of weights"),
    ] = None
    preset: Annotated[Literal["paper"] | None, _help("paper: the published protocol")] = None
    seed: Annotated[Seed, _help("seed of the search and of every training")] = 0
    platform: Annotated[Literal["cpu", "gpu", "tpu"] | None, _help("cpu, gpu or tpu")] = None
    devices: Annotated[Processes | None, _help("devices that share each batch")] = None
    precision: Annotated[
        Precision | None,
        _help("of training: float32 (the default on a CPU) or bfloat16"),
    ] = None
    ray_address: Annotated[str | None, _help("run on Ray: local, auto or HOST:PORT")] = None
    mirror: Annotated[
        str | None, _help("a URL, such as s3://bucket/run, that keeps a copy to resume from")
    ] = None

    def require_agreement(self) -> None:
        if self.pretrained and self.preset:
            raise InputError("pretrained does not go with preset=paper, which trains from scratch")
        if self.frozen and not self.pretrained:
            raise InputError("frozen needs pretrained, or it would keep weights that are random")


class SearchOptions(RunOptions, frozen=True, kw_only=True):
    method: Annotated[str, _help("auto, gsa, fmcgep, pso, evocnn, random or MODULE:NAME")] = "auto"
    method_settings: Annotated[
        str | dict[str, Any] | None, _help("the method's own, such as avoid_repeats=true,alpha=10")
    ] = None
    space: Annotated[
        str | None, _help("modern, compact, paper, blocks, paper_blocks, evocnn or MODULE:NAME")
    ] = None
    time_budget: Annotated[
        float | str | None, _help("for the whole command, such as 300, 5m or 2h")
    ] = None
    max_trials: Annotated[Count | None, _help("limit on distinct trainings")] = None
    max_params: Annotated[Count | None, _help("limit on a network's parameters")] = None
    max_flops: Annotated[
        Annotated[int, Meta(ge=1, le=10**18)] | None, _help("limit on its FLOPs for one image")
    ] = None
    iterations: Annotated[Count | None, _help("limit on those after the first population")] = None
    trial_epochs: Annotated[Epochs | None, _help("length of each trial")] = None
    population: Annotated[
        Annotated[int, Meta(ge=2, le=10_000)] | None, _help("agents; else sized to the budget")
    ] = None
    workers: Annotated[Processes | None, _help("processes; else one per core or TPU chip")] = None
    group_size: Annotated[
        Processes | None, _help("most agents vmapped together; else 1 on a CPU and 8 elsewhere")
    ] = None

    def seconds(self) -> float | None:
        if self.time_budget is None:
            return None
        found = re.fullmatch(r"(\d+\.?\d*) ?([smh]?)", str(self.time_budget).strip().lower())
        if not found or not float(found[1]):
            raise InputError(
                f"time_budget={self.time_budget}: expected a time such as 300, 5m or 2h"
            )
        return float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1)


class TrainOptions(RunOptions, frozen=True, kw_only=True):
    trial: Annotated[
        Annotated[int, Meta(ge=0)] | None, _help("with --from: this trial and not the winner")
    ] = None
    curves: Annotated[bool, _help("log every epoch, on all validation images")] = False


class ExportOptions(msgspec.Struct, frozen=True, kw_only=True):
    format: Annotated[Literal["onnx", "torch"], _help("onnx (the default) or torch")] = "onnx"
    quantize: Annotated[Literal["int8"] | None, _help("int8, for onnx")] = None


class GradeOptions(msgspec.Struct, frozen=True, kw_only=True):
    """All but `full_epochs` are parts of a setting, which checks their values."""

    optimizer: Annotated[str | None, _help("adam, momentum, rmsprop, sgd or a relative")] = None
    learning_rate: Annotated[float | None, _help("by default 0.001, as in train")] = None
    batch_size: Annotated[int | None, _help("by default 64")] = None
    epochs: Annotated[float | None, _help("if not given, the length is not graded")] = None
    full_epochs: Annotated[Positive | None, _help("of a full training; by default 100")] = None
    dropout: Annotated[float | None, _help("by default 0")] = None
    augmentation: Annotated[
        str | bool | tuple[str, ...] | None, _help("on, off (the default), or as in train")
    ] = None

    def setting(self) -> dict[str, Any]:
        values = msgspec.structs.asdict(self) | {"full_epochs": None}
        values["optimizer"] = self.optimizer and self.optimizer.strip().lower()
        given = self.augmentation or ()
        kinds = _kinds("on" if given is True else given)
        if kinds not in (["on"], ["true"], ["off"], ["false"]):
            for kind in kinds:
                require_known("augmentation", kind, ("none", *get_args(AugmentationName)))
        values["augmentation"] = "off" if kinds in ([], ["off"], ["false"]) else "on"
        return {name: value for name, value in values.items() if value is not None}


def own_options(kind: type[msgspec.Struct]) -> tuple[str, ...]:
    """Those that it does not inherit."""
    return kind.__struct_fields__[len(kind.__mro__[1].__struct_fields__) :]  # type: ignore[attr-defined]


def search_options(values: Mapping[str, Any]) -> tuple[SearchOptions, dict[str, Any]]:
    """A class or function given as the method or space gets a name, and is returned under it."""
    own = {key: values[key] for key in ("method", "space") if callable(values.get(key))}
    names = {key: _name_of(value) for key, value in own.items()}
    usual = "gsa" if values.get("preset") else "auto"  # which has no paper
    filled = {**values, "method": values.get("method") or usual, **names}
    return checked(filled, SearchOptions), {names[key]: own[key] for key in own}


def _name_of(value: Any) -> str:
    if isinstance(value, functools.partial):
        return f"{_name_of(value.func)}{(*value.args, value.keywords)}"
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def _kinds(given: str | tuple[str, ...]) -> list[str]:
    words = given.replace(",", " ").split() if isinstance(given, str) else given
    return sorted({word.lower() for word in words} - {"none"})
