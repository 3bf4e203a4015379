"""A model brought up to date on some rows of a sample: refreshed, or fitted afresh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kinlearn.families.table import count_planes
from kinlearn.model.calibration import Calibration
from kinlearn.model.predictor import Predictor
from kinlearn.refresh.controls import Controls
from kinlearn.selection.methods import METHODS
from kinlearn.selection.shapes import MixedEstimator
from kinlearn.selection.splits import Fold, Splitter
from kinlearn.selection.tuning import Tuner, quietly
from kinlearn.terms.design import Design
from kinlearn.terms.planes import UNSEEN, Planes
from kinlearn.transfer.deployed import Deployed
from kinlearn.transfer.refresh import Folds, Refresh, refresh

_ABSENT = 10.0  # log odds against a class that the rows lack


Refit = Callable[[Splitter, np.ndarray, Callable[[], None]], Predictor]


@dataclass(frozen=True)
class Refresher:
    """Refreshes of one model, whose features are those of the `splitter`'s recipe."""

    old: Predictor
    splitter: Splitter
    controls: Controls

    @cached_property
    def deployed(self) -> Deployed:
        old, recipe = self.old, self.splitter.recipe
        assert recipe is not None
        spreads, origin = np.ones(1), np.zeros(1)
        if len(recipe.scale):
            spreads, origin = recipe.spread / recipe.scale, -recipe.centre / recipe.scale
        slope = old.calibration.slope if old.calibration else 1.0
        limits, has_groups = self.controls.limits(old, recipe), self.splitter.data.task is not None
        return Deployed(old.coefficients, old.family, spreads, origin, limits, slope, has_groups)

    def design(self, rows: np.ndarray) -> Design:
        return self.rebased(Fold(self.splitter.data, rows, rows[:0], self.splitter.recipe).training)

    def rebased(self, rows: Design) -> Design:
        return rebased(self.old, rows)

    def folds(self, rows: np.ndarray) -> tuple[Folds, np.ndarray]:
        """Of the rows that have weight; and the clusters of those that are held out."""
        found = self.splitter.inner_folds(rows[self.splitter.data.weights[rows] > 0])
        pairs = [(self.rebased(fold.training), self.rebased(fold.held_out)) for fold in found]
        held_out = np.concatenate([rows[:0], *(fold.test for fold in found)])
        return pairs, self.splitter.clusters(held_out) if found else held_out

    def refreshed(
        self, rows: np.ndarray, on_step: Callable[[], None], whole: Any = None
    ) -> tuple[Predictor, Refresh]:
        """The new model, which is the old one itself if that is kept.

        If `rows` are only a sample to validate on, `whole` has the design to refresh on.
        """
        design = (
            self.design(rows)
            if whole is None
            else whole.map(partial(rebased, self.old), whole.like)
        )
        (folds, clusters), shared_changes = self.folds(rows), self.controls.shared_changes
        done = refresh(self.deployed, design, folds, shared_changes, on_step, clusters)
        return self.old if done.change is None else self.old.changed(done.change), done


def rebased(old: Predictor, rows: Design) -> Design:
    """The rows that have weight, with the old model's scores as their offset."""
    rows = rows if rows.weights.all() else rows.take(rows.weights > 0)
    # Precisions are relative, and a refresh counts weight as rows.
    unit = rows.weights.mean() if old.mixed and old.family.has_dispersion and rows.shape[0] else 1.0
    features, scores = old.lines(rows).features, old.family_scores(rows)
    return Design(features, rows.target, rows.weights / unit, rows.groupings, scores)


def fit_mixed_afresh(
    estimator: MixedEstimator, splitter: Splitter, rows: np.ndarray, on_step: Callable[[], None]
) -> Predictor:
    data, design = splitter.data, Fold(splitter.data, rows, rows[:0], splitter.recipe).training
    with quietly():
        model = replace(estimator).fit(design).model_
    on_step()
    return Predictor(model, data.family if data.classes else model.family)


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
    choice = METHODS[method].tune(tuner := Tuner(splitter, rows, on_step))
    with quietly():
        model = METHODS[method].trained(choice, design, tuner)
    places = np.full(n_tasks + 1, UNSEEN)
    places[model.tasks_] = np.arange(len(model.tasks_))
    fitted = model._scorer().values[places]
    if n_classes > 2 and choice.calibration is not None:
        planes[..., -1] = -_ABSENT / choice.calibration.slope
        planes[:, model.classes_] = fitted if fitted.shape[1] > 1 else fitted * [[-0.5], [0.5]]
    else:
        planes = fitted
    return Predictor(Planes(planes), data.family, choice.calibration)
