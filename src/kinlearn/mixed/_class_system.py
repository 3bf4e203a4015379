"""Several classes in the sparse form, for `class_search`. Coefficients are (effects, classes)."""

from dataclasses import replace
from typing import Any

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn.families.table import FAMILIES
from kinlearn.mixed._covariances import Covariances
from kinlearn.mixed._results import MixedSolution, finish
from kinlearn.mixed._rows import Products, SolverBatch, add_up
from kinlearn.mixed._system import Factoriser, System
from kinlearn.mixed._uncertainty import no_inference
from kinlearn.mixed.class_search import (
    Correction,
    RowSum,
    class_fits,
    class_weights,
    curvatures,
    first_intercepts,
    residuals,
    search_classes,
)
from kinlearn.mixed.fit import MixedFit


def _loss(coef: np.ndarray, rows: SolverBatch) -> tuple[float, np.ndarray]:
    loss, gradient = residuals(rows.target.astype(np.intp), rows.times(coef), rows.weights)
    return loss, np.column_stack(list(map(rows.transposed, np.ascontiguousarray(gradient.T))))


def _of_scores(function: RowSum, coef: np.ndarray, rows: SolverBatch) -> np.ndarray:
    return function(rows.target.astype(np.intp), rows.times(coef), rows.weights)


def _products(coef: np.ndarray, label: int | None, rows: SolverBatch) -> Products:
    return rows.products(rows.weights * curvatures(rows.times(coef), label), 0 * rows.weights)


class ClassSystem:
    """The effects must all be independent, as they are where there is no formula."""

    def __init__(self, batches: Batches[Any], factoriser: Factoriser, n_classes: int) -> None:
        self.batches, self.factoriser, self.n_classes = batches, factoriser, n_classes
        self.layout = layout = factoriser.layout
        information = layout.n_rows * layout.mean_weight / n_classes
        self.covariances = Covariances(layout.segments, len(layout.groupings), information)
        if not self.covariances.is_variance.all():
            raise ValueError(
                "Correlated effects of several labels need an equation for each label."
            )
        self.variances = self.covariances.start(0.5)
        # Each effect's variance, by its position. The fixed coefficients' is one past the last.
        self.owners = np.full(layout.size, self.covariances.size)
        for segment, span in zip(layout.segments, self.covariances.spans, strict=True):
            segment.of(self.owners)[:] = np.arange(span.start, span.stop)

    def fit(self, n_features: int, tol: float, is_fold: bool) -> tuple[MixedFit, ...]:
        layout, family = self.layout, FAMILIES["multinomial"]
        totals = self.total(class_weights, np.zeros((layout.size, self.n_classes)))
        start = np.outer(layout.constant(1.0), first_intercepts(totals))
        found = search_classes(self, start, totals.sum(), bool(len(self.variances)), tol)
        fits = []
        for label, effects in enumerate(found.coef.T):
            system = self.system if is_fold else self._factorised(found.coef, label)
            solution = MixedSolution(
                family=family,
                system=system,
                parameters=self.variances,
                effects=effects,
                noise=None,
                shared_covariance=system.whitening.T @ system.whitening,
                inference=no_inference(layout),
                variance_intervals=None,
                information=np.eye(len(self.variances)),
                deviance=np.nan,
                n_family_parameters=0,
                converged=True,
                n_iter=found.n_iter,
                cautions=(),
            )
            fit = finish(solution, n_features, False, self.factoriser.is_exact)
            fits.append(replace(fit, converged=found.converged, cautions=()))
        return class_fits(fits[0], [each.effects for each in fits])

    def loss(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = add_up(self.batches, _loss, coef)
        return loss, gradient

    def total(self, function: RowSum, coef: np.ndarray) -> np.ndarray:
        return add_up(self.batches, _of_scores, function, coef)

    def prior(self) -> np.ndarray:
        return np.append(self.variances, np.inf)[self.owners, None]

    def _factorised(self, coef: np.ndarray, label: int | None) -> System:
        products = add_up(self.batches, _products, coef, label)
        return System(self.factoriser, self.covariances, self.variances, products)

    def factorise(self, coef: np.ndarray) -> None:
        self.system, self._is_free = self._factorised(coef, None), self.prior() > 0

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        system = self.system
        solved = system.solve(system.gradient_in_u(gradient * self._is_free), len(system.root))
        return system.effects(solved) * self._is_free

    def updates(self, coef: np.ndarray, correction: Correction) -> tuple[np.ndarray, np.ndarray]:
        freedom = self.variances * self.system.log_det_gradient(len(self.system.root))
        squares = np.bincount(self.owners, (coef**2).sum(axis=1))[: len(freedom)] / (
            self.n_classes - 1
        )
        goals = correction(freedom.sum()) * squares / np.maximum(freedom, 1e-300)
        return np.where(freedom > 1e-6, goals, self.variances * (1 - 1e-6)), freedom
