"""Which columns of a design play which part in a mixed model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinlearn._base.validation import is_sparse

INTERCEPT = -1  # stands for a column of ones, wherever columns are listed
ALL_ROWS = -1  # stands for the grouping that has one level, which a formula writes as 1
MOST_VISITS = 30  # of an unstructured covariance
_FEW_COLUMNS = 16
_ONE_EQUATION = 2**30  # the stride of a model that has no other, which is past any column


def unstacked(columns: Any, stride: int) -> tuple[Any, Any]:
    """Each column's equation, and its own number there. `equations.py` explains the numbering."""
    equations, places = divmod(columns + 1, stride)
    return equations, places - 1


@dataclass(frozen=True)
class GroupTerm:
    """Each level of `design.groupings[grouping]` has an effect on each of these columns.

    The effects have a full covariance if they are `correlated`, and otherwise a variance each.
    """

    grouping: int
    columns: tuple[int, ...] = (INTERCEPT,)
    correlated: bool = True


@dataclass(frozen=True)
class TiedTerm(GroupTerm):
    """Independent effects with one variance, on indicators of the category `name` in one shrunk block."""

    correlated: bool = False
    name: str = ""


@dataclass(frozen=True)
class TimeTerm:
    """Each level of a grouping has a state that moves in time, which is the feature `column`.

    `kind` is "ar1", for an autoregression, or "rw", for a random walk. A date is in days.
    """

    kind: str
    grouping: int
    column: int
    is_date: bool = False


@dataclass(frozen=True)
class ResidualTerm:
    """The noise is correlated within each series, which is a level of a grouping of the columns `ids`.

    `kind` is "ar1", "us" for unstructured, or "cs" for compound symmetry. The table's column `visit`
    is one of the features if it holds numbers or dates. If it has `labels`, the `columns` are the
    indicators of all but the first. Compound symmetry needs no feature.
    """

    kind: str
    grouping: int
    ids: tuple[str, ...]
    visit: str
    columns: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    is_date: bool = False

    def __str__(self) -> str:
        return f"{self.kind}({self.visit} | {':'.join(self.ids) or 1})"

    def times(self, design: Any) -> np.ndarray:
        """Each row's time, or its visit's position among the `labels`."""
        columns = take_columns(design.features, np.array(self.columns, np.intp))
        return columns @ np.arange(1.0, len(self.columns) + 1)

    def too_many(self, n_visits: int) -> str:
        return (
            f"{self} has {n_visits:,} visits, and takes up to {MOST_VISITS}: give the planned visit "
            "and not the actual time, or use cs() or ar1()."
        )

    def visit_name(self, time: float) -> str:
        if self.is_date:
            moment = str(np.datetime64(round(time * 86_400), "s")).removesuffix("T00:00:00")
            return f"{self.visit}[{moment}]"
        return f"{self.visit}[{self.labels[int(time)] if self.labels else f'{time:.12g}'}]"


