"""Laplace's approximation for rows that have several scores.

Only the sums over rows differ from those of one score: a row's curvature is a small square, with an
entry for each two equations. A level's effects in all the equations are one block of the same factor.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np

from kinlearn.families.distributional import Distributional
from kinlearn.families.family import Family
from kinlearn.mixed._columns import SharedColumns
from kinlearn.mixed._laplace import LaplaceModel
from kinlearn.mixed._layout import EffectLayout
from kinlearn.mixed._loops import accumulate, expand
from kinlearn.mixed._rows import Products, SolverBatch
from kinlearn.terms.design import Design
from kinlearn.terms.equations import JointBasis, JointTerms
from kinlearn.terms.terms import INTERCEPT

_BLOCK_VALUES = 2**16


class _SharedPart(NamedTuple):
    equation: int
    places: np.ndarray  # among the shared coefficients
    columns: SharedColumns


class _GroupPart(NamedTuple):
    equation: int
    span: slice  # of a level's effects
    columns: np.ndarray


class JointBatch(SolverBatch):
    """Scores are (equations, rows), and weights and leverages are (equations, equations, rows)."""

    def __init__(self, layout: EffectLayout, design: Design) -> None:
        super().__init__(layout, design)
        terms = cast(JointTerms, layout.terms)
        self.count, self._units = len(terms.prefixes), np.ones(len(self.target))
        self.offset = np.eye(self.count, 1) * self.offset  # it is the first equation's
        self.equations = [terms.equation_of(basis.columns) for basis in layout.bases]
        self.groups = []
        for equations, z in zip(self.equations, self.columns, strict=True):
            found, starts, sizes = np.unique(equations, return_index=True, return_counts=True)
            spans = list(map(slice, starts, starts + sizes))
            columns = (np.ascontiguousarray(z[:, span]) for span in spans)
            self.groups.append(list(map(_GroupPart, found, spans, columns)))

    def _read_shared(self, design: Design) -> None:
        """Equations with the same columns, as labels have, hold them once."""
        basis, known, self.parts = cast(JointBasis, self.layout.shared), {}, []
        for equation in range(len(cast(JointTerms, self.layout.terms).prefixes)):
            if len((own := basis.part(equation)).columns):
                key = own.columns.tobytes(), own.origin.tobytes(), own.mixing.tobytes()
                if key not in known:
                    known[key] = SharedColumns(own, design.features)
                self.parts.append(_SharedPart(equation, basis.places(equation), known[key]))

    def _by_group(self) -> Any:
        return zip(self.layout.segments, self.codes, self.groups, strict=False)

    def times(self, effects: np.ndarray) -> np.ndarray:
        out = np.zeros((self.count, len(self.target), effects.shape[1]))
        for equation, places, columns in self.parts:
            out[equation] = columns.times(effects[self.layout.n_grouped + places])
        for segment, codes, parts in self._by_group():
            for equation, span, z in parts:
                expand(out[equation], codes, z, np.ascontiguousarray(segment.of(effects)[:, span]))
        return out

    def scores(self, effects: np.ndarray) -> np.ndarray:
        return self.times(effects[:, None])[..., 0]

    def transposed(self, values: np.ndarray) -> np.ndarray:
        out, values = np.zeros(self.layout.size), np.ascontiguousarray(values)
        for equation, places, columns in self.parts:
            out[self.layout.n_grouped + places] = columns.transposed(values[equation])
        for segment, codes, parts in self._by_group():
            for equation, span, z in parts:
                sums = _sums(segment.levels, codes, values[equation], z, self._ones)
                segment.of(out)[:, span] = sums[..., 0]
        return out

    def working(
        self, curvature: np.ndarray, scores: np.ndarray, gradient: np.ndarray
    ) -> np.ndarray:
        return np.einsum("abi,bi->ai", curvature, scores) - gradient

    def definite(self, curvature: np.ndarray) -> np.ndarray:
        return np.abs(curvature) * np.eye(self.count)[..., None]

    def products(self, weights: np.ndarray, weighted_target: np.ndarray) -> Products:
        layout, blocks, weights = self.layout, [], np.ascontiguousarray(weights)
        for pair, places in zip(layout.pairs, self.places, strict=True):
            right, equations = self.columns[pair.second], self.equations[pair.second]
            weighted = (
                (z, np.multiply(right, weights[own, equations].T, order="C"))
                for own, _, z in self.groups[pair.first]
            )
            parts = [_sums(len(pair.keys), places, self._units, *both) for both in weighted]
            blocks.append(np.concatenate(parts, axis=1))
        sides, n_grouped = self.transposed(weighted_target), layout.n_grouped
        shared = np.zeros((layout.size - n_grouped + 1,) * 2)
        border = np.empty((n_grouped, len(shared)))
        shared[-1, :-1], border[:, -1] = sides[n_grouped:], sides[:n_grouped]
        for (one, other), sums in zip(
            combinations(self.parts, 2), self._across(weights), strict=True
        ):
            shared[one.places[:, None], other.places] = sums
        shared += shared.T.copy()
        for equation, places, columns in self.parts:
            shared[places[:, None], places] = columns.gram(weights[equation, equation])
            for k, (segment, codes, _) in enumerate(self._by_group()):
                z = np.multiply(self.columns[k], weights[equation, self.equations[k]].T, order="C")
                sums = columns.by_level(codes, segment.levels, self._units, z)
                segment.of(border)[..., places] = sums
        return Products(blocks, border, shared)

    def _across(self, weights: np.ndarray) -> Any:
        """XᵀWX between each two equations. If many have the same columns, one product gives them all."""
        pairs = list(combinations(self.parts, 2))
        own = self.parts[0].columns if pairs else None
        if not own or len(pairs) < own.width or any(p.columns is not own for p in self.parts):
            return [
                a.columns.whole * weights[a.equation, b.equation] @ b.columns.whole.T
                for a, b in pairs
            ]
        first, second = np.array([[a.equation, b.equation] for a, b in pairs]).T
        i, j = np.triu_indices(own.width)
        sums, step = np.zeros((len(pairs), len(i))), max(_BLOCK_VALUES // len(i), 256)
        for rows in (slice(k, k + step) for k in range(0, own.n_rows, step)):
            sums += weights[first, second, rows] @ (own.whole[i, rows] * own.whole[j, rows]).T
        out = np.empty((len(pairs), own.width, own.width))
        out[:, i, j] = out[:, j, i] = sums
        return out

    def leverages(self, covariances: list[np.ndarray], loadings: np.ndarray) -> np.ndarray:
        total = np.zeros((self.count, self.count, len(self.target)))
        if loadings.shape[1]:
            shared = self.times(loadings).swapaxes(0, 1)
            total += (shared @ shared.mT).transpose(1, 2, 0)
        for pair, places, blocks in zip(self.layout.pairs, self.places, covariances, strict=True):
            right = self.columns[pair.second]
            members = 1.0 * (np.arange(self.count)[:, None] == self.equations[pair.second])
            for equation, span, z in self.groups[pair.first]:
                half = np.zeros(right.shape)
                expand(half, places, z, np.ascontiguousarray(blocks[:, span]))
                total[equation] += (found := members @ (half * right).T)
                if pair.first != pair.second:
                    total[:, equation] += found
        return total


def _sums(
    count: int, index: np.ndarray, weights: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    sums = np.zeros((count, left.shape[1], right.shape[1]))
    accumulate(sums, index, weights, left, right)
    return sums


def _unit(layout: EffectLayout, family: Family) -> float:
    """The size of a usual change in the first score, which for a Gaussian one has the target's units."""
    is_gaussian = isinstance(family, Distributional) and family.base.is_quadratic
    return layout.target.variance**0.5 if is_gaussian else 1.0


