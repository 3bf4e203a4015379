"""Time in a model with no formula: the shocks and the drift that its rows show.

The whole table, and then each grouping that moves, gets an autoregression and a random walk, fitted
beside the shared effects with all else held. What they explain is taken out of the rows, except the
part that later rows keep, and the model is fitted again. So each level's effect is its last state, and
the model is a table of coefficients like any other.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import unless_none
from kinlearn._base.words import counted
from kinlearn.datasets.sample import TableDesign, batches_of, mapped
from kinlearn.mixed.fit import GroupEffects, GroupPosterior, MixedEffects, MixedFit, MixedVariance
from kinlearn.mixed.solver import fit_mixed
from kinlearn.mixed.survey import used_columns
from kinlearn.mixed.time_evidence import time_evidence
from kinlearn.selection.past import Movement, Past, TimeBlocks, distinct_periods, with_past
from kinlearn.selection.tuning import quietly
from kinlearn.tables.times import ENOUGH_PERIODS
from kinlearn.terms.terms import ALL_ROWS, INTERCEPT, GroupTerm, Terms, TimeTerm, take_columns

# A missed shock makes errors too small, and a needless one costs little, so its test is lenient.
_LEAST_SHOCKS, _LEAST_DRIFT = 2.3, 3.0
_MOST_PERIODS = 20_000  # of the whole table's states
_FEWEST_BLOCKS, _MOST_BLOCKS, _USUAL_STATES = 4, 32, 10_000  # of a grouping's
_MOST_VALUES = 50_000_000  # a grouping's states times the features
_MOST_TRENDS, _TREND_SHARE = 3, 0.7  # of a feature's variance that the time explains
_PERIOD_SHARE = 0.3  # of a feature's variance that lies between periods
# In −2 log-likelihood. The whole table has so few states that the first would leave their variance
# a tenth off, and the errors that are reported depend on it.
_TOL, _FINE_TOL = 1.0, 0.1


def moving_groupings(fit: MixedFit, rows: TableDesign) -> list[int]:
    """Those that score tests find to move in time, with fewest levels first. ALL_ROWS is the table."""
    times = _distinct_times(rows)
    if len(distinct_periods(times)) < ENOUGH_PERIODS or fit.cautions:
        return []
    own = sorted(fit.effects.groups, key=lambda group: len(group.values))
    periods = TimeBlocks.of(times, _MOST_PERIODS, True).at(rows.time)
    found = time_evidence(fit, rows, periods, [rows.groupings[each.grouping] for each in own])
    drifting = [each.grouping for each, z in zip(own, found.drift, strict=True) if z > _LEAST_DRIFT]
    return [ALL_ROWS] * (found.shocks > _LEAST_SHOCKS or found.runs > _LEAST_DRIFT) + drifting


def fit_in_time(
    rows: Any,
    sample: TableDesign,
    plain: MixedFit,
    refit: Callable[[Any], MixedFit],
    is_rough: bool,
) -> tuple[MixedFit, Past]:
    """`plain` is the fit of the `rows` with no time, and `refit` makes another like it.

    The `sample` is of the rows, or is all of them. One that `is_rough` has no need of errors, and so
    holds the shared effects too, except those that a period's shock could be mistaken for.
    """
    if not (groupings := moving_groupings(plain, sample)):
        return plain, Past()
    times = batches_of(rows).map(partial(unless_none, _distinct_times)).reduce(np.union1d)
    stage, stages = _TimeFit(plain, plain.effects, Past(), 0.0), []
    for grouping in groupings:
        if blocks := _blocks_for(grouping, plain, times):
            shrunk = plain.terms.shrunk
            if is_rough:
                shrunk = _tied_to_periods(shrunk, sample, blocks) if grouping == ALL_ROWS else ()
            terms = replace(plain.terms, groups=(), shrunk=shrunk)
            tol = _FINE_TOL if grouping == ALL_ROWS and not is_rough else _TOL
            stages.append(stage := stage.next(rows, sample, terms, grouping, blocks, tol))
    if not stage.past.movements:
        return plain, Past()
    fit = _with_errors(refit(stage.past.taken_from(rows)), stages)
    if count := stage.past.n_stormy:
        note = (
            "The last "
            + counted(count, "period", " lie far from those before, and are taken to be passing. ")
            + "If the change will last, fit again later, or write rw() in a formula."
        )
        fit = replace(fit, notes=(*fit.notes, note))
    return fit, stage.past


def _tied_to_periods(
    shrunk: tuple[tuple[int, ...], ...], rows: TableDesign, blocks: TimeBlocks
) -> tuple[tuple[int, ...], ...]:
    """Those of the `shrunk` blocks that have a feature whose values depend largely on the period."""
    _, periods, counts = np.unique(blocks.at(rows.time), return_inverse=True, return_counts=True)

    def is_tied(column: int) -> bool:
        values = rows.features[:, column] - rows.features[:, column].mean()
        return (np.bincount(periods, values) ** 2 / counts).sum() > _PERIOD_SHARE * (
            values @ values
        )

    return tuple(block for block in shrunk if any(map(is_tied, block)))


def _blocks_for(grouping: int, plain: MixedFit, times: np.ndarray) -> TimeBlocks | None:
    """A state needs two rows on average, or it could not be told from their noise."""
    count = 1 if grouping == ALL_ROWS else plain.terms.n_levels[grouping]
    most = plain.n_rows // (2 * count)
    if grouping == ALL_ROWS:
        return TimeBlocks.of(times, min(most, _MOST_PERIODS), True)
    most = min(
        max(most, _FEWEST_BLOCKS), max(_USUAL_STATES // count, 2 * _FEWEST_BLOCKS), _MOST_BLOCKS
    )
    if min(most * count, plain.n_rows) * len(plain.effects.columns) > _MOST_VALUES:
        return None
    return TimeBlocks.of(times, most, False)


class _TimeFit(NamedTuple):
    """The `effects` and the `past` so far. The `fit` has `absorbed` some Gaussian noise."""

    fit: MixedFit
    effects: MixedEffects
    past: Past
    absorbed: float

    def next(
        self,
        rows: Any,
        sample: TableDesign,
        terms: Terms,
        grouping: int,
        blocks: TimeBlocks,
        tol: float,
    ) -> "_TimeFit":
        """The shared effects of the `terms` are fitted again, and so are the grouping's trends."""
        own = next((g for g in self.effects.groups if g.grouping == grouping), None)
        free = (INTERCEPT, *_trends(own, sample)) if own else ()
        groups = tuple(
            replace(g, values=g.values * ~np.isin(g.columns, free)) if g.grouping == grouping else g
            for g in self.effects.groups
        )
        coef = self.effects.coef.copy()
        coef[used_columns(terms)] = 0.0
        held, column = replace(self.effects, coef=coef, groups=groups), sample.shape[1]
        terms = replace(
            terms,
            groups=(GroupTerm(grouping, free, False),) if free else (),
            in_time=tuple(TimeTerm(kind, grouping, column, True) for kind in ("ar1", "rw")),
            feature_names=(),
        )
        prepared = partial(_with_time, blocks, held, self.past)
        with quietly():  # the model reports it, if this did not converge
            fit = fit_mixed(mapped(prepared, rows), terms, self.fit.family, tol=tol, is_fold=True)
        assert fit.history is not None
        both = zip(fit.history.paths, fit.effects.states, strict=True)
        found = tuple(Movement.of(blocks, path, own) for path, own in both if own.variance > 0)
        absorbed = 0.0
        if fit.family.is_quadratic:
            squares = sample.weights * (sample.target - fit.fitted_scores(prepared(sample))) ** 2
            absorbed = max(fit.variance.noise - squares[sample.weights > 0].mean(), 0.0)
        coef = coef + np.delete(fit.effects.coef, column)
        effects = replace(held, coef=coef, groups=(*groups, *fit.effects.groups))
        past = self.past._replace(movements=self.past.movements + found)
        past = Past.of_all_rows(found) if grouping == ALL_ROWS else past  # which comes first
        return _TimeFit(fit, effects, past, absorbed)


