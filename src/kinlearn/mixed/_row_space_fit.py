"""A mixed model of shrunk features and at most one grouping, fitted in the row-space form."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import Batches, unless_none
from kinlearn.families.family import Family
from kinlearn.mixed._results import NO_ROWS, NOISELESS, zero_variance_note
from kinlearn.mixed.class_rows import ClassRows
from kinlearn.mixed.class_search import class_fits
from kinlearn.mixed.evidence import (
    Posterior,
    Ties,
    learn_variances,
    pruned,
    task_noise_ratios,
    unseen_share,
)
from kinlearn.mixed.fit import GroupEffects, MixedEffects, MixedFit, RowSpaceVariance
from kinlearn.mixed.reweighting import Reweighting, moments_of, penalty, stand_ins
from kinlearn.mixed.row_space import Units, first_variances, measure_units, task_rows
from kinlearn.mixed.small_samples import Inference
from kinlearn.mixed.survey import (
    Survey,
    TargetSummary,
    checksum,
    survey,
    used_columns,
    used_groupings,
)
from kinlearn.mixed.variances import UnevenVariance
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms, TiedTerm

_EXACT = 1e-11  # a noise below this share of the target's variance is only rounding


def suits_row_space(terms: Terms, is_fold: bool) -> bool:
    """Whether each feature in use is shrunk, and any grouping has an intercept and independent slopes.

    With no slopes the sparse form gives better inference, of which a fold has no need.
    """
    shrunk, varying = [column for block in terms.shrunk for column in block], _varying(terms)
    if terms.written_as or terms.fixed != (INTERCEPT,) or not 0 < len(shrunk) == len(set(shrunk)):
        return False
    return not terms.groups or (
        len(used_groupings(terms)) == 1
        and not any(term.correlated and len(term.columns) > 1 for term in terms.groups)
        and set(varying).difference(shrunk) == {INTERCEPT}
        and len(varying) == len(set(varying))
        and (len(varying) > 1 or is_fold)
    )


def _varying(terms: Terms) -> list[int]:
    return [column for term in terms.groups for column in term.columns]


class _RowSpaceSolution(NamedTuple):
    posterior: Posterior
    family: Family
    deviance: float
    noise: float  # of a Gaussian row of weight 1, or else 0
    noise_ratios: np.ndarray


def fit_in_row_space(
    rows: Design | Batches[Any],
    d: int,
    terms: Terms,
    family: Family,
    reml: bool,
    tol: float,
    is_fold: bool,
    n_classes: int = 0,
) -> tuple[MixedFit, ...]:
    """The `rows` have `d` features and positive weights. The `terms` must suit this form.

    There is one fit, or under the multinomial family one for each of `n_classes`.
    """
    grouping = terms.groups[0].grouping if terms.groups else None
    # The survey would take the products of every two features, which only the sparse form needs.
    intercepts = replace(
        terms, shrunk=(), groups=() if grouping is None else (GroupTerm(grouping),)
    )
    if isinstance(rows, Design):
        found, rows = survey(intercepts, family, rows), _by_task(grouping, rows)
        design = _less_offset(rows)
    else:
        rows = rows if family.is_quadratic else rows.persist()
        summaries = rows.map(partial(unless_none, partial(_summary, intercepts, family, grouping)))
        merged = summaries.reduce(lambda a, b: (a[0].merge(b[0]), a[1].merge(b[1])))
        if merged is None:
            raise ValueError(NO_ROWS)
        found, design = merged[0], stand_ins(merged[1], d)
        rows = rows.map(partial(unless_none, partial(_by_task, grouping)))

    counts = np.empty(0) if grouping is None else found.level_rows(terms)[0]
    target = found.target()
    ties = Ties.of(d, terms.shrunk, (t.columns for t in terms.groups if isinstance(t, TiedTerm)))
    units = measure_units(design, terms.shrunk)._replace(origin=np.zeros(d))
    varies = np.isin(np.append(np.arange(d), INTERCEPT), _varying(terms)) & (len(counts) > 1)
    start = first_variances(varies)
    start[0][np.setdiff1d(np.arange(d), used_columns(terms))] = 0.0  # a variance of 0 stays there
    if family.is_quadratic:
        solution = _gaussian(design, counts, found, units, ties, start, family, reml)
    elif n_classes:
        fit = (classes := ClassRows(rows, len(counts), n_classes, units, ties)).fit(
            *start, "each", tol
        )
        solution = _RowSpaceSolution(fit, family, np.nan, 0.0, np.ones(len(counts)))
    else:
        search = Reweighting(rows, len(counts), family, target, units, ties)
        fit = search.fit(*start, "each", prunes=True, tol=tol)
        deviance = search.deviance(fit) + 2 * penalty(fit) + _log_det_given_intercept(fit)
        solution = _RowSpaceSolution(fit, search.family, deviance, 0.0, np.ones(len(counts)))

    fit, n_family = solution.posterior, len(family.search_space(target.mean, target.variance))
    variance = _variance(solution, units, grouping, counts, is_fold or bool(n_classes))
    is_exact_fit = family.is_quadratic and fit.noise <= _EXACT * target.variance
    names = [f"Intercept by {terms.grouping_name(g)}" for g in used_groupings(terms)]
    shared = fit.noise * fit.shared_variance[:-1] / units.scale**2
    n_variances = len(terms.shrunk) + len(np.unique(ties.own[varies]))
    whole = MixedFit(
        terms=terms,
        family=solution.family,
        effects=_effects(fit, units, terms),
        variance=variance,
        inference=Inference.wald(1, 0),
        shrunk_variances=np.array([shared[list(block)].mean() for block in terms.shrunk]),
        shares=_shares(solution, units, target)[grouping is None :],
        log_likelihood=-solution.deviance / 2,
        n_parameters=1 + n_variances + n_family + family.is_quadratic,
        n_rows=found.n_rows,
        reml=reml,
        is_exact=True,
        converged=fit.converged or is_exact_fit,
        n_iter=fit.n_iter,
        cautions=(NOISELESS,) * is_exact_fit,
        notes=tuple(zero_variance_note([name]) for name in names if not fit.own_variance[-1]),
        checksum=checksum(intercepts, found),
    )
    if not n_classes:
        return (whole,)
    own = (classes.of_class(label, not is_fold) for label in range(n_classes))
    return class_fits(whole, [_effects(each, units, terms) for each in own])


def _by_task(grouping: int | None, design: Design) -> Design:
    tasks = np.full(design.shape[0], -1) if grouping is None else design.groupings[grouping]
    return Design(design.features, design.target, design.weights, (tasks,), design.offset)


def _less_offset(design: Design) -> Design:
    offset = 0.0 if design.offset is None else design.offset.reshape(-1)
    return Design(design.features, design.target - offset, design.weights, design.groupings)


def _summary(terms: Terms, family: Family, grouping: int | None, design: Design) -> Any:
    return survey(terms, family, design), moments_of(_less_offset(_by_task(grouping, design)))


def _gaussian(
    design: Design,
    counts: np.ndarray,
    found: Survey,
    units: Units,
    ties: Ties,
    start: tuple[np.ndarray, np.ndarray],
    family: Family,
    reml: bool,
) -> _RowSpaceSolution:
    """Weights are precisions. The variances are REML's, whichever likelihood is reported."""
    n_rows, (total_weight, log_weights) = found.n_rows, found.sums[:2]
    mean_weight = total_weight / n_rows
    design = replace(design, weights=design.weights / mean_weight)
    rows = task_rows(design, len(counts), design.target.reshape(-1, 1), units)._replace(
        n_rows=n_rows
    )
    fit = learn_variances(rows, *start, ties, "each")
    fit = pruned(fit, ties).with_intercept()
    log_det, freedom = fit.log_det, max(n_rows - 1, 1)
    if not reml:
        fit = fit._replace(noise=fit.noise * freedom / n_rows)
        log_det, freedom = _log_det_given_intercept(fit), n_rows
    deviance = log_det + freedom * (1 + np.log(2 * np.pi * max(fit.noise, 1e-300)))
    deviance += n_rows * np.log(mean_weight) - log_weights
    ratios = task_noise_ratios(rows, fit, counts)
    return _RowSpaceSolution(fit, family, float(deviance), float(fit.noise * mean_weight), ratios)


