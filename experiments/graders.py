"""The ER grader and its rivals. All learn from the same runs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from nas_jax import grading
from nas_jax.grading import Observation, Setting, Tables
from nas_jax.grading.calibration import Grader

OPTIMIZERS = "adam", "momentum", "rmsprop", "sgd"  # those that the trainings are drawn from

HIDDEN_UNITS = 200


def features(settings: Sequence[Setting], tables: Tables) -> np.ndarray:
    """With what the starting tables know: each rate's distance from its optimiser's nominal one."""
    rows = []
    for x in settings:
        decades = math.log10(x.learning_rate / tables.nominal_rate(x.optimizer))
        lengths = math.log(x.batch_size), math.log(x.epochs or 1)
        kinds = (x.optimizer == name for name in OPTIMIZERS)
        rows.append([decades, abs(decades), *lengths, x.dropout, x.augmentation == "on", *kinds])
    return np.array(rows, float)


def _hidden_layer(inputs: np.ndarray) -> np.ndarray:
    rng, width = np.random.default_rng(0), inputs.shape[1]
    weights = rng.normal(0, width**-0.5, (width, HIDDEN_UNITS))
    return np.tanh(inputs @ weights + rng.uniform(-1, 1, HIDDEN_UNITS))


def graders(start: Tables) -> dict[str, Grader]:
    """KNN and ELM choose their own settings by cross-validation within the runs given."""

    def evidential(tables: Tables) -> Grader:
        return lambda runs, settings: grading.predict(grading.calibrate(runs, tables), settings)

    def learner(*steps: Any) -> Grader:
        def grade(runs: Sequence[Observation], settings: Sequence[Setting]) -> np.ndarray:
            model = make_pipeline(StandardScaler(), *steps)
            model.fit(features([x for x, _ in runs], start), grading.true_grades(runs, runs))
            return np.asarray(model.predict(features(settings, start)))

        return grade

    neighbours = KNeighborsClassifier(weights="distance")
    return {
        "er": evidential(grading.lenient(start)),
        "er_uncalibrated": lambda _, settings: grading.predict(start, settings),
        "static_weights": evidential(grading.lenient(start).static()),
        "knn": learner(GridSearchCV(neighbours, {"n_neighbors": [1, 3, 5]}, cv=KFold(5))),
        "elm": learner(
            FunctionTransformer(_hidden_layer), RidgeClassifierCV(np.logspace(-2, 3, 11))
        ),
        "random_forest": learner(RandomForestClassifier(200, random_state=0)),
        "majority": learner(DummyClassifier()),
    }
