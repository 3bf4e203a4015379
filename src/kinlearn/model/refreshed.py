"""What stands in for the estimator of a model that `update` has changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinlearn.mixed.variances import Variance
from kinlearn.terms.planes import Planes


@dataclass(eq=False, repr=False)
class RefreshedModel:
    """`planes_` holds the `values` of `terms.planes.Planes`.

    If it `has_shared_changes`, a change that is common to all tasks is listed once.
    """

    planes_: np.ndarray
    variance_: Variance | None = None
    has_shared_changes: bool = False

    def __repr__(self) -> str:
        return f"RefreshedModel({len(self.planes_) - 1} tasks)"

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(max(self.planes_.shape[1], 2))

    def predict(self, X: np.ndarray) -> np.ndarray:
        """As the estimator that it replaces: X is the task's position, or -1, and the features."""
        values = self._scorer().scores(X[:, 1:], X[:, 0].astype(np.intp))
        return values[:, 0] if values.shape[1] == 1 else values

    decision_function = predict

    def _scorer(self) -> Planes:
        return Planes(self.planes_)

    def _variance(self) -> Variance | None:
        return self.variance_

    def _summary(self) -> dict[str, Any]:
        return {"settings": {}}
