"""Which slopes vary by a grouping, when no formula says.

Under one grouping they all may, and the evidence shrinks the needless ones away. Where there are many
beside curves, a test drops the needless ones first, which is far quicker. Several groupings need the
sparse form, which can afford only the few slopes that the test supports best.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from kinlearn._base.batches import Batches
from kinlearn.mixed._noise import noise_freedom
from kinlearn.mixed._rows import add_up
from kinlearn.mixed.fit import MixedFit
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms, TiedTerm

_LEAST_Z, _LEAST_JOINT_Z = 2.0, 3.0
_LEAST_FREEDOM = 5.0  # that the slopes must leave for the noise
_MOST_SLOPES = 12  # of one grouping; their cost grows with the cube
_MOST_CROSSED = 2000  # effects outside the largest grouping, which may fill a dense matrix
_MOST_SUMS = 2**22  # levels × features; past this, only the first levels are tested


def with_every_slope(
    terms: Terms, n_features: int, categories: Collection[tuple[int, ...]]
) -> Terms:
    """`terms`, whose one grouping has intercepts only, with slopes on the first `n_features`.

    A block that is one of the `categories` gets a single variance for all its slopes. With one for
    each level, learned from that level's few rows, the noise would be fitted.
    """
    (intercepts,) = terms.groups
    tied = [
        TiedTerm(intercepts.grouping, block, name=terms.shrunk_name(k))
        for k, block in enumerate(terms.shrunk)
        if block in categories
    ]
    others = sorted(set(range(n_features)).difference(*(term.columns for term in tied)))
    return replace(terms, groups=(replace(intercepts, columns=(INTERCEPT, *others)), *tied))


def with_supported_slopes(
    fits: Sequence[MixedFit],
    designs: Batches[Design],
    n_features: int,
    categories: Collection[tuple[int, ...]],
) -> Terms:
    """As `with_every_slope` on the terms of `fits`, less the slopes that show no sign of varying.

    Many slopes may each vary too little to show. So they are tested together too, as a category's are.
    """
    every = with_every_slope(fits[0].terms, n_features, categories)
    (sums,) = add_up(designs, _level_sums, fits, n_features)
    z, (untied, *tied) = _z_scores(*sums[:-1]), every.groups

    def vary_together(columns: Collection[int]) -> bool:
        own = z[list(columns)]
        return bool(own.sum() > _LEAST_JOINT_Z * np.count_nonzero(own) ** 0.5)

    slopes = untied.columns[1:]
    if not vary_together([column for column in slopes if z[column] <= _LEAST_Z]):
        slopes = tuple(column for column in slopes if z[column] > _LEAST_Z)
    kept = (term for term in tied if vary_together(term.columns))
    return replace(every, groups=(replace(untied, columns=(INTERCEPT, *slopes)), *kept))


def with_varying_slopes(
    fits: Sequence[MixedFit], designs: Batches[Design], nested: set[int], n_features: int
) -> Terms:
    """The terms of `fits`, which have intercepts only, with the slopes that a score test supports.

    A slope's variance is 0 unless its levels' gradients are larger than their rows explain (Lin,
    1997). The `nested` groupings cross no others, so their slopes are cheap. Only the first
    `n_features` are tested.
    """
    terms, sums = fits[0].terms, add_up(designs, _level_sums, fits, n_features)
    scores = np.array([_z_scores(*each[:-1]) for each in sums])
    chosen: list[list[int]] = [[] for _ in terms.groups]
    sizes = np.array([terms.n_levels[term.grouping] for term in terms.groups])
    costs = np.where([term.grouping in nested for term in terms.groups], 0, sizes)
    costs[sizes.argmax()], spent = 0, 0
    for place in np.argsort(-scores, axis=None)[: np.count_nonzero(scores > _LEAST_Z)]:
        k, column = map(int, np.unravel_index(place, scores.shape))
        if len(chosen[k]) < _MOST_SLOPES and (
            not costs[k] or costs.sum() + spent + costs[k] <= _MOST_CROSSED
        ):
            chosen[k].append(column)
            spent += costs[k]
    if fits[0].family.is_quadratic:
        for term, columns, level_sums in zip(terms.groups, chosen, sums, strict=True):
            while columns and _leaves_no_noise(designs, term, columns, level_sums[-1]):
                columns.pop()
    pairs = zip(terms.groups, chosen, strict=True)
    return replace(
        terms, groups=tuple(replace(g, columns=(INTERCEPT, *sorted(c))) for g, c in pairs)
    )


def _leaves_no_noise(
    designs: Batches[Design], term: GroupTerm, slopes: list[int], rows: np.ndarray
) -> bool:
    own = [replace(term, columns=(INTERCEPT, *slopes))]
    return noise_freedom(designs, own, rows) < _LEAST_FREEDOM


def _level_sums(
    fits: Sequence[MixedFit], n_features: int, design: Design
) -> list[list[np.ndarray]]:
    """For each grouping and level: sums of 1, x and x², under three weightings; then its rows.

    With a fit for each of several labels, a level counts once for each.
    """
    scores = design.add_offset(np.hstack([fit.effects.scores(design) for fit in fits]))
    (family, terms), X = (fits[0].family, fits[0].terms), design.features[:, :n_features]
    if family.has_one_score:
        gradient, curvature = np.array(family.expansion(design.target, scores[:, 0])[1:])[..., None]
    else:
        gradient, curvature = (
            f(design.target, scores) for f in (family.gradient, family.curvature)
        )
    residuals, found, count = design.weights[:, None] * gradient, [], len(fits)
    for term in terms.groups:
        n_levels = min(terms.n_levels[term.grouping], _MOST_SUMS // (X.shape[1] * count))
        codes = design.groupings[term.grouping]
        rows = np.flatnonzero((codes >= 0) & (codes < n_levels))
        places = (codes[rows, None] * count + np.arange(count)).ravel(), rows.repeat(count)
        by_curvature, by_residual, by_square = (
            sparse.csr_array((weights[rows].ravel(), places), (n_levels * count, len(X)))
            for weights in (design.weights[:, None] * curvature, residuals, residuals**2)
        )
        totals = [each.sum(axis=1)[:, None] for each in (by_curvature, by_residual, by_square)]
        found.append([*totals, by_curvature @ X, by_residual @ X, by_square @ X, by_square @ X**2])
        found[-1].append(np.bincount(codes[rows], design.weights[rows] > 0, n_levels))
    return found


def _z_scores(*sums: np.ndarray) -> np.ndarray:
    """Each feature's score statistic. It is centred within levels, so one constant there scores 0."""
    curvature, residual, square, curvature_x, residual_x, square_x, square_xx = sums
    centre = curvature_x / np.maximum(curvature, 1e-300)
    gradient = residual_x - centre * residual
    expected = square_xx - 2 * centre * square_x + centre**2 * square
    varies = expected > 1e-9 * square_xx
    spread = np.sqrt(2 * (varies * expected**2).sum(axis=0))
    return (varies * (gradient**2 - expected)).sum(axis=0) / np.maximum(spread, 1e-300)
