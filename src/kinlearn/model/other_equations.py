"""The parts of a predictor for a model's extra zeros and for its dispersion."""

from dataclasses import dataclass

import numpy as np

from kinlearn.families.links.table import LINKS
from kinlearn.families.special import expit
from kinlearn.model.parts import CardWriter, Credit, Linear, ScorePart
from kinlearn.terms.design import Design


@dataclass(frozen=True)
class ZeroInflation(ScorePart):
    """Under a log link, the mean's score gains the log of the chance that a row is no extra zero.

    `linear` gives the log odds that it is one. For each grouping, a new level's are averaged over
    one of the `variances`.
    """

    linear: Linear
    variances: list[float]

    def _unknown(self, design: Design) -> np.ndarray:
        pairs = zip(design.groupings, self.variances, strict=False)
        return np.column_stack([(codes < 0) * variance for codes, variance in pairs])

    def log_odds(self, design: Design) -> np.ndarray:
        scores, unknown = self.linear.scores(design)[:, 0], self._unknown(design).sum(axis=1)
        rows = np.flatnonzero(unknown)
        scores[rows] = LINKS["logit"].marginal_scores(scores[rows], unknown[rows])
        return scores

    def shares(self, design: Design) -> np.ndarray:
        """The chance that each row is an extra zero."""
        return expit(self.log_odds(design))

    def scores(self, design: Design) -> np.ndarray:
        return -np.logaddexp(0, self.log_odds(design))[:, None]

    def explained(self, design: Design, credit: Credit) -> np.ndarray:
        """What the columns add to the baseline is divided as their log odds are."""
        values, unknown = self.linear.explained(design, credit)[:, 0], self._unknown(design)
        log_odds, base = self.log_odds(design), values[:, 0].copy()
        shift = (log_odds - values.sum(axis=1)) / np.maximum(unknown.sum(axis=1), 1e-300)
        values[:, credit.first_grouping :] += shift[:, None] * unknown[:, list(credit.groupings)]
        is_near = np.abs(log_odds - base) < 1e-6
        moved = np.logaddexp(0, log_odds) - np.logaddexp(0, base)
        slopes = np.divide(moved, log_odds - base, out=expit(base), where=~is_near)
        values *= -slopes[:, None]
        values[:, 0] = -np.logaddexp(0, base)
        return values[:, None]

    def write(self, card: CardWriter) -> None:
        card.add_zeros(self.linear.coefficients, self.variances)

    def refusal(self, export: str) -> str | None:
        return None


@dataclass(frozen=True)
class Dispersion(ScorePart):
    """`linear` gives the log of the family's `dispersion_parameter`. It changes only intervals."""

    linear: Linear

    def values(self, design: Design) -> np.ndarray:
        return np.exp(self.linear.scores(design)[:, 0].clip(-60, 60))

    def scores(self, design: Design) -> np.ndarray:
        return np.zeros((design.shape[0], 1))

    def explained(self, design: Design, credit: Credit) -> np.ndarray:
        return np.zeros((design.shape[0], 1, credit.shares.shape[1]))

    def write(self, card: CardWriter) -> None:
        """An export gives no intervals."""

    def refusal(self, export: str) -> str | None:
        return None
