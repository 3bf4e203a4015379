"""Estimates and tests of combinations of a fit's shared coefficients.

A combination is a row of weights: one for each feature, and last the intercept's.
"""

from typing import NamedTuple

import numpy as np
import scipy

from kinlearn.mixed.fit import MixedFit, MixedVariance
from kinlearn.mixed.small_samples import JointTest, variances_of, wald_statistic

_ROUNDING = 1e-6
_WITHOUT_SLOPES = (
    ". A combination of coefficients gets the fewest degrees of freedom of any of them, and the "
    "most widening"
)


class Estimates(NamedTuple):
    """The `errors` are those that are tested. A combination that cannot be estimated has NaN."""

    values: np.ndarray
    errors: np.ndarray
    freedom: np.ndarray

    def ends(self, coverage: float) -> np.ndarray:
        """The lower ends of Student's intervals, and the upper."""
        margins = scipy.special.stdtrit(self.freedom, 0.5 + coverage / 2) * self.errors
        return np.array([self.values - margins, self.values + margins])

    @property
    def statistics(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.abs(self.values / self.errors)

    @property
    def p_values(self) -> np.ndarray:
        return 2 * scipy.special.stdtr(self.freedom, -self.statistics)


def method_title(fit: MixedFit) -> str:
    """The method by which combinations are tested."""
    return fit.inference.title + _WITHOUT_SLOPES * (fit.inference.slopes is None)


def are_estimable(fit: MixedFit, rows: np.ndarray) -> np.ndarray:
    """Whether each combination is the same whichever of the columns that repeat others is left out."""
    if fit.aliases is None:
        return np.ones(len(rows), bool)
    sizes = np.abs(rows) @ np.abs(fit.aliases.T)
    return (np.abs(rows @ fit.aliases.T) <= _ROUNDING * sizes).all(axis=1)


def estimates(fit: MixedFit, rows: np.ndarray) -> Estimates:
    inference, (own, covariance) = fit.inference, _in_basis(fit, rows)
    errors = np.sqrt(np.maximum(variances_of(own, inference.tested(covariance)), 0))
    if inference.slopes is None:
        freedom, widening = _from_coefficients(fit, rows)
    else:
        freedom, widening = inference.freedom_of(own, covariance), np.ones(len(rows))
    found = rows @ fit.effects.coef, errors * widening, freedom
    return Estimates(*np.where(are_estimable(fit, rows), found, np.nan))


def correlations_of(fit: MixedFit, rows: np.ndarray) -> np.ndarray:
    own, covariance = _in_basis(fit, rows)
    products = own @ fit.inference.tested(covariance) @ own.T
    return products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


def joint_test(fit: MixedFit, rows: np.ndarray) -> JointTest:
    """Test that these combinations, which are estimable and independent, are all zero."""
    (own, covariance), values = _in_basis(fit, rows), rows @ fit.effects.coef
    if fit.inference.slopes is not None:
        return fit.inference.joint_test(own, values, covariance)
    freedom, widening = _from_coefficients(fit, rows)
    statistic = wald_statistic(values, own @ covariance @ own.T) / float(widening.max()) ** 2
    return JointTest(statistic, len(rows), float(freedom.min()))


def _in_basis(fit: MixedFit, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the covariance in the solver's basis, where a far-off column costs no digits."""
    variance = fit.variance
    assert isinstance(variance, MixedVariance)
    return rows[:, variance.basis.columns] @ variance.basis.to_user(), variance.covariance


def _from_coefficients(fit: MixedFit, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the least freedom and the most widening among the coefficients that it uses."""
    is_used, inference = rows[:, list(fit.terms.fixed)] != 0, fit.inference
    return (
        np.where(is_used, inference.freedom, np.inf).min(axis=1, initial=np.inf),
        (is_used * inference.widening).max(axis=1, initial=1.0),
    )
