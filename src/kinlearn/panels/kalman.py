"""Filtering a panel whose series have the same dynamics, and learning those from the evidence."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from kinlearn.panels.dynamics import Dynamics, Shift, search_space

_NO_ORIGINS = np.empty(0, np.int64)
_MOST_WORK = 1.5e6  # multiplications for one likelihood, beyond which series are sampled
_FEWEST_SAMPLED, _MOST_STEPS = 12, 60
# A variance that starts far too small has no gradient, so the search starts from the best of these.
_STARTS = [
    Shift(),
    Shift(level=3),
    Shift(trend=5),
    Shift(trend=10),
    Shift(season=5),
    Shift(-3, 0, 6, 5),
]
WORK_PER_VALUE = 20  # multiply-adds, roughly, by which to judge whether threads would pay


class Filtered(NamedTuple):
    """Each period's prediction from the periods before it, and the forecasts from some origins.

    `fitted` and its `variances` are (periods, series), and NaN up to a series' first value. `means`
    and their variances, the `spreads`, are (origins, steps, series), and NaN for a series that has not
    begun. Variances are in units of that of the shocks.
    """

    fitted: np.ndarray
    variances: np.ndarray
    means: np.ndarray
    spreads: np.ndarray


class _SameGaps(NamedTuple):
    """Series that are seen in the same periods. `values` are counted from each one's first."""

    series: np.ndarray
    is_seen: np.ndarray
    values: np.ndarray

    def run(
        self, dynamics: Dynamics, loadings: np.ndarray, origins: np.ndarray
    ) -> list[np.ndarray]:
        """The errors, their variances, and the states and their covariances at the origins."""
        from kinlearn.panels._loops import filter_pattern  # a saved forecast needs no Numba

        first, steps, damping, correlation = dynamics.transition
        shape, size = self.values.shape, len(first)
        found = [np.zeros(shape), np.ones(shape[0])]
        found += [np.empty((len(origins), size, width)) for width in (shape[1], size)]
        room = np.zeros((size, shape[1])), np.diag(first), np.empty(size)
        moves = steps, damping, correlation
        filter_pattern(self.values, self.is_seen, loadings, *moves, origins, *room, *found)
        return found


def _patterns(values: np.ndarray, is_seen: np.ndarray) -> Iterator[_SameGaps]:
    alike: dict[bytes, list[int]] = {}
    for series, key in enumerate(np.packbits(is_seen, axis=0).T):
        alike.setdefault(key.tobytes(), []).append(series)
    for members in map(np.array, alike.values()):
        if (own := np.ascontiguousarray(is_seen[:, members[0]])).any():
            counted = np.nan_to_num(values.take(members, 1) - values[own.argmax(), members])
            yield _SameGaps(members, own, np.ascontiguousarray(counted))


class Filter:
    """A panel, made ready to be filtered under several dynamics."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self._patterns = values, list(_patterns(values, ~np.isnan(values)))

    def run(
        self, dynamics: Dynamics, origins: np.ndarray, n_steps: int, n_states: int | None = None
    ) -> Filtered:
        """`origins` are rising periods, each the last that its forecasts know.

        The means count only the first `n_states` states, if that is given.
        """
        shape = self.values.shape
        past = np.full((2, *shape), np.nan)
        later = np.full((2, len(origins), n_steps, shape[1]), np.nan)
        loadings = dynamics.loadings(np.arange(shape[0]))
        ahead, unseen = dynamics.ahead(origins, n_steps)
        for pattern in self._patterns:
            errors, variances, states, covariances = pattern.run(dynamics, loadings, origins)
            series, start = pattern.series, pattern.is_seen.argmax()
            base, after = self.values[start, series], slice(start + 1, None)
            past[0][after, series] = (pattern.values - errors)[after] + base
            past[1][after, series] = variances[after, None]
            begun = slice(np.searchsorted(origins, start), None)
            own, states = ahead[begun], states[begun]
            spreads = unseen + ((own @ covariances[begun]) * own).sum(axis=2)
            later[0][begun, :, series] = own[..., :n_states] @ states[:, :n_states] + base
            later[1][begun, :, series] = spreads[..., None]
        return Filtered(*past, *later)


class Evidence:
    """The likelihood of some dynamics, with each series' level and its scale integrated out.

    It does not change if a series is moved in time. So all are made to start together, and only the
    gaps within a series stop it from sharing the others' gains.
    """

    def __init__(self, values: np.ndarray, start: Dynamics) -> None:
        is_seen = ~np.isnan(values)
        varies = np.fmax.reduce(values, axis=0) - np.fmin.reduce(values, axis=0) > 1e-9
        chosen = np.flatnonzero(varies & (is_seen.sum(axis=0) > 2))
        size = len(start.transition.first)
        most = max(int(_MOST_WORK / (len(values) * size)), _FEWEST_SAMPLED)
        chosen = np.random.default_rng(0).permutation(chosen)[:most]
        periods = np.arange(len(values))[:, None] + is_seen[:, chosen].argmax(axis=0)
        values = np.vstack([values[:, chosen], np.full(len(chosen), np.nan)])
        values = np.take_along_axis(values, np.minimum(periods, len(values) - 1), 0)
        is_seen = ~np.isnan(values)
        has_ended = ~np.logical_or.accumulate(is_seen[::-1])[::-1]
        self._patterns, self.n_values, work, n_series = [], 0, 0, 0
        for pattern in _patterns(values, is_seen | has_ended):
            if work > _MOST_WORK and n_series >= _FEWEST_SAMPLED:
                break
            counts = 1.0 * is_seen[:, pattern.series]
            counts[0] = 0.0  # the first value only sets the level
            self._patterns.append((pattern, counts, counts.sum(axis=0)))
            work += len(values) * size * (size + len(pattern.series))
            n_series, self.n_values = n_series + len(pattern.series), self.n_values + counts.sum()
        self._loadings = start.loadings(np.arange(len(values)))

    def losses(self, dynamics: Dynamics) -> np.ndarray:
        """Each sampled series' negative log-likelihood, up to a constant."""
        found = [np.zeros(0)]
        for pattern, counts, totals in self._patterns:
            errors, variances, *_ = pattern.run(dynamics, self._loadings, _NO_ORIGINS)
            errors *= counts
            squares = (1 / variances) @ np.square(errors, out=errors)
            found.append(totals * np.log(squares + 1e-20) + np.log(variances) @ counts)
        return np.concatenate(found) / 2


class Learned(NamedTuple):
    dynamics: Dynamics
    converged: bool
    n_iter: int


def learn_dynamics(evidence: Evidence, start: Dynamics) -> Learned:
    """The most probable dynamics, under a weak prior that matters only for a few short series."""
    means, deviations, *bounds = search_space(start.cycles).T
    unit = max(evidence.n_values, 100) / 100  # so that the curvature is about 1

    def objective(point: np.ndarray) -> float:
        penalty = (((point - means) / deviations) ** 2).sum() / 2
        return (evidence.losses(replace(start, point=point)).sum() + penalty) / unit + shift

    shift = 0.0
    starts = [np.clip(start.shifted(each).point, *bounds) for each in _STARTS]
    first = starts[int(np.argmin(losses := list(map(objective, starts))))]
    shift = 100 - min(losses)  # the tolerance is a share of the value
    options = {"maxiter": _MOST_STEPS, "eps": 1e-4, "ftol": 2e-5, "gtol": 1e-2}
    found = scipy.optimize.minimize(
        objective, first, method="L-BFGS-B", bounds=np.transpose(bounds), options=options
    )
    return Learned(replace(start, point=found.x), found.nit < _MOST_STEPS, found.nit)
