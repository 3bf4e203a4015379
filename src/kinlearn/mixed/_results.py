"""From the solver's units to the user's, with what the user should know of the fit.

`sigmas` has each segment's fitted Σ: the covariance of one level's effects.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from kinlearn.families.distributional import Distributional
from kinlearn.families.family import Family
from kinlearn.mixed._covariances import between
from kinlearn.mixed._layout import MOST_BY_NEWTON, EffectLayout
from kinlearn.mixed._newton import eigh
from kinlearn.mixed._noise import CHEAPER_TERMS
from kinlearn.mixed._system import System
from kinlearn.mixed.fit import (
    GroupEffects,
    GroupPosterior,
    MixedEffects,
    MixedFit,
    MixedVariance,
    PairPosterior,
)
from kinlearn.mixed.priors import Chain, RandomWalk
from kinlearn.mixed.small_samples import Inference
from kinlearn.terms.equations import JointTerms
from kinlearn.terms.terms import INTERCEPT, unstacked

_SEPARATED = 1e-7  # separation shows as a mean curvature below this, along columns of unit spread
# The likelihood is flat below this curvature, with parameters scaled by 1 + their size.
_FLAT = 1e-5

NO_ROWS = "There are no rows to fit, or every weight is zero."
NOISELESS = "The model fits the rows almost exactly, so its standard errors mean little."
UNLIMITED = "A variance grows without limit: the groups or the features separate the outcomes."
OVERFLOW = (
    "The fit broke down, since the scores overflow: look for extreme values, and for an offset that "
    "is not on the score's scale."
)
HUGE_COUNTS = (
    "The counts or weights are so large that rounding spoils the standard errors: use a family "
    "that learns the size of its noise, such as negative-binomial or gamma."
)


class MixedSolution(NamedTuple):
    """An optimum in the solver's units. Covariances are relative to the Gaussian `noise`, if any."""

    family: Family
    system: System
    parameters: np.ndarray
    effects: np.ndarray
    noise: float | None
    shared_covariance: np.ndarray  # in u
    inference: Inference
    variance_intervals: np.ndarray | None
    information: np.ndarray  # about `parameters`; empty for a large covariance
    deviance: float
    n_family_parameters: int
    converged: bool
    n_iter: int
    cautions: tuple[str, ...]
    uneven_noise: tuple[int, np.ndarray] | None = None
    is_all_in_time: bool = False  # states in time leave no Gaussian noise
    quadrature: int = 1
    laplace_deviance: float | None = None  # at its own optimum, if `deviance` is known to be better
    # E, such that 2EᵀE is the covariance of the family's parameters and the fixed coefficients.
    errors: np.ndarray | None = None


def _unseen_covariance(
    solution: MixedSolution, k: int, sigma: np.ndarray, blocks: np.ndarray
) -> np.ndarray:
    """The covariance of a new level's effects. Independent slopes keep only the variance seen in the
    rows.

    A level's rows often cover a small part of the features' range, where its large deviations mostly
    cancel. Taken as independent, they would overstate how far a new level lies from the shared model.
    """
    segment, products = solution.system.layout.segments[k], solution.system.products.blocks[k]
    is_joint = isinstance(solution.system.layout.terms, JointTerms)
    if segment.width == 1 or segment.correlated or is_joint or not sigma.any():
        return sigma
    effects = segment.of(solution.effects)
    shown = (products * (blocks + effects[:, :, None] * effects[:, None])).sum()
    return sigma * min(shown / (products.sum(axis=0) * sigma).sum(), 1.0)


def _smoothed_coupling(system: System) -> np.ndarray:
    """The coupling to the shared coefficients, smoothed so that it reveals no row.

    Where there is little noise, the true coupling of a series' last state is its last row. So a
    period of one or two rows is given its series' mean row, moved along the common trend.
    """
    layout, border = system.layout, system.products.border.copy()
    for k in layout.chains:
        chain, weights = system.roots.priors[k], system.products.blocks[k][:, 0, 0]
        assert isinstance(chain, Chain)
        sums, count = border[layout.segments[k].span], len(weights)
        members = sparse.csr_array((np.ones(count), (chain.series, np.arange(count))))
        totals = (members @ weights)[chain.series] + 1e-300
        since = chain.periods - (members @ (weights * chain.periods))[chain.series] / totals
        trend = since @ sums / (weights @ since**2 + 1e-300)
        smooth = (members @ sums)[chain.series] / totals[:, None] + np.outer(since, trend)
        is_few = layout.level_rows[k] <= 2
        sums[is_few] = (weights[:, None] * smooth)[is_few]
    return system.factor.solve(system.in_u(border))


