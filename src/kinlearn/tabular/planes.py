"""A linear model given by its coefficients alone."""

from dataclasses import dataclass

import numpy as np

from kinlearn.multitask._estimator import apply_planes


@dataclass(eq=False, repr=False)
class RefreshedModel:
    """`planes_` is (tasks + 1, planes, features + 1): the shared model and the intercept are last.

    X is a recipe's design, whose first column is the task's position, or -1 for an unseen task.
    """

    planes_: np.ndarray

    def __repr__(self) -> str:
        return f"RefreshedModel({len(self.planes_) - 1} tasks)"

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(max(self.planes_.shape[1], 2))

    def predict(self, X: np.ndarray) -> np.ndarray:
        """The planes' values: one per row, or with more than two classes one per class."""
        values = apply_planes(self.planes_, X[:, 1:], X[:, 0].astype(np.intp))
        return values[:, 0] if values.shape[1] == 1 else values

    decision_function = predict

    def grown(self, n_tasks: int, n_features: int) -> "RefreshedModel":
        """The same predictions, with new tasks at the shared plane and new features at zero."""
        old = self.planes_
        planes = np.zeros((n_tasks + 1, old.shape[1], max(n_features, 1) + 1))
        sources = np.minimum(np.arange(n_tasks + 1), len(old) - 1)
        planes[..., : old.shape[2] - 1], planes[..., -1] = old[sources, :, :-1], old[sources, :, -1]
        return RefreshedModel(planes)
