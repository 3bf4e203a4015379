"""Shared-plus-deviation least squares, with its variances learned from the evidence.

The model is y = z·(u + v_t) + noise, with u_j ~ N(0, noise·shared_j) and v_tj ~ N(0, noise·own_j).
The last feature is the constant, whose u is free. Variances follow MacKay's (1992) fixed point.
Several targets share them, and so share every factorisation.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from kinlearn._base.threads import blas_threads
from kinlearn.mixed._loops import accumulate
from kinlearn.mixed.row_space import Moments
from kinlearn.mixed.shared_plane import ByFeatures, ByRows, shared_plane
from kinlearn.mixed.uneven_noise import noise_ratios

_MAX_ROUNDS, _NEARBY_ROUNDS = 200, 2
_SETTLED = 1e-4  # a round's gain in log evidence per row; in all it must also be below 1
_MANY, _LONGEST_STRIDE = 500, 6.0  # tasks or features
_RISING = 3.0  # a variance that would grow by this factor has not settled, however small the gain
_UNSEEN_EFFECT = 1e-7  # degrees of freedom below which a variance is as good as zero
_LARGEST = 1e12  # a variance times the rows that inform it, beyond which rounding hides the noise
_UNSHRUNK = 1e6  # the same product, at which effects are as good as fixed


Learn = Literal["each", "scale", "nothing"]


class Posterior(NamedTuple):
    """In the units of the moments. Covariances are relative to `noise`."""

    shared: np.ndarray  # (features, targets)
    deviations: np.ndarray  # (tasks, features, targets)
    shared_variance: np.ndarray
    own_variance: np.ndarray
    noise: float
    plane: ByFeatures | ByRows
    whitened: np.ndarray  # as `Moments.whitened` gives them
    log_evidence: float
    n_iter: int = 1
    converged: bool = True
    gain: float = 0.0  # in log evidence, from learning the variances


def posterior(moments: Moments, shared_variance: np.ndarray, own_variance: np.ndarray) -> Posterior:
    """Eliminate each task's deviation, and solve for the shared plane."""
    d, n_targets = len(own_variance), len(moments.target_mean)
    whitened, log_volume = moments.whitened(own_variance)
    scale = np.append(np.sqrt(shared_variance[:-1]), 1.0)
    unit_shared = (plane := shared_plane(whitened, scale)).unit
    shared = scale[:, None] * unit_shared

    residual = whitened[:, d:] - whitened[:, :d] @ shared
    sums = np.zeros((len(moments.starts) - 1, n_targets, d + n_targets))
    accumulate(sums, moments.tasks, np.ones(len(residual)), residual, whitened)
    deviations = own_variance[:, None] * sums[..., :d].mT
    misfit = float((unit_shared[:-1] ** 2).sum() + (residual**2).sum())
    freedom = max(moments.n_rows - 1, 1.0)
    noise = 1.0 if moments.noise_is_one else misfit / (freedom * n_targets)
    log_volume += plane.log_volume
    log_evidence = (
        -(log_volume + (misfit if moments.noise_is_one else freedom * np.log(max(noise, 1e-300))))
        / 2
    )
    return Posterior(
        shared, deviations, shared_variance, own_variance, noise, plane, whitened, log_evidence
    )


def learn_variances(
    moments: Moments, shared: np.ndarray, own: np.ndarray, learn: Learn, growth: float = np.inf
) -> Posterior:
    """From these variances, learn the shared one and `each` deviation's, or one common `scale`.

    None may grow by more than the factor `growth` in all.
    """
    with blas_threads(1):  # the products are small, and alternate between NumPy's BLAS and SciPy's
        first = posterior(moments, shared, own)
        if learn == "nothing":
            return first
        search = _Search(moments, first, learn, growth)
        found = search.climb(first)
        found = search.best_of_two(found) if learn == "each" and not moments.noise_is_one else found
    return found._replace(gain=found.log_evidence - first.log_evidence)