def _coupling_without_rows(system: System) -> np.ndarray:
    """The groups' coupling to the shared coefficients, altered so that it reveals no training row.

    A level's coupling gives the sums of its rows against each of its effects. For one row, or two
    with a slope, those are the rows themselves. Such a level gets the coupling of typical rows
    instead, in the columns that it has no effect on.
    """
    layout, coupling = system.layout, system.coupling[:, :-1].copy()
    smoothed = _smoothed_coupling(system) if layout.chains else coupling
    for k, (segment, rows) in enumerate(zip(layout.segments, layout.level_rows, strict=False)):
        is_exposed = (rows > 0) & (rows <= min(segment.width, 2))
        if isinstance(chain := segment.prior, Chain):
            coupling[segment.span] = smoothed[segment.span, :-1]
            is_exposed = np.bincount(chain.series, rows)[chain.series] <= 2
        varying = {INTERCEPT, *layout.bases[k].columns.tolist()}
        columns = [j for j, column in enumerate(layout.shared.columns) if column not in varying]
        if columns and is_exposed.any():
            own, learned = segment.of(coupling), np.eye(segment.width) - system.shrinkage(k)
            typical = np.linalg.lstsq(learned.sum(axis=0), own.sum(axis=0)[:, columns], 1e-10)[0]
            places = np.ix_(is_exposed.nonzero()[0].tolist(), range(segment.width), columns)
            own[places] = learned[is_exposed] @ typical
    return coupling


def _posterior(solution: MixedSolution, sigmas: list[np.ndarray]) -> MixedVariance:
    system, layout, unit = solution.system, solution.system.layout, solution.noise or 1.0
    blocks, scale = [unit * each for each in system.pair_covariances()], system.scale[:-1]
    coupling = system.effects(_coupling_without_rows(system))
    if layout.n_shrunk:
        coupling /= scale
    groups = [
        GroupPosterior(
            grouping,
            layout.bases[k],
            _unseen_covariance(solution, k, sigmas[k], blocks[k]),
            blocks[k],
            layout.segments[k].of(coupling),
        )
        for k, grouping in enumerate(layout.groupings)
    ]
    pairs = [PairPosterior(*pair, block) for pair, block in zip(layout.pairs, blocks, strict=True)]
    return MixedVariance(
        (solution.noise or 0.0) * layout.mean_weight,
        layout.shared,
        unit * solution.shared_covariance * scale * scale[:, None],
        tuple(groups),
        tuple(pairs[len(groups) :]),
        *(solution.uneven_noise or ()),
    )


def _effects(
    solution: MixedSolution, sigmas: list[np.ndarray], variance: MixedVariance, n_features: int
) -> MixedEffects:
    layout, values = solution.system.layout, solution.effects.copy()
    for segment, sigma in zip(layout.segments, sigmas, strict=True):
        segment.of(values)[:, sigma.diagonal() == 0] = 0.0
    groups = []
    for segment, group, sigma in zip(layout.segments, variance.groups, sigmas, strict=False):
        assert isinstance(group, GroupPosterior)
        to_user = group.basis.to_user()
        covariance = to_user @ sigma @ to_user.T
        squares = np.einsum("lii->li", between(to_user, group.covariances, to_user))
        errors = np.sqrt(np.maximum(squares, 0)) * (covariance.diagonal() > 0)
        deviations = np.dot(segment.of(values), to_user.T)
        groups.append(
            GroupEffects(group.grouping, group.basis.distinct, deviations, errors, covariance)
        )
    to_user, coef = layout.shared.to_user(), np.zeros(n_features + 1)
    coef[layout.shared.columns] = to_user @ values[layout.n_grouped :]
    covariance = to_user @ variance.covariance @ to_user.T
    return MixedEffects(coef, layout.shared.columns, covariance, tuple(groups))


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _parameter_names(system: System) -> list[str]:
    layout, terms, names = system.layout, system.layout.terms, []
    for k, grouping in enumerate(layout.groupings):
        columns = layout.bases[k].columns[system.covariances.entries[k][0]]
        name = terms.grouping_name(grouping)
        names += [
            name if k in layout.chains else f"{terms.feature_name(c)} by {name}" for c in columns
        ]
    return names + [terms.shrunk_name(k) for k in range(len(terms.shrunk))]


