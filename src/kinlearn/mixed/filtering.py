"""Taking later rows into a fit that has terms in time, with its variances and shared terms held.

It is a step of Kalman's (1960) filter, over the last states and the groups' effects together. The
earlier rows enter only through the posterior that they left. That is known for the levels that have
met, so each level is taken to depend on the others only through those that it is nested in (Vecchia,
1988). That is exact where all the terms go by one grouping.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kinlearn._base.notices import warn_unconverged
from kinlearn.mixed._any_matrix import SparseMatrix
from kinlearn.mixed._covariances import between
from kinlearn.mixed.fit import (
    GroupPosterior,
    MixedFit,
    MixedVariance,
    PairPosterior,
    StatePosterior,
)
from kinlearn.mixed.states import SAME_PERIOD, series_and_times
from kinlearn.mixed.survey import distinct
from kinlearn.terms.design import Design
from kinlearn.terms.terms import ALL_ROWS, pair_keys

_MAX_STEPS, _SETTLED = 60, 1e-7  # Newton's steps; the largest change in a score
_LEAST = 1e-12  # of a variance beside the largest, and of a correlation matrix's eigenvalue


class _Unknowns(NamedTuple):
    """One grouping's effects, or one term's states, as places in the vector of all changes.

    `before` and `after` are (levels, width), and differ for a state that moves on. The rows have the
    levels `codes`, and `columns` on the `places`. A state at a new period is `carried` times that at
    the place `previous`, plus a step.
    """

    before: np.ndarray
    after: np.ndarray
    codes: np.ndarray
    places: np.ndarray
    columns: np.ndarray
    periods: np.ndarray = np.empty(0)  # each level's last, afterwards
    previous: np.ndarray = np.empty(0, np.intp)
    carried: np.ndarray = np.empty(0)
    steps: np.ndarray = np.empty(0)  # their variances


def later_rows(fit: MixedFit, design: Design) -> np.ndarray:
    """Whether each row is past its level's last state in some term, and so cannot have been seen.

    A random walk starts at period 0, and so can take no earlier row.
    """
    is_later, has_begun = np.zeros(design.shape[0], bool), np.ones(design.shape[0], bool)
    for states in fit.effects.states:
        _, periods, last = states.at(design)
        is_later |= ~(periods <= last + SAME_PERIOD)
        has_begun &= (periods > SAME_PERIOD) | (states.term.kind != "rw")
    return is_later & has_begun


def advanced(fit: MixedFit, design: Design, n_levels: tuple[int, ...]) -> MixedFit:
    """The fit, updated by the Kalman filter with the rows of `design`.

    They must be `later_rows` of positive weight. `n_levels` may be more than the fit's.
    """
    fit = _with_levels(fit, n_levels[: len(fit.terms.n_levels)])
    variance, unknowns, size = fit.variance, [], 0
    assert isinstance(variance, MixedVariance)
    for group in variance.groups:
        unknowns.append(own := _unknowns(group, design, size))
        size += own.before.size + len(own.steps)
    keys = {(pair.first, pair.second): pair.keys for pair in variance.pairs}
    for (i, one), (j, other) in combinations(enumerate(unknowns), 2):
        met = pair_keys(one.codes, other.codes)
        keys[i, j] = distinct(np.append(keys.get((i, j), met[:0]), met))
    ends = [(own.after, own.after) for own in unknowns]
    ends += [
        (unknowns[i].after[k >> 32], unknowns[j].after[k & 0xFFFFFFFF])
        for (i, j), k in keys.items()
    ]
    wanted = [np.broadcast_arrays(left[:, :, None], right[:, None]) for left, right in ends]

    largest = max(
        np.append(g.covariances, u.steps.sum()).max()
        for g, u in zip(variance.groups, unknowns, strict=True)
    )
    prior, rows = _prior(variance, unknowns, size, _LEAST * largest), _rows(unknowns, size)
    pattern = abs(prior) + abs(rows.T) @ abs(rows) + _matrix(wanted, [1.0] * len(wanted), size)
    change, factor = _mode(fit, design, prior, rows, SparseMatrix(pattern, len(unknowns) * largest))
    blocks = [factor.inverse(*each) for each in wanted]
    pairs = zip(keys.items(), blocks[len(unknowns) :], strict=True)
    between_levels = tuple(PairPosterior(*which, own, block) for (which, own), block in pairs)
    return _changed(fit, unknowns, change, blocks, between_levels)


def _with_levels(fit: MixedFit, n_levels: tuple[int, ...]) -> MixedFit:
    """Add new levels, each with its prior and the mean coupling to the shared coefficients."""
    variance, effects = fit.variance, fit.effects
    assert isinstance(variance, MixedVariance)

    def grown(values: np.ndarray, grouping: int, fill: Any) -> np.ndarray:
        count = 0 if grouping == ALL_ROWS else n_levels[grouping] - len(values)
        return np.concatenate([values, np.broadcast_to(fill, (count, *values.shape[1:]))])

    posteriors: list[Any] = []
    for own in variance.groups:
        if isinstance(own, GroupPosterior):
            g, prior = own.grouping, own.prior
        else:
            g, prior, states = own.states.term.grouping, np.zeros((1, 1)), own.states
            last, values = grown(states.last, g, np.nan), grown(states.values, g, 0.0)
            own = replace(own, states=replace(states, last=last, values=values))
        coupling = grown(own.coupling, g, own.coupling.mean(axis=0))
        posteriors.append(
            replace(own, covariances=grown(own.covariances, g, prior), coupling=coupling)
        )
    groups = tuple(
        replace(own, values=grown(own.values, own.grouping, 0.0)) for own in effects.groups
    )
    variance = replace(variance, groups=tuple(posteriors))
    if variance.noise_grouping is not None and variance.noise_ratios is not None:
        ratios = grown(variance.noise_ratios, variance.noise_grouping, 1.0)
        variance = replace(variance, noise_ratios=ratios)
    effects = replace(
        effects, groups=groups, states=tuple(p.states for p in posteriors[len(groups) :])
    )
    return replace(
        fit, terms=replace(fit.terms, n_levels=n_levels), effects=effects, variance=variance
    )


def _unknowns(group: GroupPosterior | StatePosterior, design: Design, start: int) -> _Unknowns:
    levels, width, _ = group.covariances.shape
    before = start + np.arange(levels * width).reshape(levels, width)
    if isinstance(group, GroupPosterior):
        codes, columns, _ = group.loadings(design)
        return _Unknowns(before, before, codes, before[codes], columns)
    states, codes = group.states, series_and_times(group.states.term, design)[0]
    _, periods, last = states.at(design)
    is_later = ~(periods <= last + SAME_PERIOD)
    cells, cell_of = np.unique((codes + 1j * periods)[is_later], return_inverse=True)
    series, own = cells.real.astype(np.intp), start + levels + np.arange(len(cells))
    # A row that is not later tells of the last state, as far as that carries back to it.
    places, columns = before[codes], states.carried(periods, last)[:, None]
    places[is_later, 0], columns[is_later] = own[cell_of], 1.0
    is_first, is_last = np.diff(series, prepend=-1) > 0, np.diff(series, append=levels) > 0
    since = np.where(is_first, states.last[series], np.roll(cells.imag, 1))
    after, ends = before.copy(), states.last.copy()
    after[series[is_last], 0], ends[series[is_last]] = own[is_last], cells.imag[is_last]
    previous = np.where(is_first, before[series, 0], own - 1)
    moves = states.carried(cells.imag, since), states.unseen(cells.imag, since)
    return _Unknowns(before, after, codes, places, columns, ends, previous, *moves)


def _matrix(places: list[Any], values: list[Any], size: int, n_rows: int = 0) -> sparse.csr_array:
    """A sparse matrix from blocks of `values`, each at the rows and columns in its `places`."""
    blocks = [np.broadcast_arrays(*ends, own) for ends, own in zip(places, values, strict=True)]
    rows, columns, data = (np.concatenate([each[k].ravel() for each in blocks]) for k in range(3))
    return sparse.csr_array((data, (rows, columns)), (n_rows or size, size))


def _rows(unknowns: list[_Unknowns], size: int) -> sparse.csr_array:
    rows = np.arange(len(unknowns[0].codes))[:, None]
    places = [(rows, own.places) for own in unknowns]
    return _matrix(places, [own.columns for own in unknowns], size, len(rows))


def _prior(variance: MixedVariance, unknowns: list[_Unknowns], size: int, least: float) -> Any:
    """The precision of the changes, before the new rows are seen."""
    places = [(own.before[:, :, None], own.before[:, None]) for own in unknowns]
    values = [own.covariances + least * np.eye(own.covariances.shape[1]) for own in variance.groups]
    parents: list[list[np.ndarray]] = [[] for _ in unknowns]
    for pair in variance.pairs:
        sides = [(pair.first, pair.keys >> 32), (pair.second, pair.keys & 0xFFFFFFFF)]
        left, right = (unknowns[k].before[levels] for k, levels in sides)
        places += [(left[:, :, None], right[:, None]), (right[:, None], left[:, :, None])]
        values += [pair.covariances] * 2
        (coarse, outer), (fine, inner) = sorted(
            sides, key=lambda each: len(unknowns[each[0]].before)
        )
        found = np.full((len(unknowns[fine].before), unknowns[coarse].before.shape[1]), -1)
        is_nested = np.bincount(inner)[inner] == 1
        found[inner[is_nested]] = unknowns[coarse].before[outer[is_nested]]
        parents[fine].append(found)
    covariance, places, values = _matrix(places, values, size), [], []
    for own, above in zip(unknowns, parents, strict=True):
        family, width = np.hstack([*above, own.before]), own.before.shape[1]
        places.append((own.before[:, :, None], np.maximum(family, 0)[:, None]))
        values.append(_whitening(covariance, family)[:, -width:] * (family >= 0)[:, None])
        cells, scale = own.before.max() + 1 + np.arange(len(own.steps)), (own.steps + least) ** -0.5
        places += [(cells, cells), (cells, own.previous)]
        values += [scale, -scale * own.carried]
    root = _matrix(places, values, size)
    return root.T @ root


def _whitening(covariance: sparse.csr_array, family: np.ndarray) -> np.ndarray:
    """For each row of places, the inverse of its covariance's Cholesky factor. -1 is no place."""
    rows, columns = np.broadcast_arrays(family[:, :, None], family[:, None])
    blocks = np.asarray(covariance[rows.ravel(), columns.ravel()]).reshape(rows.shape)
    blocks = np.where((rows < 0) | (columns < 0), np.eye(family.shape[1]), blocks)
    scales = np.einsum("lii->li", blocks)[:, None] ** -0.5
    sizes, axes = np.linalg.eigh(blocks * scales * scales.mT)
    correlations = (axes * np.maximum(np.abs(sizes), _LEAST)[:, None]) @ axes.mT
    return np.linalg.inv(np.linalg.cholesky(correlations)) * scales


