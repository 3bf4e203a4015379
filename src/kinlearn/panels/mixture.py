"""A mixture of dynamics. Each series favours those that suit it, and all of them set the shares."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy

from kinlearn._base.threads import on_threads
from kinlearn.panels.dynamics import Cycle, Dynamics, Shift
from kinlearn.panels.kalman import WORK_PER_VALUE, Evidence, learn_dynamics

TEMPERING = 0.5  # a likelihood counts at this power, since no model is quite right
_NEARBY = [Shift(*each) for each in product((0.0, -2.0, 2.0), repeat=2)]
_NEARBY += [Shift(trend=3.0), Shift(trend=-3.0)]
_FAR_APART = [
    Shift(level, step, trend, season)
    for level, trend in ((-5, -5), (-2, -3), (0, 0), (0, 5), (3, -3), (3, 3), (7, 0))
    for step, season in ((0, 0), (-4, -6), (0, 4), (4, 5))
]
_MOST_OPTIONS, _ROUNDS, _PRIOR_SERIES = 10, 15, 10.0


@dataclass(frozen=True)
class Mixture:
    """`pooled` are the dynamics that suit all the series best. The `options` have the prior `shares`."""

    pooled: Dynamics
    options: tuple[Dynamics, ...]
    shares: np.ndarray
    is_learned: bool = False
    converged: bool = True
    n_iter: int = 0

    @classmethod
    def unlearned(cls, cycles: tuple[Cycle, ...]) -> "Mixture":
        """Options that lie far apart, with equal shares: a series is then on its own."""
        usual = Dynamics.usual(cycles)
        options = _shifted(usual, _FAR_APART)
        return cls(usual, options, np.full(len(options), 1 / len(options)))

    def only_pooled(self) -> "Mixture":
        """The pooled dynamics alone, whose forecasts are linear in the values."""
        return Mixture(self.pooled, (self.pooled,), np.ones(1))

    def learned(self, values: np.ndarray) -> "Mixture":
        """A mixture learned from these values, starting from the present pooled dynamics.

        The shares come from the EM algorithm (Dempster, Laird and Rubin, 1977). The options of least
        share are dropped in turn, and the others take up their series.
        """
        evidence = Evidence(values, self.pooled)
        pooled, converged, n_iter = learn_dynamics(evidence, self.pooled)
        near, far = _shifted(pooled, _NEARBY), self.unlearned(pooled.cycles).options
        options = np.array([*near, *far], object)
        prior = np.concatenate([np.full(len(each), 0.5 / len(each)) for each in (near, far)])
        losses = on_threads(evidence.losses, list(options), WORK_PER_VALUE * values.size)
        logs, shares = -TEMPERING * np.array(losses).T, prior
        for _ in range(_ROUNDS):
            members = scipy.special.softmax(logs + np.log(shares), axis=1).sum(axis=0)
            shares = members + _PRIOR_SERIES * prior
            kept = np.sort(
                np.argsort(-shares, kind="stable")[: max(len(shares) - 3, _MOST_OPTIONS)]
            )
            options, logs = options[kept], logs[:, kept]
            prior, shares = (each[kept] / each[kept].sum() for each in (prior, shares))
        return Mixture(pooled, tuple(options), shares, True, converged, n_iter)


def _shifted(dynamics: Dynamics, shifts: list[Shift]) -> tuple[Dynamics, ...]:
    """The distinct shifted dynamics. With no season, many shifts give the same ones."""
    found = map(dynamics.shifted, shifts)
    return tuple({each.point.tobytes(): each for each in found}.values())
