"""A linear model brought up to date on some rows of a sample: refreshed, or fitted afresh."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from kinlearn.glm.families import count_planes
from kinlearn.glm.planes import UNSEEN, Planes
from kinlearn.scoring.calibration import Calibration
from kinlearn.scoring.predictor import Predictor
from kinlearn.selection.methods import METHODS
from kinlearn.selection.splits import Fold, Splitter
from kinlearn.selection.tuning import Tuner, quietly
from kinlearn.tables.recipe import Recipe
from kinlearn.transfer.refresh import Deployed, refresh

_ABSENT = 10.0  # log odds against a class that the rows lack


def deployed(model: Predictor, recipe: Recipe) -> Deployed:
    spreads = recipe.spread / recipe.scale if len(recipe.scale) else np.ones(1)
    old, calibration = Deployed(model.planes.values, model.family, spreads), model.calibration
    return old._replace(slope=calibration.slope, bias=calibration.shift) if calibration else old


def refreshed(
    old: Predictor,
    splitter: Splitter,
    rows: np.ndarray,
    max_changes: int | None,
    on_step: Callable[[], None],
    whole: Any = None,
) -> tuple[Predictor, float]:
    """The new model, which is `old` itself if that is kept, and its error in validation.

    If `rows` are only a sample to validate on, `whole` has the design to refresh on.
    """
    given = Fold(splitter.data, rows, rows[:0], splitter.recipe)
    folds = [(fold.training, fold.held_out) for fold in splitter.inner_folds(rows)]
    design = given.training if whole is None else whole
    planes, error = refresh(deployed(old, given.recipe), design, folds, max_changes, on_step)
    if planes is None:
        return old, error
    if splitter.data.task is None:  # the one task's plane is the shared one too
        planes[UNSEEN] = planes[0]
    return replace(old, scorer=Planes(planes)), error


def fit_afresh(
    method: str, splitter: Splitter, rows: np.ndarray, on_step: Callable[[], None]
) -> Predictor:
    """A model of these rows alone, with a plane for each of the sample's tasks and classes."""
    data, design = splitter.data, Fold(splitter.data, rows, rows[:0], splitter.recipe).training
    y, n_tasks, n_classes = design.target, len(data.tasks.keys), data.n_classes
    planes = np.zeros((n_tasks + 1, count_planes(n_classes), design.shape[1] + 1))
    if np.ptp(y) == 0:
        planes[..., -1] = 0.0 if n_classes else y[0]
        shares = np.log(np.bincount(y, minlength=n_classes) + 0.5) if n_classes else None
        calibration = None if shares is None else Calibration(1.0, shares)
        return Predictor(Planes(planes), data.family, calibration)
    choice = METHODS[method].tune(Tuner(splitter, rows, on_step))
    with quietly():
        model = clone(choice.estimator).fit(design, None)
    places = np.full(n_tasks + 1, UNSEEN)
    places[model.tasks_] = np.arange(len(model.tasks_))
    fitted = model._scorer().values[places]
    if n_classes > 2 and choice.calibration is not None:
        planes[..., -1] = -_ABSENT / choice.calibration.slope
        planes[:, model.classes_] = fitted if fitted.shape[1] > 1 else fitted * [[-0.5], [0.5]]
    else:
        planes = fitted
    return Predictor(Planes(planes), data.family, choice.calibration)
