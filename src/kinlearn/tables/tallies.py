"""What an encoding needs to know of a variable, in a form that adds up over the batches of a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn.tables.text import Levels
from kinlearn.tables.variables import Variable

MAX_DISTINCT = 500_000
MAX_LEVELS = 100  # the most levels of one category that get a feature each
_KEPT_PAST_THE_LIMIT = 10_000


class NumberTally(NamedTuple):
    """A summary of the `n_known` values that are not missing. `squares` is the centred sum of squares."""

    column: str
    part: str
    n_rows: int
    n_known: int = 0
    low: float = np.inf
    high: float = -np.inf
    mean: float = 0.0
    squares: float = 0.0
    median: float = np.nan  # cannot be merged exactly across batches
    has_middle: bool = False  # some value lies between `low` and `high`
    limits: tuple[float, float] | None = None  # wild values were clipped to these

    def merge(self, other: "NumberTally") -> "NumberTally":
        n_known, step = self.n_known + other.n_known, other.mean - self.mean
        share = other.n_known / max(n_known, 1)
        ends = {self.low, self.high, other.low, other.high} - {np.inf, -np.inf}
        return self._replace(
            has_middle=self.has_middle or other.has_middle or len(ends) > 2,
            n_rows=self.n_rows + other.n_rows,
            n_known=n_known,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            mean=self.mean + share * step,
            squares=self.squares + other.squares + share * self.n_known * step**2,
            median=other.median if other.n_known > self.n_known else self.median,
        )


@dataclass(frozen=True)
class LevelTally:
    """`levels` has a `key`, a `name` and a `count` for each. Past MAX_DISTINCT, only the commonest.

    They are `held` as lists until a frame is needed, as it is to merge two tallies.
    """

    column: str
    part: str
    n_rows: int
    held: pl.DataFrame | dict[str, Any]
    respelled: list[str]
    overflowed: bool = False
    spellings: frozenset[str] = frozenset()

    @cached_property
    def levels(self) -> pl.DataFrame:
        return pl.DataFrame(self.held, {"key": pl.String, "name": pl.String, "count": pl.Int64})

    @property
    def keys(self) -> list[str]:
        return self._listed("key")

    @property
    def names(self) -> list[str]:
        return self._listed("name")

    @property
    def counts(self) -> np.ndarray:
        return np.asarray(self.held["count"])

    def _listed(self, name: str) -> list[str]:
        return self.held[name] if isinstance(self.held, dict) else self.held[name].to_list()

    def merge(self, other: "LevelTally") -> "LevelTally":
        levels = (
            pl.concat([self.levels, other.levels])
            .group_by("key", maintain_order=True)
            .agg(
                pl.col("name").get(pl.col("count").arg_max()),
                pl.col("count").sum(),
                respelled=pl.col("name").first() != pl.col("name").last(),
            )
        )
        mixed = {*self.respelled, *other.respelled, *levels.filter("respelled")["name"]}
        overflowed = self.overflowed or other.overflowed or len(levels) > MAX_DISTINCT
        if overflowed:
            levels = levels.top_k(_KEPT_PAST_THE_LIMIT, by="count")
        levels = levels.drop("respelled")
        levels = levels.sort("key") if self.part in ("category", "group") else levels
        respelled = sorted(levels.filter(pl.col("name").is_in(mixed))["name"])
        n_rows = self.n_rows + other.n_rows
        spellings = frozenset() if overflowed else self.spellings | other.spellings
        return LevelTally(self.column, self.part, n_rows, levels, respelled, overflowed, spellings)


Tally = NumberTally | LevelTally


def tally(
    variable: Variable, rows: np.ndarray | slice = slice(None), with_median: bool = True
) -> Tally:
    column, part, values = variable
    if isinstance(values, Levels):
        return level_tally(column, part, values._replace(codes=values.codes[rows]))
    values = values[rows]
    if not len(known := values[~np.isnan(values)]):
        return NumberTally(column, part, len(values))
    mean, low, high = known.mean(), known.min(), known.max()
    median = np.median(known) if with_median else known[0]  # it costs more than all the rest
    figures = low, high, mean, ((known - mean) ** 2).sum(), median
    fields: list[Any] = [*map(float, figures), bool(((known > low) & (known < high)).any())]
    return NumberTally(column, part, len(values), len(known), *fields)


def brief_tally(variable: Variable) -> Tally:
    """Like `tally`, but for a number it finds no spread and no median."""
    column, part, values = variable
    if isinstance(values, Levels):
        return level_tally(column, part, values)
    known, low = values, values.min(initial=np.inf)
    if low != low:
        low = (known := values[~np.isnan(values)]).min(initial=np.inf)
    high, mean = known.max(initial=-np.inf), known.sum() / max(len(known), 1)
    # The first few values nearly always settle it.
    has_middle = any(((own > low) & (own < high)).any() for own in (known[:64], known))
    figures = float(low), float(high), float(mean)
    return NumberTally(column, part, len(values), len(known), *figures, has_middle=has_middle)


def level_tally(column: str, part: str, levels: Levels) -> LevelTally:
    counts = np.bincount(levels.codes, minlength=len(levels.keys))
    held = {"key": levels.keys, "name": levels.names, "count": counts}
    overflowed = bool(np.count_nonzero(counts) > MAX_DISTINCT)
    found = levels.respelled, overflowed, frozenset(levels.spellings)
    return LevelTally(column, part, len(levels.codes), held, *found)


def tallies_of(
    variables: list[Variable], rows: np.ndarray | slice = slice(None), with_median: bool = True
) -> list[Tally]:
    return [tally(variable, rows, with_median) for variable in variables]
