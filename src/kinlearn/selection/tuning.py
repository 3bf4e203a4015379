"""Choosing a model's settings by validation within the training rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from kinlearn._base.notices import UnseenTaskWarning
from kinlearn._base.threads import blas_threads
from kinlearn.scoring.calibration import Calibration, per_class
from kinlearn.selection.splits import TUNING_ROWS, Fold, Splitter
from kinlearn.tables.recipe import Recipe

EXACT_KERNEL_ROWS = 3000
# Past this many classes × features, one fold is validated if it holds out enough rows.
_COSTLY_COEFFICIENTS, _AMPLE_HELD_OUT = 3000, 500


class Choice(NamedTuple):
    """An unfitted estimator, with its validation loss and the calibration of its scores."""

    estimator: Any
    loss: float = 0.0
    calibration: Calibration | None = None

    def predict(self, fold: Fold) -> np.ndarray:
        scores = held_out_scores(self.estimator, fold)
        return scores[:, 0] if self.calibration is None else self.calibration.probabilities(scores)


def is_costly(n_classes: int, recipe: Recipe) -> bool:
    return n_classes * len(recipe.centre) > _COSTLY_COEFFICIENTS


def tuning_rows(kernel: str) -> int:
    """The most rows that a search looks at."""
    return TUNING_ROWS if kernel == "linear" else EXACT_KERNEL_ROWS


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def quietly(is_large: bool = False) -> Iterator[None]:
    """Silence warnings of unseen tasks and of poor settings, which folds and searches always meet.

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
    """(rows, planes). A class that the training rows lack scores lowest."""
    n_classes = fold.data.n_classes
    if n_classes and np.ptp(fold.y_train) == 0:
        scores, seen = np.tile([0.0, 1.0], (len(fold.test), 1)), fold.y_train[:1]
    else:
        with quietly():
            model = clone(estimator).fit(fold.training, None)
            if not n_classes:
                return model.predict(fold.held_out)[:, None]
            scores = model.decision_function(fold.held_out).reshape(len(fold.test), -1)
        scores, seen = per_class(scores), model.classes_
    full = np.tile(scores.min(axis=1, keepdims=True), n_classes)
    full[:, seen] = scores[:, -len(seen) :]
    return np.diff(full) if n_classes == 2 else full


class Tuner:
    """Validates estimators on the same folds of `rows`, split the way that the user asked."""

    def __init__(
        self,
        splitter: Splitter,
        rows: np.ndarray,
        on_step: Callable[[], None],
        kernel: str = "linear",
    ) -> None:
        self.data, self.splitter, self.kernel = splitter.data, splitter, kernel
        self.on_step = on_step
        self.folds = splitter.inner_folds(rows, tuning_rows(kernel))
        first = self.folds[0]
        if is_costly(self.data.n_classes, first.recipe) and len(first.test) >= _AMPLE_HELD_OUT:
            self.folds = [first]
        self._rows = np.concatenate([fold.test for fold in self.folds])
        self._tried: dict[str, Choice] = {}

    def validate(self, estimator: Any) -> Choice:
        key = f"{type(estimator)}{estimator.get_params()}"
        if key not in self._tried:
            scores = np.concatenate([held_out_scores(estimator, fold) for fold in self.folds])
            y = self.data.y[self._rows]
            calibration = (
                Calibration.learn(scores, y, self.data.weights[self._rows])
                if self.data.classes
                else None
            )
            predictions = calibration.probabilities(scores) if calibration else scores[:, 0]
            loss = float(self.data.errors(self._rows, predictions).mean())
            self._tried[key] = Choice(estimator, loss, calibration)
            self.on_step()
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
