"""The multi-task ridge's learners. `_ridge.py` states their problems."""

from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from kinlearn._base.docs import documented
from kinlearn._base.notices import warn_unconverged
from kinlearn._base.partitioned import PartitionedArray
from kinlearn._base.validation import (
    check_choice,
    check_penalty,
    check_squarable,
    is_auto,
)
from kinlearn.datasets.sample import TableDesign
from kinlearn.families.family import Family
from kinlearn.families.table import GAUSSIAN, usual_family
from kinlearn.mixed.evidence import task_noise_ratios, unseen_share
from kinlearn.mixed.level_variances import logistic_task_variances
from kinlearn.mixed.variances import PosteriorVariance, UnevenVariance
from kinlearn.multitask._learner import TaskClassifier, TaskLearner, check_sharing
from kinlearn.multitask._ridge_solvers import RidgeFit, fit_ridge
from kinlearn.multitask._rows import TrainingSet


@dataclass(eq=False, repr=False)
class _RidgeModel(TaskLearner):
    task_column: str | int | None = None
    _: KW_ONLY
    sharing: Any = "auto"
    alpha: Any = "auto"

    def _solve(
        self, X: Any, data: TrainingSet, targets: np.ndarray, family: Family = GAUSSIAN
    ) -> RidgeFit:
        """Fit the ridge. If X is a table's design, it says which features are one category's
        indicators."""
        width, alpha = data.features.shape[1], check_penalty("alpha", self.alpha, above=True)
        sharing = None if is_auto(self.sharing) else check_sharing(self.sharing, width)
        design = X.like if isinstance(X, PartitionedArray) else X
        categories = design.category_blocks if isinstance(design, TableDesign) else []
        return fit_ridge(data, targets, sharing, alpha, family, categories)

    def _keep(self, fit: RidgeFit) -> None:
        self.planes_, self.alpha_ = fit.planes, fit.alpha[:-1]
        self.sharing_, self.intercept_sharing_ = fit.sharing[:-1], fit.sharing[-1]
        self.n_iter_, self.converged_ = fit.posterior.n_iter, fit.posterior.converged
        if not self.converged_:
            warn_unconverged(
                f"The ridge model did not converge in {self.n_iter_} rounds. Its features may fit "
                "the target almost exactly: look for a column that gives the target away.",
                stacklevel=3,
            )

    def _summary(self) -> dict[str, Any]:
        given = vars(self)
        return {"settings": {name: given[name] for name in ("loss", "sharing") if name in given}}


@dataclass(eq=False, repr=False)
class RidgeLearner(_RidgeModel):
    _estimator_name = "MultiTaskRidge"

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a model for each task, and the shared one."""
        data = self._training_set(X, y, sample_weight)
        targets = data.y.astype(np.float64)[:, None]
        if not np.abs(targets).max() < 1e100:
            raise ValueError("y has values that are NaN, or too large to square.")
        check_squarable(np.ptp(targets))
        self._keep(solved := self._solve(X, data, targets))
        *_, units, rows, fit = solved
        self.noise_variance_ = fit.noise
        self.posterior_: dict[str, Any] = {
            "origin": units.origin,
            "scale": units.scale,
            "own_variance": fit.own_variance,
            "covariance": fit.of_shared.covariance,
            "whitened": fit.whitened[: fit.rows.starts[-1], :-1].copy(),
            "starts": fit.rows.starts,
        }
        if is_auto(self.sharing):
            counts = np.bincount(rows.tasks, rows.rows[:, -2] ** 2, data.n_tasks)  # of the constant
            self.posterior_["noise_ratios"] = task_noise_ratios(rows, fit, counts)
            self.posterior_["unseen_share"] = unseen_share(fit)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)[:, 0]

    def _variance(self) -> PosteriorVariance:
        kind = UnevenVariance if "noise_ratios" in self.posterior_ else PosteriorVariance
        return kind(self.noise_variance_, **self.posterior_)

    def _without_rows(self) -> Self:
        """A copy for a model file, from which the training rows cannot be recovered."""
        saved = copy(self)
        saved.posterior_ = self.posterior_ | {"whitened": self._variance().without_rows().whitened}
        return saved


@dataclass(eq=False, repr=False)
class RidgeLabelLearner(TaskClassifier, _RidgeModel):
    _estimator_name = "MultiTaskRidgeClassifier"

    _: KW_ONLY
    loss: str = "squared"
    class_weight: Any = None

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a model for each task, and the shared one."""
        data = self._labelled_set(X, y, sample_weight)
        self._level_variances = None
        if check_choice("loss", self.loss, ["squared", "logistic"]) == "squared":
            self._keep(self._solve(X, data, self._signs(data)))
            return self
        if data.batches is not None:  # each Newton step reads them twice
            data = data._replace(batches=data.batches.persist())
        family = usual_family(len(self.classes_))
        self._keep(fit := self._solve(X, data, data.y[:, None], family))
        if is_auto(self.sharing):
            variances = logistic_task_variances(fit.posterior, fit.units, family.has_one_score)
            self._level_variances = [variances] if variances.any() else None
        return self

    def _without_rows(self) -> Self:
        """A copy for a model file. It omits the tasks' variances, which a table's predictor holds."""
        saved = copy(self)
        saved.__dict__.pop("_level_variances", None)
        return saved