@dataclass(frozen=True)
class Terms:
    """`fixed` columns have unshrunk coefficients. Each block of `shrunk` ones shares a variance.

    A shrunk block's columns are used in the units that they come in. `n_levels`, if given, has each
    grouping's number of levels, which is otherwise its largest code plus one. The names are for
    messages and tables. `written_as` is the user's formula, whose noise and offsets the solver
    checks. It is not saved, since a saved model has passed those checks.
    """

    fixed: tuple[int, ...] = (INTERCEPT,)
    shrunk: tuple[tuple[int, ...], ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    n_levels: tuple[int, ...] = ()
    feature_names: tuple[str, ...] = ()
    grouping_names: tuple[str, ...] = ()
    shrunk_names: tuple[str, ...] = ()
    in_time: tuple[TimeTerm, ...] = ()
    residual: ResidualTerm | None = None
    written_as: str = field(default="", compare=False)

    stride = _ONE_EQUATION

    def basis(self, columns: np.ndarray, origin: np.ndarray, mixing: np.ndarray) -> "Basis":
        return Basis(columns, origin, mixing)

    def time_intercept(self, place: int) -> int:
        """The intercept of the equation that this one of `in_time` is in."""
        return INTERCEPT

    def feature_name(self, column: int) -> str:
        if column == INTERCEPT:
            return "Intercept"
        return self.feature_names[column] if self.feature_names else f"x{column}"

    def time_name(self, term: TimeTerm) -> str:
        return (
            f"{term.kind}({self.feature_name(term.column)} | {self.grouping_name(term.grouping)})"
        )

    def grouping_name(self, grouping: int) -> str:
        if grouping == ALL_ROWS:
            return "1"
        return self.grouping_names[grouping] if self.grouping_names else f"grouping {grouping}"

    def shrunk_name(self, block: int) -> str:
        return self.shrunk_names[block] if self.shrunk_names else f"block {block}"


def take_columns(features: Any, columns: np.ndarray) -> np.ndarray:
    """A new dense array of these columns, which may include INTERCEPT."""
    real = columns != INTERCEPT
    if not real.any():
        return np.ones((features.shape[0], len(columns)))
    wanted = np.where(real, columns, columns[real][0])
    if is_sparse(features):
        taken = features[:, wanted].toarray()
    else:  # `take` is the faster, but would first copy an array that is not in row order
        taken = features.take(wanted, 1) if features.flags.c_contiguous else features[:, wanted]
    taken = np.ascontiguousarray(taken, np.float64)
    taken[:, ~real] = 1.0
    return taken


@dataclass(frozen=True)
class Basis:
    """Columns as a solver sees them: (columns − origin) @ mixing, which is a vector if diagonal."""

    columns: np.ndarray
    origin: np.ndarray
    mixing: np.ndarray

    stride = _ONE_EQUATION

    def of(self, features: Any) -> np.ndarray:
        is_by_column = not is_sparse(features) and features.strides[0] == features.itemsize
        if is_by_column and 1 < len(self.columns) <= _FEW_COLUMNS:  # NumPy is slow over short rows
            taken = np.empty((len(self.columns), len(features)))
            for out, column, centre in zip(taken, self.columns, self.origin, strict=True):
                np.subtract(1.0 if column == INTERCEPT else features[:, column], centre, out=out)
            return taken.T @ (self.mixing if self.mixing.ndim == 2 else np.diag(self.mixing))
        taken = take_columns(features, self.columns)
        if (self.columns != INTERCEPT).any() or (self.mixing != 1).any():
            taken -= self.origin
            if self.mixing.ndim == 2:
                return taken @ self.mixing
            taken *= self.mixing
        return taken

    @property
    def distinct(self) -> np.ndarray:
        """The columns without repeats. One is repeated if it varies by a grouping in two terms."""
        return np.array(list(dict.fromkeys(self.columns.tolist())), self.columns.dtype)

    def to_user(self) -> np.ndarray:
        """The matrix that turns coefficients in this basis into those of the `distinct` columns."""
        mixing, distinct = (
            self.mixing if self.mixing.ndim == 2 else np.diag(self.mixing),
            self.distinct,
        )
        summed = (
            mixing if len(distinct) == len(mixing) else (distinct[:, None] == self.columns) @ mixing
        )
        intercepts = self.columns - unstacked(self.columns, self.stride)[1] + INTERCEPT
        return summed - (distinct[:, None] == intercepts) * (self.origin @ mixing)


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One number for each pair of codes."""
    return (first.astype(np.int64) << 32) + second


def find_keys(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's position among the sorted `known` ones, or -1."""
    if not len(known):
        return np.full(len(keys), -1)
    if len(known) < 512:
        places = np.searchsorted(known, keys)
    else:  # searching in order keeps the cache warm, which more than pays for the sort
        order, places = np.argsort(keys), np.empty(len(keys), np.intp)
        places[order] = np.searchsorted(known, keys[order])
    return np.where(known.take(places, mode="clip") == keys, places, -1)
