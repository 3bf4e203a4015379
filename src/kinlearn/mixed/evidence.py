"""Shared-plus-deviation least squares, with variances that maximise the evidence (marginal likelihood).

The model is y = z·(u + v_t) + noise, with u_j ~ N(0, noise·shared_j) and v_tj ~ N(0, noise·own_j).
The last feature is the constant, whose u is free. Variances follow MacKay's (1992) fixed point.
Several targets share them, and so share every factorisation.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kinlearn._base.threads import blas_threads
from kinlearn.mixed._loops import accumulate
from kinlearn.mixed.row_space import TaskRows
from kinlearn.mixed.shared_posterior import ByFeatures, ByRows, shared_posterior
from kinlearn.mixed.uneven_noise import noise_ratios

_MAX_ROUNDS, _NEARBY_ROUNDS = 200, 2
# Converged if a round gains less log evidence than this per row, and below 1 in all.
_SETTLED = 1e-4
_MANY, _LONGEST_STRIDE = 500, 6.0  # with this many tasks or features, steps are lengthened
_RISING = 3.0  # a variance that would grow by this factor has not converged, however small the gain
_NEGLIGIBLE = 1e-7  # degrees of freedom below which a variance is as good as zero
_LARGEST = 1e12  # a variance times the rows that inform it, beyond which rounding hides the noise
_UNSHRUNK = 1e6  # the same product, at which effects are as good as fixed

# What is learned: every variance, one factor on all of them, or nothing.
Learn = Literal["each", "scale", "nothing"]


class Ties(NamedTuple):
    """Features with the same number have the same variance.

    `shared` is for their shared coefficients, and `own` for their deviations and then the constant's.
    """

    shared: np.ndarray
    own: np.ndarray

    @classmethod
    def of(
        cls,
        n_features: int,
        shared: Iterable[Sequence[int]] = (),
        own: Iterable[Sequence[int]] = (),
    ) -> "Ties":
        """From blocks of features. The rest have one shared variance, and an own variance each."""
        numbers = np.full(n_features, -1), np.arange(n_features + 1)
        for each, blocks in zip(numbers, (shared, own), strict=True):
            for number, block in enumerate(blocks, n_features + 1):
                each[list(block)] = number
        return cls(*(np.unique(each, return_inverse=True)[1] for each in numbers))


class Posterior(NamedTuple):
    """In the units of the `rows`. Variances and covariances are relative to `noise`."""

    rows: TaskRows
    shared: np.ndarray  # (features, targets), for the centred targets
    deviations: np.ndarray  # (tasks, features, targets)
    shared_variance: np.ndarray
    own_variance: np.ndarray
    noise: float
    of_shared: ByFeatures | ByRows
    whitened: np.ndarray  # as `TaskRows.whitened` gives them
    log_det: float
    log_evidence: float
    n_iter: int = 1
    converged: bool = True
    gain: float = 0.0  # in log evidence, from learning the variances
    freedom: float = 0.0  # the effective number of coefficients, if variances were learned

    def with_intercept(self) -> "Posterior":
        """The posterior with the targets' mean added back to the shared intercept."""
        intercept = self.shared[-1] + self.rows.target_mean
        return self._replace(shared=np.vstack([self.shared[:-1], intercept]))

    def stacked(self) -> np.ndarray:
        """Each task's coefficients and then the shared ones, as (tasks + 1, targets, features)."""
        return np.concatenate([self.deviations + self.shared, self.shared[None]]).mT

    def learned(self) -> np.ndarray:
        """How much of each deviation's prior variance its task's rows remove: (tasks, features)."""
        return self.rows.task_squares(self.whitened[:, : len(self.shared)]) * self.own_variance


def posterior(rows: TaskRows, shared_variance: np.ndarray, own_variance: np.ndarray) -> Posterior:
    """Eliminate each task's deviation, and solve for the shared coefficients."""
    d, n_targets = len(own_variance), len(rows.target_mean)
    whitened, log_det = rows.whitened(own_variance)
    scale = np.append(np.sqrt(shared_variance[:-1]), 1.0)
    of_shared = shared_posterior(whitened, scale)
    shared = scale[:, None] * of_shared.unit

    residual = whitened[:, d:] - whitened[:, :d] @ shared
    sums = np.zeros((len(rows.starts) - 1, n_targets, d + n_targets))
    accumulate(sums, rows.tasks, np.ones(len(residual)), residual, whitened)
    deviations = own_variance[:, None] * sums[..., :d].mT
    misfit = float(rows.squares(of_shared.unit[:-1]).sum() + rows.squares(residual).sum())
    freedom = max(rows.n_rows - 1, 1.0)
    noise = 1.0 if rows.is_working else misfit / freedom
    log_det += of_shared.log_det
    deviance = log_det + (misfit if rows.is_working else freedom * np.log(max(noise, 1e-300)))
    variances = shared_variance, own_variance
    return Posterior(
        rows, shared, deviations, *variances, noise, of_shared, whitened, log_det, -deviance / 2
    )


