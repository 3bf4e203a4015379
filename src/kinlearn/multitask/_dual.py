"""The one dual problem behind every multi-task SVM plane, and its optimality certificate.

With scores f = Φθ and M = ΦΦᵀ:

    primal   ½‖θ‖² + Σ_i  −lo_i (f_i − target_i − ε_i)₊ + hi_i (target_i − f_i − ε_i)₊
    dual     target·a − Σ_i ε_i |a_i| − ½ aᵀMa,   lo ≤ a ≤ hi
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from kinlearn._base.threads import Workers


class Loss(NamedTuple):
    """One plane's loss. Each field has a value per row, and lo ≤ 0 ≤ hi."""

    target: np.ndarray
    epsilon: np.ndarray
    lo: np.ndarray
    hi: np.ndarray

    def total(self, scores: np.ndarray) -> float:
        residual = scores - self.target
        slope = np.where(residual > 0, self.lo, self.hi)
        excess = np.abs(residual, out=residual)
        excess -= self.epsilon
        return inner(np.maximum(excess, 0.0, out=excess), np.abs(slope, out=slope))

    def gain(self, multipliers: np.ndarray) -> float:
        """The dual objective without its quadratic term."""
        return inner(self.target, multipliers) - inner(self.epsilon, np.abs(multipliers))


class Solution(NamedTuple):
    weights: np.ndarray
    multipliers: np.ndarray
    objective: float
    gap: float  # (primal − dual) / primal
    n_iter: int


# Maps (pull, θ) to the Δ that solves (I + ΦᵀDΦ)Δ = Φᵀpull − θ.
NewtonStep = Callable[[np.ndarray, np.ndarray | float], np.ndarray]


class Design(Protocol):
    """Φ, as the interior point method and ADMM need it. The design picks θ's representation."""

    workers: Workers

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Φθ."""

    def weights(self, multipliers: np.ndarray) -> np.ndarray:
        """Φᵀa."""

    def squared_norm(self, weights: np.ndarray) -> float:
        """‖θ‖²."""

    def factor(self, curvature: np.ndarray) -> NewtonStep:
        """Factor I + ΦᵀDΦ for D = diag(curvature) ≥ 0, which the caller may then overwrite."""

    def rebalance(
        self, multipliers: np.ndarray, curvature: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """One Newton step to θ = Φᵀa. Returns θ, and moves `multipliers` in place by −D·Δf."""

    def model_weights(self, weights: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """The θ that a fitted model keeps, given a solver's θ and a."""


def inner(left: np.ndarray, right: np.ndarray) -> float:
    """A dot product that leaves BLAS's threads asleep: once woken they spin against ours."""
    return float(np.einsum("i,i->", left.ravel(), right.ravel()))


def relative_gap(primal: float, dual: float) -> float:
    return max(primal - dual, 0.0) / primal if primal > 0 else 0.0


def certify(
    design: Design, loss: Loss, weights: np.ndarray, multipliers: np.ndarray, n_iter: int
) -> Solution:
    """Measure the duality gap of θ and a feasible a afresh, trusting no solver's bookkeeping."""
    weights = design.model_weights(weights, multipliers)
    primal = design.squared_norm(weights) / 2 + loss.total(design.scores(weights))
    dual = loss.gain(multipliers) - design.squared_norm(design.weights(multipliers)) / 2
    gap = relative_gap(primal, dual) if np.isfinite(primal - dual) else np.inf
    return Solution(weights, multipliers, primal, gap, n_iter)
