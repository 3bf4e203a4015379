"""The share of trials that succeeded: the binomial family, for a target that is a number."""

from dataclasses import dataclass

import numpy as np
import scipy

from kinlearn.families.family import by_row
from kinlearn.families.quantiles import count_quantile
from kinlearn.families.trials import TrialsFamily

_LEAST_SHARE = 1e-12  # keeps one confident mistake from making a mean infinite


@dataclass(frozen=True)
class Proportion(TrialsFamily):
    name = "proportion"
    boosting_objective, refresh_loss = "cross_entropy", "proportion"
    support = "shares from 0 to 1, with the numbers of trials as weights"

    @property
    def public_name(self) -> str:
        return "binomial"

    def allows(self, target: np.ndarray) -> np.ndarray:
        return (target >= 0) & (target <= 1)

    def check_weights(self, target: np.ndarray, weights: np.ndarray) -> None:
        if (is_wrong := lacks_trials(target, weights)).any():
            row = is_wrong.argmax()
            raise ValueError(
                f"A share of {target[row]:g} cannot come from a weight of {weights[row]:g}. The "
                "binomial family needs each row's number of trials as its weight: pass --weight "
                "COLUMN, or sample_weight in Python. For shares that were not counted, use the "
                "beta or the gaussian family."
            )

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        share = by_row(target, scores)
        return (self.expansion(share, scores)[0] - _entropy(share))[..., 0]

    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        share = np.clip(predictions, _LEAST_SHARE, 1 - _LEAST_SHARE)
        return -2 * (target * np.log(share) + (1 - target) * np.log1p(-share) + _entropy(target))

    def quantile(
        self,
        level: float,
        scores: np.ndarray,
        variance: np.ndarray,
        weights: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        trials = np.broadcast_to(np.maximum(np.round(weights), 1), variance.shape)
        start = np.floor(trials * self.mean(scores))
        return count_quantile(self._cdf, level, scores[:, 0], variance, trials, start) / trials

    def _cdf(
        self, wins: np.ndarray, scores: np.ndarray, node_variance: np.ndarray, trials: np.ndarray
    ) -> np.ndarray:
        """The CDF of `wins`. The delta method carries `node_variance` over to the log odds."""
        share = np.minimum(wins + 1, trials) / (trials + 1)
        slope = self.link.derivative(self.link.score(share)) / (share * (1 - share))
        return _logit_cdf(wins, self.link.log_odds(scores), node_variance * slope**2, trials)


def lacks_trials(shares: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Which shares are fractions although they have one trial or less, which can only give 0 or 1.

    Successes need not be whole, since shares often come rounded.
    """
    return (shares > 1e-9) & (shares < 1 - 1e-9) & (trials > 0) & (trials <= 1)


def _entropy(share: np.ndarray) -> np.ndarray:
    return -scipy.special.xlogy(share, share) - scipy.special.xlogy(1 - share, 1 - share)


def _logit_cdf(
    wins: np.ndarray, log_odds: np.ndarray, node_variance: np.ndarray, trials: np.ndarray
) -> np.ndarray:
    """P(at most `wins` successes), which is the chance that a beta variable exceeds the probability.

    That beta is widened to allow for `node_variance` in the log odds.
    """
    a, b = wins + 1, np.maximum(trials - wins, 1)
    kept = 1 / (1 + node_variance / (1 / a + 1 / b) / (1 + 1 / np.minimum(a, b)))
    shift = (
        scipy.special.digamma(kept * a)
        - scipy.special.digamma(kept * b)
        - scipy.special.digamma(a)
        + scipy.special.digamma(b)
    )
    return np.where(
        wins < trials,
        scipy.special.betainc(kept * b, kept * a, scipy.special.expit(-log_odds - shift)),
        1.0,
    )
