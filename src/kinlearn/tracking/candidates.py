"""The changes that a refresh may make, as the columns of one large regression on the new rows."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy

from kinlearn.terms.coefficients import SHARED, Coefficients
from kinlearn.terms.design import Design
from kinlearn.terms.reported import with_base_changes
from kinlearn.tracking.deployed import Deployed, Limits

_FURTHEST = 4.0  # on a log scale. A group with no events would otherwise run off to infinity
_ROUNDING = 1e-9
_BLOCK = 2**16  # numbers that stay in the processor's cache


class Chosen(NamedTuple):
    """Candidates by their numbers, in order, and their sizes on the family's scale."""

    keys: np.ndarray = np.arange(0)
    sizes: np.ndarray = np.zeros(0)


def usual_pivot(old: Deployed, rows: Design) -> np.ndarray:
    """For each feature, the value at which a change of its slope moves no score.

    That is zero, so that the intercept stays as it is, unless the column lies far from zero.
    """
    raw = rows.features - old.origin
    means, squares = raw.mean(axis=0), np.einsum("ij,ij->j", raw, raw) / len(raw)
    is_flag = (np.abs(raw - 0.5) < 0.5 + _ROUNDING).all(axis=0)
    return means * ((2 * means**2 > squares) & ~is_flag)


