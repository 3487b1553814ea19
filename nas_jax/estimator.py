"""The search as a scikit-learn classifier."""

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from nas_jax import api
from nas_jax.errors import InputError
from nas_jax.model import Model

TEST_SHARE = 0.02  # the caller does the testing, so nearly all of the images go to the fit


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """`fit` runs a search, or trains `arch` if that is given.

    `X` holds images, their paths, or rows of pixels. Rows are of `image_shape`, or else of grey
    squares. `options` are any others of `nas_jax.search` or `nas_jax.train`. With `workdir`, each
    fit keeps its run in a new folder under it, `workdir_`.
    """

    def __init__(
        self,
        time_budget: float | str | None = None,
        *,
        max_trials: int | None = None,
        method: Any = None,
        arch: Any = None,
        epochs: float | None = None,
        image_size: int | None = None,
        image_shape: tuple[int, ...] | None = None,
        seed: int = 0,
        workdir: api.PathLike | None = None,
        verbose: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.time_budget, self.max_trials, self.method = time_budget, max_trials, method
        self.arch, self.epochs, self.seed, self.options = arch, epochs, seed, options
        self.image_size, self.image_shape = image_size, image_shape
        self.workdir, self.verbose = workdir, verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` keeps each patient or slide on one side of the fit's own splits."""
        check_classification_targets(y := column_or_1d(y))
        classes, labels = np.unique(y, return_inverse=True)
        data = {"x_train": self._images(X), "y_train": labels, "class_names": classes.astype(str)}
        names = "time_budget", "max_trials", "method", "arch", "epochs", "image_size", "seed"
        options = {name: value for name in names if (value := getattr(self, name)) is not None}
        options = {"test_share": TEST_SHARE, **options, **(self.options or {})}
        if groups is not None:
            data["groups"], options["group"] = groups, "groups"
        if "arch" in options and (searching := {*names[:3]} & options.keys()):
            raise InputError(f"{searching.pop()} is for a search, so it does not go with arch")
        verb: Any = api.train if "arch" in options else api.search

        with tempfile.TemporaryDirectory() as workdir:
            if self.workdir is not None:
                (parent := Path(self.workdir).expanduser()).mkdir(parents=True, exist_ok=True)
                workdir = tempfile.mkdtemp(prefix="fit-", dir=parent)
            progress = api.to_stderr if self.verbose else None
            self.result_ = verb(data, workdir=workdir, progress=progress, **options)
            self.model_ = Model.load(workdir)
        self.classes_, self.workdir_ = classes, None if self.workdir is None else Path(workdir)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated, with a column for each of `classes_`."""
        check_is_fitted(self)
        found = self.model_.predict({"x_train": self._images(X)})
        columns = dict(zip(found.class_names, found.probabilities.T, strict=True))
        return np.stack([columns[name] for name in self.classes_.astype(str)], 1)

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[chosen])

    def _images(self, X: Any) -> Any:
        if isinstance(X, str | os.PathLike):
            return [X]
        if not len(X) or np.ndim(X[0] if isinstance(X, list | tuple) else np.asarray(X)[0]) != 1:
            return X
        rows = np.asarray(X)
        if rows.dtype.kind in "OU":  # a data frame's column of paths
            return column_or_1d(rows)
        shape = self.image_shape or (math.isqrt(rows.shape[1]),) * 2
        if math.prod(shape) != rows.shape[1]:
            raise InputError(f"rows of {rows.shape[1]} values need an image_shape of that size")
        return rows.reshape(-1, *shape)
