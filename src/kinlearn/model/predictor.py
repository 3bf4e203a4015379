"""The predictor, which every supervised model of a table consists of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from kinlearn.families.family import Family
from kinlearn.families.ordinal import Ordinal
from kinlearn.mixed.states import States
from kinlearn.mixed.variances import Variance
from kinlearn.model.calibration import Calibration
from kinlearn.model.drift import Drift, interval
from kinlearn.model.other_equations import Dispersion, ZeroInflation
from kinlearn.model.panel_states import PanelStates
from kinlearn.model.parts import Linear, ScorePart, Trees
from kinlearn.model.states import LiveStates
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.design import Design
from kinlearn.trees.forest import Forest


@dataclass(frozen=True)
class Predictor:
    """prediction = family.mean(offset + the sum of the parts' scores).

    A classifier's sum is calibrated first. A number has a `variance`, which `drift` adds to for later
    rows. A linear part, if there is one, comes first.

    With `level_variances`, the prediction is averaged over the uncertainty in the row's group
    effects. Each grouping has a variance for each level, and last that of a new level. It is also
    averaged over the uncertainty in the last states, and over a new period's shock, whose variance
    is `shock_variance`.
    """

    parts: tuple[ScorePart, ...]
    family: Family
    calibration: Calibration | None = None
    variance: Variance | None = None
    drift: Drift | None = None
    level_variances: list[np.ndarray] | None = None
    shock_variance: float = 0.0

    @property
    def has_coefficients(self) -> bool:
        return isinstance(self.parts[0], Linear)

    @property
    def linear(self) -> Linear:
        if not isinstance(first := self.parts[0], Linear):
            raise ValueError("A kernel model has no coefficients: look at its predictions.")
        return first

    @property
    def coefficients(self) -> Coefficients:
        return self.linear.coefficients

    @property
    def forests(self) -> list[Forest]:
        return [forest for part in self.parts if isinstance(part, Trees) for forest in part.forests]

    @cached_property
    def states(self) -> list[tuple[int, States]]:
        """The states of the terms in time, each with its equation."""
        live = (part for part in self.parts if isinstance(part, LiveStates))
        return [each for part in live for each in part.weighted()]

    @property
    def panel(self) -> PanelStates | None:
        """The live states of a model that was fitted for a horizon. They have their own intervals."""
        return next((part for part in self.parts if isinstance(part, PanelStates)), None)

    @property
    def zeros(self) -> ZeroInflation | None:
        return next((part for part in self.parts if isinstance(part, ZeroInflation)), None)

    @property
    def dispersion(self) -> Dispersion | None:
        return next((part for part in self.parts if isinstance(part, Dispersion)), None)

    def dispersed(
        self, values: np.ndarray | None, weights: np.ndarray
    ) -> tuple[Family, np.ndarray]:
        """The family and the weights of rows that have these `values` of any `dispersion`."""
        if values is None:
            return self.family, weights
        family, weights = self.family.with_dispersion(values, weights)
        return family, weights * (getattr(self.variance, "noise", 0.0) or 1.0)

    @property
    def is_marginal(self) -> bool:
        """Whether one score's mean over what is unknown differs from the mean at its estimate.

        A score for each of several labels is averaged only over the `level_variances`.
        """
        is_unknown = bool(self.level_variances or self.states or self.shock_variance)
        return is_unknown and self.family.has_one_score and not self.family.is_quadratic

    @cached_property
    def equations(self) -> np.ndarray:
        """The whole coefficients of each task, and then the shared ones."""
        return self.coefficients.equations()

    @property
    def ratio(self) -> str | None:
        """What exp(coefficient) is called, where it means something."""
        return None if self.calibration and self.calibration.slope != 1 else self.family.ratio

    def scores(self, design: Design) -> np.ndarray:
        """The sum of the parts' scores, as (rows, equations), before calibration and the offset."""
        scores = reduce(np.add, (part.scores(design) for part in self.parts))
        if not np.isfinite(scores).all():
            raise ValueError("The rows have values so large that the scores overflow.")
        return scores

    def _unknown(self, design: Design) -> np.ndarray:
        """The variances to average over: one for each grouping, and last the whole table's."""
        found = np.zeros((design.shape[0], len(design.groupings) + 1))
        for g, variances in enumerate(self.level_variances or ()):
            found[:, g] = variances[design.groupings[g]]
        if self.is_marginal:
            for _, states in self.states:
                found[:, states.term.grouping] += states.loadings(design).unseen
            found[:, -1] += self.shock_variance
        return found

    def _moves(self, design: Design, scores: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """What to add to the scores to give the mean over each row's `variance`.

        No shift does that for all the ordinal family's labels, so `predict` averages each of them.
        """
        moves = np.zeros(scores.shape)
        if len(rows := np.flatnonzero(variance)) and not isinstance(self.family, Ordinal):
            centres = design.add_offset(scores)[rows]
            moves[rows] = self.family.marginal_scores(centres, variance[rows, None]) - centres
        return moves

    def marginal_shifts(
        self, design: Design, scores: np.ndarray, equations: np.ndarray
    ) -> np.ndarray:
        """What each grouping, and last the whole table, adds to a row's score in its equation."""
        unknown = self._unknown(design)
        total = unknown.sum(axis=1)
        moves = self._moves(design, scores, total)[np.arange(len(scores)), equations]
        return unknown * (moves / np.where(total > 0, total, 1.0))[:, None]

    def marginal_scores(self, design: Design, scores: np.ndarray | None = None) -> np.ndarray:
        """The scores plus `marginal_shifts`, still before calibration and the offset."""
        scores = self.scores(design) if scores is None else scores
        if not (self.is_marginal or self.level_variances):
            return scores
        return scores + self._moves(design, scores, self._unknown(design).sum(axis=1))

    def family_scores(self, design: Design, scores: np.ndarray | None = None) -> np.ndarray:
        """The final scores, whose mean is the prediction. Pass the raw `scores` if they are known."""
        scores = self.marginal_scores(design, scores)
        scores = scores if self.calibration is None else self.calibration.log_odds(scores)
        return design.add_offset(scores)

    def predict(self, design: Design, scores: np.ndarray | None = None) -> np.ndarray:
        """A number per row, or a probability per row and class."""
        scores = self.family_scores(design, scores)
        if isinstance(self.family, Ordinal):
            return self.family.mean(scores, self._unknown(design).sum(axis=1))
        return self.family.mean(scores)

    def interval(
        self, design: Design, scores: np.ndarray, coverage: float, times: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """The lower and upper ends for new observations at these `times`."""
        if self.panel:
            return self.panel.interval(design, design.add_offset(scores)[:, 0], coverage)
        assert self.variance is not None
        values = self.dispersion.values(design) if self.dispersion else None
        family, weights = self.dispersed(values, design.weights)
        variance = self.variance.of(replace(design, weights=weights)) + self.shock_variance
        if self.drift and times is not None:  # a noisy task is taken to drift more too
            variance = variance + self.drift.at(times) * self.variance.relative_noise(design)
        zeros: np.ndarray | float = 0.0
        if self.zeros:
            scores, zeros = scores - self.zeros.scores(design), self.zeros.shares(design)
        return interval(family, coverage, design.add_offset(scores), variance, weights, zeros)

    def grown(self, n_levels: Sequence[int], n_features: int) -> "Predictor":
        """The same predictions, with room for more levels of each grouping and more features."""
        parts = tuple(part.grown(n_levels, n_features) for part in self.parts)
        pairs = zip(self.level_variances or (), n_levels, strict=False)
        variances = [np.pad(each, (0, count + 1 - len(each)), "edge") for each, count in pairs]
        return replace(self, parts=parts, variance=None, level_variances=variances or None)

    def with_coefficients(self, coefficients: Coefficients) -> "Predictor":
        linear = replace(self.linear, coefficients=coefficients)
        return replace(self, parts=(linear, *self.parts[1:]))