def rescaled_layout(layout: EffectLayout, family: Family) -> EffectLayout:
    """The layout, with the first equation's effects near 1 in size, as the search expects."""
    if not (unit := _unit(layout, family)):
        raise ValueError("The target is the same in every row, so it has no dispersion to model.")
    if unit == 1:
        return layout
    terms = cast(JointTerms, layout.terms)
    shared, *bases = (
        replace(each, mixing=each.mixing * np.where(terms.equation_of(each.columns), 1.0, unit))
        for each in (layout.shared, *layout.bases)
    )
    return replace(layout, shared=shared, bases=bases)


class JointModel(LaplaceModel):
    def _origin(self) -> tuple[np.ndarray, float]:
        layout, target, family = self.layout, self.layout.target, self.family_at(self.bounds[:, 0])
        terms, level = cast(JointTerms, layout.terms), np.zeros(layout.size)
        if not isinstance(family, Distributional):  # the labels start as equally likely
            return level, layout.mean_weight / len(terms.prefixes)
        scores = family.start(target.mean, target.variance, layout.mean_weight)
        unit = _unit(layout, family)
        one_row = np.array([target.mean]), scores[:, None], np.array([layout.mean_weight])
        information = abs(family.weighted_expansion(*one_row)[2][0, 0, 0]) * unit**2
        scores[0] = (scores[0] - target.offset_mean) / unit
        for equation, score in enumerate(scores):
            intercept = layout.shared.columns == equation * terms.stride + INTERCEPT
            level[layout.n_grouped :][intercept] = score
        return level, max(information, 0.1)
