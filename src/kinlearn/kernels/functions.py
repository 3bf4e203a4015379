"""Exact kernels between dense or sparse rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kinlearn._base.arrays import central_point
from kinlearn._base.validation import check_choice, check_count, check_number, dense, row_norms

KERNELS = ("linear", "rbf", "poly")


class Kernel(NamedTuple):
    """x·y, exp(−gamma‖x − y‖²) or (gamma x·y + coef0)^degree."""

    name: str
    gamma: float
    degree: int
    coef0: float

    def matrix(self, left: Any, right: Any) -> np.ndarray:
        if self.name == "rbf" and not (sparse.issparse(left) or sparse.issparse(right)):
            # Distances come from dot products, which lose their digits far from the origin.
            centre = central_point(right)
            left, right = left - centre, right - centre
        return self.between(left, right, self.scaled_norms(right))

    def scaled_norms(self, rows: Any) -> np.ndarray | None:
        """gamma‖x‖² of each row, which only the Gaussian kernel needs."""
        return self.gamma * row_norms(rows, squared=True) if self.name == "rbf" else None

    def between(self, left: Any, right: Any, right_norms: np.ndarray | None) -> np.ndarray:
        """As `matrix`, for rows that are centred already, given `scaled_norms(right)`."""
        if right_norms is None:
            return self._of_products(np.ascontiguousarray(dense(left @ right.T)))
        values = np.ascontiguousarray(dense((2 * self.gamma * left) @ right.T))
        values -= self.gamma * row_norms(left, squared=True)[:, None]
        values -= right_norms
        return np.exp(np.minimum(values, 0.0, out=values), out=values)

    def diagonal(self, rows: Any) -> np.ndarray:
        if self.name == "rbf":
            return np.ones(rows.shape[0])
        return self._of_products(row_norms(rows, squared=True))

    def _of_products(self, values: np.ndarray) -> np.ndarray:
        if self.name == "linear":
            return values
        values *= self.gamma
        values += self.coef0
        power = values.copy()
        with np.errstate(over="ignore"):
            for _ in range(self.degree - 1):  # far faster than np.power
                power *= values
        return power


class KernelMatrix:
    """The kernel between all pairs of `features`, of which some rows are computed at a time."""

    def __init__(self, kernel: Kernel, features: Any) -> None:
        if kernel.name == "rbf" and not sparse.issparse(features):
            features = features - features[0]  # as in `Kernel.matrix`
        self.kernel, self._features, self._norms = kernel, features, kernel.scaled_norms(features)

    def rows(self, positions: np.ndarray) -> np.ndarray:
        return self.kernel.between(self._features[positions], self._features, self._norms)


def make_kernel(
    name: Any, gamma: Any, degree: Any, coef0: Any, rows: Any, weights: np.ndarray
) -> Kernel:
    """Check a kernel's parameters. gamma="scale" is 1 / (the sum of the features' variances)."""
    check_choice("kernel", name, KERNELS)
    if isinstance(gamma, str):
        check_choice("gamma, unless it is a number,", gamma, ["scale"])
        gamma = 1.0 if name == "linear" else 1.0 / (_total_variance(rows, weights) or 1.0)
    return Kernel(
        name,
        check_number("gamma", gamma, 0, above=True),
        check_count("degree", degree),
        # A negative coef0 makes the kernel indefinite, and the problem is then not convex.
        check_number("coef0", coef0, 0 if name == "poly" else -np.inf),
    )


def _total_variance(rows: Any, weights: np.ndarray) -> float:
    shares = weights / weights.sum()
    if not sparse.issparse(rows):
        rows = rows - central_point(rows)
    mean, mean_square = rows.T @ shares, float(shares @ row_norms(rows, squared=True))
    variance = mean_square - float(mean @ mean)
    return variance if variance > 1e-14 * mean_square else 0.0