class _Tally(NamedTuple):
    """For each variance: its coefficients' squares, in units of the noise, and how many of those
    coefficients the data determine. The ratio of the two is the next variance."""

    squares: np.ndarray
    freedom: np.ndarray
    variances: np.ndarray

    def pooled(self, squares: Any, variance: float) -> "_Tally":
        return _Tally(*np.array([np.sum(squares), self.freedom.sum(), variance]))

    def next(self, largest: Any) -> np.ndarray:
        """A variance that the data say nothing about keeps its value.

        One that is far too small goes at once to where it determines a coefficient (Tipping and
        Faul, 2003), and none falls so low that it could not come back.
        """
        is_known = self.freedom > 1e-13
        ratio = np.where(
            is_known, self.squares / np.maximum(self.freedom * self.variances, 1e-300), 1
        )
        ratio = np.where(ratio > _RISING, 1 + (ratio - 1) / np.clip(self.freedom, 1e-13, 1), ratio)
        ratio = np.maximum(ratio, np.where(self.freedom > _UNSEEN_EFFECT, 0.01, 1.0))
        return np.minimum(self.variances * ratio, largest)


class _Search:
    def __init__(self, moments: Moments, first: Posterior, learn: Learn, growth: float) -> None:
        self.moments, self.first, self.learn, self.growth = moments, first, learn, growth
        self.n_tasks, self.n_rounds = len(first.deviations), 1
        # Few rows can be fitted exactly, and then only the caps keep the solves well conditioned.
        room = _LARGEST / moments.n_rows if moments.n_rows > 4 * len(first.shared) else 0.0
        self.largest = max(room, 1e4), max(room * self.n_tasks, 1e6)

    def _tallies(self, fit: Posterior) -> tuple[_Tally, _Tally]:
        """Of the shared plane, then of the deviations."""
        d, n_targets = fit.shared.shape
        prior, own = fit.shared_variance[:-1], fit.own_variance
        informed = own
        if own.any():
            informed = self.moments.informed(fit.whitened, fit.plane.times(fit.whitened[:, :d]))
        left = np.divide(fit.plane.variances()[:-1], prior, out=np.ones(d - 1), where=prior > 0)
        squares = np.append(
            (fit.shared[:-1] ** 2).sum(axis=1), (fit.deviations**2).sum(axis=(0, 2))
        )
        squares /= fit.noise * n_targets
        freedom, variances = np.append(1 - left, own * informed), np.append(prior, own)
        # While large effects are shrunk too hard, their penalty passes for noise. The residuals'
        # own mean square then says how much smaller the noise is.
        rows, penalty = self.moments.n_rows - 1, (squares / np.maximum(variances, 1e-300)).sum()
        if not self.moments.noise_is_one and (spare := rows - freedom.sum()) > max(rows / 10, 1):
            smaller = max((rows - penalty) / spare, 1e-6)
            squares /= smaller if smaller < 0.7 else 1.0
        parts = (slice(d - 1), slice(d - 1, None))
        shared, deviations = (_Tally(squares[k], freedom[k], variances[k]) for k in parts)
        return shared, deviations

    def _update(self, fit: Posterior) -> tuple[np.ndarray, np.ndarray]:
        shared, own = self._tallies(fit)
        if self.learn == "scale":
            both = _Tally(*map(np.append, shared, own))
            room = self.largest[0] / (fit.shared_variance + fit.own_variance).min()
            scale = both.pooled(both.squares / np.maximum(both.variances, 1e-300), 1.0)
            factor = scale.next(max(room, 1.0))
            return fit.shared_variance * factor, fit.own_variance * factor
        each = own.next(self.largest[1])
        common = shared.pooled(shared.squares, fit.shared_variance[-1]).next(self.largest[0])
        # Many useless features can drive the common variance to zero, and an effect that a few tasks
        # all have would then pass for their deviations, leaving nothing for an unseen task. So a
        # feature's shared variance may rise above the common one, as far as its deviations'.
        single = np.minimum(shared.next(self.largest[0]), each[:-1])
        return np.append(np.maximum(common, single), common), each

    def _posterior(self, shared: np.ndarray, own: np.ndarray) -> Posterior:
        self.n_rounds += 1
        if self.growth < np.inf:
            shared = np.minimum(shared, self.growth * self.first.shared_variance)
            own = np.minimum(own, self.growth * self.first.own_variance)
        return posterior(self.moments, shared, own)

    def _advance(self, fit: Posterior, stride: float) -> tuple[Posterior, float]:
        """The next fit and stride. Many tasks or features make the steps short, so they are lengthened
        for as long as that raises the evidence."""
        goals = self._update(fit)
        if stride > 1:
            pairs = zip((fit.shared_variance, fit.own_variance), goals, strict=True)
            ratios = [np.clip(goal / np.maximum(now, 1e-300), 0.5, 2.0) for now, goal in pairs]
            longer = (
                goal * ratio ** (stride - 1) for goal, ratio in zip(goals, ratios, strict=True)
            )
            if (further := self._posterior(*longer)).log_evidence > fit.log_evidence:
                return further, min(1.6 * stride, _LONGEST_STRIDE)
        return self._posterior(*goals), 1.6 if max(fit.deviations.shape[:2]) > _MANY else 1.0

    def climb(self, fit: Posterior, least_intercept: float = 0.0) -> Posterior:
        """Until the evidence settles, or the intercepts' variance falls below `least_intercept`."""
        stride = 1.0
        # Where growth is limited, the moments hold only nearby and are not worth climbing far on.
        for _ in range(_MAX_ROUNDS if self.growth == np.inf else _NEARBY_ROUNDS):
            if fit.noise <= 0 or fit.own_variance[-1] < least_intercept:
                break
            last, (fit, stride) = fit, self._advance(fit, stride)
            before, after = (
                np.append(each.own_variance, each.shared_variance[-1]) for each in (last, fit)
            )
            is_level = abs(fit.log_evidence - last.log_evidence) < least_gain(self.moments)
            if is_level and (after <= _RISING * before).all():
                break
        else:
            fit = fit._replace(converged=False)
        return fit._replace(n_iter=self.n_rounds)

    def best_of_two(self, found: Posterior) -> Posterior:
        """A slope may be one thing between tasks and another within them, and each can be a local
        optimum. So look at the fit within tasks, and climb from it too if its intercepts vary more."""
        sampling, own = self.n_tasks / self.moments.n_rows, found.own_variance.copy()
        if self.n_tasks < 2 or sampling > 0.9 or found.noise <= 0:
            return found
        near, own[-1] = 4 * (own[-1] + sampling), max(own[-1], _UNSHRUNK * sampling)
        shared = np.maximum(found.shared_variance, self.first.shared_variance)
        within = self._posterior(shared, own)
        own[-1] = within.deviations[:, -1].var(axis=0).mean() / (within.noise + 1e-300)
        if own[-1] > near:
            other = self.climb(self._posterior(shared, np.minimum(own, self.largest[1])), near / 2)
            found = other if other.log_evidence > found.log_evidence else found
        return found._replace(n_iter=self.n_rounds)