def _repeats(system: System) -> np.ndarray:
    """For each parameter, whether an earlier term has it too. Only their sum can be identified."""
    seen, found = set(), np.zeros(system.covariances.size, bool)
    for k, basis in enumerate(system.layout.bases):
        if len(basis.distinct) == len(basis.columns):
            continue
        pairs = basis.columns[np.transpose(system.covariances.entries[k])].tolist()
        for place, pair in enumerate(pairs, system.covariances.spans[k].start):
            found[place] = (key := (k, frozenset(pair))) in seen
            seen.add(key)
    return found


def zero_variance_note(names: list[str]) -> str:
    return (
        f"The variance of {_listed(names)} is estimated as zero: the data show no more difference "
        "there than noise would give."
    )


def _is_made_up_for(solution: MixedSolution, block: np.ndarray) -> bool:
    """Whether a singular term shares an effect with another, and the two together are not singular."""
    covariances = solution.system.covariances
    k = next(k for k, span in enumerate(covariances.spans) if block.max() < span.stop)
    if len((basis := solution.system.layout.bases[k]).distinct) == len(basis.columns):
        return False
    total = basis.to_user() @ covariances.matrices(solution.parameters)[k] @ basis.to_user().T
    spreads = np.sqrt(np.maximum(total.diagonal(), 1e-300))
    return bool(np.linalg.eigvalsh(total / spreads / spreads[:, None])[0] > 1e-9)


def _boundary_notes(solution: MixedSolution) -> list[str]:
    covariances, names, notes = solution.system.covariances, _parameter_names(solution.system), []
    is_zero = covariances.is_variance & (solution.parameters == 0)
    positive = {names[k] for k in np.flatnonzero(covariances.is_variance & ~is_zero)}
    if zeros := [names[k] for k in np.flatnonzero(is_zero) if names[k] not in positive]:
        notes.append(zero_variance_note(zeros))
    if solution.is_all_in_time:
        notes.append("The residual variance is all but zero: the states in time take its place.")
    for block in covariances.blocks:
        sizes = np.linalg.eigvalsh(solution.parameters[block])
        if sizes[0] < 1e-9 * sizes[-1] and not _is_made_up_for(solution, block):
            # Among three or more, no two need be closely correlated.
            fault = "are perfectly correlated" if len(block) == 2 else "are linearly dependent"
            notes.append(
                f"The effects of {_listed([names[k] for k in block.diagonal()])} {fault} "
                "(a singular fit): fewer slopes, or || for |, may fit as well."
            )
    return notes


def _unidentified(solution: MixedSolution) -> list[str]:
    """A caution for the variances along which the likelihood is flat, if there are any."""
    sizes = 1 + np.abs(solution.parameters)
    used = ((solution.parameters != 0) & ~_repeats(solution.system)).nonzero()[0]
    if not (len(used) and len(solution.information)):
        return []
    information = solution.information[used[:, None], used] * sizes[used] * sizes[used, None]
    curvatures, axes = eigh(information)
    if not (is_small := np.abs(curvatures) < _FLAT + 1e-13 * curvatures.max(initial=0)).any():
        return []
    is_flat = (axes[:, is_small] ** 2).sum(axis=1) > 0.05
    names = _parameter_names(solution.system)
    is_variance = solution.system.covariances.is_variance
    if not (flat := [names[k] for k in used[is_flat] if is_variance[k]]):
        return []
    return [
        f"The variance of {_listed(flat)} cannot be identified: the data cannot tell it from the "
        "noise, a fixed effect or another term."
    ]


def _overfitted(layout: EffectLayout) -> list[str]:
    """A caution for each large covariance that has more effects than levels to learn it from."""
    return [
        f"{layout.terms.grouping_name(grouping)} has {levels:,} levels, too few for a covariance of "
        f"{width:,} effects, which then overfits and makes the standard errors too small: "
        f"{CHEAPER_TERMS}."
        for grouping, each, rows in zip(
            layout.groupings, layout.segments, layout.level_rows, strict=False
        )
        for width in (span.stop - span.start for span in each.correlated)
        if width > MOST_BY_NEWTON and (levels := np.count_nonzero(rows)) <= width
    ]


def _unbounded(solution: MixedSolution) -> list[int]:
    """The fixed columns in any combination that has only rows of zero curvature."""
    layout, fixed = solution.system.layout, slice(solution.system.layout.n_shrunk, -1)
    if solution.noise is not None or not layout.terms.fixed:
        return []
    root = np.linalg.inv(np.linalg.cholesky(layout.fixed_moments))
    weights, axes = np.linalg.eigh(root @ solution.system.products.shared[fixed, fixed] @ root.T)
    if weights[0] > _SEPARATED * layout.n_rows:
        return []
    loadings = np.abs(root.T @ axes[:, weights <= _SEPARATED * layout.n_rows]).max(axis=1)
    return np.array(layout.terms.fixed)[loadings > 0.2 * loadings.max()].tolist()


