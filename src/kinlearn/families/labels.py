"""Labels: two classes with one score, or more with a score for each."""

import numpy as np

from kinlearn.families.family import Family, by_row
from kinlearn.families.special import softmax
from kinlearn.families.trials import TrialsFamily

_LEAST_PROBABILITY = 1e-12  # keeps one confident mistake from making a mean infinite


def flattening(n_labels: int) -> float:
    """c, such that scores over √(1 + c·v) give about the mean probabilities under effects of variance v.

    For two labels it is that of Zeger, Liang and Albert (1988). For more it was fitted to simulations.
    """
    return 0.25 + 0.9 / n_labels


class Labels(Family):
    has_classes = True
    error_per_loss = 1.0  # log loss

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        own = predictions[np.arange(len(target)), target]
        return -2 * np.log(np.maximum(own, _LEAST_PROBABILITY))


class Binomial(Labels, TrialsFamily):
    """The event is class 1."""

    name = "binomial"
    boosting_objective, refresh_loss = "binary", "binomial"
    support = "0 or 1"

    def allows(self, target: np.ndarray) -> np.ndarray:
        return (target == 0) | (target == 1)

    def mean(self, scores: np.ndarray) -> np.ndarray:
        return np.concatenate([self.link.complement(scores), self.link.mean(scores)], axis=-1)

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.expansion(by_row(target, scores), scores)[0][..., 0]


class Multinomial(Labels):
    """The multinomial logit: the difference of two classes' scores is their log odds."""

    name = "multinomial"
    links = ("logit",)
    boosting_objective, refresh_loss = "multiclass", "multinomial"
    has_one_score = False
    ratio = None  # one class's coefficient means nothing without another's

    def mean(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores)

    def marginal_scores(self, scores: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Each label's score has an effect of its own, which draws the probabilities together."""
        return scores / np.sqrt(1 + flattening(scores.shape[-1]) * variance)

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # SciPy's logsumexp is slower, and solvers call this at every step.
        shifted = scores - scores.max(axis=-1, keepdims=True)
        own = shifted[np.arange(len(target)), ..., target]
        return np.log(np.exp(shifted, out=shifted).sum(axis=-1)) - own

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.mean(scores) - (by_row(target, scores) == np.arange(scores.shape[-1]))

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        probabilities = self.mean(scores)
        return probabilities * (1 - probabilities)

    def weighted_expansion(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        own, shifted = (target.astype(np.intp), np.arange(len(target))), scores - scores.max(axis=0)
        shares = np.exp(shifted)
        shares /= (totals := shares.sum(axis=0))
        gradient = weights * shares
        curvature = gradient * -shares[:, None]
        np.einsum("kki->ki", curvature)[:] += gradient
        gradient[own] -= weights
        return weights * (np.log(totals) - shifted[own]), gradient, curvature

    def log_det_slopes(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray, leverages: np.ndarray
    ) -> np.ndarray:
        shares = softmax(scores.T).T
        pulls = np.einsum("kki->ki", leverages) - 2 * np.einsum("jki,ki->ji", leverages, shares)
        return weights * shares * (pulls - (shares * pulls).sum(axis=0))

    def latent_variance(self, mean: float) -> float:
        """That of the Gumbel noise in each label's utility (McFadden, 1974)."""
        return np.pi**2 / 6
