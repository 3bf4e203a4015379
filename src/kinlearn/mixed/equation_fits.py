"""A joint fit as one fit for each equation, which is what predictions and marginal means use."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from kinlearn.families.distributional import Distributional
from kinlearn.families.ordinal import Ordinal
from kinlearn.mixed.fit import (
    GroupEffects,
    GroupPosterior,
    MixedEffects,
    MixedFit,
    MixedVariance,
    PairPosterior,
)
from kinlearn.mixed.small_samples import Inference
from kinlearn.tables.table import listing
from kinlearn.terms.equations import JointBasis, JointTerms
from kinlearn.terms.terms import INTERCEPT


def by_equation(joint: MixedFit) -> tuple[MixedFit, ...]:
    """The first keeps the cautions and notes, and the `joint` fit for the tables of estimates."""
    terms = cast(JointTerms, joint.terms)
    first, *others = (_part(joint, equation) for equation in range(len(terms.prefixes)))
    pairs = zip(joint.effects.states, terms.time_equations, strict=True)
    # A term in time is named after its column, which here is its equation's copy.
    states = tuple(
        replace(each, term=replace(each.term, column=each.term.column + e * terms.stride))
        for each, e in pairs
    )
    first = replace(first, cautions=joint.cautions, notes=joint.notes)
    joint = replace(_for_tables(joint), effects=replace(joint.effects, states=states))
    return replace(first, joint=joint), *others


def other_fits(fit: MixedFit) -> dict[str, MixedFit]:
    """By name, the fits of the equations for the zeros and the dispersion. They give no variances."""
    family = fit.whole.family
    names = family.equations if isinstance(family, Distributional) else ()
    return {name: _part(fit.whole, equation) for equation, name in enumerate(names, 1)}


def _for_tables(fit: MixedFit) -> MixedFit:
    variance = replace(cast(MixedVariance, fit.variance), groups=(), pairs=())
    return replace(fit, variance=variance, history=None)


def _part(joint: MixedFit, equation: int) -> MixedFit:
    terms, effects = cast(JointTerms, joint.terms), joint.effects
    variance, start = cast(MixedVariance, joint.variance), equation * terms.stride
    own, columns = cast(JointBasis, variance.basis).places(equation), np.arange(terms.stride)
    columns = start + np.where(columns < terms.stride - 1, columns, INTERCEPT)
    is_timed = [each == equation for each in terms.time_equations]
    groups = (_group(group, terms, equation) for group in effects.groups)
    aliases = None if joint.aliases is None else joint.aliases[:, columns]
    history = joint.history and joint.history._replace(
        paths=_chosen(joint.history.paths, is_timed),
        covariance=joint.history.covariance[np.ix_(own, own)],
        variance=_variance(joint.history.variance, equation, is_timed),
    )
    return replace(
        joint,
        terms=terms.part(equation),
        family=joint.family.base if isinstance(joint.family, Distributional) else joint.family,
        effects=MixedEffects(
            effects.coef[columns],
            effects.columns[own] - start,
            effects.covariance[np.ix_(own, own)],
            tuple(group for group in groups if len(group.columns)),
            _chosen(effects.states, is_timed),
        ),
        variance=_variance(variance, equation, is_timed),
        inference=_inference(
            joint.inference, terms.equation_of(np.array(terms.fixed)) == equation, own
        ),
        shrunk_variances=joint.shrunk_variances[
            np.array([terms.equation_of(block[0]) == equation for block in terms.shrunk], bool)
        ],
        aliases=aliases[aliases.any(axis=1)] if aliases is not None and aliases.any() else None,
        variance_intervals=None,
        history=history if any(is_timed) else None,
        cautions=(),
        notes=(),
    )


def _chosen(items: tuple[Any, ...], is_kept: list[bool]) -> tuple[Any, ...]:
    return tuple(each for each, kept in zip(items, is_kept, strict=True) if kept)


def _group(group: GroupEffects, terms: JointTerms, equation: int) -> GroupEffects:
    own = np.flatnonzero(terms.equation_of(group.columns) == equation)
    columns = group.columns[own] - equation * terms.stride
    covariance = group.covariance[own][:, own]
    return GroupEffects(
        group.grouping, columns, group.values[:, own], group.std_errors[:, own], covariance
    )


def _inference(joint: Inference, is_fixed: np.ndarray, own: np.ndarray) -> Inference:
    slopes, correction = (
        None if each is None else each[..., own[:, None], own]
        for each in (joint.slopes, joint.correction)
    )
    freedom, widening = joint.freedom[is_fixed], joint.widening[is_fixed]
    return replace(joint, freedom=freedom, widening=widening, slopes=slopes, correction=correction)


def _variance(joint: MixedVariance, equation: int, is_timed: list[bool]) -> MixedVariance:
    """The variance of one equation's score, with the other equations' coefficients integrated out."""
    basis = cast(JointBasis, joint.basis)
    own, n_plain = basis.places(equation), len(joint.groups) - len(is_timed)
    covariance = joint.covariance[np.ix_(own, own)]
    scales = 1 / np.sqrt(covariance.diagonal() + 1e-300)
    inverse = np.linalg.pinv(covariance * scales * scales[:, None], hermitian=True)
    regression = joint.covariance[:, own] * scales @ inverse * scales
    rest = joint.covariance - regression @ joint.covariance[own]
    groups: list[Any] = []
    kept: dict[int, tuple[int, np.ndarray]] = {}
    for k, group in enumerate(joint.groups):
        places = np.flatnonzero(is_timed[k - n_plain :][:1] if k >= n_plain else [])
        if isinstance(group, GroupPosterior):
            whole = cast(JointBasis, group.basis)
            places, part = whole.places(equation), whole.part(equation)
            group = replace(group, basis=part, prior=group.prior[np.ix_(places, places)])
        if len(places):
            coupling, kept[k] = group.coupling[:, places], (len(groups), places)
            covariances = (
                group.covariances[:, places[:, None], places] + coupling @ rest @ coupling.mT
            )
            groups.append(replace(group, covariances=covariances, coupling=coupling @ regression))
    pairs = []
    for pair in (each for each in joint.pairs if each.first in kept and each.second in kept):
        (first, left), (second, right) = kept[pair.first], kept[pair.second]
        pairs.append(
            PairPosterior(first, second, pair.keys, pair.covariances[:, left[:, None], right])
        )
    return MixedVariance(0.0, basis.part(equation), covariance, tuple(groups), tuple(pairs))


def with_thresholds(fit: MixedFit, errors: np.ndarray) -> MixedFit:
    """An ordinal fit whose thresholds have taken up its intercept, and are listed in a `joint` fit.

    The covariance of the family's parameters, and then the fixed effects, is 2·errorsᵀerrors.
    """
    family, variance = cast(Ordinal, fit.family), cast(MixedVariance, fit.variance)
    if fit.converged and family.separated:
        caution = (
            f"Separation: the score tells {listing(family.separated)} from the other labels "
            "perfectly, so the thresholds have no finite estimate. Look for a column that gives the "
            "target away."
        )
        fit = replace(fit, converged=False, cautions=(caution, *fit.cautions))
    terms, effects, moves = fit.terms, fit.effects, family.moves
    own, fixed = np.sqrt(2) * errors[:, : moves.shape[1]], np.sqrt(2) * errors[:, moves.shape[1] :]
    # A shrunk coefficient's error goes with the thresholds' only through the fixed effects'.
    across = variance.covariance[:, -len(terms.fixed) :] @ np.linalg.lstsq(fixed, own)[0]
    across = variance.basis.to_user() @ across @ moves.T
    covariance = np.block([[moves @ own.T @ own @ moves.T, across.T], [across, effects.covariance]])
    count, width = len(moves), len(effects.coef) - 1
    is_intercept = np.append(np.zeros(count, bool), effects.columns == INTERCEPT)
    change = np.eye(len(covariance))[~is_intercept]
    change[:count, is_intercept] = -1.0
    thresholds, columns = np.array(family.thresholds) - effects.coef[-1], width + np.arange(count)
    fit = replace(
        fit,
        family=replace(family, thresholds=tuple(thresholds.tolist())),
        effects=replace(effects, coef=np.append(effects.coef[:-1], 0.0)),
    )
    slopes = [k for k, column in enumerate(terms.fixed) if column != INTERCEPT]
    like = [terms.fixed.index(INTERCEPT)] * count + slopes  # whose degrees of freedom each one has
    joint = replace(
        _for_tables(fit),
        terms=replace(
            terms,
            fixed=(*columns.tolist(), *(terms.fixed[k] for k in slopes)),
            feature_names=(*map(terms.feature_name, range(width)), *family.threshold_names),
        ),
        effects=replace(
            effects,
            coef=np.concatenate([effects.coef[:-1], thresholds, [0.0]]),
            columns=np.append(columns, effects.columns[effects.columns != INTERCEPT]),
            covariance=change @ covariance @ change.T,
        ),
        inference=Inference(
            fit.inference.method, fit.inference.freedom[like], fit.inference.widening[like]
        ),
        aliases=None,
    )
    return replace(fit, joint=joint)
