"""Labels that have an order: the cumulative link model (McCullagh, 1980)."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kinlearn.families.family import ShapeSlopes, by_row
from kinlearn.families.labels import Labels
from kinlearn.families.trials import ProbabilityFamily

_LOG_GAPS = -14.0, 5.0  # between two thresholds; only no rows or separation reaches a bound


class _Partials(NamedTuple):
    """Of a loss in its two thresholds. `both` moves the two together, and `far` only one of them.

    `both` has the loss and three derivatives. `far` has the derivative of the first three of those.
    """

    both: list[np.ndarray]
    far: list[np.ndarray]
    far_curvature: np.ndarray
    near_places: np.ndarray
    far_places: np.ndarray


@dataclass(frozen=True)
class Ordinal(Labels, ProbabilityFamily):
    """The probability of label k or an earlier one is link.mean(thresholds[k] − score)."""

    labels: tuple[str, ...] = ()
    thresholds: tuple[float, ...] = ()

    name = "ordinal"
    boosting_objective, refresh_loss = "multiclass", "ordinal"
    learns_shape, is_orthogonal = True, False

    @property
    def ratio(self) -> str | None:
        """Of a later label against an earlier one. A hazard would be that of the opposite."""
        return self.link.ratio if self.has_usual_link else None

    def with_labels(self, labels: list[str], counts: np.ndarray) -> Self:
        """The family for these labels, with thresholds that suit their numbers of rows."""
        totals = np.cumsum(counts + 0.5)
        thresholds = self.link.score(totals[:-1] / totals[-1])
        return replace(self, labels=tuple(labels), thresholds=tuple(thresholds.tolist()))

    @property
    def threshold_names(self) -> list[str]:
        return [f"{low}|{high}" for low, high in zip(self.labels, self.labels[1:], strict=False)]

    @property
    def separated(self) -> list[str]:
        """The labels whose two thresholds have moved as far apart as a fit lets them."""
        gaps = zip(self.labels[1:], np.diff(self.thresholds), strict=False)
        return [label for label, gap in gaps if gap > 0.99 * np.exp(_LOG_GAPS[1])]

    def mean(self, scores: np.ndarray, variance: np.ndarray | None = None) -> np.ndarray:
        """With a `variance`, the probabilities are averaged over a normal score."""
        gaps = np.array(self.thresholds) - scores
        if variance is not None and len(rows := np.flatnonzero(variance)):
            gaps[rows] = self.link.marginal_scores(gaps[rows], variance[rows, None])
        earlier = np.diff(self.link.mean(gaps), prepend=0.0).clip(0)
        return np.concatenate([earlier, self.link.complement(gaps[..., -1:])], axis=-1)

    def _partials(self, target: np.ndarray, scores: np.ndarray) -> _Partials:
        """A label's probability is a tail's at the near threshold, less that at the far one.

        Each row takes the tail that is small for it, so that the difference keeps its digits.
        """
        label, cuts, link = target.astype(np.intp), np.array(self.thresholds), self.link
        last = len(cuts) - 1
        low, high = np.maximum(label - 1, 0), np.minimum(label, last)
        is_upper = (label > last) | ((label > 0) & (cuts[low] > scores))
        places = np.where(is_upper, [low, high], [high, low])
        gaps, tails = cuts[places] - scores, np.empty((4, 2, len(scores)))
        for has_tail, tail in ((is_upper, link.other_loss), (~is_upper, link.event_loss)):
            rows = np.flatnonzero(has_tail)
            tails[..., rows] = tail(gaps.take(rows, 1))
        near, far = tails[:, 0], tails[:, 1]
        gap, slope, bend, twist = far - near
        gap = np.where(low < high, gap.clip(1e-100, 700), np.inf)
        odds = np.exp(-gap) / (kept := -np.expm1(-gap))  # of the far tail against the label
        second = odds * (1 + odds)
        mixed = second * bend - second * (1 + 2 * odds) * slope * slope
        second_slope = second * slope
        both = [
            near[0] - np.log(kept),
            near[1] - odds * slope,
            near[2] + second_slope * slope - odds * bend,
            near[3] + (mixed + 2 * second * bend) * slope - odds * twist,
        ]
        by_far = [
            -odds * far[1],
            second_slope * far[1] - odds * far[2],
            mixed * far[1] + 2 * second_slope * far[2] - odds * far[3],
        ]
        return _Partials(both, by_far, second * far[1] * far[1] - odds * far[2], *places)

    def derivatives(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        if scores.ndim > 1:
            flat = self.derivatives(np.broadcast_to(target, scores.shape).ravel(), scores.ravel())
            return tuple(each.reshape(scores.shape) for each in flat)
        loss, first, second, third = self._partials(target, scores).both
        return loss, -first, np.maximum(second, 0), -third

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.derivatives(target, scores)[:3]

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.derivatives(target, scores)[3]

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.derivatives(by_row(target, scores), scores)[0][..., 0]

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.derivatives(by_row(target, scores), scores)[1]

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.derivatives(by_row(target, scores), scores)[2]

    def expected_curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        densities = self.link.derivative(np.array(self.thresholds) - scores)
        slopes = np.diff(densities, prepend=0.0, append=0.0)
        return (slopes**2 / np.maximum(self.mean(scores), 1e-12)).sum(axis=1, keepdims=True)

    def shape_slopes(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> ShapeSlopes:
        """In the thresholds they are exact. The curvature leaves out a term that is 0 at the optimum."""
        (both, far, far_far, *places), size = self._partials(target, scores), len(self.thresholds)
        both, far, moves = [weights * each for each in both], weights * np.array(far), self.moves.T
        near, far_far = np.array(both[1:]) - far, weights * far_far
        curvature, across = np.zeros(size * size), far[1] - far_far
        for i, j, values in (
            (0, 0, near[1] - across),
            (1, 1, far_far),
            (0, 1, across),
            (1, 0, across),
        ):
            curvature += np.bincount(places[i] * size + places[j], values, size * size)
        slope = np.bincount(places[0], near[0], size) + np.bincount(places[1], far[0], size)
        by_near, by_far = moves[:, places[0]], moves[:, places[1]]
        return ShapeSlopes(
            2 * float(both[0].sum()),
            2 * moves @ slope,
            2 * moves @ curvature.reshape(size, size) @ moves.T,
            -both[1],
            both[2],
            -by_near * near[1] - by_far * far[1],
            by_near * near[2] + by_far * far[2],
        )

    @property
    def moves(self) -> np.ndarray:
        """The derivative of each threshold in each parameter of `search_space`."""
        moves = np.tri(len(self.thresholds), len(self.thresholds) - 1, -1) * np.diff(
            self.thresholds
        )
        return moves - moves.mean(axis=0)

    def search_space(self, mean: float, variance: float) -> np.ndarray:
        """Search over the logs of the gaps. The thresholds' mean is 0, beside an intercept."""
        starts = np.log(np.diff(self.thresholds)).clip(*_LOG_GAPS)
        return np.array([[start, *_LOG_GAPS] for start in starts])

    def at(self, point: np.ndarray, mean: float) -> Self:
        thresholds = np.append(0.0, np.cumsum(np.exp(point)))
        return replace(self, thresholds=tuple((thresholds - thresholds.mean()).tolist()))

    def score_of(self, mean: float) -> float:
        """Roughly, for the thresholds that `at` gives."""
        cuts = np.array(self.thresholds)
        return float(np.interp(mean, np.arange(len(cuts)) + 0.5, cuts - cuts.mean()))

    def constant(self, target: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> float:
        score = float(np.mean(self.thresholds))
        for _ in range(20):
            _, gradient, curvature = self.expansion(target, score + offset)
            score -= (step := np.clip(weights @ gradient / (weights @ curvature + 1e-300), -1, 1))
            if abs(step) < 1e-6:
                break
        return float(score)

    def latent_variance(self, mean: float) -> float:
        return self.link.latent_variance
