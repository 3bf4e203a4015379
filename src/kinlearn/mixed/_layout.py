"""How the sparse form numbers and scales a model's effects."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from kinlearn.mixed.checksum import Checksum
from kinlearn.mixed.priors import INDEPENDENT, Chain, Prior
from kinlearn.mixed.survey import Survey, TargetSummary, checksum, used_columns, used_groupings
from kinlearn.terms.terms import INTERCEPT, Basis, GroupTerm, Terms, pair_keys, unstacked

# A column is collinear if the earlier ones explain all but this share of its sum of squares.
_COLLINEAR = 1e-11
_ROUNDING = 1e-9
MOST_BY_NEWTON = 20  # correlated effects; each step costs the sixth power of their number


class Segment(NamedTuple):
    """Effects with one covariance: `levels` runs of `width`, from `start` in the vector of effects.

    A shrunk block is a segment whose levels are its columns. `correlated` lists the spans of a level's
    effects that have a full covariance. The others are independent. `prior` relates the levels.
    """

    start: int
    levels: int
    width: int
    correlated: tuple[slice, ...] = ()
    prior: Prior = INDEPENDENT

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.levels * self.width)

    def of(self, vectors: np.ndarray) -> np.ndarray:
        """A view of this segment's part of (effects, ...) as (levels, width, ...)."""
        return vectors[self.span].reshape(self.levels, self.width, *vectors.shape[1:])


class Pair(NamedTuple):
    """Two groupings, by position, and the keys of their levels that share a row or a prior's link."""

    first: int
    second: int
    keys: np.ndarray


@dataclass(frozen=True)
class EffectGraph:
    """Which of the groupings' `n_grouped` effects share a row or are linked by a prior.

    `pairs` starts with each grouping paired with itself. `segments` starts with the groupings.
    `links` has a pair for each grouping whose prior links its levels. Unless the rows' loss
    `is_convex`, their curvatures may be negative.
    """

    groupings: list[int]
    segments: list[Segment]
    pairs: list[Pair]
    links: list[Pair]
    n_grouped: int
    is_convex: bool = field(default=True, kw_only=True)

    @property
    def n_entries(self) -> int:
        """How many numbers the blocks of the pairs and the links hold."""
        widths = [segment.width for segment in self.segments]
        return sum(
            len(p.keys) * widths[p.first] * widths[p.second] for p in self.pairs + self.links
        )


@dataclass(frozen=True)
class EffectLayout(EffectGraph):
    """The order of the vector of effects: each grouping's, the shrunk coefficients, the fixed ones."""

    terms: Terms
    repeated: tuple[int, ...]
    aliases: np.ndarray  # each of the `repeated` columns, as a combination of the fixed ones
    bases: list[Basis]
    second_moments: list[np.ndarray]  # of each grouping's columns, in its basis
    shared: Basis
    fixed_moments: np.ndarray  # likewise, of the fixed columns
    level_rows: list[np.ndarray]  # for each grouping, the number of rows in each level
    n_shrunk: int
    n_unmatched: int  # effects of a large covariance that the fixed columns do not span
    n_rows: int
    mean_weight: float
    log_weights: float
    target: TargetSummary
    checksum: Checksum

    @property
    def chains(self) -> list[int]:
        """The groupings that are periods of series, by position. They come after the others."""
        return [k for k, segment in enumerate(self.segments) if isinstance(segment.prior, Chain)]

    @property
    def has_large_covariance(self) -> bool:
        """Whether a term has so many correlated effects that their covariance is searched in its root."""
        widths = (span.stop - span.start for each in self.segments for span in each.correlated)
        is_plain = not (self.links or self.terms.residual or self.terms.stride < Terms.stride)
        return is_plain and max(widths, default=0) > MOST_BY_NEWTON

    @property
    def n_random(self) -> int:
        return self.n_grouped + self.n_shrunk

    @property
    def size(self) -> int:
        return self.n_grouped + len(self.shared.columns)

    def constant(self, score: float) -> np.ndarray:
        """The effects that give every row this score, or zeros if there is no intercept."""
        return np.append(np.zeros(self.n_grouped), score * (self.shared.columns == INTERCEPT))


