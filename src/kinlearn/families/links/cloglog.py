"""The complementary log-log link (Fisher, 1922): the score is the log of the event's hazard.

The mean is the probability that a Poisson count with the mean exp(score) is not zero.
"""

import numpy as np

from kinlearn._base.expressions import Expression
from kinlearn.families.links.probability import Derivatives, ProbabilityLink, normal_average

_COMPLEMENT = "exp(-exp({}))"


class ComplementaryLogLog(ProbabilityLink):
    name = "cloglog"
    mean_formula = Expression("-expm1(-exp(x))")
    complement_formula = Expression(_COMPLEMENT.format("x"))
    # For a very rare event the complement rounds to 1, and this link is the log.
    marginal_formula = Expression(
        f"(log(-log(clip({normal_average(_COMPLEMENT)}, 1e-300, 1 - 1e-15))) "
        "if x + v / 2 > -12 else x + v / 2) if v > 0 else x"
    )
    scale, units, ratio = "log hazard", "log hazards", "hazard ratio"
    latent_variance = np.pi**2 / 6

    def score(self, mean: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-mean))

    def event_loss(self, scores: np.ndarray) -> Derivatives:
        hazard = _hazard(scores)
        mean, complement = -np.expm1(-hazard), np.exp(-hazard)
        if_rare = -np.maximum(scores, -1e30) - np.log(mean / hazard)
        loss = np.where(hazard < 1, if_rare, -np.log1p(-np.minimum(complement, 0.5)))
        slope = hazard * complement / mean
        # For a small hazard, the slope and 1 cancel, so this sum is a series.
        excess = np.where(hazard < 1e-3, hazard * (0.5 + hazard / 12), hazard + slope - 1)
        curvature = slope * excess
        return loss, -slope, curvature, slope * (hazard - curvature) - curvature * excess

    def other_loss(self, scores: np.ndarray) -> Derivatives:
        return (_hazard(scores),) * 4


def _hazard(scores: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(scores, -300, 300))
