"""How one variable becomes features: a number with its gaps filled, or a category's indicators."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kinlearn.tables.matching import positions
from kinlearn.tables.table import quoted
from kinlearn.tables.tallies import MAX_DISTINCT, MAX_LEVELS, LevelTally, NumberTally
from kinlearn.tables.text import Levels
from kinlearn.terms.rare import RareValues


@dataclass
class NumberEncoding:
    """A number, or a date as days since `origin`. Gaps get `fill` and, if training had any, a flag.

    If training had wild values, the column is held within `limits`.
    """

    column: str
    part: str
    fill: float
    origin: float
    flags_missing: bool
    limits: tuple[float, float] | None = None

    @classmethod
    def learn(cls, tally: NumberTally) -> Self | None:
        has_gaps = tally.n_known < tally.n_rows
        if not tally.n_known or (tally.low == tally.high and not has_gaps):
            return None
        origin = float(np.floor(tally.low)) if tally.part == "days" else 0.0
        return cls(tally.column, tally.part, tally.median, origin, has_gaps, tally.limits)

    def moments(self, tally: NumberTally) -> tuple[list[float], list[float]]:
        """The mean and standard deviation of each feature over the tallied rows."""
        gaps, step = 1 - tally.n_known / tally.n_rows, self.fill - tally.mean
        variance = tally.squares / tally.n_rows + gaps * (1 - gaps) * step**2
        means = [tally.mean + gaps * step - self.origin, gaps]
        spreads = [variance**0.5 * (tally.low < tally.high), (gaps * (1 - gaps)) ** 0.5]
        return means[: 1 + self.flags_missing], spreads[: 1 + self.flags_missing]

    def names(self) -> list[str]:
        since = (
            f" (days since {np.datetime64(int(self.origin), 'D')})" if self.part == "days" else ""
        )
        return [self.column + since] + [f"{self.column} is missing"] * self.flags_missing

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        gaps, values = np.isnan(values), np.clip(values, *self.limits) if self.limits else values
        np.subtract(values, self.origin, out=out[:, 0])
        if self.flags_missing or np.count_nonzero(gaps):
            out[gaps, 0] = self.fill - self.origin
            out[:, 1:] = gaps[:, None]


@dataclass
class CategoryEncoding:
    """An indicator per level, with `rare` levels sharing one. Two levels need only the second's.

    Rare levels are only counted, so one that training never saw is a rare one too. If there were
    none, or if they are listed, it is given the average of each indicator. A date's parts list
    theirs, which are no secret; so did every category in files of formats 1 and 2.
    """

    column: str
    part: str
    keys: list[str]
    labels: list[str]
    rare: list[str] | RareValues

    @classmethod
    def learn(cls, tally: LevelTally) -> Self | None:
        counts = tally.counts
        common = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
        common = common[counts[common] > 1]
        # Mostly distinct values are ids or free text.
        if np.count_nonzero(counts) < 2 or counts[common].sum() < 0.1 * tally.n_rows:
            return None
        if tally.overflowed:
            raise ValueError(
                f"Column {tally.column!r} has over {MAX_DISTINCT:,} different values, which is the "
                f"limit for a category: leave it out with --drop {quoted(tally.column, in_list=True)}."
            )
        keys, labels = (tally.levels[name].gather(common) for name in ("key", "name"))
        others = np.setdiff1d(np.flatnonzero(counts), common, True)
        counted = RareValues.of(counts[others], tally.n_rows) if tally.part == "category" else None
        rare = counted or tally.levels["key"].gather(others).to_list()
        return cls(tally.column, tally.part, keys.to_list(), labels.to_list(), rare)

    @property
    def rare_keys(self) -> list[str]:
        return [] if isinstance(self.rare, RareValues) else self.rare

    def moments(self, tally: LevelTally) -> tuple[list[float], list[float]]:
        counts = np.bincount(self.places(tally.keys) + 1, tally.counts, len(self.keys) + 2)
        shares = counts[1 + self._skipped() :][: len(self.names())] / tally.n_rows
        return shares.tolist(), np.sqrt(shares * (1 - shares)).tolist()

    def _skipped(self) -> int:
        return int(len(self.keys) + bool(self.rare) == 2)

    def names(self) -> list[str]:
        title = self.column if self.part == "category" else f"{self.column} {self.part}"
        labels = self.labels + ["(rare)"] * bool(self.rare)
        return [f"{title} = {label}" for label in labels[self._skipped() :]]

    def places(self, keys: list[str]) -> np.ndarray:
        """The indicator of each of these levels, or -1 for one that has none."""
        found = np.minimum(positions(self.keys + self.rare_keys, keys), len(self.keys))
        return np.where((found < 0) & isinstance(self.rare, RareValues), len(self.keys), found)

    def write(self, levels: Levels, out: np.ndarray) -> None:
        places = self.places(levels.keys)[levels.codes]
        out[:] = places[:, None] == np.arange(out.shape[1]) + self._skipped()
        out[places < 0] = np.nan


class AddedLevels(CategoryEncoding):
    """Indicators for levels that arrived after training. They start at zero, uncentred, and the
    older indicators go on treating such a level as unseen, so adding them changes no prediction."""

    def _skipped(self) -> int:
        return 0
