"""What one pass over the rows finds: the moments of their columns, and their levels."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kinlearn._base.validation import check_squarable
from kinlearn.families.family import Family
from kinlearn.mixed._columns import SharedColumns
from kinlearn.mixed._offsets import OffsetSums
from kinlearn.mixed.checksum import Checksum
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, Basis, Terms, pair_keys, take_columns, unstacked


class TargetSummary(NamedTuple):
    """The means and the variance are weighted."""

    n_rows: float
    mean: float
    variance: float
    offset_mean: float

    def score(self, family: Family) -> float:
        """The score at which the family's mean is the target's mean."""
        with np.errstate(divide="ignore"):
            score = family.score_of(self.mean)
        if not np.isfinite(score):
            raise ValueError(
                f"The target is {self.mean:g} in every row, so there is nothing to fit."
            )
        return score


class Survey(NamedTuple):
    """Some rows' moments, of the used columns, the offset and the target; and their levels."""

    n_rows: int
    mean: np.ndarray
    scatter: np.ndarray
    sums: np.ndarray  # of the weights and their logs, then weighted: target, its square, offset
    levels: list[np.ndarray]  # for each grouping, its levels' numbers of rows and mean targets
    keys: list[np.ndarray]  # for each two groupings, the pairs of levels that share a row
    offset: OffsetSums | None

    def merge(self, other: "Survey") -> "Survey":
        n_rows, step = self.n_rows + other.n_rows, other.mean - self.mean
        apart = np.outer(step, step) * (self.n_rows * other.n_rows / n_rows)
        return Survey(
            n_rows,
            self.mean + step * (other.n_rows / n_rows),
            self.scatter + other.scatter + apart,
            self.sums + other.sums,
            [_pooled(*both) for both in zip(self.levels, other.levels, strict=True)],
            [distinct(np.concatenate(both)) for both in zip(self.keys, other.keys, strict=True)],
            self.offset and other.offset and self.offset.merge(other.offset),
        )

    def target(self) -> TargetSummary:
        weight, _, total, square, offset = self.sums.tolist()
        variance = max(square / weight - (total / weight) ** 2, 0.0)
        return TargetSummary(self.n_rows, total / weight, variance, offset / weight)

    def level_rows(self, terms: Terms) -> list[np.ndarray]:
        """For each grouping in use, the number of rows in each of its levels."""
        sizes = [terms.n_levels[g] if terms.n_levels else 0 for g in used_groupings(terms)]
        pairs = zip(self.levels, sizes, strict=True)
        return [
            np.concatenate([rows, np.zeros(max(size - len(rows), 0))]) for (rows, _), size in pairs
        ]


def _pooled(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    pooled, fewer = (one.copy(), other) if one.shape[1] > other.shape[1] else (other.copy(), one)
    counts, means = pooled[:, : fewer.shape[1]]
    counts += fewer[0]
    means += (fewer[1] - means) * fewer[0] / np.maximum(counts, 1)
    return pooled


def _by_level(codes: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each level's number of rows and mean target. A row with no level is left out."""
    if codes.min() < 0:
        codes, target = codes[codes >= 0], target[codes >= 0]
    counts, sums = (np.bincount(codes, each, 1) for each in (None, target))
    return np.array([counts, sums / np.maximum(counts, 1)])


def distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])]


def used_columns(terms: Terms) -> np.ndarray:
    lists = [terms.fixed, *terms.shrunk, *(term.columns for term in terms.groups)]
    own = {unstacked(column, terms.stride)[1] for each in lists for column in each}
    return np.array(sorted(own - {INTERCEPT}), np.intp)


def used_groupings(terms: Terms) -> list[int]:
    return list(dict.fromkeys(term.grouping for term in terms.groups))


def survey(terms: Terms, family: Family, design: Design) -> Survey:
    family.check(design.target)
    family.check_weights(design.target, design.weights)
    columns, n_rows = used_columns(terms), design.shape[0]
    # Measured from the first row, so that a constant column has no spread at all. A column that is
    # zero in one of the first rows needs no such shift, and without it can stay sparse.
    some = take_columns(design.take(slice(64)).features, columns)
    first, weights, target = some[0] * some.all(axis=0), design.weights, design.target
    with np.errstate(over="ignore", invalid="ignore"):
        shifted = SharedColumns(Basis(columns, first, np.ones(len(columns))), design.features)
        first, scatter = np.concatenate([first, [0, target[0]]]), np.zeros((len(columns) + 2,) * 2)
        total, rest, sums = np.zeros(len(first)), {-1: target - target[0]}, np.zeros(5)
        if design.offset is not None:
            offset = design.offset.reshape(n_rows)
            first[-2], rest[-2], sums[4] = offset[0], offset - offset[0], weights @ offset
        ones = np.ones(n_rows)
        total[:-2], scatter[:-2, :-2] = shifted.transposed(ones), shifted.gram(ones)
        for k, values in rest.items():
            total[k], scatter[k, :-2] = values.sum(), shifted.transposed(values)
            scatter[k, list(rest)] = [values @ each for each in rest.values()]
            scatter[:-2, k] = scatter[k, :-2]
        check_squarable(max(rest[-1].max(), -rest[-1].min()))
        if weights.min() == weights.max() == 1:
            sums[:4] = n_rows, 0.0, target.sum(), target @ target
        else:
            weighted = weights * target
            sums[:4] = weights.sum(), np.log(weights).sum(), weighted.sum(), weighted @ target
    if not (np.isfinite(scatter).all() and np.isfinite(sums).all()):
        raise ValueError("The rows have values that are missing, infinite or too large to square.")
    codes = [design.groupings[g] for g in used_groupings(terms)]
    return Survey(
        n_rows,
        first + total / n_rows,
        scatter - total[:, None] * (total / n_rows),
        sums,
        [_by_level(each, target) for each in codes],
        [distinct(pair_keys(*np.maximum(both, 0))) for both in combinations(codes, 2)],
        OffsetSums.of(design, family),
    )


def checksum(terms: Terms, found: Survey) -> Checksum:
    """A few statistics that tell these rows from others."""
    n_rows, squares = found.n_rows, np.maximum(found.scatter.diagonal(), 0)
    correlations = found.scatter[-1] / np.maximum(np.sqrt(squares) * np.sqrt(squares[-1]), 1e-300)
    by_column = dict(zip(used_columns(terms).tolist(), np.abs(correlations).tolist(), strict=False))
    # A curve's columns are left out, since they depend on its knots.
    plain = used_columns(replace(terms, shrunk=())).tolist()
    between = [counts @ (means - found.mean[-1]) ** 2 for counts, means in found.levels]
    offset_spread, target_spread = np.sqrt(squares[-2:] / n_rows).tolist()
    return {
        "target": [float(found.mean[-1]), target_spread],
        "weights": [float(found.sums[0] / n_rows), float(np.exp(found.sums[1] / n_rows))],
        "offset": [offset_spread, float(correlations[-2])] if offset_spread else None,
        "columns": {terms.feature_name(column): by_column[column] for column in plain},
        "groupings": {
            terms.grouping_name(grouping): float(each / squares[-1] if squares[-1] else 0)
            for grouping, each in zip(used_groupings(terms), between, strict=True)
        },
    }