class _ColumnMoments:
    """Means and covariances by column number, with INTERCEPT among them."""

    def __init__(self, terms: Terms, found: Survey) -> None:
        columns, self._stride = used_columns(terms), terms.stride
        self._place = {INTERCEPT: len(columns)} | {c: k for k, c in enumerate(columns.tolist())}
        self._mean = np.append(found.mean[:-2], 1.0)
        self._covariance = np.zeros((len(columns) + 1,) * 2)
        self._covariance[:-1, :-1] = found.scatter[:-2, :-2] / found.n_rows

    def _places(self, columns: tuple[int, ...]) -> np.ndarray:
        return np.array([self._place[unstacked(c, self._stride)[1]] for c in columns], np.intp)

    def intercepts(self, columns: tuple[int, ...]) -> list[int]:
        """That of each column's equation."""
        return [c - unstacked(c, self._stride)[1] + INTERCEPT for c in columns]

    def about(self, columns: tuple[int, ...], origin: np.ndarray) -> np.ndarray:
        """The mean products of these columns less `origin`. Those of two equations count as zero."""
        places, owners = self._places(columns), np.array(self.intercepts(columns))
        rest = self._mean[places] - origin
        products = self._covariance[places[:, None], places] + np.outer(rest, rest)
        return products * (owners[:, None] == owners)

    def origin(self, columns: tuple[int, ...], beside: tuple[int, ...]) -> np.ndarray:
        """The centres of the columns whose intercept is among those `beside` them.

        One with a small mean for its spread is not centred, so it can stay sparse.
        """
        places, present = self._places(columns), set(beside)
        pairs = zip(columns, self.intercepts(columns), strict=True)
        centred = np.array([column != own and own in present for column, own in pairs], bool)
        means = self._mean[places]
        return means * (centred & (means**2 > self._covariance.diagonal()[places]))


def _inverse_scales(products: np.ndarray) -> np.ndarray:
    squares = products.diagonal()
    return 1 / np.sqrt(np.where(squares > 0, squares, 1.0))


def _independent(products: np.ndarray) -> np.ndarray:
    """Whether each column is linearly independent of those before it."""
    scales = _inverse_scales(products)
    rest = products * scales * scales[:, None]
    try:
        if (np.linalg.cholesky(rest).diagonal() ** 2 > _COLLINEAR).all():
            return np.ones(len(rest), bool)
    except np.linalg.LinAlgError:
        pass
    root = np.zeros_like(rest)
    for j in range(len(rest)):
        column = rest[j:, j] - root[j:, :j] @ root[j, :j]
        if column[0] > _COLLINEAR:
            root[j:, j] = column / np.sqrt(column[0])
    return root.diagonal() > 0


def _shared_basis(terms: Terms, moments: _ColumnMoments) -> tuple[Basis, tuple[int, ...]]:
    """The basis, and the fixed columns that it keeps."""
    products = moments.about(terms.fixed, moments.origin(terms.fixed, terms.fixed))
    kept = _independent(products)
    fixed = tuple(np.array(terms.fixed, np.intp)[kept].tolist())
    scales = []
    for block in terms.shrunk:
        total = moments.about(block, moments.origin(block, terms.fixed)).trace()
        scales.append(np.full(len(block), total**-0.5 if total > 0 else 1.0))
    columns = (*(column for block in terms.shrunk for column in block), *fixed)
    if len(set(columns)) < len(columns) or any(INTERCEPT in block for block in terms.shrunk):
        raise ValueError("A shrunk column cannot be the intercept, or be in another shared term.")
    mixing = np.concatenate([*scales, _inverse_scales(products)[kept]])
    return terms.basis(
        np.array(columns, np.intp), moments.origin(columns, terms.fixed), mixing
    ), fixed


def _aliases(given: tuple[int, ...], fixed: tuple[int, ...], moments: _ColumnMoments) -> np.ndarray:
    """Each of the `given` columns that was left out, as a combination of the `fixed` ones."""
    if len(fixed) in (0, len(given)):
        return np.zeros((len(given) - len(fixed), len(fixed)))
    origin, kept = moments.origin(given, given), np.isin(given, fixed)
    scales = _inverse_scales(products := moments.about(given, origin))
    products = products * scales * scales[:, None]
    weights = np.linalg.solve(products[kept][:, kept], products[kept][:, ~kept]).T
    weights *= (np.abs(weights) > _ROUNDING) * scales[kept] / scales[~kept, None]
    for intercept in set(fixed).intersection(
        owners := moments.intercepts(given)
    ):  # undo the centring
        own, centres = fixed.index(intercept), origin * np.equal(owners, intercept)
        parts = np.column_stack([weights[:, own], centres[~kept], -weights * centres[kept]])
        total = parts.sum(axis=1)
        weights[:, own] = total * (np.abs(total) > _ROUNDING * np.abs(parts).sum(axis=1))
    return weights


