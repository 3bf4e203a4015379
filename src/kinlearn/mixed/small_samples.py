"""Errors and degrees of freedom that allow for the variances' having been estimated.

Nothing here knows what the variance parameters are. A solver picks directions in them whose errors
are independent, and says how the coefficients' covariance changes along each.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CHOICES = ("auto", "kenward-roger", "satterthwaite", "wald")
_TITLES = {
    "kenward-roger": "Kenward-Roger",
    "kenward-roger-average": "Kenward-Roger, from the average information",
    "kenward-roger-observed": "Kenward-Roger, from the observed information",
    "satterthwaite": "Satterthwaite",
    "satterthwaite-average": "Satterthwaite, from the average information",
    "satterthwaite-widened": "Satterthwaite, with errors widened by a step towards REML",
    "satterthwaite-older": "Satterthwaite, with the errors that an older model file holds",
    "residual": "Student's t, on the residual degrees of freedom",
    "levels": "Student's t, with degrees of freedom from the number of groups",
    "wald": "Wald, with the variances taken as known",
}
_MOST_STORED = 2**22  # numbers in all the slopes, which is 32 MB
_FEWEST_FREEDOM = 0.1  # below this, as for a variance that is not identified, intervals overflow
_AS_INFINITE = 1e4  # degrees of freedom, where the rows set no limit to them


class JointTest(NamedTuple):
    """An F statistic with its two degrees of freedom."""

    statistic: float
    df_term: int
    df: float

    def hotelling(self, n_effects: int) -> "JointTest":
        """As Hotelling's (1931) T², where the covariance of `n_effects` is learned from the groups.

        Its `df` is not positive if the groups are too few for a test.
        """
        freedom = round(self.df) - n_effects + 1.0
        return JointTest(self.statistic * freedom / self.df, self.df_term, freedom)


@dataclass(frozen=True)
class Inference:
    """What a fit keeps for its tests. Matrices are in the basis of the fit's `variance`.

    Attributes
    ----------
    method : str
    freedom, widening : array
        For each fixed effect: its degrees of freedom, and its tested error over its standard error.
    slopes : array of shape (directions, coefficients, coefficients), or None
        How the covariance changes over one standard error of each independent direction in the
        variance parameters. It is None if it is too large to keep, or if an older file lacks it.
    correction : array or None
        What is added to the covariance for tests.
    residual_share : float
        One over the degrees of freedom of a scale that multiplies the whole covariance, such as
        the Gaussian noise. That is one more direction, which needs no matrix.
    """

    method: str
    freedom: np.ndarray
    widening: np.ndarray
    slopes: np.ndarray | None = None
    correction: np.ndarray | None = None
    residual_share: float = 0.0

    @classmethod
    def wald(cls, n_fixed: int, size: int) -> "Inference":
        return cls("wald", np.full(n_fixed, np.inf), np.ones(n_fixed), np.empty((0, size, size)))

    @classmethod
    def of(
        cls,
        method: str,
        covariance: np.ndarray,
        fixed: np.ndarray,
        slopes: Iterable[np.ndarray],
        correction: np.ndarray | None,
        residual_share: float,
    ) -> "Inference":
        """Each row of `fixed` is the combination of coefficients that a fixed effect is."""
        variances, squares, kept, count = variances_of(fixed, covariance), 0.0, [], 0
        for count, slope in enumerate(slopes, 1):
            squares += (variances_of(fixed, slope) / variances) ** 2
            kept += [slope] * can_store(count, len(covariance))
        freedom = _satterthwaite(squares + np.zeros(len(fixed)), residual_share)
        growth = 0 * variances if correction is None else variances_of(fixed, correction)
        widening = np.sqrt(1 + np.maximum(growth / variances, 0))
        if len(kept) < count:
            return cls(method, freedom, widening)
        stacked = np.reshape(kept, (count, *covariance.shape))
        return cls(method, freedom, widening, stacked, correction, residual_share)

    @property
    def title(self) -> str:
        return _TITLES[self.method]

    def tested(self, covariance: np.ndarray) -> np.ndarray:
        return covariance if self.correction is None else covariance + self.correction

    def freedom_of(self, rows: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The degrees of freedom of each row, which is a combination of the coefficients.

        For one combination, Kenward and Roger's formula is the same as Satterthwaite's (1946).
        """
        assert self.slopes is not None
        variances = np.maximum(variances_of(rows, covariance), 1e-300)
        squares = ((variances_of(rows, slope) / variances) ** 2 for slope in self.slopes)
        return _satterthwaite(sum(squares, np.zeros(len(rows))), self.residual_share)

    def joint_test(self, rows: np.ndarray, values: np.ndarray, covariance: np.ndarray) -> JointTest:
        """Test that these independent combinations, whose estimates are `values`, are all zero."""
        statistic = wald_statistic(values, rows @ self.tested(covariance) @ rows.T)
        own = rows @ covariance @ rows.T
        if not self.method.startswith("kenward-roger"):
            freedoms = self.freedom_of(np.linalg.eigh(own)[1].T @ rows, covariance)
            return JointTest(statistic, len(rows), _fai_cornelius(freedoms))
        assert self.slopes is not None
        whitened = np.linalg.solve(np.linalg.cholesky(own), rows)
        slopes, noise = whitened @ self.slopes @ whitened.T, 2 * self.residual_share * len(rows)
        a1 = (np.einsum("kii->k", slopes) ** 2).sum() + noise * len(rows)
        scale, freedom = _kenward_roger(float(a1), float((slopes**2).sum() + noise), len(rows))
        return JointTest(scale * statistic, len(rows), max(freedom, _FEWEST_FREEDOM))


