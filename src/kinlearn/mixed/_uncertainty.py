"""How well a fit knows its variance parameters, and what follows from that for tests and intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from kinlearn.mixed._covariances import Covariances
from kinlearn.mixed._layout import MOST_BY_NEWTON, EffectLayout
from kinlearn.mixed._system import Factoriser, System
from kinlearn.mixed.small_samples import Inference

_LIFT = 1e-5  # of the sampling variance: this far from zero, a variance's gradient keeps its digits
_RIDGE = 1e-7  # of one level's information, so that a flat likelihood has a finite error


class VarianceErrors(NamedTuple):
    """The parameters have the covariance 2·rootᵀroot.

    A scale that multiplies all the variances may have been profiled out. Its log then moves with the
    parameters by `drift`, and besides has the variance 2·`residual_share`.
    """

    root: np.ndarray
    drift: np.ndarray
    residual_share: float


def no_inference(layout: EffectLayout) -> Inference:
    return Inference.wald(len(layout.terms.fixed), len(layout.shared.columns))


def inference_by_levels(
    layout: EffectLayout, covariance: np.ndarray, wanted: str | None
) -> Inference:
    """For a large covariance, whose own errors would cost far more than the fit.

    If the groups are balanced, the tests of the terms that vary by them are exact. An effect that varies
    and has no fixed effect acts as a covariate of the groups, as in a growth curve model (Rao, 1965).
    Each takes a degree of freedom, and widens the errors.
    """
    if wanted in (None, "wald"):
        return no_inference(layout)
    if wanted != "auto":
        raise ValueError(
            f"A term of over {MOST_BY_NEWTON} correlated effects has too many variances for "
            f"{wanted} inference: use auto."
        )
    levels = min(int(np.count_nonzero(rows)) for rows in layout.level_rows)
    fixed = layout.shared.to_user()[layout.n_shrunk :]
    freedom = max(levels - 1 - layout.n_unmatched, 1)
    growth = max(levels - 1, 1) / freedom * max(levels - 2, 1) / max(freedom - 1, 1)
    return Inference.of("levels", covariance, fixed, [], (growth - 1) * covariance, 1 / freedom)


def inference_of(
    method: str,
    system: System,
    errors: VarianceErrors,
    covariance: np.ndarray,
    correction: np.ndarray | None,
    unit: float = 1.0,
) -> Inference:
    """`covariance` and `correction` are in the shared basis. `unit` is the Gaussian noise."""
    layout = system.layout
    slopes = (
        unit * system.in_basis(system.covariance_slope(each)) + (errors.drift @ each) * covariance
        for each in np.sqrt(2) * errors.root
    )
    fixed = layout.shared.to_user()[layout.n_shrunk :]
    return Inference.of(method, covariance, fixed, slopes, correction, errors.residual_share)


def expected_information(
    system: System, factoriser: Factoriser, parameters: np.ndarray, n_shared: int
) -> np.ndarray:
    """tr(P ∂V P ∂V) for each two parameters, of a model with no terms in time.

    V is then linear in the parameters, so this is minus the Hessian of the log determinant, whose
    exact gradient can be differenced. That takes one sparse factorisation for each parameter, where
    the traces themselves would need the whole inverse.
    """
    covariances, steps, lift = system.covariances, np.zeros((len(parameters),) * 2), 0 * parameters
    own = zip(covariances.entries, covariances.spans, covariances.sampling, strict=True)
    for ((i, j), span, sampling), factor in zip(own, system.roots.factors, strict=True):
        # Each step adds a matrix vvᵀ, which keeps even a singular covariance valid.
        variances = (factor**2).sum(axis=0)
        axes = factor * np.sqrt(1 + sampling / variances)
        vectors = axes[:, i] + axes[:, j] * (i != j)
        steps[span, span] = (vectors[i] * vectors[j]).T
        lift[span] = _LIFT * (i == j) * sampling * (variances.min() < _LIFT * sampling)

    def gradient(point: np.ndarray) -> np.ndarray:
        return System(factoriser, covariances, point, system.products).log_det_gradient(n_shared)

    # Rounding in the gradient grows with the variances, so the steps must too.
    length, start = (
        np.clip(np.sqrt(1e-15 * system.signal_to_noise()), 1e-6, 0.03),
        parameters + lift,
    )
    here = gradient(start) if lift.any() else system.log_det_gradient(n_shared)
    changes = np.array([here - gradient(start + length * step) for step in steps]) @ steps.T
    information = (changes + changes.T) / (2 * length) + _RIDGE * np.eye(len(steps))
    back = np.linalg.inv(steps)
    return back @ information @ back.T


def kept_information(
    covariances: Covariances, full: np.ndarray, restricted: np.ndarray
) -> np.ndarray:
    """The share of each parameter's information that is left once the fixed effects are estimated.

    It is the ratio of the two log determinants' gradients: (levels − fixed effects) / levels, if the
    groups are balanced and the fixed effects differ only between them.
    """
    is_known = covariances.is_variance & (full > 0)
    shares = np.divide(restricted, full, out=np.ones(len(full)), where=is_known).clip(1e-3, 1)
    for block in covariances.blocks:
        shares[block] = np.sqrt(np.outer(own := shares[block.diagonal()], own))
    return shares


def variance_intervals(
    system: System,
    parameters: np.ndarray,
    errors: VarianceErrors,
    information: np.ndarray,
    n_shared: int,
    noise: float | None,
    bias: np.ndarray | None = None,
) -> np.ndarray:
    """95% intervals for each standard deviation, in the user's units, and last for any noise.

    What the rows measure is a variance plus the sampling variance of its levels. That sum is taken
    to be a scaled chi-squared variable, with as many degrees of freedom as there are levels in effect.
    So an interval may reach zero, and a variance that is estimated as zero has one too. The
    `parameters` may be known to be too small by a `bias`.
    """
    layout, covariances, readings, additions = system.layout, system.covariances, [], []
    for k, ((i, j), span) in enumerate(zip(covariances.entries, covariances.spans, strict=True)):
        to_user = _to_user(system, k)
        reading, addition = np.zeros((2, len(to_user), len(parameters)))
        reading[:, span] = to_user[:, i] * to_user[:, j] * (1 + (i != j))
        back = _right_inverse(to_user)
        addition[:, span] = (back[i] * back[j]).T  # the step that adds to that variance alone
        readings.append(reading)
        additions.append(addition)
    reading = np.vstack([*readings, np.zeros((1, len(parameters)))])
    addition = np.vstack([np.empty((0, len(parameters))), *additions])
    variances = np.append(reading[:-1] @ parameters, 1.0).clip(0)
    moves = (reading + np.outer(variances, errors.drift)) @ errors.root.T
    halves = (moves**2).sum(axis=1) + variances**2 * errors.residual_share  # of their variances
    with np.errstate(all="ignore"):
        traces = addition @ system.log_det_gradient(n_shared)
        freedom = np.append(
            traces**2 / ((addition @ information) * addition).sum(1), 1 / halves[-1]
        )
    freedom = np.nan_to_num(freedom).clip(0.5, 1e12)[:, None]
    sums = np.sqrt(halves[:, None] * freedom)
    unbiased = sums if bias is None else sums + (reading @ bias).clip(0)[:, None]
    margins = unbiased * freedom / chdtri(freedom, [0.025, 0.975]) - sums
    margins[:, 0] = np.minimum(margins[:, 0], 0)  # an interval holds its estimate
    ends = np.sqrt((noise or 1.0) * np.maximum(variances[:, None] + margins, 0))
    return (
        ends[:-1] if noise is None else np.vstack([ends[:-1], ends[-1] * layout.mean_weight**0.5])
    )


def _right_inverse(matrix: np.ndarray) -> np.ndarray:
    """It is not square if an effect is in two terms. Its rows may be in very different units."""
    sizes = np.linalg.norm(matrix, axis=1)
    return np.linalg.pinv(matrix / sizes[:, None]) / sizes


def _to_user(system: System, k: int) -> np.ndarray:
    """The matrix that turns one level's effects in the segment k into those that are reported."""
    layout = system.layout
    if k >= len(layout.groupings):
        return layout.shared.mixing[layout.segments[k].start - layout.n_grouped].reshape(1, 1)
    return layout.bases[k].to_user() / np.sqrt(getattr(system.roots.priors[k], "unit", 1.0))