def _mode(fit: MixedFit, design: Design, prior: Any, rows: Any, matrix: SparseMatrix) -> Any:
    """The posterior mode of the changes, given the new rows, and the factor of their precision."""
    family, start = fit.family, design.add_offset(fit.effects.scores(design))[:, 0]
    weights = design.weights / (fit.variance.noise if family.is_quadratic else family.dispersion)

    @np.errstate(all="ignore")
    def objective(change: np.ndarray) -> float:
        loss = family.expansion(design.target, start + rows @ change)[0]
        return weights @ loss + change @ (prior @ change) / 2

    change = np.zeros(prior.shape[0])
    for _ in range(_MAX_STEPS):
        _, gradient, curvature = family.expansion(design.target, start + rows @ change)
        factor = matrix.factorise(prior + rows.T @ sparse.diags_array(weights * curvature) @ rows)
        step = -factor.solve(rows.T @ (weights * gradient) + prior @ change)
        if family.is_quadratic:
            return step, factor
        before = objective(change)
        while np.abs(rows @ step).max() > _SETTLED and not objective(change + step) <= before:
            step /= 2
        change += step
        if np.abs(rows @ step).max() <= _SETTLED:
            return change, factor
    message = f"The states did not converge in {_MAX_STEPS} steps: look for extreme values."
    warn_unconverged(message)
    return change, factor