def can_store(n_directions: int, size: int) -> bool:
    return n_directions * size**2 <= _MOST_STORED


def variances_of(rows: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows @ covariance, rows)


def wald_statistic(values: np.ndarray, covariance: np.ndarray) -> float:
    """On the scale of F: the chi-squared statistic over its degrees of freedom."""
    return float(values @ np.linalg.solve(covariance, values)) / len(values)


def _satterthwaite(squares: np.ndarray, residual_share: float) -> np.ndarray:
    """`squares` is each variance's own variance, over its square, but for the residual scale."""
    inverse = squares / 2 + residual_share
    is_finite = inverse > (0 if residual_share else 1 / _AS_INFINITE)
    freedom = np.divide(1, inverse, out=np.full(len(inverse), np.inf), where=is_finite)
    return np.maximum(freedom, _FEWEST_FREEDOM)


def _fai_cornelius(freedoms: np.ndarray) -> float:
    """The freedom of the F whose mean is that of independent squared t's (Fai and Cornelius, 1996)."""
    if freedoms.min() <= 2:
        return min(float(freedoms.mean()), 2.0)
    excess = float((2 / (freedoms - 2)).mean())
    return 2 + 2 / excess if excess else np.inf


def _kenward_roger(a1: float, a2: float, rank: int) -> tuple[float, float]:
    """The factor on F, and its degrees of freedom, in the notation of Kenward and Roger (1997)."""
    exact = 1.0, 2 * rank / a2
    if a1 > rank * a2 * (1 - 1e-9):  # all the combinations have one variance, so the test is exact
        return exact
    b, g = (a1 + 6 * a2) / (2 * rank), ((rank + 1) * a1 - (rank + 4) * a2) / ((rank + 2) * a2)
    c1, c2, c3 = np.array([g, rank - g, rank + 2 - g]) / (3 * rank + 2 * (1 - g))
    with np.errstate(all="ignore"):
        inverse = ((1 - c2 * b) / (1 - a2 / rank)) ** 2 * (1 - c3 * b) / (1 + c1 * b)
        freedom = 4 + (rank + 2) * inverse / (1 - inverse)
        scale = freedom * (1 - a2 / rank) / (freedom - 2)
    # With very few groups the moments that they match may not exist.
    return (float(scale), float(freedom)) if freedom > 0 and 0 < scale < np.inf else exact
