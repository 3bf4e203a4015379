"""How variables become features. A recipe is learned from training rows and saved with the model."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, compress, pairwise
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.memory import require_memory
from kinlearn._base.notices import Notice
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.matching import positions
from kinlearn.tables.table import Table, listing
from kinlearn.tables.tallies import LevelTally, NumberTally, Tally, count, tallies_of
from kinlearn.tables.text import MISSING, Levels
from kinlearn.tables.variables import Variable, variables_of
from kinlearn.terms.encodings import MAX_LEVELS, AddedLevels, CategoryEncoding, NumberEncoding
from kinlearn.terms.rare import RareValues
from kinlearn.terms.terms import GroupTerm, Terms

_MOST_BLOCKS, _FEWEST_IN_BLOCK = 12, 10  # fewer levels say little about their variance
# A cycle is told apart from the trend only once the dates span it twice.
_SHORTEST_SPAN = {"hour": 2, "weekday": 14, "month": 730}


@dataclass
class Recipe:
    """Features are centred. Numbers are also scaled by their `spread`; indicators are not."""

    encodings: list[NumberEncoding | CategoryEncoding]
    centre: np.ndarray
    spread: np.ndarray
    scale: np.ndarray

    _new_level = "they count as an average one"
    _rare_level = "they count as a rare one"

    @classmethod
    def learn(cls, variables: list[Variable], rows: np.ndarray) -> "Recipe":
        return cls.from_tallies(tallies_of(variables, rows))

    @classmethod
    def from_tallies(cls, tallies: list[Tally]) -> "Recipe":
        encodings: list[NumberEncoding | CategoryEncoding] = []
        centre, spread, is_number, span = [], [], [], 0.0
        for tally in tallies:
            encoding: Any = None
            if isinstance(tally, NumberTally):
                encoding = NumberEncoding.learn(tally)
                span = tally.high - tally.low if encoding else 0.0
            elif tally.part == "category" or span >= _SHORTEST_SPAN[tally.part]:
                encoding = CategoryEncoding.learn(tally)
            if encoding is not None:
                means, spreads = encoding.moments(tally)
                encodings.append(encoding)
                centre += means
                spread += spreads
                is_number += [isinstance(tally, NumberTally)] + [False] * (len(means) - 1)
        scale = np.where(np.array(is_number, bool) & (np.array(spread) > 0), spread, 1.0)
        return cls(encodings, np.array(centre), np.array(spread), scale)

    def without(self, parts: Collection[tuple[str, str]]) -> "Recipe":
        """This recipe, less the features of these (column, part) pairs."""
        is_kept = [(each.column, each.part) not in parts for each in self.encodings]
        if all(is_kept):
            return self
        features = np.repeat(is_kept, [len(names) for names in self._names])
        encodings = list(compress(self.encodings, is_kept))
        return Recipe(encodings, self.centre[features], self.spread[features], self.scale[features])

    def extended(self, variables: list[Variable], rows: np.ndarray) -> "Recipe":
        used = self.kinds()
        open_ended = [v for v in variables if v.column not in used or v.part == "category"]
        return self.extended_by(tallies_of(open_ended, rows))

    def extended_by(self, tallies: list[Tally]) -> "Recipe":
        """This recipe, followed by features for new categories and for columns that it did not use.

        A number that had to be held in these rows is held from now on.
        """
        used = self.kinds()
        more = Recipe.from_tallies([tally for tally in tallies if tally.column not in used])
        added: list[NumberEncoding | CategoryEncoding] = []
        shares: list[float] = []
        for tally in tallies:
            if tally.part == "category" and tally.column in used and isinstance(tally, LevelTally):
                new = self._new_levels(tally).filter(pl.col("count") > 1)
                keys, labels, counts = (column.to_list() for column in new.head(MAX_LEVELS))
                if keys:
                    added.append(AddedLevels(tally.column, tally.part, keys, labels, []))
                    shares += [rows / tally.n_rows for rows in counts]
        limits = {t[:2]: t.limits for t in tallies if isinstance(t, NumberTally) and t.limits}
        own = [
            replace(each, limits=each.limits or limits.get((each.column, each.part)))
            if isinstance(each, NumberEncoding)
            else each
            for each in self.encodings
        ]
        share = np.array(shares)
        return Recipe(
            own + added + more.encodings,
            np.concatenate([self.centre, 0 * share, more.centre]),
            np.concatenate([self.spread, np.sqrt(share * (1 - share)), more.spread]),
            np.concatenate([self.scale, np.ones(len(share)), more.scale]),
        )

    def _known_levels(self) -> dict[str, list[str]]:
        known: dict[str, list[str]] = {}
        for encoding in self.encodings:
            if isinstance(encoding, CategoryEncoding) and encoding.part == "category":
                known.setdefault(encoding.column, []).extend(encoding.keys + encoding.rare_keys)
        return known

    def rare_values(self) -> dict[str, RareValues]:
        """By column, where a value that the recipe does not know may have been in training."""
        categories = (each for each in self.encodings if isinstance(each, CategoryEncoding))
        return {each.column: each.rare for each in categories if isinstance(each.rare, RareValues)}

    def _new_levels(self, tally: LevelTally) -> pl.DataFrame:
        """Those that training lacked, or had far more seldom. The commonest comes first."""
        is_new = (positions(self._known_levels()[tally.column], tally.keys) < 0) & (
            tally.counts > 0
        )
        if rare := self.rare_values().get(tally.column):
            is_new &= rare.are_outgrown_by(tally.counts, tally.n_rows)
        return tally.levels.filter(is_new).sort("count", descending=True, maintain_order=True)

    @property
    def width(self) -> int:
        """With no features, there is one column of zeros."""
        return max(len(self.centre), 1)

    @property
    def fills_gaps(self) -> bool:
        return any(isinstance(e, NumberEncoding) and e.flags_missing for e in self.encodings)

    @cached_property
    def _names(self) -> list[list[str]]:
        return [encoding.names() for encoding in self.encodings]

    def names(self) -> list[str]:
        return list(chain.from_iterable(self._names))

    @cached_property
    def _spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(map(len, self._names), initial=0))]

    def spans(self) -> list[slice]:
        """Where each encoding's features are."""
        return self._spans

    def categories(self) -> tuple[tuple[int, int, bool], ...]:
        """Of each category that has an indicator for every level: their ends, and if it is a date's."""
        pairs = zip(self.encodings, self.spans(), strict=True)
        full = ((e, s) for e, s in pairs if type(e) is CategoryEncoding and s.stop - s.start > 2)
        return tuple((span.start, span.stop, each.part != "category") for each, span in full)

    def curved(self) -> list[int]:
        """The features that are part of a curve of the recipe's own."""
        return []

    @property
    def required(self) -> list[str]:
        """The columns without which a row has no features."""
        return []

    def sources(self) -> list[tuple[str, ...]]:
        """The columns that each feature comes from."""
        return [(encoding.column,) for encoding in self.encodings for _ in encoding.names()]

    def owners(self) -> list[str]:
        """The same as one name each, such as "a:b" for an interaction."""
        return [":".join(columns) for columns in self.sources()]

    @cached_property
    def _blocks(self) -> dict[str, list[int]]:
        """A large category's indicators share a variance, and so do all the other features."""
        blocks: dict[str, list[int]] = {}
        for encoding, span in zip(self.encodings, self.spans(), strict=True):
            own = range(span.start, span.stop)
            has_own = len(own) >= _FEWEST_IN_BLOCK and len(blocks) < _MOST_BLOCKS
            title = f"{encoding.column} {encoding.part}".removesuffix(" category")
            blocks.setdefault(title if has_own else "features", []).extend(own)
        return blocks

    def terms(self, groupings: dict[str, int]) -> Terms:
        """For a mixed model with these numbers of levels: shrunk features, and an intercept per level."""
        return Terms(
            shrunk=tuple(map(tuple, self._blocks.values())),
            groups=tuple(GroupTerm(k, correlated=False) for k in range(len(groupings))),
            n_levels=tuple(groupings.values()),
            feature_names=tuple(self.names()),
            grouping_names=tuple(groupings),
            shrunk_names=tuple(self._blocks),
        )

    def kinds(self) -> Kinds:
        """The columns in use."""
        plain: Kinds = {"number": "number", "category": "category"}
        return {encoding.column: plain.get(encoding.part, "date") for encoding in self.encodings}

    def read(self, table: Table, keep_case: bool) -> list[Variable]:
        """The variables in use, of a typed table."""
        return variables_of(table, self.kinds(), keep_case)

    def features_of(self, variables: list[Variable], rows: np.ndarray | int) -> np.ndarray:
        """Of the rows at these positions, or of all so many."""
        n_rows, width = rows if isinstance(rows, int) else len(rows), self.width
        what = f"A table of {n_rows:,} rows and {width:,} features"
        require_memory(2.0 * n_rows * width, what, "use fewer rows or columns")
        # Writing a feature at a time is quicker down columns, and the solvers want rows.
        X = np.zeros((n_rows, width), order="F")
        by_name = {variable[:2]: variable for variable in variables}
        for encoding, span in zip(self.encodings, self.spans(), strict=True):
            block, variable = X[:, span], by_name[encoding.column, encoding.part]
            values: Any = variable.values if isinstance(rows, int) else _take(variable, rows)
            encoding.write(values, block)
            if not isinstance(encoding, NumberEncoding):  # a new level is an average one
                block[np.isnan(block[:, 0])] = self.centre[span]
        X[:, : len(self.centre)] -= self.centre
        X[:, : len(self.scale)] /= self.scale
        return np.ascontiguousarray(X)

    def features(self, table: Table, keep_case: bool) -> np.ndarray:
        return self.features_of(self.read(table, keep_case), len(table.frame))

    def coefficients(self, planes: np.ndarray) -> np.ndarray:
        """Planes on the features, (..., features + 1), per unit of each column as the user wrote it."""
        slopes = planes[..., : len(self.scale)] / self.scale
        # Summed in one fixed order, so that equal planes give equal intercepts whatever was appended.
        shifts = np.cumsum(slopes * self.centre, axis=-1)[..., -1:].sum(axis=-1)
        return np.concatenate([slopes, (planes[..., -1] - shifts)[..., None]], axis=-1)

    def apply(self, variables: list[Variable], n_rows: int) -> tuple[np.ndarray, list[Notice]]:
        """New rows' features, and what they hold that training did not."""
        return self.features_of(variables, n_rows), self.surprises_in(list(map(count, variables)))

    def surprises_in(self, tallies: list[Tally]) -> list[Notice]:
        """What new rows hold that training did not."""
        by_name, found = {tally[:2]: tally for tally in tallies}, []
        for encoding in self.encodings:
            name, tally = encoding.column, by_name[encoding.column, encoding.part]
            gaps = tally.n_rows - tally.n_known if isinstance(tally, NumberTally) else 0
            if gaps and isinstance(encoding, NumberEncoding) and not encoding.flags_missing:
                found.append(
                    Notice(
                        ("gaps", name), f"{name!r} is missing in ", gaps, ", which get its median."
                    )
                )
        for name in self._known_levels():
            tally = by_name[name, "category"]
            if isinstance(tally, LevelTally) and len(new := self._new_levels(tally)):
                seldom = ", or only rarely," * (name in self.rare_values())
                before = f"{name!r} has a value that training did not{seldom} in "
                fate = self._rare_level if seldom else self._new_level
                after = f", such as {new['name'][0]!r}; {fate}."
                found.append(Notice(("levels", name), before, int(new["count"].sum()), after))
        return found

    def describe(self, columns: Iterable[str]) -> list[str]:
        """A sentence for each thing that was done to the training columns."""
        groups: dict[str, list[str]] = {}
        dates: dict[str, list[str]] = {}
        for encoding in self.encodings:
            name = encoding.column
            if encoding.part not in ("number", "category"):
                dates.setdefault(name, []).append(
                    "trend" if encoding.part == "days" else encoding.part
                )
            elif isinstance(encoding, CategoryEncoding):
                rare = f", {len(encoding.rare):,} rare ones merged" if encoding.rare else ""
                gaps = ", one for missing" if MISSING in encoding.keys else ""
                groups.setdefault("Categories", []).append(
                    f"{name} ({len(encoding.keys)} levels{gaps}{rare})"
                )
            else:
                groups.setdefault("Numbers, standardised", []).append(name)
            if isinstance(encoding, NumberEncoding) and encoding.flags_missing:
                groups.setdefault("Gaps filled with the median, and flagged", []).append(name)
        groups["Dates"] = [f"{name} ({', '.join(parts)})" for name, parts in dates.items()]
        used = self.kinds()
        unused = dict.fromkeys(name for name in columns if name not in used)
        groups["Left out, as constant, empty or different in nearly every row"] = list(unused)
        return [f"{title}: {listing(names, 20, str)}." for title, names in groups.items() if names]


def _take(variable: Variable, rows: np.ndarray) -> np.ndarray | Levels:
    values = variable.values
    return values._replace(codes=values.codes[rows]) if isinstance(values, Levels) else values[rows]
