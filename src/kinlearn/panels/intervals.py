"""Intervals that are calibrated, step by step, on the errors of forecasts from earlier origins."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from kinlearn.panels.scales import Scale

_SCORES = np.linspace(-5, 5, 101)  # the normal scores of the levels at which quantiles are kept
_DEGREES = 6  # of Student's distribution, which stands in where there are too few errors
_PRIOR_ERRORS, _TAIL_ERRORS = 30, 10
_RECENT_HORIZONS, _AMPLE_ERRORS = 2, 1500
_COVERAGE, _FARTHEST = 0.9, 4.0


class Outlook(NamedTuple):
    """Forecasts, with series along the last axis. `units` are about their standard deviations."""

    means: np.ndarray
    units: np.ndarray

    def on(self, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
        """The means and the units, transformed to that scale."""
        low = self.means - self.units
        low = scale.forward(low if scale.is_signed else np.maximum(low, 0.0))
        return scale.forward(self.means), (scale.forward(self.means + self.units) - low) / 2


@dataclass(frozen=True)
class Intervals:
    """An error on the `scale`, over its unit and its step's width, has these `quantiles`.

    `correlations` are those of two series' errors: in the whole table, and in a level of each grouping.
    """

    scale: str
    quantiles: np.ndarray
    widths: np.ndarray
    correlations: np.ndarray

    @classmethod
    def learned(
        cls,
        outlook: Outlook,
        actual: np.ndarray,
        scales: list[Scale],
        groupings: list[np.ndarray],
        periods: np.ndarray,
    ) -> "Intervals":
        """The arrays are (origins, steps, series), and `periods` has those of the `actual` values.

        The scale is that of the best interval score (Gneiting and Raftery, 2007).
        """
        found, steps = [], np.arange(1, actual.shape[1] + 1)[:, None]
        correlations = np.array([shared_correlation(outlook, actual, codes) for codes in groupings])
        # Errors change in size over the years, so only the latest count, if there are enough of them.
        counts = count_values(actual - outlook.means, periods)[::-1].cumsum()
        n_recent = max(
            _RECENT_HORIZONS * len(steps), int(np.searchsorted(counts, _AMPLE_ERRORS)) + 1
        )
        actual = np.where(periods >= len(counts) - n_recent, actual, np.nan)
        n_distinct = int(counts[:n_recent].max(initial=0))
        for scale in scales:
            centres, units = outlook.on(scale)
            shape = _calibrated((scale.forward(actual) - centres) / units, n_distinct)
            own = cls(scale.name, *shape, correlations)
            lower, upper = own.ends(outlook, steps, scale, _COVERAGE)
            missed = np.maximum(np.maximum(lower - actual, actual - upper), 0)
            scores = (upper - lower + missed * 2 / (1 - _COVERAGE)) / (
                outlook.units + 0.01 * scale.sizes
            )
            found.append((np.nansum(np.minimum(scores, 100)), own))
        return min(found, key=lambda pair: pair[0])[1]

    def ends(
        self, outlook: Outlook, steps: np.ndarray, scale: Scale, coverage: float
    ) -> list[np.ndarray]:
        centres, units = outlook.on(scale)
        units = units * self.widths[np.clip(steps, 1, len(self.widths)) - 1]
        scores = scipy.special.ndtri(0.5 + coverage / 2) * np.array([-1, 1])
        return [scale.back(centres + k * units) for k in np.interp(scores, _SCORES, self.quantiles)]


def count_values(errors: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """The number of series that have an error in each period. Overlapping origins count only once."""
    cells = np.unique(
        (periods * errors.shape[-1] + np.arange(errors.shape[-1]))[np.isfinite(errors)]
    )
    return np.bincount(cells // errors.shape[-1])


def _calibrated(errors: np.ndarray, n_distinct: int) -> tuple[np.ndarray, np.ndarray]:
    """The quantiles and the widths. Few errors count for little against the model's own variances."""
    usual = scipy.special.stdtrit(_DEGREES, scipy.special.ndtr(_SCORES))
    by_step = [own[np.isfinite(own)] for own in errors.swapaxes(0, 1)]
    counts, widths = np.array(list(map(len, by_step))), np.ones(len(by_step))
    if not counts.any():
        return usual, widths
    trust, (steps,) = n_distinct / (n_distinct + _PRIOR_ERRORS), counts.nonzero()
    ends = 0.5 - _COVERAGE / 2, 0.5 + _COVERAGE / 2
    logs = np.log([max(np.ptp(np.quantile(by_step[k], ends)), 1e-3) for k in steps])
    degree = min(len(steps) - 1, 2 if n_distinct > 20 * _PRIOR_ERRORS else 1)
    curve = np.polyfit(np.log1p(steps), logs, degree, w=np.sqrt(counts[steps]))
    logs = np.polyval(curve, np.log1p(np.minimum(np.arange(len(counts)), steps[-1])))
    widths = np.exp(trust * (logs - np.average(logs, weights=counts)))
    pooled = np.concatenate([own / width for own, width in zip(by_step, widths, strict=True)])
    # Past the level that enough errors lie beyond, the tails take Student's shape.
    reach = max(-scipy.special.ndtri(min(_TAIL_ERRORS / n_distinct, 0.5)), 1.3)
    scores = np.clip(_SCORES, -reach, reach)
    found = np.quantile(pooled, scipy.special.ndtr(scores))
    inner = np.interp(scores, _SCORES, usual)
    found += (usual - inner) * np.ptp(found) / np.ptp(inner)
    return trust * found + (1 - trust) * usual, widths


def shared_correlation(outlook: Outlook, actual: np.ndarray, codes: np.ndarray) -> float:
    """The one correlation within a level that gives its total the variance that was seen."""
    errors = np.clip((actual - outlook.means) / outlook.units, -_FARTHEST, _FARTHEST)
    is_seen, members = np.isfinite(errors), np.flatnonzero(codes >= 0)
    if not is_seen[..., members].any():
        return 0.0
    levels = scipy.sparse.csr_array(
        (np.ones(len(members)), (members, codes[members])), (len(codes), codes.max() + 1)
    )
    units = np.where(is_seen, outlook.units, 0.0).reshape(-1, len(codes))
    errors = np.nan_to_num(errors).reshape(units.shape) / max(np.nanmean(errors**2), 1e-12) ** 0.5
    most, least = (units @ levels) ** 2 + 1e-300, units**2 @ levels
    seen, possible = (((errors * units) @ levels) ** 2 - least) / most, 1 - least / most
    possible = possible[least > 0].sum()
    return float(np.clip(seen.sum() / possible, 0, 1)) if possible > 1e-6 else 0.0