def _separation(solution: MixedSolution) -> tuple[list[str], bool]:
    """Any caution on coefficients that grow without limit, and whether one of them is the mean's."""
    terms, columns = solution.system.layout.terms, _unbounded(solution)
    if not columns:
        return [], False
    slopes = [c for c in columns if unstacked(c, terms.stride)[1] != INTERCEPT] or columns
    names = _listed(list(map(terms.feature_name, slopes)))
    if isinstance(solution.family, Distributional) and min(columns) >= terms.stride - 1:
        return [
            f"{names} has no finite estimate, as when some rows show no extra zeros, only zeros, or "
            "no more dispersion than Poisson's. The fit is at that limit: a simpler model does as well."
        ], False
    return [
        f"Separation: {names} predicts some rows perfectly, so its coefficient has no "
        "finite estimate. Merge rare levels, or make the column a grouping."
    ], True


def _shares(solution: MixedSolution, sigmas: list[np.ndarray]) -> np.ndarray:
    """The variance shares. A grouping with slopes has its variance averaged over rows (Johnson, 2014)."""
    layout = solution.system.layout
    if isinstance(layout.terms, JointTerms):  # the equations' scores are on different scales
        return np.empty(0)
    parts = [
        (sigma * each).sum() for sigma, each in zip(sigmas, layout.second_moments, strict=False)
    ]
    for k in layout.chains:  # a random walk's is averaged over the rows too
        chain = solution.system.roots.priors[k]
        if isinstance(chain, RandomWalk):
            parts[k] *= np.average(chain.periods, weights=layout.level_rows[k]) / chain.unit
    noise = solution.noise or solution.family.latent_variance(layout.target.mean)
    return np.array([*parts, noise]) / (sum(parts) + noise)


def _null_space(layout: EffectLayout, n_features: int) -> np.ndarray | None:
    if not (layout.repeated and layout.terms.written_as):
        return None
    rows = np.zeros((len(layout.repeated), n_features + 1))
    rows[:, list(layout.terms.fixed)] = -layout.aliases
    rows[np.arange(len(rows)), layout.repeated] = 1.0
    return rows


def finish(solution: MixedSolution, n_features: int, reml: bool, is_exact: bool) -> MixedFit:
    layout, unit = solution.system.layout, solution.noise or 1.0
    terms = layout.terms
    n_features = (
        len(terms.prefixes) * terms.stride - 1 if isinstance(terms, JointTerms) else n_features
    )
    sigmas = solution.system.covariances.matrices(unit * solution.parameters)
    variance, (unbounded, separated) = _posterior(solution, sigmas), _separation(solution)
    cautions, notes = [*solution.cautions, *unbounded], _boundary_notes(solution)
    cautions += [] if cautions or solution.is_all_in_time else _unidentified(solution)
    cautions += _overfitted(layout)
    if layout.repeated:
        names = _listed([terms.feature_name(column) for column in layout.repeated])
        cautions.append(
            "The fixed effects are rank deficient. Left out, as constant or as following from "
            f"earlier terms: {names}."
        )
    if not is_exact:
        notes.append(
            "The groupings cross too widely to factorise, so the log-likelihood and the errors of "
            "the groups' effects are estimates."
        )
    shrunk = zip(
        layout.segments[len(layout.groupings) :], sigmas[len(layout.groupings) :], strict=True
    )
    scales, laplace = layout.shared.mixing, solution.laplace_deviance
    return MixedFit(
        terms=terms,
        family=solution.family,
        effects=_effects(solution, sigmas, variance, n_features),
        variance=variance,
        inference=solution.inference,
        shrunk_variances=np.array(
            [sigma[0, 0] * scales[each.start - layout.n_grouped] ** 2 for each, sigma in shrunk]
        ),
        shares=_shares(solution, sigmas),
        log_likelihood=-float(solution.deviance) / 2,
        n_parameters=len(terms.fixed)
        + int((~_repeats(solution.system)).sum())
        + solution.n_family_parameters,
        n_rows=layout.n_rows,
        reml=reml,
        is_exact=is_exact,
        converged=solution.converged and not separated,
        n_iter=solution.n_iter,
        cautions=tuple(cautions),
        notes=tuple(notes),
        checksum=layout.checksum,
        aliases=_null_space(layout, n_features),
        variance_intervals=solution.variance_intervals,
        quadrature=solution.quadrature,
        laplace_log_likelihood=None if laplace is None else -float(laplace) / 2,
    )
