"""Calibrating intervals on later rows.

A model's own variance describes rows like those that it was fitted to. Later rows also have whatever
has drifted since. So each fold in time forecasts its held-out rows, and variance is added until the
intervals hold the right share of them, apart for near and far horizons.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from kinlearn._base.outliers import Extremes
from kinlearn.datasets.sample import TableDesign
from kinlearn.families.family import Family
from kinlearn.model.drift import Drift, interval
from kinlearn.model.predictor import Predictor

_COVERAGE = 0.9
_MOST_BANDS, _FEWEST_IN_BAND, _MOST_IN_BAND = 4, 100, 1500  # bands of horizons, and their rows
_REACH = 4.0  # the variance keeps growing up to this many times the farthest band's horizon
# The bisection for the added variance: its lower end as a share, and its steps.
_RANGE, _HALVINGS = 1e-9, 11
_LATEST_SHARE = 0.1  # of a refresh's rows
_MOST_ON_LINK = 25.0
_DISCOUNT = 1 / 3  # each earlier fold's relative weight; the latest is most like what comes next


class Forecast(NamedTuple):
    """A model's forecasts of held-out rows. `horizons` are their times less the last in training."""

    horizons: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    scores: np.ndarray  # with the offset
    variance: np.ndarray
    noise_ratios: np.ndarray

    @classmethod
    def of(cls, model: Predictor, training_times: Any, rows: TableDesign) -> "Forecast":
        assert model.variance is not None and rows.time is not None
        predicted = (
            rows.add_offset(model.scores(rows)),
            model.variance.of(rows) + model.shock_variance,
            model.variance.relative_noise(rows),
        )
        return cls(rows.time - training_times.max(), rows.target, rows.weights, *predicted)


def learn_drift(forecasts: Sequence[Forecast], family: Family, times: Any) -> Drift | None:
    """The drift of a model fitted at these `times`, from `forecasts` of which the latest comes first.

    Returns None if no held-out row is later than its training rows.
    """
    if not forecasts:
        return None
    held = Forecast(*map(np.concatenate, zip(*forecasts, strict=True)))
    horizons, sizes = held.horizons, [len(each.target) for each in forecasts]
    fold_weights = np.repeat(_DISCOUNT ** np.arange(len(forecasts)), sizes)
    if not len(usable := np.flatnonzero((horizons > 0) & (horizons < np.inf) & (held.weights > 0))):
        return None
    # Each band has half the rows of the next, since the variance changes fastest at first.
    shares = 0.5 ** np.arange(_MOST_BANDS - 1, 0, -1)
    shares = shares[shares * len(usable) >= _FEWEST_IN_BAND]
    edges = np.quantile(horizons[usable], shares, method="lower")
    places = np.searchsorted(edges, horizons[usable])
    rng, bands = np.random.default_rng(0), [usable[places == k] for k in np.unique(places)]
    drawn = (rng.permutation(band)[:_MOST_IN_BAND] for band in bands)
    found = [
        _added_variance(family, Forecast(*(each[rows] for each in held)), fold_weights[rows])
        for rows in drawn
    ]
    middles = np.array([np.median(horizons[band]) for band in bands])
    amounts = scipy.optimize.isotonic_regression(found, weights=list(map(len, bands))).x
    # A random walk's variance grows in step with the horizon.
    slope = np.ptp(amounts) / (np.ptp(middles) or 1.0)
    farthest = amounts[-1] + slope * (_REACH - 1) * middles[-1]
    knots = np.append(middles, _REACH * middles[-1])
    return Drift(_end(times), knots, np.append(amounts, farthest))


def restarted(drift: Drift, model: Predictor, rows: TableDesign) -> Drift:
    """The drift of a `model` that was refreshed on these `rows`.

    A refresh leaves most coefficients as stale as they were. So the variance starts from what the
    latest rows still need, and grows from there as fast as it did after the fit.
    """
    assert rows.time is not None
    usable = np.isfinite(rows.time) & (rows.weights > 0)
    if not usable.any() or (end := _end(rows.time[usable])) <= drift.end:
        return drift
    usable &= rows.time <= end
    times = np.sort(rows.time[usable])[::-1]
    n_latest = max(_FEWEST_IN_BAND, int(_LATEST_SHARE * len(times)))
    latest = np.flatnonzero(usable & (rows.time >= times[:n_latest][-1]))
    held = rows.take(np.random.default_rng(0).permutation(latest)[:_MOST_IN_BAND])
    stale = _added_variance(
        model.family, Forecast.of(model, held.time, held), np.ones(len(held.target))
    )
    slope = np.ptp(drift.amounts) / np.ptp(drift.horizons)
    return Drift(end, drift.horizons, stale + slope * drift.horizons)


def _end(times: np.ndarray) -> float:
    """The last time that is not an outlier. A typo such as the year 2204 must not set it."""
    usual = Extremes.of(times).usual_times()
    return float(usual[1] if usual else times.max())


def _added_variance(family: Family, held: Forecast, fold_weights: np.ndarray) -> float:
    """The least variance to add for the intervals to cover enough of these rows, by `fold_weights`."""
    _, y, weights, scores, variance, ratios = held
    # One row more than the share, as in conformal prediction.
    most_missed = max(
        fold_weights.sum() - _COVERAGE * (fold_weights.sum() + fold_weights.max()), 0.0
    )

    def is_missed(rows: np.ndarray, amount: float) -> np.ndarray:
        widened = variance[rows] + amount * ratios[rows]
        lower, upper = interval(family, _COVERAGE, scores[rows], widened, weights[rows])
        return (y[rows] < lower) | (y[rows] > upper)

    # A wider interval keeps the rows that a narrower one held, so only the undecided are tried again.
    undecided = np.flatnonzero(is_missed(np.arange(len(y)), 0.0))
    if fold_weights[undecided].sum() <= most_missed:
        return 0.0
    high = _MOST_ON_LINK
    if family.is_quadratic:  # a task that has hardly varied must not set the range
        high = np.quantile((y - scores[:, 0]) ** 2 / ratios, 0.99, method="higher")
    low, always_missed = _RANGE * high, 0.0
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        missed = is_missed(undecided, middle)
        if (total := always_missed + fold_weights[undecided[missed]].sum()) <= most_missed:
            high, always_missed, undecided = middle, total, undecided[~missed]
        else:
            low, undecided = middle, undecided[missed]
    return float(high)
