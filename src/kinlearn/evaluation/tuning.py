"""Choosing a model's settings by validation within the training rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

import kinlearn
from kinlearn._base.threads import blas_threads
from kinlearn.evaluation.metrics import row_losses
from kinlearn.evaluation.splits import TUNING_ROWS, Fold, Splitter
from kinlearn.multitask import (
    MultiTaskNPSVC,
    MultiTaskRidge,
    MultiTaskRidgeClassifier,
    MultiTaskSVC,
    MultiTaskTwinSVC,
    UnseenTaskWarning,
)
from kinlearn.tabular.calibration import Calibration, class_scores
from kinlearn.tabular.recipe import Recipe

SVMS: dict[str, Any] = {"npsvm": MultiTaskNPSVC, "svm": MultiTaskSVC, "twin": MultiTaskTwinSVC}
_EXACT_KERNEL_ROWS, _LANDMARKS = 3000, 300
_SEARCH_TOL = 1e-3  # rankings settle long before the last digits of the objective
_LOGISTIC_COEFFICIENTS = 600  # classes × features; beyond this the logistic loss takes minutes
# Past this many classes × features, one fold is validated if it holds out enough rows.
_COSTLY_COEFFICIENTS, _AMPLE_HELD_OUT = 3000, 500
_POWERS = [10.0**k for k in range(-5, 3)]


class Choice(NamedTuple):
    """An unfitted estimator, with its validation loss and the calibration of its scores."""

    estimator: Any
    loss: float = 0.0
    calibration: Calibration | None = None

    def predict(self, fold: Fold) -> np.ndarray:
        scores = held_out_scores(self.estimator, fold)
        return scores if self.calibration is None else self.calibration.probabilities(scores)


def is_costly(n_classes: int, recipe: Recipe) -> bool:
    return n_classes * len(recipe.centre) > _COSTLY_COEFFICIENTS


def tuning_rows(kernel: str) -> int:
    """The most rows that a search looks at."""
    return TUNING_ROWS if kernel == "linear" else _EXACT_KERNEL_ROWS


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def quietly(is_large: bool = False) -> Iterator[None]:
    """Folds lack tasks and classes, and searches visit poor settings: neither is news.

    On a busy machine OpenMP's threads wait for each other, and small fits take a hundred times as long.
    """
    with (
        warnings.catch_warnings(),
        blas_threads(1),
        _openmp().limit(limits=None if is_large else 1),
    ):
        warnings.simplefilter("ignore", UnseenTaskWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


def held_out_scores(estimator: Any, fold: Fold) -> np.ndarray:
    """Predicted numbers, or a score for each class."""
    n_classes = fold.data.n_classes
    if n_classes and np.ptp(fold.y_train) == 0:
        return np.tile(np.eye(n_classes)[fold.y_train[0]], (len(fold.test), 1))
    with quietly():
        model = clone(estimator).fit(fold.X_train, fold.y_train)
        if not is_classifier(model):
            return model.predict(fold.X_test)
        return class_scores(model.decision_function(fold.X_test), model.classes_, n_classes)


class Tuner:
    """Validates estimators on the same folds of `rows`, split the way that the user asked."""

    def __init__(
        self,
        splitter: Splitter,
        rows: np.ndarray,
        on_step: Callable[[], None],
        kernel: str = "linear",
    ) -> None:
        self.data, self._on_step = splitter.data, on_step
        self._splitter, self._kernel = splitter, kernel
        self.folds = splitter.inner_folds(rows, tuning_rows(kernel))
        first = self.folds[0]
        if is_costly(self.data.n_classes, first.recipe) and len(first.test) >= _AMPLE_HELD_OUT:
            self.folds = [first]
        self._y = self.data.y[np.concatenate([fold.test for fold in self.folds])]
        self._tried: dict[str, Choice] = {}

    def validate(self, estimator: Any) -> Choice:
        key = f"{type(estimator)}{estimator.get_params()}"
        if key not in self._tried:
            scores = np.concatenate([held_out_scores(estimator, fold) for fold in self.folds])
            calibration = Calibration.learn(scores, self._y) if self.data.classes else None
            predictions = calibration.probabilities(scores) if calibration else scores
            loss = float(row_losses(self._y, predictions).mean())
            self._tried[key] = Choice(estimator, loss, calibration)
            self._on_step()
        return self._tried[key]

    def walk(self, build: Callable[[Any], Any], values: Sequence[Any], start: Any) -> Any:
        """The value reached by stepping along `values`, from `start`, while the loss falls."""
        place = values.index(start)
        loss = self.validate(build(start)).loss
        for step in (-1, 1):
            origin = place
            while 0 <= place + step < len(values):
                candidate = self.validate(build(values[place + step])).loss
                if not candidate < loss * (1 - 1e-4):
                    break
                place, loss = place + step, candidate
            if place != origin:
                break
        return values[place]

    def best(self, build: Callable[[Any], Any], values: Sequence[Any], start: Any) -> Choice:
        return self.validate(build(self.walk(build, values, start)))

    def ridge(self) -> Choice:
        models: list[Any] = [MultiTaskRidge(0)]
        if self.data.classes:
            cost = self.data.n_classes * self.folds[0].X_train.shape[1]
            losses = ["squared"] + ["logistic"] * (cost <= _LOGISTIC_COEFFICIENTS)
            models = [MultiTaskRidgeClassifier(0, loss=loss) for loss in losses]
        if self._splitter.kind == "new-tasks":
            # Slopes learned within tasks can mislead between them, as latitude's does for prices.
            models += [clone(model).set_params(sharing=1.0) for model in models]
        if len(models) == 1 and not self.data.classes:
            return Choice(models[0])
        return min(map(self.validate, models), key=lambda choice: choice.loss)

    def svm(self, family: str) -> Choice:
        """Search the freedom of the deviations, C(1 − s), and of the shared plane, C·s, in turn.

        In these two the loss is nearly separable, whereas good (C, s) lie along a narrow ridge.
        """
        width, kernel = self.folds[0].X_train.shape[1], self._kernel
        unit = 10.0 if family == "twin" or kernel == "rbf" else 10.0 / width
        variance = self.folds[0].X_train[:, 1:].var(axis=0).sum() or 1.0
        pooled = len(self.data.tasks.keys) == 1
        point = {"own": 0.0 if pooled else 0.01, "shared": 0.1, "gamma": 1.0, "epsilon": 0.1}

        def build(own: float, shared: float, gamma: float, epsilon: float) -> Any:
            settings = {"C": _rounded(unit * (own + shared)), "sharing": shared / (own + shared)}
            settings |= {"gamma": _rounded(gamma / variance)} if kernel != "linear" else {}
            if kernel != "linear" and len(self.data.y) > _EXACT_KERNEL_ROWS:
                settings |= {"n_features": _LANDMARKS, "random_state": self._splitter.seed}
            settings |= {"epsilon": epsilon} if family == "npsvm" else {}
            return SVMS[family](
                0, kernel=kernel, class_weight="balanced", tol=_SEARCH_TOL, **settings
            )

        def search(name: str, values: Sequence[float]) -> None:
            point[name] = self.walk(
                lambda value: build(**point | {name: value}), values, point[name]
            )

        search("gamma", [4.0**k for k in range(-3, 3)])
        if not pooled:
            search("own", _POWERS)
        search("shared", _POWERS)
        search("epsilon", [0.1, 0.3, 0.5])
        finest = "shared" if pooled else "own"
        search(finest, [point[finest] / 3, point[finest], point[finest] * 3])
        best = self.validate(build(**point))
        if kernel == "linear" and not pooled and family != "twin":
            per_feature = self.validate(clone(best.estimator).set_params(sharing="auto"))
            best = min(best, per_feature, key=lambda choice: choice.loss)
        return best

    def family(self, name: str) -> Choice:
        return self.svm(name) if name in SVMS else self.ridge() if name == "ridge" else self.lasso()

    def lasso(self) -> Choice:
        """It tunes itself, and its scores are log-odds already."""
        settings: dict[str, Any] = {
            "standardize": True,
            "cv": len(self.folds) + (len(self.folds) < 2),
            "random_state": self._splitter.seed,
        }
        if not self.data.classes:
            return Choice(kinlearn.MultiTaskTransferLasso(0, **settings))
        as_they_are = Calibration(1.0, np.zeros(self.data.n_classes))
        return Choice(
            kinlearn.MultiTaskTransferLogisticRegression(0, **settings), calibration=as_they_are
        )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
