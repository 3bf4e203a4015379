"""How variables become features. A recipe is learned from training rows and saved with the model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kinlearn._base.memory import require_memory
from kinlearn.tabular.table import Table
from kinlearn.tabular.text import MISSING, Levels
from kinlearn.tabular.variables import Kind, Variable, read_variables

MAX_LEVELS = 100
# A cycle is told apart from the trend only once the dates span it twice.
_SHORTEST_SPAN = {"hour": 2, "weekday": 14, "month": 730}


@dataclass
class NumberEncoding:
    """A number, or a date as days since `origin`. Gaps get `fill` and, if training had any, a flag."""

    column: str
    part: str
    fill: float
    origin: float
    flags_missing: bool

    @classmethod
    def learn(cls, variable: Variable, values: np.ndarray) -> Self | None:
        known = values[~np.isnan(values)]
        has_gaps = len(known) < len(values)
        if not len(known) or (known.min() == known.max() and not has_gaps):
            return None
        origin = float(np.floor(known.min())) if variable.part == "days" else 0.0
        return cls(variable.column, variable.part, float(np.median(known)), origin, has_gaps)

    def names(self) -> list[str]:
        since = (
            f" (days since {np.datetime64(int(self.origin), 'D')})" if self.part == "days" else ""
        )
        return [self.column + since] + [f"{self.column} is missing"] * self.flags_missing

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        gaps = np.isnan(values)
        out[:, 0] = np.where(gaps, self.fill, values) - self.origin
        out[:, 1:] = gaps[:, None]


@dataclass
class CategoryEncoding:
    """An indicator per level, with `rare` levels sharing one. Two levels need only the second's.

    A level that training never saw is given the average of each indicator.
    """

    column: str
    part: str
    keys: list[str]
    labels: list[str]
    rare: list[str]

    @classmethod
    def learn(cls, variable: Variable, levels: Levels) -> Self | None:
        counts = np.bincount(levels.codes, minlength=len(levels.keys))
        common = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
        common = common[counts[common] > 1]
        # Mostly distinct values are ids or free text.
        if np.count_nonzero(counts) < 2 or counts[common].sum() < 0.1 * len(levels.codes):
            return None
        rare = np.setdiff1d(np.flatnonzero(counts), common)
        keys, labels = [levels.keys[k] for k in common], [levels.names[k] for k in common]
        return cls(variable.column, variable.part, keys, labels, [levels.keys[k] for k in rare])

    def _skipped(self) -> int:
        return int(len(self.keys) + bool(self.rare) == 2)

    def names(self) -> list[str]:
        title = self.column if self.part == "category" else f"{self.column} {self.part}"
        labels = self.labels + ["(rare)"] * bool(self.rare)
        return [f"{title} = {label}" for label in labels[self._skipped() :]]

    def places(self, levels: Levels) -> np.ndarray:
        """The indicator of each of the `levels`, or -1 for a new one."""
        known = dict.fromkeys(self.rare, len(self.keys)) | {
            key: k for k, key in enumerate(self.keys)
        }
        return np.array([known.get(key, -1) for key in levels.keys])

    def write(self, levels: Levels, out: np.ndarray) -> None:
        places = self.places(levels)[levels.codes]
        out[:] = places[:, None] == np.arange(out.shape[1]) + self._skipped()
        out[places < 0] = np.nan


class AddedLevels(CategoryEncoding):
    """Indicators for levels that arrived after training. They start at zero, uncentred, and the
    older indicators go on treating such a level as average, so adding them changes no prediction."""

    def _skipped(self) -> int:
        return 0


@dataclass
class Recipe:
    """Features are centred. Numbers are also scaled by their `spread`; indicators are not."""

    encodings: list[NumberEncoding | CategoryEncoding]
    centre: np.ndarray
    spread: np.ndarray
    scale: np.ndarray

    @classmethod
    def learn(cls, variables: list[Variable], rows: np.ndarray) -> "Recipe":
        encodings: list[NumberEncoding | CategoryEncoding] = []
        centre, spread, is_number, span = [], [], [], 0.0
        for variable in variables:
            values = _take(variable, rows)
            encoding: NumberEncoding | CategoryEncoding | None = None
            if isinstance(values, np.ndarray):
                encoding = NumberEncoding.learn(variable, values)
                span = float(np.nanmax(values) - np.nanmin(values)) if encoding else 0.0
            elif variable.part == "category" or span >= _SHORTEST_SPAN[variable.part]:
                encoding = CategoryEncoding.learn(variable, values)
            if encoding is not None:
                block = np.empty((len(rows), len(encoding.names())), order="F")
                encoding.write(values, block)  # type: ignore[arg-type]
                encodings.append(encoding)
                centre += block.mean(axis=0).tolist()
                spread += np.where(np.ptp(block, axis=0) > 0, block.std(axis=0), 0.0).tolist()
                is_number += [isinstance(encoding, NumberEncoding)] + [False] * (block.shape[1] - 1)
        scale = np.where(np.array(is_number, bool) & (np.array(spread) > 0), spread, 1.0)
        return cls(encodings, np.array(centre), np.array(spread), scale)

    def extended(self, variables: list[Variable], rows: np.ndarray) -> "Recipe":
        """This recipe, followed by features for the new categories and unused columns of `rows`."""
        used, known = self.kinds(), self._known_levels()
        more = Recipe.learn(
            [variable for variable in variables if variable.column not in used], rows
        )
        added: list[NumberEncoding | CategoryEncoding] = []
        shares: list[float] = []
        for variable in variables:
            if (
                variable.part == "category"
                and variable.column in used
                and isinstance(levels := variable.values, Levels)
            ):
                counts = np.bincount(levels.codes[rows], minlength=len(levels.keys))
                new = [
                    k
                    for k in np.argsort(-counts, kind="stable")
                    if counts[k] > 1 and levels.keys[k] not in known[variable.column]
                ][:MAX_LEVELS]
                if new:
                    keys, labels = [levels.keys[k] for k in new], [levels.names[k] for k in new]
                    added.append(AddedLevels(variable.column, variable.part, keys, labels, []))
                    shares += (counts[new] / len(rows)).tolist()
        share = np.array(shares)
        return Recipe(
            self.encodings + added + more.encodings,
            np.concatenate([self.centre, 0 * share, more.centre]),
            np.concatenate([self.spread, np.sqrt(share * (1 - share)), more.spread]),
            np.concatenate([self.scale, np.ones(len(share)), more.scale]),
        )

    def _known_levels(self) -> dict[str, set[str]]:
        known: dict[str, set[str]] = {}
        for encoding in self.encodings:
            if isinstance(encoding, CategoryEncoding) and encoding.part == "category":
                known.setdefault(encoding.column, set()).update(encoding.keys, encoding.rare)
        return known

    def names(self) -> list[str]:
        return [name for encoding in self.encodings for name in encoding.names()]

    def kinds(self) -> dict[str, Kind]:
        """The columns in use."""
        plain: dict[str, Kind] = {"number": "number", "category": "category"}
        return {encoding.column: plain.get(encoding.part, "date") for encoding in self.encodings}

    def read(self, table: Table, keep_case: bool) -> list[Variable]:
        """Read a new table's columns as the kinds that they were in training."""
        kinds = self.kinds().items()
        return [v for name, kind in kinds for v in read_variables(table, name, kind, keep_case)]

    def design(self, variables: list[Variable], rows: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """The estimators' X for `rows`: the task, then the features (a zero, if there are none)."""
        width = 1 + max(len(self.centre), 1)
        what = f"A table of {len(rows):,} rows and {width - 1:,} features"
        require_memory(1.0 * len(rows) * width, what, "leave columns out with --drop")
        X, start = np.zeros((len(rows), width)), 0
        X[:, 0] = tasks[rows]
        by_name = {variable[:2]: variable for variable in variables}
        for encoding in self.encodings:
            span = slice(start, start := start + len(encoding.names()))
            block = np.empty((len(rows), span.stop - span.start), order="F")
            encoding.write(_take(by_name[encoding.column, encoding.part], rows), block)  # type: ignore[arg-type]
            X[:, 1:][:, span] = np.nan_to_num((block - self.centre[span]) / self.scale[span])
        return X

    def surprises(self, variables: list[Variable]) -> list[str]:
        """What new rows hold that training did not."""
        by_name, found = {variable[:2]: variable.values for variable in variables}, []
        for encoding in self.encodings:
            values = by_name[encoding.column, encoding.part]
            gaps = int(np.isnan(values).sum()) if isinstance(values, np.ndarray) else 0
            if gaps and isinstance(encoding, NumberEncoding) and not encoding.flags_missing:
                found.append(
                    f"{encoding.column!r} is missing in {gaps:,} row(s), which get its median."
                )
        for column, known in self._known_levels().items():
            if isinstance(levels := by_name[column, "category"], Levels):
                new = levels.codes[
                    np.array([key not in known for key in levels.keys])[levels.codes]
                ]
                if len(new):
                    found.append(
                        f"{column!r} has a value that training did not in {len(new):,} row(s), "
                        f"such as {levels.names[new[0]]!r}; they count as an average one."
                    )
        return found

    def describe(self, variables: list[Variable]) -> list[str]:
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
        unused = dict.fromkeys(v.column for v in variables if v.column not in used)
        groups["Left out, as constant, empty or different in nearly every row"] = list(unused)
        return [f"{title}: {_some(names)}." for title, names in groups.items() if names]


def _take(variable: Variable, rows: np.ndarray) -> np.ndarray | Levels:
    values = variable.values
    return values._replace(codes=values.codes[rows]) if isinstance(values, Levels) else values[rows]


def _some(names: list[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (
        f" and {len(names) - most:,} more" if len(names) > most else ""
    )