def learn_variances(
    rows: TaskRows,
    shared: np.ndarray,
    own: np.ndarray,
    ties: Ties,
    learn: Learn,
    growth: float = np.inf,
) -> Posterior:
    """Start from these variances. None may grow by more than the factor `growth` in all."""
    with blas_threads(1):  # the products are small, and alternate between NumPy's BLAS and SciPy's
        first = posterior(rows.reduced(own > 0), shared, own)
        if learn == "nothing":
            return first
        search = _VarianceSearch(first, ties, learn, growth)
        found = search.climb(first)
        found = search.best_of_two(found) if learn == "each" and not rows.is_working else found
    return found._replace(gain=found.log_evidence - first.log_evidence, freedom=search.freedom)


@blas_threads(1)
def next_variances(
    fit: Posterior, ties: Ties, learn: Learn, correction: Callable[[float], float]
) -> tuple[np.ndarray, np.ndarray]:
    """One update of the shared and then the own variances, and the degrees of freedom behind each.

    `correction` gives a factor on the update, from the degrees of freedom in all.
    """
    both = _tallies(fit)
    factor = correction(sum(each.freedom.sum() for each in both))
    scaled = [each._replace(squares=factor * each.squares) for each in both]
    goals = np.concatenate(_VarianceSearch(fit, ties, learn, np.inf).update(fit, scaled))
    if learn == "scale":
        return goals, np.full(len(goals), np.inf)
    shared, own = (each.tied(k).freedom[k] for each, k in zip(both, ties, strict=True))
    return goals, np.concatenate([shared, [np.inf], own])


@blas_threads(1)
def pruned(fit: Posterior, ties: Ties) -> Posterior:
    """The fit with exact zeros for the variances that are heading there, which the updates never reach.

    If k coefficients are equally well determined, their best variance is zero exactly when the next
    update would multiply it by less than 1 − freedom / k. They seldom are, so the evidence is checked.
    """
    if not fit.noise > 0:  # an exact fit has no evidence to compare
        return fit
    shared, own = _tallies(fit)
    blocks, groups = shared.tied(ties.shared), own.tied(ties.own)
    has_risen = np.bincount(ties.shared, shared.variances > blocks.variances[ties.shared]) > 0
    sizes = np.bincount(ties.shared), np.bincount(ties.own) * max(len(fit.deviations), 1)
    for n_shared, n_own in (sizes, (1, 1)):
        keeps_block = has_risen | (blocks.ratio() >= 1 - blocks.freedom / n_shared)
        keeps_group = (groups.ratio() >= 1 - groups.freedom / n_own) | (groups.variances == 0)
        if keeps_block.all() and keeps_group.all():
            break
        kept = np.append(keeps_block[ties.shared], True), keeps_group[ties.own]
        found = posterior(fit.rows, fit.shared_variance * kept[0], fit.own_variance * kept[1])
        if found.log_evidence >= fit.log_evidence - 1e-6:
            return found._replace(n_iter=fit.n_iter + 1, converged=fit.converged)
    return fit