def _group_basis(
    terms: Terms, grouping: int, moments: _ColumnMoments
) -> tuple[Basis, np.ndarray, tuple[slice, ...]]:
    """A grouping's basis, its second moments in that basis, and its correlated spans.

    A correlated term is the same model in any basis, so it gets an orthonormal one.
    """
    own = [term for term in terms.groups if term.grouping == grouping]
    columns = tuple(column for term in own for column in term.columns)
    name = terms.grouping_name(grouping)
    origin, mixing, spans, start = np.zeros(len(columns)), np.eye(len(columns)), [], 0
    for term in own:
        span = slice(start, start := start + len(term.columns))
        is_full = term.correlated and len(term.columns) > 1
        origin[span] = moments.origin(term.columns, term.columns * is_full)
        products = moments.about(term.columns, origin[span])
        mixing[span, span] = np.diag(scales := _inverse_scales(products))
        if is_full:
            if not (kept := _independent(products)).all():
                raise ValueError(
                    f"{terms.feature_name(term.columns[kept.argmin()])} is constant, or repeats the "
                    f"other columns that vary by {name}, so its effects cannot be identified."
                )
            root = np.linalg.cholesky(products * scales * scales[:, None])
            mixing[span, span] = scales[:, None] * np.linalg.inv(root).T
            spans.append(span)
    basis = terms.basis(
        np.array(columns, np.intp), origin, mixing if spans else mixing.diagonal().copy()
    )
    return basis, mixing.T @ moments.about(columns, origin) @ mixing, tuple(spans)


def _count_unmatched(term: GroupTerm, fixed: tuple[int, ...], moments: _ColumnMoments) -> int:
    if not term.correlated or len(term.columns) <= MOST_BY_NEWTON:
        return 0
    both = (*fixed, *term.columns)
    return int(_independent(moments.about(both, moments.origin(both, both)))[len(fixed) :].sum())


def _without_repeats(term: GroupTerm, moments: _ColumnMoments) -> GroupTerm:
    origin = moments.origin(term.columns, term.columns)
    kept = _independent(moments.about(term.columns, origin))
    return replace(term, columns=tuple(compress(term.columns, kept)) or term.columns[:1])


def plan(
    terms: Terms,
    found: Survey,
    drops_slopes: bool = False,
    priors: Mapping[int, Prior] | None = None,
) -> EffectLayout:
    """Lay out the effects. A collinear correlated slope is refused, or dropped if `drops_slopes`."""
    moments, groupings = _ColumnMoments(terms, found), used_groupings(terms)
    rows_checksum, level_rows = checksum(terms, found), found.level_rows(terms)
    if drops_slopes:
        groups = (_without_repeats(g, moments) if g.correlated else g for g in terms.groups)
        terms = replace(terms, groups=tuple(groups))
    shared, fixed = _shared_basis(terms, moments)
    bases, second_moments, segments, pairs, start = [], [], [], [], 0
    for place, grouping in enumerate(groupings):
        basis, products, spans = _group_basis(terms, grouping, moments)
        levels = len(level_rows[place])
        bases.append(basis)
        second_moments.append(products)
        prior = (priors or {}).get(grouping, INDEPENDENT)
        segments.append(Segment(start, levels, len(products), spans, prior))
        pairs.append(Pair(place, place, pair_keys(np.arange(levels), np.arange(levels))))
        start = segments[-1].span.stop
    n_grouped = start
    for block in terms.shrunk:
        segments.append(Segment(start, len(block), 1))
        start += len(block)
    origin, scales = shared.origin[start - n_grouped :], shared.mixing[start - n_grouped :]
    couples = combinations(range(len(groupings)), 2)
    pairs += [Pair(*couple, keys) for couple, keys in zip(couples, found.keys, strict=True)]
    weight, log_weights = found.sums[:2].tolist()
    return EffectLayout(
        terms=replace(terms, fixed=fixed),
        repeated=tuple(column for column in terms.fixed if column not in fixed),
        aliases=_aliases(terms.fixed, fixed, moments),
        groupings=groupings,
        bases=bases,
        second_moments=second_moments,
        shared=shared,
        fixed_moments=moments.about(fixed, origin) * scales * scales[:, None],
        segments=segments,
        level_rows=level_rows,
        pairs=pairs,
        links=[Pair(k, k, s.prior.links) for k, s in enumerate(segments) if len(s.prior.links)],
        n_grouped=n_grouped,
        n_shrunk=start - n_grouped,
        n_unmatched=max(
            (_count_unmatched(each, fixed, moments) for each in terms.groups), default=0
        ),
        n_rows=found.n_rows,
        mean_weight=weight / found.n_rows,
        log_weights=log_weights,
        target=found.target(),
        checksum=rows_checksum,
    )