def _trends(group: GroupEffects, rows: TableDesign) -> list[int]:
    """The features that follow the time, and whose slopes vary. They may have taken a walk's place."""
    assert rows.time is not None
    columns = group.columns[(group.covariance.diagonal() > 0) & (group.columns != INTERCEPT)]
    is_known = np.isfinite(rows.time)
    time = rows.time[is_known] - rows.time[is_known].mean()
    values = take_columns(rows.features, columns)[is_known]
    shares = (time @ values / len(time)) ** 2 / (values.var(axis=0) * time.var() + 1e-300)
    best = np.argsort(-shares)[:_MOST_TRENDS]
    return sorted(columns[best[shares[best] > _TREND_SHARE]].tolist())


def _with_errors(fit: MixedFit, stages: list[_TimeFit]) -> MixedFit:
    """The last fit took the paths as known, and so is too sure of the noise and of every effect."""
    noise = fit.variance.noise + sum(stage.absorbed for stage in stages)
    covariance = fit.effects.coef_covariance() * (noise / fit.variance.noise if noise else 1.0)
    groups = {each.grouping: each for each in fit.effects.groups}
    for own in (stage.fit for stage in stages):
        assert own.history is not None
        covariance[np.ix_(*[own.effects.columns] * 2)] += own.history.covariance
        for group in (groups[each.grouping] for each in own.effects.groups):
            errors = _errors_of_last_states(own)[:, None] * (group.columns == INTERCEPT)
            groups[group.grouping] = replace(group, std_errors=np.maximum(group.std_errors, errors))
    covariance = covariance[np.ix_(*[fit.effects.columns] * 2)]
    return replace(
        fit,
        family=stages[-1].fit.family,
        effects=replace(fit.effects, covariance=covariance, groups=tuple(groups.values())),
        variance=replace(fit.variance, noise=noise),
        converged=fit.converged and all(stage.fit.converged for stage in stages),
    )


def _errors_of_last_states(fit: MixedFit) -> np.ndarray:
    """Of each level's intercept plus its walk, which are the first and the last of a stage's effects."""
    variance = fit.variance
    assert isinstance(variance, MixedVariance)
    levels, _, walks = variance.groups
    assert isinstance(levels, GroupPosterior)
    intercept = levels.basis.to_user()[levels.basis.columns == INTERCEPT][0]
    total = levels.covariances @ intercept @ intercept + walks.covariances[:, 0, 0]
    for pair in (each for each in variance.pairs if (each.first, each.second) == (0, 2)):
        total[pair.keys >> 32] += 2 * pair.covariances[..., 0] @ intercept
    return np.sqrt(np.maximum(total, 0))


def _with_time(blocks: TimeBlocks, held: MixedEffects, past: Past, design: Any) -> Any:
    offset = with_past(past, design).offset + held.scores(design)[:, 0]
    features = np.column_stack([design.features, blocks.at(design.time)])
    return replace(design, features=features, offset=offset)


def _distinct_times(design: TableDesign) -> np.ndarray:
    assert design.time is not None
    return np.unique(design.time[(design.weights > 0) & np.isfinite(design.time)])
