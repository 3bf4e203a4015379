"""Which date of training stands in for the dates after it.

A date's curve and trees learn what happened on each day, such as a storm. To hold the last day's
level would carry its weather into every forecast. So later dates are scored as a typical recent one.
"""

from dataclasses import replace

import numpy as np

from kinlearn.datasets.sample import TableDesign
from kinlearn.model.mixed import MixedModel

_DATES, _ROWS = 48, 300
_HORIZON = 0.25  # of the training period
_SLACK, _ROUNDING = 1.1, 1e-12
_MARGIN = 1e-6  # of the training period, so that rounding cannot put the last date past the end


def with_typical_dates(model: MixedModel, rows: TableDesign) -> MixedModel:
    for column in rows.dates:
        if not (curves := model.curves) or curves.low[column] == curves.high[column]:
            continue
        low, high = curves.low[column], curves.high[column]
        dates = np.unique(rows.features[:, column])
        dates = dates[np.unique(np.linspace(0, len(dates) - 1, _DATES).round().astype(int))]
        scores = _scores_by_date(model, rows, column, dates)
        recent = scores[-_best_window(scores) :]
        distances = ((recent - recent.mean(axis=0)) ** 2).sum(axis=1)
        # Two dates lie equally far from their mean. The earlier is taken, whatever the rounding.
        is_nearest = distances <= distances.min() + _ROUNDING * (recent**2).sum(axis=1).max()
        typical = dates[-len(recent) :][is_nearest.argmax()]
        if typical < high:
            later = (column, float(high + _MARGIN * (high - low)), float(typical))
            model = replace(model, curves=replace(curves, later=[*curves.later, later]))
    return model


def _scores_by_date(
    model: MixedModel, rows: TableDesign, column: int, dates: np.ndarray
) -> np.ndarray:
    """(dates, scores) of the same few rows at each date. Seasons and hours are left out."""
    assert model.curves
    chosen = np.linspace(0, rows.shape[0] - 1, min(_ROWS, rows.shape[0])).astype(int)
    moved = rows.take(np.tile(chosen, len(dates)))
    moved.features[:, column] = np.repeat(dates, len(chosen))
    scores = model.scores(moved)
    for curve, span in zip(model.curves.curves, model.curves.spans, strict=True):
        if curve.column == column and not curve.has_line:
            coef = model.ramp_coef[:, np.subtract(span, model.width)]
            scores -= curve.ramps(moved.features[:, column]) @ coef.T
    return scores.reshape(len(dates), -1)


def _best_window(scores: np.ndarray) -> int:
    """The number of recent dates whose mean would best have forecast the dates that followed.

    A steady trend gives 1, and days that go up and down at random give many.
    """
    count, horizon = len(scores), max(round(_HORIZON * len(scores)), 1)

    def error(window: int) -> float:
        forecasts = (
            scores[now : now + horizon] - scores[max(now - window, 0) : now].mean(axis=0)
            for now in range(horizon, count)
        )
        return sum(float((each**2).sum()) for each in forecasts)

    errors = {2**power: error(2**power) for power in range(count.bit_length() + 1)}
    # The fit makes neighbouring dates alike, which flatters a short window.
    enough = _SLACK * min(errors.values()) + _ROUNDING * (scores**2).sum()
    return max(window for window, each in errors.items() if each <= enough)
