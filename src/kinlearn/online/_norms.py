"""Norms: the built-in ones by their parameters, and the steps under a user's own."""

from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np

from kinlearn._base.validation import check_count

_EVERY_TASK = 2**31
_MOST_CORNERS = 300
# Beyond these a p-norm is L1 or L∞ to within the precision that its steps can be found.
_NEARLY_ONE, _NEARLY_INFINITE = 1 + 1e-6, 1e6


@runtime_checkable
class AbsoluteNorm(Protocol):
    """A norm of your own, for the `norm` of any shared-loss learner.

    It must depend on its argument's absolute values only. `losses` has a non-negative entry for
    every task, zero for a dormant one, and is never all zero. All three updates follow from these
    methods. They are called from Python in each round, and such a model cannot be saved.

    Examples
    --------
    The worst loss among the first two tasks, plus the worst among the rest:

    >>> import numpy as np
    >>> class WorstOfEachGroup:
    ...     def value(self, losses):
    ...         return losses[:2].max() + losses[2:].max()
    ...     def direction(self, losses):
    ...         worst = [losses[:2].argmax(), 2 + losses[2:].argmax()]
    ...         return np.bincount(worst, minlength=len(losses))
    ...     def remoteness(self, n_tasks):
    ...         return 2**0.5
    >>> isinstance(WorstOfEachGroup(), AbsoluteNorm)
    True
    """

    def value(self, losses: np.ndarray) -> float:
        """The norm of `losses`."""

    def direction(self, losses: np.ndarray) -> np.ndarray:
        """A subgradient: a τ ≥ 0 of dual norm at most 1, with τ·losses equal to the norm."""

    def remoteness(self, n_tasks: int) -> float:
        """The greatest Euclidean length of a τ of dual norm 1, with `n_tasks` tasks awake."""


def power_and_rank(norm: Any, r: Any) -> tuple[float, int] | None:
    """(p, 0) for a p-norm, (0, r) for the sum of the r largest, or None for a user's own norm."""
    if isinstance(norm, str) and norm == "r-max":
        return 0.0, min(check_count("With norm='r-max', r", r), _EVERY_TASK)
    if r is not None:
        raise ValueError(f"r belongs to norm='r-max', and would be ignored under norm={norm!r}.")
    if isinstance(norm, str) and norm == "inf":
        return 0.0, 1
    if isinstance(norm, Real) and (power := float(norm)) >= 1:
        if _NEARLY_ONE <= power <= _NEARLY_INFINITE:
            return power, 0
        return 0.0, _EVERY_TASK if power < 2 else 1
    if isinstance(norm, AbsoluteNorm):
        return None
    raise ValueError(
        f"norm must be a number of at least 1, inf, 'r-max' or an AbsoluteNorm, not {norm!r}."
    )


def checked_direction(norm: AbsoluteNorm, losses: np.ndarray) -> np.ndarray:
    direction = np.asarray(norm.direction(losses.copy()), dtype=np.float64)
    sound = direction.shape == losses.shape and (np.isfinite(direction) & (direction >= 0)).all()
    if not (sound and np.isclose(direction @ losses, norm.value(losses.copy()), 1e-6, 0)):
        raise ValueError(
            f"{type(norm).__name__}.direction must give each task a non-negative number, and their "
            "product with the losses must be the norm's value."
        )
    return direction * (losses > 0)


def implicit_step(
    norm: AbsoluteNorm, losses: np.ndarray, squares: np.ndarray, C: float
) -> np.ndarray:
    """Maximise Σ 2τ·loss − τ²·square over the dual ball of radius C.

    That is a projection. The ball is known only through `direction`, so this projects on the hull
    of the corners found so far, and asks for the corner that would help most (Wolfe's method).
    """
    from scipy.optimize import nnls

    moving = losses > 0
    lengths = np.sqrt(squares[moving])
    goal = losses[moving] / lengths
    step, corners = np.zeros(len(losses)), np.zeros((1, len(losses)))
    for _ in range(_MOST_CORNERS):
        gradient = np.where(moving, losses - squares * step, 0)
        if not (gradient > 1e-12 * losses).any():
            break
        corner = C * checked_direction(norm, np.maximum(gradient, 0))
        if gradient @ (corner - step) <= 1e-11 * (losses @ corner):
            break
        corners = np.vstack([corners, corner])
        offsets = (corners[:, moving] * lengths - goal) / np.linalg.norm(goal)
        system = np.vstack([offsets.T, np.ones(len(corners))])
        shares = nnls(system, np.eye(len(system))[-1], maxiter=50 * len(corners))[0]
        step, corners = shares @ corners / shares.sum(), corners[shares > 0]
    return step
