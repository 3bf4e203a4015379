"""How noisy the new rows are: each on its own, by period, and by level."""

from typing import NamedTuple

import numpy as np
import scipy

from kinlearn.tracking.candidates import Candidates
from kinlearn.tracking.information import Information

_MOST_PERIODS = 60  # that the earlier shocks count as
_MOST_CORRELATION = 0.6
_FEWEST_TO_TRIM = 6  # levels
_ROUNDS = 8


class Shocks(NamedTuple):
    """The `variance` of a period's shock to the score, and its degrees of `freedom`.

    `correlation` is that between one period's shock and the next.
    """

    variance: float = 0.0
    freedom: float = 0.0
    correlation: float = 0.0

    def pooled(self, later: "Shocks") -> "Shocks":
        if not later.freedom:
            return self
        weights = np.array([min(self.freedom, _MOST_PERIODS), later.freedom])
        variances = weights * [self.variance, later.variance]
        correlation = variances @ [self.correlation, later.correlation] / (variances.sum() or 1.0)
        return Shocks(variances.sum() / weights.sum(), weights.sum(), float(correlation))

    def lasting(self, n_periods: int) -> float:
        """The variance of independent shocks whose mean over so many periods would vary as much."""
        doubt = 1 / max(self.freedom, 1) ** 0.5
        lags, correlation = np.arange(1, n_periods), self.correlation * (self.correlation > doubt)
        shares = (1 - lags / n_periods) * min(correlation, _MOST_CORRELATION) ** lags
        return float(self.variance * (1 + 2 * shares.sum()))


def excess_variance(estimates: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """The variance of the true values behind `estimates` about zero, along the first axis.

    It is found by Fisher scoring, as in the model of Fay and Herriot (1979).
    """
    found = np.zeros(estimates.shape[1:])
    for _ in range(_ROUNDS):
        weights = precisions / (1 + found * precisions)
        excess, total = (weights * (weights * estimates**2 - 1)).sum(0), (weights**2).sum(0)
        found = np.maximum(found + excess / np.maximum(total, 1e-300), 0.0)
    return found


def shocks_of(information: Information) -> Shocks:
    """From how the periods' mean residuals differ from each other. A shift in all is no shock."""
    if information.periods is None or (count := information.periods.max() + 1) < 2:
        return Shocks()
    masses = information.by_period @ information.curvature
    means = information.by_period @ information.residuals / masses
    variance = float(means.var(axis=0).mean())
    for _ in range(2):
        weights = 1 / (1 / masses + variance)
        apart = (means - np.average(means, 0, weights)) * (count / (count - 1)) ** 0.5
        variance = float(excess_variance(apart.ravel(), masses.ravel()))
    roots = np.sqrt(weights)
    products = (roots[1:] * roots[:-1] * apart[1:] * apart[:-1]).sum()
    due = variance * (roots[1:] * roots[:-1]).sum()
    # A mean that was taken out leaves neighbours a little opposed.
    correlation = float(np.clip(products / due + 1 / count, -1, 1)) if due else 0.0
    return Shocks(variance, count - 1, correlation)


def measured(plain: Information, earlier: Shocks) -> tuple[Information, Shocks]:
    """With the dispersion that its residuals show, and the shocks of its periods and `earlier` ones."""
    family, found, shocks = plain.family, plain, earlier
    # Where the old model is exact, what is left is rounding and must not be fitted.
    least = 1e-20 * family.is_quadratic * np.mean(plain.rows.target**2) + 1e-100
    least = least if family.has_dispersion else 1.0
    for _ in range(1 if plain.periods is None else 3):
        due = found.curvature
        if found.has_shocks:
            due = due * (1 - due * found.shock_covariances.diagonal(0, 1, 2)[found.periods])
        dispersion = found.dispersion * np.vdot(found.descent, found.descent) / due.sum()
        found = plain.with_noise(max(float(dispersion), least), 0.0)
        if plain.periods is not None:
            shocks = earlier.pooled(shocks_of(found))
            found = found.with_noise(found.dispersion, shocks.variance)
    if found.has_shocks:
        found = found.with_noise(found.dispersion, shocks.lasting(found.by_period.shape[0]))
    return found, shocks


def design_effects(candidates: Candidates, information: Information) -> np.ndarray:
    """How many times each candidate's score is as variable as its information says (Kish, 1965).

    It is at least 1. The sandwich of Liang and Zeger (1986) measures it from period to period, or else
    from row to row, for all the levels of a grouping together.
    """
    residuals = information.descent
    sums, squares = candidates.sums(residuals), information.moments(candidates)[1]
    by_row = candidates.sums(residuals**2, candidates.squares)
    steps, found = sums / np.maximum(squares, 1e-300), np.ones(candidates.shape)
    for span, codes in zip(candidates.spans, candidates.codes, strict=True):
        if information.periods is None or not information.periods.any():
            counts = np.maximum(candidates.n_rows[span], 1)[:, None, None]
            own = (by_row[span] - sums[span] ** 2 / counts).clip(0)
            # One level's jump must not pass for noise in all.
            is_kept = (own < own.max(axis=0)) | (len(own) < _FEWEST_TO_TRIM)
            seen, due = (own * is_kept).sum(axis=(0, 1)), (squares[span] * is_kept).sum(axis=(0, 1))
        else:
            seen, due = _between_periods(candidates, information, codes, steps[span], squares[span])
        found[span] = np.maximum(seen / np.maximum(due, 1e-300), 1.0)
    if information.periods is not None and information.periods.any():
        found[0, :, -1] = 1.0  # the shocks have seen to it
    return found


def level_noise(candidates: Candidates, information: Information) -> np.ndarray:
    """(scopes, 1, 1): how many times the usual noise each has, where that is clearly more than once."""
    squares, counts = (
        candidates.members @ (information.descent**2).sum(axis=1),
        candidates.n_rows.clip(1),
    )
    ratios = squares / np.maximum(candidates.members @ information.curvature.sum(axis=1), 1e-300)
    return np.where(ratios > 1 + 2.5 * np.sqrt(2 / counts), ratios, 1.0)[:, None, None]


def _between_periods(
    candidates: Candidates,
    information: Information,
    codes: np.ndarray,
    steps: np.ndarray,
    totals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each column: how the levels' scores vary from period to period, and how they should."""
    count = information.by_period.shape[0]
    cells, places = np.unique(codes * count + information.periods, return_inverse=True)
    by_cell = scipy.sparse.csc_array((np.ones(len(places)), places, np.arange(len(places) + 1)))
    levels, (seen, due) = cells // count, np.zeros((2, candidates.shape[2]))
    for k, curvature in enumerate(information.curvature.T):
        scores = (by_cell * information.descent[:, k]).tocsc() @ candidates.X
        squares = (by_cell * curvature).tocsc() @ candidates.squares
        seen += ((scores - squares * steps[levels, k]) ** 2).sum(axis=0)
        due += (squares * (1 - squares / np.maximum(totals[levels, k], 1e-300))).sum(axis=0)
    return seen, np.where(due > 1e-6 * totals.sum(axis=(0, 1)), due, np.inf)
