"""The pooled Lasso with sparse departures, which cross-validates its own penalties as it is fitted."""

from typing import Any

import numpy as np
from sklearn.base import clone

from kinlearn.glm.design import Design
from kinlearn.scoring.calibration import Calibration
from kinlearn.selection.method import Method
from kinlearn.selection.tuning import Choice, Tuner, quietly
from kinlearn.transfer import MultiTaskTransferLasso, MultiTaskTransferLogisticRegression


class Lasso(Method):
    title = "multi-task lasso"
    estimators = (MultiTaskTransferLasso, MultiTaskTransferLogisticRegression)
    batches = "nowhere"
    sharing_setting, sharing_values = "task_alpha", (0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
    needs_validation = True

    def tune(self, tuner: Tuner) -> Choice:
        settings: dict[str, Any] = {
            "standardize": True,
            "cv": max(len(tuner.folds), 2),
            "random_state": tuner.splitter.seed,
        }
        if not tuner.data.classes:
            return Choice(MultiTaskTransferLasso(0, **settings))
        unchanged = Calibration(1.0, np.zeros(tuner.data.n_classes))  # the scores are log odds
        return Choice(MultiTaskTransferLogisticRegression(0, **settings), calibration=unchanged)

    def fit(self, choice: Choice, rows: Any, tuner: Tuner) -> tuple[Any, float | None]:
        fitted = clone(choice.estimator).fit(rows, None)
        return fitted, None if tuner.data.classes else tuner.validate(_fixed(fitted)).loss ** 0.5

    def settled(self, choice: Choice, rows: Design) -> Choice:
        if np.ptp(rows.target) == 0:
            return choice
        with quietly():
            return choice._replace(estimator=_fixed(clone(choice.estimator).fit(rows, None)))

    def with_sharing(self, estimator: Any, value: float) -> Any:
        """`value` multiplies the tuned penalty."""
        tuned = estimator.task_alpha
        return super().with_sharing(estimator, tuned if tuned == "auto" else tuned * value)


def _fixed(fitted: Any) -> Any:
    """An unfitted copy, with the penalties that `fitted` chose."""
    names = ("alpha", "task_alpha", "intercept_penalty")
    return clone(fitted).set_params(**{name: getattr(fitted, f"{name}_") for name in names})
