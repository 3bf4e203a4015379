"""Choosing a model's settings by validation within the training rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from kinlearn._base.notices import UnseenTaskWarning, ignoring_unconverged
from kinlearn._base.threads import blas_threads
from kinlearn.datasets.sample import RowSource, TableDesign
from kinlearn.model.calibration import Calibration, per_class
from kinlearn.selection.fitted import Fitted, multitask_predictor
from kinlearn.selection.later_intervals import Forecast
from kinlearn.selection.splits import FEWEST_ORIGINS, TUNING_ROWS, Fold, Splitter
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.terms import find_keys

# A kernel's search starts on a few rows, and ends on more if the table has 1.5 times as many.
_FEW_KERNEL_ROWS, _KERNEL_ROWS = 3000, 20_000
# Past this many classes × features, or ten classes, one fold is validated if it holds out enough rows.
_COSTLY_COEFFICIENTS, _AMPLE_HELD_OUT = 3000, 500
_FEW_CLASSES = 5
_ENOUGH_TO_REJECT = 200  # held-out rows


@dataclass(eq=False, repr=False)
class TermChooser:
    """An estimator that may add terms, and so takes rows with their encoding in place of a design."""

    fitted_: Fitted = field(init=False)

    def fit(self, rows: RowSource, encoding: Encoding) -> Self:
        raise NotImplementedError


class Choice(NamedTuple):
    """An unfitted estimator, with its validation loss and the calibration of its scores.

    The estimator is a dataclass of its settings, so `replace` gives an unfitted copy.
    """

    estimator: Any
    loss: float = 0.0
    calibration: Calibration | None = None

    def predict(self, fold: Fold) -> np.ndarray:
        scores = held_out_scores(self.estimator, fold)
        if self.calibration is None:
            return scores[:, 0]
        return self.calibration.probabilities(scores, fold.data.family)


def is_costly(n_classes: int, encoding: Encoding) -> bool:
    return n_classes * len(encoding.features) > _COSTLY_COEFFICIENTS


def tuning_rows(kernel: str, n_classes: int) -> int:
    """The most rows that a search looks at. Many classes make each row cost more."""
    most = TUNING_ROWS * _FEW_CLASSES // min(max(n_classes, _FEW_CLASSES), 5 * _FEW_CLASSES)
    return most if kernel == "linear" else _KERNEL_ROWS


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def quietly(is_large: bool = False) -> Iterator[None]:
    """Silence warnings of unseen tasks and of convergence, which are normal in folds and searches.

    It also limits OpenMP to one thread unless the fit `is_large`: on a busy machine its threads wait
    for each other, and small fits take a hundred times as long.
    """
    with (
        warnings.catch_warnings(),
        ignoring_unconverged(),
        blas_threads(1),
        _openmp().limit(limits=None if is_large else 1),
    ):
        warnings.simplefilter("ignore", UnseenTaskWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


def fit_fold(estimator: Any, fold: Fold) -> tuple[Any, TableDesign]:
    """A fitted copy, and the held-out rows as it takes them."""
    if not isinstance(estimator, TermChooser):
        return replace(estimator).fit(fold.training, None), fold.held_out
    model = replace(estimator).fit(fold.data.take(fold.train), fold.encoding)
    return model, fold.data.take(fold.test).design(model.fitted_.encoding)


def held_out_scores(estimator: Any, fold: Fold) -> np.ndarray:
    """The held-out scores, as (rows, equations). A class that training lacks scores lowest."""
    n_classes = fold.data.n_classes
    if n_classes and np.ptp(fold.y_train) == 0:
        scores, seen = np.tile([0.0, 1.0], (len(fold.test), 1)), fold.y_train[:1]
    else:
        with quietly():
            model, held_out = fit_fold(estimator, fold)
            if not n_classes:
                return model.predict(held_out)[:, None]
            scores = model.decision_function(held_out).reshape(len(fold.test), -1)
        for variances in getattr(model, "_level_variances", None) or ():
            unknown = variances[find_keys(model.tasks_, held_out.tasks), None]
            scores = fold.data.family.marginal_scores(scores, unknown)
        scores, seen = per_class(scores), model.classes_
        if isinstance(model, TermChooser) and n_classes > 2:  # it has an equation for every label
            scores = scores[:, seen := np.unique(fold.y_train)]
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
        kernel_rows: int = _FEW_KERNEL_ROWS,
    ) -> None:
        self.data, self.splitter, self.kernel = splitter.data, splitter, kernel
        self.on_step, self._rows = on_step, rows
        is_linear = kernel == "linear"
        self._most_rows = tuning_rows(kernel, self.data.n_classes) if is_linear else kernel_rows
        self._scores: dict[str, list[np.ndarray]] = {}
        self._tried: dict[tuple[str, int], tuple[np.ndarray, Calibration | None]] = {}

    @cached_property
    def folds(self) -> list[Fold]:
        """The folds, which are made only when something is validated."""
        n_classes = self.data.n_classes
        folds = self.splitter.inner_folds(self._rows, self._most_rows)
        is_slow = is_costly(n_classes, folds[0].encoding) or n_classes > 2 * _FEW_CLASSES
        return folds[:1] if is_slow and len(folds[0].test) >= _AMPLE_HELD_OUT else folds

    def with_more_rows(self) -> "Tuner":
        """A tuner with more rows, for the end of a kernel's search, and as few folds as hold
        out enough."""
        if len(self._rows) < 1.5 * _FEW_KERNEL_ROWS:
            return self
        most = min(len(self._rows), _KERNEL_ROWS)
        tuner = Tuner(self.splitter, self._rows, self.on_step, self.kernel, most)
        held_out = np.cumsum([len(fold.test) for fold in tuner.folds])
        del tuner.folds[np.searchsorted(held_out, _FEW_KERNEL_ROWS) + 1 :]
        return tuner

    def with_fewer_folds(self) -> "Tuner":
        """A tuner with only as many of the folds as hold out ample rows, if rows are independent."""
        if self.splitter.kind != "random" or self.splitter.units(self._rows) is not None:
            return self
        tuner = Tuner(self.splitter, self._rows, self.on_step, self.kernel, self._most_rows)
        held_out = np.cumsum([len(fold.test) for fold in self.folds])
        tuner.folds = self.folds[: np.searchsorted(held_out, _AMPLE_HELD_OUT) + 1]
        return tuner

    @property
    def later_folds(self) -> list[Fold]:
        """The latest few folds, if the split is in time."""
        folds = self.folds[:FEWEST_ORIGINS] if self.splitter.kind == "time" else []
        return [fold for fold in folds if fold.is_in_time]

    def _errors(self, estimator: Any, n_folds: int) -> tuple[np.ndarray, Calibration | None]:
        """The errors of the rows that the first `n_folds` folds hold out, and their calibration."""
        settings = [getattr(estimator, each.name) for each in fields(estimator) if each.init]
        key, folds = f"{type(estimator)}{settings}", self.folds[:n_folds]
        if (key, n_folds) not in self._tried:
            known = self._scores.setdefault(key, [])
            known += [held_out_scores(estimator, fold) for fold in folds[len(known) :]]
            scores, rows = np.concatenate(known[:n_folds]), np.concatenate([f.test for f in folds])
            calibration = None
            if self.data.classes and getattr(estimator, "gives_log_odds", False):
                calibration = Calibration.unchanged(self.data.n_classes)
            elif self.data.classes:
                calibration = Calibration.learn(scores, self.data.y[rows], self.data.weights[rows])
            family = self.data.family
            predictions = calibration.probabilities(scores, family) if calibration else scores[:, 0]
            self._tried[key, n_folds] = self.data.errors(rows, predictions), calibration
            self.on_step()
        return self._tried[key, n_folds]

    def validate(self, estimator: Any) -> Choice:
        errors, calibration = self._errors(estimator, len(self.folds))
        return Choice(estimator, float(errors.mean()), calibration)

    def _beats(self, candidate: Any, best: Any) -> bool:
        """Whether `candidate` is better.

        One a standard error behind on the first fold is rejected early.
        """
        if self.splitter.kind == "random" and len(self.folds[0].test) >= _ENOUGH_TO_REJECT:
            excess = self._errors(candidate, 1)[0] - self._errors(best, 1)[0]
            if excess.mean() > excess.std() / len(excess) ** 0.5:
                return False
        return self.validate(candidate).loss < self.validate(best).loss * (1 - 1e-4)

    def walk(self, build: Callable[[Any], Any], values: Sequence[Any], start: Any) -> Any:
        """The value reached by stepping along `values`, from `start`, while the loss falls."""
        place = values.index(start)
        for step in (-1, 1):
            origin = place
            while 0 <= place + step < len(values):
                if not self._beats(build(values[place + step]), build(values[place])):
                    break
                place += step
            if place != origin:
                break
        return values[place]

    def best(self, build: Callable[[Any], Any], values: Sequence[Any], start: Any) -> Choice:
        return self.validate(build(self.walk(build, values, start)))


def forecasts_of(estimator: Any, tuner: Tuner, noise: float | None = None) -> list[Forecast]:
    """The forecasts of a fit to each fold in time. Labels have no intervals, and get none."""
    found = []
    for fold in () if tuner.data.classes else tuner.later_folds:
        with quietly():
            fitted, rows = fit_fold(estimator, fold)
        if isinstance(fitted, TermChooser):
            model = fitted.fitted_.predictor
        else:  # it has numbered the tasks that it saw
            model = multitask_predictor(fitted, fold.data, noise=noise)
            rows = replace(rows, groupings=(find_keys(fitted.tasks_, rows.tasks),))
        found.append(Forecast.of(model, fold.data.take(fold.train).time, rows))
        tuner.on_step()
    return found
