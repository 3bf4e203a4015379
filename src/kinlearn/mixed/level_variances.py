"""The posterior uncertainty of each level's effect, as one variance for each level.

Under a nonlinear link, the mean at the estimated score is not the mean averaged over the score's
uncertainty. With a standard deviation of 1 between levels, a new level's count would be 40% too low.
"""

from collections.abc import Sequence

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn.mixed._rows import add_up
from kinlearn.mixed.evidence import Posterior, unseen_share
from kinlearn.mixed.fit import GroupEffects, MixedFit, RowSpaceVariance
from kinlearn.mixed.row_space import Units
from kinlearn.terms.design import Design
from kinlearn.terms.terms import take_columns

_NEGLIGIBLE = 1e-4


def level_variances(
    fit: MixedFit, designs: Batches[Design], of_known_levels: bool
) -> list[np.ndarray]:
    """For each grouping: the variance to average each level's mean over, and last a new level's.

    A new level has the prior variance s of the score, averaged over the rows. A known one has the
    posterior variance v = s / (1 + s m), where m sums the curvatures of its rows' losses. Its posterior
    is skewed, so its mean lies off its mode by about −v² t / 2, where t sums their third derivatives
    (Tierney and Kadane, 1986). Both are allowed for by the one variance v (1 − v t).
    """
    found = [np.zeros(count + 1) for count in fit.terms.n_levels]
    sums = add_up(designs, _sums, fit, of_known_levels)
    for group, (n_rows, squares, *by_level) in zip(fit.effects.groups, sums, strict=True):
        prior = squares / n_rows  # for each of the group's columns
        if of_known_levels:
            share = (
                fit.variance.scores.unseen_share
                if isinstance(fit.variance, RowSpaceVariance)
                else None
            )
            found[group.grouping] += _with_rows(prior, by_level[0], by_level[1], share)
        else:
            found[group.grouping][-1] += prior.sum()
    return [each * (each > _NEGLIGIBLE) for each in found]


def label_variances(fits: Sequence[MixedFit], designs: Batches[Design]) -> list[np.ndarray]:
    """`level_variances` of new levels, as one for all the labels' equations.

    A label counts by the variance of its indicator, as a rare one's variance is a guess and moves little.
    """
    if not fits[0].terms.written_as:  # the labels have the same variances
        found, groups = level_variances(fits[0], designs, False), fits[0].effects.groups
        for group, (shown, apart) in zip(groups, add_up(designs, _squares, fits[0]), strict=True):
            found[group.grouping] *= shown / apart if shown < apart else 1.0
        return found
    ((counts,),) = add_up(designs, _label_counts, len(fits))
    by_label = [level_variances(fit, designs, False) for fit in fits]
    weights = counts * (counts.sum() - counts) + 1e-300
    return [np.average(each, 0, weights) for each in zip(*by_label, strict=True)]


def _squares(fit: MixedFit, design: Design) -> list[list[np.ndarray]]:
    """For each group: its scores' squares, and what those would be if no columns' effects cancelled.

    Their ratio serves as the `unseen_share`.
    """
    found = []
    for group in fit.effects.groups:
        codes = design.groupings[group.grouping]
        parts = (take_columns(design.features, group.columns) * group.values[codes])[codes >= 0]
        found.append([np.square(parts.sum(axis=1)).sum(), np.square(parts).sum()])
    return found


def _label_counts(n_labels: int, design: Design) -> list[list[np.ndarray]]:
    return [[np.bincount(design.target.astype(np.intp), design.weights, n_labels)]]


def logistic_task_variances(fit: Posterior, units: Units, has_one_score: bool) -> np.ndarray:
    """`level_variances` for the logistic ridge's tasks, whose condensed rows are weighted by
    curvature. With a score for each label, only a new task has one."""
    rows, squares = fit.rows, (units.spread**2 + (units.mean - units.origin) ** 2) / units.scale**2
    constant = rows.rows[: rows.starts[-1], len(squares)]
    curvatures = np.bincount(rows.tasks, constant**2, len(rows.starts) - 1)
    prior = fit.own_variance * np.append(squares, 1.0)
    if has_one_score:
        found = _with_rows(prior, curvatures, curvatures, unseen_share(fit))
    else:
        found = np.append(0 * curvatures, prior.sum() * unseen_share(fit))
    return found * (found > _NEGLIGIBLE)


def _with_rows(
    prior: np.ndarray, curvatures: np.ndarray, thirds: np.ndarray, share: float | None
) -> np.ndarray:
    """Each level's variance given its rows, treating the columns as independent. A new level is last.

    Only the row-space form has a `share`, which is its `unseen_share`.
    """
    curvatures, thirds = (np.append(each, 0.0)[:, None] for each in (curvatures.clip(0), thirds))
    prior = prior if share is None else prior * share
    unknown = 1 / (1 + prior * curvatures)  # the share of the prior variance that is left
    posterior = prior * unknown
    variances = posterior * (1 - posterior * thirds)
    if share is not None:
        # That form takes the shared coefficients at the joint mode, and not at the optimum of
        # Laplace's approximation. So they already allow for a typical level's variance.
        information = (curvatures * unknown).sum(axis=0) + 1e-300
        variances -= unknown * (thirds * posterior * unknown).sum(axis=0) / information
    return variances.clip(0).sum(axis=1)


def _sums(fit: MixedFit, by_level: bool, design: Design) -> list[list[np.ndarray]]:
    """For each group: the rows' count, `_prior_squares`, and each level's sums of two derivatives."""
    found = [[np.array(design.shape[0]), _prior_squares(g, design)] for g in fit.effects.groups]
    if by_level:
        family, scores = fit.family, design.add_offset(fit.effects.scores(design))[:, 0]
        target, weights = design.target.astype(float), design.weights / family.dispersion
        curvatures = thirds = weights * family.expansion(target, scores)[2]
        # Under a probability link the loss and the mean are curved alike, so the curvature serves as t.
        if family.link.is_multiplicative:
            thirds = weights * family.curvature_slope(target, scores)
        for group, own in zip(fit.effects.groups, found, strict=True):
            places, size = design.groupings[group.grouping] + 1, len(group.values) + 1
            own += [np.bincount(places, each, size)[1:] for each in (curvatures, thirds)]
    return found


def _prior_squares(group: GroupEffects, design: Design) -> np.ndarray:
    """What each column adds to the variance of a new level's score, summed over the rows."""
    columns, variances = take_columns(design.features, group.columns), group.covariance.diagonal()
    if np.count_nonzero(group.covariance) == np.count_nonzero(variances):
        return np.einsum("ij,ij->j", columns, columns) * variances
    return (columns.T @ columns * group.covariance).sum(axis=1)