class _Tally(NamedTuple):
    """MacKay's statistics for each variance, whose ratio is the next variance.

    `squares` sums its coefficients' squares, in units of the noise. `freedom` is the effective number
    of those coefficients that the data determine.
    """

    squares: np.ndarray
    freedom: np.ndarray
    variances: np.ndarray

    def tied(self, numbers: np.ndarray) -> "_Tally":
        """Summed over the features that have the same number."""
        squares, freedom = np.bincount(numbers, self.squares), np.bincount(numbers, self.freedom)
        np.minimum.at(variances := np.full(len(squares), np.inf), numbers, self.variances)
        return _Tally(squares, freedom, variances)

    def ratio(self) -> np.ndarray:
        """The next variance over this one, or 1 if the data carry no information on it."""
        ratio = self.squares / np.maximum(self.freedom * self.variances, 1e-300)
        return np.where(self.freedom > 1e-13, ratio, 1.0)

    def next(self, largest: Any) -> np.ndarray:
        """The next variances.

        One that is far too small jumps to where it determines a coefficient (Tipping and Faul, 2003),
        and none falls so low that it could not recover.
        """
        ratio = self.ratio()
        ratio = np.where(ratio > _RISING, 1 + (ratio - 1) / np.clip(self.freedom, 1e-13, 1), ratio)
        ratio = np.maximum(ratio, np.where(self.freedom > _NEGLIGIBLE, 0.01, 1.0))
        return np.minimum(self.variances * ratio, largest)


def _tallies(fit: Posterior) -> tuple[_Tally, _Tally]:
    """The tallies of the shared coefficients, then of the deviations."""
    d, prior, own = len(fit.shared), fit.shared_variance[:-1], fit.own_variance
    information = own
    if own.any():
        whitened = fit.whitened[: fit.rows.starts[-1]]
        information = fit.rows.information(whitened, fit.of_shared.times(whitened[:, :d]))
    left = np.divide(fit.of_shared.variances()[:-1], prior, out=np.ones(d - 1), where=prior > 0)
    squares = np.append(fit.rows.squares(fit.shared[:-1]), fit.rows.squares(fit.deviations).sum(0))
    squares /= fit.noise
    freedom, variances = np.append(1 - left, own * information), np.append(prior, own)
    # While large effects are shrunk too hard, their penalty inflates the noise estimate. The
    # residuals' own mean square then says how much smaller the noise is.
    n_rows, penalty = fit.rows.n_rows - 1, (squares / np.maximum(variances, 1e-300)).sum()
    if not fit.rows.is_working and (spare := n_rows - freedom.sum()) > max(n_rows / 10, 1):
        smaller = max((n_rows - penalty) / spare, 1e-6)
        squares /= smaller if smaller < 0.7 else 1.0
    parts = (slice(d - 1), slice(d - 1, None))
    shared, deviations = (_Tally(squares[k], freedom[k], variances[k]) for k in parts)
    return shared, deviations


