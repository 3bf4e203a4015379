"""Curves as features: a number becomes ramps between its quantiles, or round a cycle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

_MOST_RAMPS, _FEWEST_RAMPS, _MOST_FEATURES = 16, 3, 320
_ROWS_PER_RAMP = 15


class Cycle(NamedTuple):
    """A feature repeats every `period` from `start`, both in its own units.

    With a `title` the cycle is one part of the feature, as a season is of a date. With none, it is
    all of it. `shown` has the ends of the cycle as people count them, such as 0 and 24.
    """

    column: int
    start: float
    period: float
    n_ramps: int
    shown: tuple[float, float]
    title: str = ""


@dataclass(frozen=True)
class Curve:
    """A ramp from 0 to 1 between each two `knots` of one feature, less its mean in `centres`.

    With independent priors on the ramps, the curve is a random walk. A cyclic one, which has a
    `Cycle`'s `shown` and `title`, ends where it began.
    """

    column: int
    knots: np.ndarray
    centres: np.ndarray
    shown: tuple[float, float] | None = None
    title: str = ""

    @classmethod
    def centred(cls, values: np.ndarray, column: int, knots: np.ndarray, *cycle: Any) -> "Curve":
        centres = cls(column, knots, np.zeros(len(knots) - 1), *cycle).ramps(values).mean(axis=0)
        return cls(column, knots, centres, *cycle)

    @property
    def has_line(self) -> bool:
        """Whether the feature's own coefficient is part of this curve."""
        return self.shown is None

    def ramps(self, values: np.ndarray) -> np.ndarray:
        first, last = self.knots[[0, -1]]
        values = values if self.has_line else first + (values - first) % (last - first)
        ramps = np.clip((values[:, None] - self.knots[:-1]) / np.diff(self.knots), 0, 1)
        return (
            ramps if self.has_line else ramps - ramps.mean(axis=1, keepdims=True)
        ) - self.centres


@dataclass(frozen=True)
class Curves:
    """Features are held within `low` and `high`, so that nothing runs away past the range of training.

    The ramps of each of the `curves` follow them. `later` has a (column, end, stand-in) for each date
    whose values past that end are scored as one typical date, but for their season and hour.
    """

    low: np.ndarray
    high: np.ndarray
    curves: list[Curve]
    later: list[tuple[int, float, float]] = field(default_factory=list)

    @classmethod
    def learn(cls, features: np.ndarray, cycles: Sequence[Cycle] = ()) -> "Curves":
        """Every feature with more than three values gets a curve."""
        ordered, curves = np.sort(features, axis=0), []
        is_number = np.count_nonzero(np.diff(ordered, axis=0), axis=0) >= _FEWEST_RAMPS
        count = min(_MOST_RAMPS, _MOST_FEATURES // max(is_number.sum(), 1))
        if (count := min(count, len(ordered) // _ROWS_PER_RAMP)) >= _FEWEST_RAMPS:
            for column, start, period, n_ramps, shown, title in cycles:
                knots = start + np.linspace(0, period, n_ramps + 1)
                curves.append(Curve.centred(ordered[:, column], column, knots, shown, title))
                is_number[column] &= bool(title)
            for column in np.flatnonzero(is_number).tolist():
                values = ordered[:, column]
                curves.append(Curve.centred(values, column, _knots(values, count)))
        return cls(ordered[0].copy(), ordered[-1].copy(), curves)

    def within(self, features: np.ndarray) -> "Curves":
        return Curves(features.min(axis=0), features.max(axis=0), self.curves)

    def without_ramps(self) -> "Curves":
        """Straight lines that still stop at the ends of the range."""
        return Curves(self.low, self.high, [])

    @property
    def spans(self) -> list[range]:
        """Where each curve's ramps are among the expanded features."""
        ends = len(self.low) + np.cumsum([0, *(len(curve.centres) for curve in self.curves)])
        return [range(start, stop) for start, stop in pairwise(ends.tolist())]

    def stood_in(self, features: np.ndarray) -> np.ndarray:
        features = features.copy() if self.later else features
        for column, end, typical in self.later:
            features[features[:, column] > end, column] = typical
        return features

    def lines(self, features: np.ndarray) -> np.ndarray:
        """The features that have straight lines."""
        lines = np.clip(self.stood_in(features), self.low, self.high)
        # A straight line would not end where it began.
        lines[:, [curve.column for curve in self.curves if not (curve.has_line or curve.title)]] = 0
        return lines

    def ramps(self, features: np.ndarray) -> Iterator[np.ndarray]:
        held = self.stood_in(features)
        return (c.ramps((held if c.has_line else features)[:, c.column]) for c in self.curves)

    def expand(self, features: np.ndarray) -> np.ndarray:
        return np.hstack([self.lines(features), *self.ramps(features)])


def _knots(ordered: np.ndarray, count: int) -> np.ndarray:
    """Quantiles, partly of the distinct values, so that many ties still leave knots for a tail."""
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) <= count + 1:
        return distinct
    shares = 0.75 * np.cumsum(counts) / len(ordered) + 0.25 * np.linspace(0, 1, len(distinct))
    places = np.searchsorted(shares, np.linspace(0, 1, count + 1)[1:-1])
    return np.unique([distinct[0], *distinct[places], distinct[-1]])
