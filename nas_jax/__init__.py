"""Labelled images in; a searched, trained and saved CNN out."""

import importlib
from typing import TYPE_CHECKING, Any

from nas_jax.api import (
    calibrate,
    evaluate,
    export_model,
    grade,
    inspect,
    predict,
    search,
    train,
    write_report,
)
from nas_jax.errors import InputError, RunError

if TYPE_CHECKING:
    from nas_jax.architecture import Architecture
    from nas_jax.estimator import ImageClassifier
    from nas_jax.model import Model
    from nas_jax.runs.shared_pool import SharedPool

__all__ = [
    "Architecture",
    "ImageClassifier",
    "InputError",
    "Model",
    "RunError",
    "SharedPool",
    "calibrate",
    "evaluate",
    "export_model",
    "grade",
    "inspect",
    "predict",
    "search",
    "train",
    "write_report",
]

_LAZY = {
    "Architecture": "nas_jax.architecture",
    "ImageClassifier": "nas_jax.estimator",
    "Model": "nas_jax.model",
    "SharedPool": "nas_jax.runs.shared_pool",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