class _VarianceSearch:
    def __init__(self, first: Posterior, ties: Ties, learn: Learn, growth: float) -> None:
        self.rows, self.first, self.ties = first.rows, first, ties
        self.learn, self.growth = learn, growth
        self.n_tasks, self.n_rounds, self.freedom = len(first.deviations), 1, 0.0
        self.is_untied = (np.bincount(ties.own) == 1)[ties.own[:-1]]
        # Few rows can be fitted exactly, and then only the caps keep the solves well conditioned.
        cap = _LARGEST / self.rows.n_rows if self.rows.n_rows > 4 * len(first.shared) else 0.0
        self.largest = max(cap, 1e4), max(cap * self.n_tasks, 1e6)

    def update(self, fit: Posterior, tallies: Sequence[_Tally]) -> tuple[np.ndarray, np.ndarray]:
        shared, own = tallies
        self.freedom = float(shared.freedom.sum() + own.freedom.sum())
        if self.learn == "scale":
            squares, freedom, variances = map(np.append, shared, own)
            penalty = (squares / np.maximum(variances, 1e-300)).sum()
            cap = self.largest[0] / (fit.shared_variance + fit.own_variance).min()
            factor = _Tally(*np.array([penalty, freedom.sum(), 1.0])).next(max(cap, 1.0))
            return fit.shared_variance * factor, fit.own_variance * factor
        each = own.tied(self.ties.own).next(self.largest[1])[self.ties.own]
        blocks = shared.tied(self.ties.shared).next(self.largest[0])
        # Many useless features can drive their block's variance to zero. An effect that a few tasks
        # all have would then be fitted as their deviations, leaving nothing for an unseen task. So a
        # feature's shared variance may rise above its block's, as far as its deviations'.
        single = np.minimum(shared.next(self.largest[0]), each[:-1]) * self.is_untied
        return np.append(np.maximum(blocks[self.ties.shared], single), blocks[0]), each

    def _posterior(self, shared: np.ndarray, own: np.ndarray) -> Posterior:
        self.n_rounds += 1
        if self.growth < np.inf:
            shared = np.minimum(shared, self.growth * self.first.shared_variance)
            own = np.minimum(own, self.growth * self.first.own_variance)
        return posterior(self.rows, shared, own)

    def _advance(self, fit: Posterior, stride: float) -> tuple[Posterior, float]:
        """The next fit and stride. Many tasks or features make the steps short, so they are lengthened
        for as long as that raises the evidence."""
        goals = self.update(fit, _tallies(fit))
        if stride > 1:
            pairs = zip((fit.shared_variance, fit.own_variance), goals, strict=True)
            ratios = [np.clip(goal / np.maximum(now, 1e-300), 0.5, 2.0) for now, goal in pairs]
            longer = (
                goal * ratio ** (stride - 1) for goal, ratio in zip(goals, ratios, strict=True)
            )
            if (further := self._posterior(*longer)).log_evidence > fit.log_evidence:
                return further, min(1.6 * stride, _LONGEST_STRIDE)
        return self._posterior(*goals), 1.6 if max(fit.deviations.shape[:2]) > _MANY else 1.0

    def _learned(self, fit: Posterior) -> np.ndarray:
        """The deviations' variances and the blocks'."""
        blocks = np.full(self.ties.shared.max() + 1, np.inf)
        np.minimum.at(blocks, self.ties.shared, fit.shared_variance[:-1])
        return np.append(fit.own_variance, blocks)

    def climb(self, fit: Posterior, least_intercept: float = 0.0) -> Posterior:
        """Iterate until the evidence converges, or the intercepts' variance is below
        `least_intercept`."""
        stride = 1.0
        # Where growth is limited, the rows approximate a loss that is quadratic only nearby.
        for _ in range(_MAX_ROUNDS if self.growth == np.inf else _NEARBY_ROUNDS):
            if fit.noise <= 0 or fit.own_variance[-1] < least_intercept:
                break
            last, (fit, stride) = fit, self._advance(fit, stride)
            is_level = abs(fit.log_evidence - last.log_evidence) < least_gain(self.rows)
            if is_level and (self._learned(fit) <= _RISING * self._learned(last)).all():
                break
        else:
            fit = fit._replace(converged=False)
        return fit._replace(n_iter=self.n_rounds)

    def best_of_two(self, found: Posterior) -> Posterior:
        """The better of `found` and a second optimum, reached from the within-task fit.

        A slope may differ between tasks and within them, and each can be a local optimum. The second
        start is tried only if the within-task fit's intercepts vary much more.
        """
        sampling, own = self.n_tasks / self.rows.n_rows, found.own_variance.copy()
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


def least_gain(rows: TaskRows) -> float:
    """The rise in log evidence below which the variances count as converged."""
    return min(_SETTLED * rows.n_rows, 1.0)


def task_noise_ratios(rows: TaskRows, fit: Posterior, counts: np.ndarray) -> np.ndarray:
    """Each task's noise over the common one, if it has `counts` rows.

    `rows` are those that `learn_variances` was given, and `fit` is `with_intercept`.
    """
    d, tasks, own = len(fit.shared), rows.tasks, rows.rows[: rows.starts[-1]]
    fitted = np.einsum("ij,ijk->ik", own[:, :d], (fit.shared + fit.deviations)[tasks])
    residuals = own[:, d:] + own[:, d - 1 : d] * rows.target_mean - fitted
    squares = np.bincount(tasks, (residuals**2).sum(axis=1), len(counts))
    ratios = noise_ratios(squares, np.maximum(counts - fit.learned().sum(axis=1), 0))[1]
    return np.ones(len(counts)) if ratios is None else ratios


def unseen_share(fit: Posterior) -> float:
    """The share of the deviations' variance that shows in the tasks' own rows.

    A task's rows often cover a small part of the features' range, where its large deviations mostly
    cancel. Taken as independent, they would overstate how far a new task lies from the shared model.
    """
    features = fit.rows.rows[: fit.rows.starts[-1], : len(fit.shared)]
    squares = [
        np.square(np.einsum("ij,ij->i", features, own[fit.rows.tasks])).sum()
        for own in np.moveaxis(fit.deviations, 2, 0)
    ]
    # Several labels' deviations add up to zero, so one of them says nothing more.
    shown = sum(squares) / max(len(squares) - 1, 1) / (fit.noise + 1e-300) + fit.learned().sum()
    expected = np.einsum("ij,ij->j", features, features) @ fit.own_variance
    return float(min(shown / expected, 1.0)) if expected > 0 else 1.0
