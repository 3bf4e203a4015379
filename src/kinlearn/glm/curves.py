"""Curves as features: a number becomes ramps between its quantiles."""

from dataclasses import dataclass

import numpy as np

_MOST_RAMPS, _FEWEST_RAMPS, _MOST_FEATURES = 16, 3, 320
_ROWS_PER_RAMP = 15


@dataclass(frozen=True)
class Curves:
    """Features are held within `low` and `high`, so that nothing runs away past the range of training.

    Feature `columns[k]` also gets a ramp from 0 to 1 between each two of `knots[k]`, less its mean in
    `centres[k]`. With independent priors on the ramps, the curve is a random walk about a line.
    """

    low: np.ndarray
    high: np.ndarray
    columns: list[int]
    knots: list[np.ndarray]
    centres: list[np.ndarray]

    @classmethod
    def learn(cls, features: np.ndarray) -> "Curves":
        """Every feature with more than three values gets a curve."""
        ordered = np.sort(features, axis=0)
        columns = np.flatnonzero(
            np.count_nonzero(np.diff(ordered, axis=0), axis=0) >= _FEWEST_RAMPS
        )
        count = min(
            _MOST_RAMPS, _MOST_FEATURES // max(len(columns), 1), len(ordered) // _ROWS_PER_RAMP
        )
        columns = columns if count >= _FEWEST_RAMPS else columns[:0]
        knots = [_knots(ordered[:, column], count) for column in columns]
        centres = [
            _ramps(ordered[:, c], each).mean(axis=0) for c, each in zip(columns, knots, strict=True)
        ]
        return cls(ordered[0].copy(), ordered[-1].copy(), columns.tolist(), knots, centres)

    def without_ramps(self) -> "Curves":
        """Straight lines that still stop at the ends of the range."""
        return Curves(self.low, self.high, [], [], [])

    @property
    def spans(self) -> list[range]:
        """Where each curve's ramps are among the expanded features."""
        ends = (len(self.low) + np.cumsum([0, *map(len, self.centres)])).tolist()
        return [range(ends[k], ends[k + 1]) for k in range(len(self.columns))]

    def expand(self, features: np.ndarray) -> np.ndarray:
        expanded = np.empty((len(features), len(self.low) + sum(map(len, self.centres))))
        expanded[:, : len(self.low)] = np.clip(features, self.low, self.high)
        for k, span in enumerate(self.spans):
            ramps = _ramps(features[:, self.columns[k]], self.knots[k])
            expanded[:, span.start : span.stop] = ramps - self.centres[k]
        return expanded


def _knots(ordered: np.ndarray, count: int) -> np.ndarray:
    """Quantiles, partly of the distinct values, so that many ties still leave knots for a tail."""
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) <= count + 1:
        return distinct
    shares = 0.75 * np.cumsum(counts) / len(ordered) + 0.25 * np.linspace(0, 1, len(distinct))
    places = np.searchsorted(shares, np.linspace(0, 1, count + 1)[1:-1])
    return np.unique([distinct[0], *distinct[places], distinct[-1]])


def _ramps(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.clip((values[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