def least_gain(moments: Moments) -> float:
    """The rise in log evidence below which the variances count as settled."""
    return min(_SETTLED * moments.n_rows, 1.0)


def spreads(moments: Moments, fit: Posterior) -> tuple[np.ndarray, float]:
    """Each task's noise over the common one, and the share of the deviations' variance that shows.

    A task's rows often cover a small part of the features' range, where its large deviations mostly
    cancel. Taken as independent, they would overstate how far a new task lies from the shared plane.
    """
    d, tasks = len(fit.shared), moments.tasks
    rows, whitened = moments.rows[:, :d], fit.whitened[:, :d]
    from_shared = moments.rows[:, d:] + rows[:, -1:] * moments.target_mean - rows @ fit.shared
    residuals = from_shared - np.einsum("ij,ijk->ik", rows, fit.deviations[tasks])
    by_row = (residuals**2).sum(axis=1), rows[:, -1] ** 2 - whitened**2 @ fit.own_variance
    squares, freedom = (np.bincount(tasks, each, len(fit.deviations)) for each in by_row)
    apart, expected = (from_shared**2).sum(), np.einsum("ij,ij->j", rows, rows) @ fit.own_variance
    ratios = noise_ratios(squares, np.maximum(freedom, 0))[1]
    shown = (apart / (fit.noise + 1e-300) - moments.n_rows) / expected if expected > 0 else 1.0
    return np.ones(len(squares)) if ratios is None else ratios, float(np.clip(shown, 0, 1))