def _changed(
    fit: MixedFit,
    unknowns: list[_Unknowns],
    change: np.ndarray,
    blocks: list[np.ndarray],
    pairs: tuple[PairPosterior, ...],
) -> MixedFit:
    """The fit with `change` applied. The old coupling is kept, as a new one would reveal the rows."""
    assert isinstance(fit.variance, MixedVariance)
    groups, states, posteriors = [], [], []
    for k, (old, own) in enumerate(zip(fit.variance.groups, unknowns, strict=True)):
        if isinstance(old, GroupPosterior):
            effects, to_user = fit.effects.groups[k], old.basis.to_user()
            varies = effects.covariance.diagonal() > 0
            errors = np.sqrt(np.abs(np.einsum("lii->li", between(to_user, blocks[k], to_user))))
            values = effects.values + change[own.after] @ to_user.T * varies
            groups.append(replace(effects, values=values, std_errors=errors * varies))
        else:
            values = old.states.values * old.states.carried(own.periods, old.states.last)
            values += change[own.after[:, 0]] * (old.states.variance > 0)
            states.append(replace(old.states, last=own.periods, values=values))
            old = replace(old, states=states[-1])
        posteriors.append(replace(old, covariances=blocks[k]))
    return replace(
        fit,
        effects=replace(fit.effects, groups=tuple(groups), states=tuple(states)),
        variance=replace(fit.variance, groups=tuple(posteriors), pairs=pairs),
        history=None,
    )