def _log_det_given_intercept(fit: Posterior) -> float:
    return fit.log_det + float(np.log(fit.of_shared.variances()[-1]))


def _effects(fit: Posterior, units: Units, terms: Terms) -> MixedEffects:
    scale, groups = np.append(units.scale, 1.0), []
    if terms.groups:
        columns, variances = np.array(_varying(terms), np.intp), fit.noise * fit.own_variance
        errors = np.sqrt(variances * np.maximum(1 - fit.learned(), 0))
        values, errors = ((each / scale)[:, columns] for each in (fit.deviations[..., 0], errors))
        covariance = np.diag((variances / scale**2)[columns])
        groups.append(GroupEffects(terms.groups[0].grouping, columns, values, errors, covariance))
    covariance = fit.of_shared.covariance * (fit.noise / scale) / scale[:, None]
    columns = np.append(np.arange(len(units.scale)), INTERCEPT)
    return MixedEffects(fit.shared[:, 0] / scale, columns, covariance, tuple(groups))


def _variance(
    solution: _RowSpaceSolution,
    units: Units,
    grouping: int | None,
    counts: np.ndarray,
    is_fold: bool,
) -> RowSpaceVariance:
    """The fit's posterior variance, altered so that it reveals no training row.

    A task's sums of products would reveal one or two rows. So such a task gets the mean row in the
    columns that it has no effect on.
    """
    fit = solution.posterior
    whitened = fit.whitened[: fit.rows.starts[-1], : len(fit.shared)].copy()
    few, hidden = np.flatnonzero(counts[fit.rows.tasks] <= 2), fit.own_variance[:-1] == 0
    typical = np.outer(whitened[few, -1], (units.mean / units.scale)[hidden])
    whitened[few[:, None], np.flatnonzero(hidden)] = typical
    scores = UnevenVariance(
        fit.noise,
        units.origin,
        units.scale,
        fit.own_variance,
        fit.of_shared.covariance,
        whitened,
        fit.rows.starts,
        solution.noise_ratios,
        unseen_share(fit),
    )
    return RowSpaceVariance(solution.noise, grouping, scores if is_fold else scores.without_rows())


def _shares(solution: _RowSpaceSolution, units: Units, target: TargetSummary) -> np.ndarray:
    """The variance shares of the grouping, averaged over the rows (Johnson, 2014), and of the noise."""
    fit, squares = solution.posterior, (units.spread**2 + units.mean**2) / units.scale**2
    noise = 1.0 if solution.family.is_quadratic else solution.family.latent_variance(target.mean)
    parts = np.array([fit.own_variance @ np.append(squares, 1.0), noise])
    return parts / parts.sum()
