"""The pooled Lasso with sparse departures, which cross-validates its own penalties as it is fitted."""

from dataclasses import replace
from typing import Any

import numpy as np

from kinlearn.datasets.sample import TableDesign
from kinlearn.model.calibration import Calibration
from kinlearn.selection.method import Method
from kinlearn.selection.ridge import Ridge
from kinlearn.selection.splits import design_folds, period_codes
from kinlearn.selection.tuning import Choice, Tuner, quietly


class Lasso(Method):
    name, title = "lasso", "multi-task lasso"
    is_sparse = True
    batches = "nowhere"
    sharing_setting, sharing_values = "task_alpha", (0.1, 0.3, 1.0, 3.0, 10.0, 100.0)

    @property
    def needs_validation(self) -> bool:
        return True

    def tune(self, tuner: Tuner) -> Choice:
        from kinlearn.transfer._lasso_learners import LassoLabelLearner, LassoLearner

        settings: dict[str, Any] = {
            "standardize": True,
            "cv": max(len(tuner.folds), 2),
            "random_state": tuner.splitter.seed,
        }
        if not tuner.data.classes:
            return Choice(LassoLearner(0, **settings))
        unchanged = Calibration.unchanged(tuner.data.n_classes)
        return Choice(LassoLabelLearner(0, **settings), calibration=unchanged)

    def quick(self, tuner: Tuner) -> Choice:
        return Ridge().tune(tuner)

    def trained(self, choice: Choice, rows: Any, tuner: Tuner) -> Any:
        """A fitted copy. Its own cross-validation splits by row, so rows in time are given our folds."""
        estimator = replace(choice.estimator)
        kind, seed, count = tuner.splitter.kind, tuner.splitter.seed, estimator.cv
        if not isinstance(rows, TableDesign) or (
            kind != "time" and period_codes(rows.time) is None
        ):
            return estimator.fit(rows, None)
        pairs, _ = design_folds(rows, kind, seed, bool(tuner.data.classes))
        fitted = replace(estimator, cv=pairs).fit(rows, None)
        fitted.cv = (
            count  # the folds' row numbers are of no use now, and would be saved with the model
        )
        return fitted

    def forecaster(self, choice: Choice, final: Any, tuner: Tuner) -> tuple[Any, float | None]:
        fixed = _fixed(final)
        return fixed, None if tuner.data.classes else tuner.validate(fixed).loss ** 0.5

    def settled(self, choice: Choice, rows: TableDesign, tuner: Tuner) -> Choice:
        if np.ptp(rows.target) == 0:
            return choice
        with quietly():
            return choice._replace(estimator=_fixed(self.trained(choice, rows, tuner)))

    def with_sharing(self, estimator: Any, value: float) -> Any:
        """`value` multiplies the tuned penalty."""
        tuned = estimator.task_alpha
        return super().with_sharing(estimator, tuned if tuned == "auto" else tuned * value)


def _fixed(fitted: Any) -> Any:
    """An unfitted copy, with the penalties that `fitted` chose."""
    names = ("alpha", "task_alpha", "intercept_penalty")
    return replace(fitted, **{name: getattr(fitted, f"{name}_") for name in names})