class Candidates:
    """A candidate is a column's coefficient within a scope: all rows, or one level of a grouping.

    They are numbered through `shape`, which is (scopes, equations, columns). The first scope is all
    rows. The columns of `X` are the features less their `pivot`, then an indicator of each category's
    base level, and last the intercept.
    """

    def __init__(self, old: Deployed, rows: Design, pivot: np.ndarray) -> None:
        self.old, self.rows, self.pivot, (n_rows, d) = old, rows, pivot, rows.shape
        levels = old.coefficients.n_levels if old.has_groups else []
        self.firsts = np.cumsum([0, 1, *levels])  # of each grouping's scopes
        self.X = self.encoded(rows.features)
        self.shape = (int(self.firsts[-1]), len(old.coefficients.shared), self.X.shape[1])
        self.codes = [np.zeros(n_rows, np.intp), *rows.groupings[: len(levels)]]
        self.scopes = np.add(self.codes, self.firsts[:-1, None])  # (groupings, rows)
        entries = np.ones(self.scopes.size), self.scopes.T.ravel()
        starts = len(self.codes) * np.arange(n_rows + 1)
        self.members = scipy.sparse.csc_array((*entries, starts), (self.shape[0], n_rows)).tocsr()
        self.n_rows = np.diff(self.members.indptr)
        self._kept: dict[str, tuple[np.ndarray, Any]] = {}
        self.bases = slice(d, -1)
        self.groupings = np.repeat(
            np.arange(len(levels) + 1), np.diff(self.firsts)
        )  # of each scope

    def limited(self, limits: Limits) -> "Candidates":
        found = copy(self)
        found.old = self.old._replace(limits=limits)
        return found

    def encoded(self, features: np.ndarray) -> np.ndarray:
        d, zero = features.shape[1], self.old.origin + self.pivot
        X = np.ones((len(features), d + len(self.old.categories) + 1))
        np.subtract(features, zero, out=X[:, :d])
        for k, levels in enumerate(self.old.categories):
            X[:, d + k] -= X[:, levels].sum(axis=1)
        noise = _ROUNDING * np.append(np.abs(zero), np.ones(X.shape[1] - d))
        X[np.abs(X) < noise] = 0.0
        return X

    @cached_property
    def squares(self) -> np.ndarray:
        return self.X**2

    @cached_property
    def variances(self) -> np.ndarray:
        """Of the features in these rows."""
        return self.X[:, : len(self.pivot)].var(axis=0)

    @cached_property
    def is_flag(self) -> np.ndarray:
        features = self.X[:, : len(self.pivot)]
        return ((features == 0) | (np.abs(features - 1) < _ROUNDING)).all(axis=0)

    def recalled(self, name: str, weights: np.ndarray, compute: Callable[[], Any]) -> Any:
        """The last answer of that name, if it was for these weights. Gaussian rows' never change."""
        if name not in self._kept or not np.array_equal(self._kept[name][0], weights):
            self._kept[name] = weights, compute()
        return self._kept[name][1]

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's weighted sum, and that of its square."""
        return self.recalled(
            "moments", weights, lambda: (self.sums(weights), self.sums(weights, self.squares))
        )

    def products(self, weights: np.ndarray) -> np.ndarray:
        """(equations, columns, columns): the weighted products of the shared candidates."""
        X = self.X
        return self.recalled(
            "products", weights, lambda: np.array([X.T @ (X * own[:, None]) for own in weights.T])
        )

    def overlaps(self, weights: np.ndarray) -> Any:
        """The sparse matrix of the rows' weight that each two scopes have in common."""

        def compute() -> Any:
            own = np.bincount(self.scopes.ravel(), np.tile(weights, len(self.codes)), self.shape[0])
            found = scipy.sparse.diags_array(own).tocsr()
            for first, second in combinations(self.scopes, 2):
                across = scipy.sparse.csr_array((weights, (second, first)), found.shape)
                found = found + across + across.T
            return found

        return self.recalled("overlaps", weights, compute)

    @cached_property
    def common_rows(self) -> Any:
        return self.overlaps(np.ones(len(self.X)))

    @property
    def spans(self) -> list[slice]:
        """The scopes of all rows, and then those of each grouping."""
        return [slice(a, b) for a, b in zip(self.firsts, self.firsts[1:], strict=False)]

    @property
    def names(self) -> np.ndarray:
        """A number for each column, which it keeps when the model gains features."""
        bases = [-2 - levels[0] for levels in self.old.categories]
        return np.array([*range(len(self.pivot)), *bases, -1])

    def places(self, names: np.ndarray) -> np.ndarray:
        """The columns that have these `names`."""
        order = np.argsort(self.names)
        return order[np.searchsorted(self.names, names, sorter=order)]

    @cached_property
    def is_open(self) -> np.ndarray:
        """Whether each may be chosen at all.

        A base level changes only for all rows. Rows of just one level say nothing of the others, so
        they change nothing that all rows share.
        """
        is_open = np.ones(self.shape, bool)
        is_open[1:, :, self.bases] = False
        for counts in (self.n_rows[span] for span in self.spans[1:2]):
            is_open[0] &= len(counts) == 1 or np.count_nonzero(counts) > 1
        return is_open

    @cached_property
    def units(self) -> np.ndarray:
        """The size of each column's values, where they are not zero. An empty column's is 1."""
        squares = self.squares.sum(axis=0) / np.maximum(np.count_nonzero(self.X, axis=0), 1)
        return np.sqrt(np.where(squares > 0, squares, 1.0))

    @property
    def reach(self) -> np.ndarray:
        """The most that each column's coefficient may change by, whatever the reviewer allows."""
        return (np.inf if self.old.family.is_quadratic else _FURTHEST) / self.units

    def sums(self, values: np.ndarray, X: np.ndarray | None = None) -> np.ndarray:
        """Each candidate's product with `values`, which are (rows, equations)."""
        X, starts = self.X if X is None else X, np.arange(len(self.X) + 1)
        found = np.empty((self.shape[0], values.shape[1], X.shape[1]))
        found[0] = values.T @ X
        for span, codes in zip(self.spans[1:], self.codes[1:], strict=True):
            for k, own in enumerate(values.T):
                found[span, k] = (
                    scipy.sparse.csc_array((own, codes, starts), (len(found[span]), len(X))) @ X
                )
        return found

    def columns(self, keys: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
        """Shared candidates' values as (candidates, rows), the others' as sparse, and the equations."""
        scopes, equations, features = np.unravel_index(keys, self.shape)
        local = self.members[scopes[scopes > 0]]
        local.data = self.X[local.indices, np.repeat(features[scopes > 0], np.diff(local.indptr))]
        local.eliminate_zeros()
        return self.X.take(features[scopes == 0], axis=1).T, local, equations

    def values(self, chosen: Chosen) -> np.ndarray:
        values = np.zeros(self.shape)
        values.flat[chosen.keys] = chosen.sizes
        return values

    def scores(self, values: np.ndarray) -> np.ndarray:
        """(rows, equations): what changes of these sizes add."""
        scores = self.X @ values[0].T
        for span, codes in zip(self.spans[1:], self.codes[1:], strict=True):
            own = values[span]
            changed, step = np.flatnonzero(own.any(axis=(1, 2))), _BLOCK // own[0].size + 1
            blocks: list[Any] = [slice(k, k + step) for k in range(0, len(codes), step)]
            if 4 * len(changed) < len(own):
                rows = self.members[span.start + changed].indices
                blocks = [rows[each] for each in blocks if each.start < len(rows)]
            for each in blocks:
                scores[each] += np.einsum("ikc,ic->ik", own.take(codes[each], axis=0), self.X[each])
        return scores

    def coefficients(self, values: np.ndarray) -> Coefficients:
        """The same changes, to be added to the model's coefficients."""
        d = len(self.pivot)
        found = np.delete(values, self.bases, axis=2) / self.old.slope
        for k, levels in enumerate(self.old.categories):
            found[..., levels] -= (base := values[..., d + k] / self.old.slope)[..., None]
            found[..., -1] += base
        found[..., -1] -= found[..., :-1] @ (self.old.origin + self.pivot)
        shared, *groups = np.split(found, self.firsts[1:-1])
        return Coefficients.of(shared[0], groups or [self.old.coefficients.zeros().dense(0)])

    def listed(self, change: Coefficients) -> np.ndarray:
        """The numbers that a reviewer is shown, so an intercept is where the columns are zero."""
        parts = [change.dense(g) for g in range(SHARED, len(self.firsts) - 2)]
        own, origin = self.old.slope * np.concatenate(parts), self.old.origin
        noise = _ROUNDING * (np.abs(own[..., -1]) + np.abs(own[..., :-1]) @ np.abs(origin))
        own[..., -1] += own[..., :-1] @ origin
        own[..., -1] *= np.abs(own[..., -1]) > noise
        found = np.insert(own, [-1] * len(self.old.categories), 0.0, axis=2)
        found[0] = with_base_changes(own[0], self.old.categories)
        return found

    def about_pivot(self, listed: np.ndarray) -> np.ndarray:
        """From `listed` to the sizes of candidates. An intercept that only follows a slope has none."""
        values = listed.copy()
        values[..., -1] += listed[..., : len(self.pivot)] @ self.pivot
        values[..., -1] *= np.abs(values[..., -1]) > _ROUNDING * np.abs(listed[..., -1])
        return values

    def count(self, change: Coefficients) -> int:
        return int(np.count_nonzero(self.listed(change)))
