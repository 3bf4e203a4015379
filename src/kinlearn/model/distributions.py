"""How the training rows were spread over each column, to tell whether later rows have drifted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from kinlearn._base.deferred import deferred
from kinlearn.tables.bands import band_codes, cut_at, even_edges
from kinlearn.tables.groupings import FEWEST_STORED_ROWS, TableGrouping
from kinlearn.tables.matching import positions
from kinlearn.tables.profile import TableProfile
from kinlearn.tables.tallies import LevelTally
from kinlearn.tables.text import MISSING, Levels
from kinlearn.terms.encoding import Encoding

_MOST_ROWS, _MOST_LEVELS, _MOST_HELD = 20_000, 30, 2**19


@dataclass(frozen=True)
class Distribution:
    """`counts` of rows in a number's bands between `edges`, or in the levels with these `keys`.

    After the levels come all the other values. The gaps are always last. It holds no private value:
    edges are round or common numbers, and keys are common levels that the model names anyway.
    """

    edges: list[float] | None
    keys: list[str] | None
    counts: np.ndarray

    def codes(self, values: np.ndarray | Levels) -> np.ndarray:
        if not isinstance(values, Levels):
            return band_codes(values, self.edges or ())
        return self._places(values.keys)[values.codes]

    def count(self, codes: np.ndarray) -> np.ndarray:
        return np.bincount(codes, minlength=len(self.counts))

    def _places(self, keys: Sequence[str]) -> np.ndarray:
        places = positions(own := self.keys or [], keys)
        places[places < 0] = len(own)
        places[[key == MISSING for key in keys]] = len(own) + 1
        return places

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Distribution":
        edges = even_edges(ordered := np.sort(values))
        ends = [0, *ordered.searchsorted([*map(cut_at, edges), np.nan]).tolist(), len(values)]
        return cls(edges, None, np.array([stop - start for start, stop in pairwise(ends)]))

    @classmethod
    def of_levels(cls, keys: list[str], rows: np.ndarray, is_named: Any = True) -> "Distribution":
        """The distribution over the commonest levels. Only one that `is_named` may be kept."""
        usable = rows * ((rows >= FEWEST_STORED_ROWS) & is_named)
        least = np.sort(usable)[-_MOST_LEVELS:].min(initial=np.iinfo(int).max)
        common = (usable >= max(least, 1)).nonzero()[0]
        commonest = common[np.argsort(-usable[common], kind="stable")[:_MOST_LEVELS]].tolist()
        kept = [k for k in commonest if keys[k] != MISSING]
        places = np.full(len(keys), len(kept))
        places[kept] = np.arange(len(kept))
        if MISSING in keys:
            places[keys.index(MISSING)] = len(kept) + 1
        counts = np.bincount(places, rows, len(kept) + 2).astype(int)
        return cls(None, [keys[k] for k in kept], counts)


Distributions = dict[str, Distribution]  # by column, or by the name of a grouping


def distributions_of(
    profile: TableProfile, encoding: Encoding, groupings: Sequence[TableGrouping]
) -> Distributions:
    """The distribution of each grouping, number and category. Dates always move on, so they have none.

    Only `evaluate` and a saved file need them, so unless the columns are many they are `deferred`.
    """
    size = profile.sample.n_rows
    columns: dict[str, np.ndarray | LevelTally] = {}
    some: Any = np.arange(min(size, _MOST_ROWS))
    if size > _MOST_ROWS:  # one row from each run, which reads memory in order
        some = ((some + np.random.default_rng(0).random(_MOST_ROWS)) * size / _MOST_ROWS).astype(
            int
        )
    for (column, part, values), tally in zip(profile.variables, profile.tallies, strict=True):
        if part == "number" and column in encoding.kinds and isinstance(values, np.ndarray):
            columns[column] = values[some]
        elif part == "category" and column in encoding.kinds and isinstance(tally, LevelTally):
            columns[column] = tally
    find = partial(_distributions, profile.n_rows, list(groupings), columns, encoding)
    return deferred(find) if len(columns) * len(some) <= _MOST_HELD else find()


def _distributions(
    n_rows: int, groupings: list[TableGrouping], columns: dict[str, Any], encoding: Encoding
) -> Distributions:
    found = {}
    for each in (each for each in groupings if each.columns):
        rows = np.append(each.rows, max(n_rows - each.rows.sum(), 0))  # of unlisted levels
        is_named = np.arange(len(rows)) < len(each.keys)
        found[each.name] = Distribution.of_levels([*each.keys, "\0"], rows, is_named)
    for column, own in columns.items():
        if isinstance(own, LevelTally):
            named = [
                key for each in encoding.categories if each.column == column for key in each.keys
            ]
            is_named = own.levels["key"].is_in(named).to_numpy()
            found[column] = Distribution.of_levels(own.keys, own.counts, is_named)
        else:
            found[column] = Distribution.of_numbers(own)
    return found
