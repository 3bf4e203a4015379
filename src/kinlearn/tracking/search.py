"""Finding the few candidates that each gain more than their price.

Score tests screen them all, stepwise regression chooses among the best, and those are fitted with no
shrinkage.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kinlearn._base.notices import warn_unconverged
from kinlearn.tracking import stepwise
from kinlearn.tracking.candidates import Candidates, Chosen
from kinlearn.tracking.information import Information

MOST_CHOSEN = 300
_NEWCOMERS = 100  # candidates that a round considers besides the chosen ones
_CHOOSING_ROUNDS, _MAX_ROUNDS = 15, 40
_SETTLED = 1e-2  # a round's gain, in units of χ²


class Bounds(NamedTuple):
    """The least and the most that each candidate may change by, and the columns that a user bounded."""

    low: np.ndarray
    high: np.ndarray
    is_bounded: np.ndarray

    @classmethod
    def free(cls, candidates: Candidates) -> "Bounds":
        high = np.where(candidates.is_open, candidates.reach, 0.0).ravel()
        return cls(-high, high, np.zeros(candidates.shape[2], bool))

    @classmethod
    def of(cls, candidates: Candidates) -> "Bounds":
        """Within the reviewer's limits. The candidates must have no pivot if those bound intercepts."""
        old, d, (low, high) = (
            candidates.old,
            len(candidates.pivot),
            np.zeros((2, *candidates.shape)),
        )
        limits, groupings = old.limits, range(len(candidates.firsts) - 2)
        low[...], high[...] = -limits.intercept_step, limits.intercept_step
        if limits.has_bounds:
            by_level = (old.coefficients.equations(g)[:-1] for g in groupings)
            equations = np.concatenate([old.coefficients.shared[None], *by_level])
            low[..., :d], high[..., :d] = limits.bounds(equations[..., :-1])
        else:
            low[..., :d], high[..., :d] = -np.inf, np.inf
        low[0], high[0] = low.max(axis=0), high.min(axis=0)  # a shared change moves every level
        is_bounded = np.asarray((np.isfinite(low) | np.isfinite(high)).any(axis=(0, 1)))
        # An exported table shows a change of a base level in the intercept and in each other level.
        for k, levels in enumerate(old.categories):
            is_ordered = limits.ordering and np.isin(levels, limits.ordering.features).any()
            if (
                is_bounded[np.append(levels, -1)].any()
                or limits.max_changes is not None
                or is_ordered
            ):
                low[..., d + k] = high[..., d + k] = 0.0
        free = cls.free(candidates)
        low, high = old.slope * low.ravel(), old.slope * high.ravel()
        return cls(np.maximum(low, free.low), np.minimum(high, free.high), is_bounded)

    def within(self, values: np.ndarray, columns: np.ndarray) -> "Bounds":
        """In these columns, each change must lie between zero and its one of `values`."""
        low, high = (each.reshape(values.shape).copy() for each in (self.low, self.high))
        low[..., columns], high[..., columns] = (
            values[..., columns].clip(None, 0),
            values[..., columns].clip(0),
        )
        return self._replace(low=low.ravel(), high=high.ravel())

    def gains(self, descent: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Of each candidate on its own."""
        steps = np.clip(descent / np.maximum(squares, 1e-300), self.low, self.high)
        return steps * (2 * descent - squares * steps)

    def rivals(self, candidates: Candidates, keys: np.ndarray) -> np.ndarray:
        """Changes to a bounded column in two groupings would add up, and could pass the bound."""
        scopes, _, columns = np.unravel_index(keys, candidates.shape)
        groupings = np.searchsorted(candidates.firsts, scopes, "right")
        is_same = (columns[:, None] == columns) & self.is_bounded[columns]
        return is_same & (groupings[:, None] != groupings)


class Expansion(NamedTuple):
    """A loss to second order, about some changes: each candidate's `descent` and its `squares`.

    `gram` gives the products among some keys, and `trusted_share` how much of a step to take.
    """

    descent: np.ndarray
    squares: np.ndarray
    gram: Callable[[np.ndarray], np.ndarray]
    trusted_share: Callable[[np.ndarray], float]

    @classmethod
    def of(cls, candidates: Candidates, information: Information) -> "Expansion":
        return cls(
            candidates.sums(information.descent),
            information.squares(candidates),
            lambda keys: information.gram(*candidates.columns(keys)),
            lambda step: information.trusted_share(candidates.scores(step)),
        )


def search(
    candidates: Candidates,
    expand: Callable[[np.ndarray], Expansion],
    prices: np.ndarray,
    bounds: Bounds,
    chosen: Chosen,
    most: int = MOST_CHOSEN,
) -> Chosen:
    """Proximal Newton steps from the `chosen` ones, each of which may change the choice."""
    (n_scopes, n_equations, width), prices = candidates.shape, prices.ravel()
    # The shared intercepts, of which one class's would repeat the others'.
    intercepts = width * np.arange(1, max(n_equations, 2)) - 1
    intercepts = intercepts[bounds.low[intercepts] < bounds.high[intercepts]]
    for count in range(_MAX_ROUNDS):
        local = expand(candidates.values(chosen))
        descent, keys = local.descent.ravel(), chosen.keys
        if is_choosing := count < _CHOOSING_ROUNDS:
            worth = bounds.gains(descent, local.squares.ravel()) / prices
            # Correlated shared candidates mask each other's gains, so they are screened less strictly.
            worth[: len(worth) // n_scopes] *= 20
            worth[keys] = 0.0
            new = np.flatnonzero(worth > 0.5)
            keys = np.union1d(keys, new[np.argsort(-worth[new], kind="stable")[:_NEWCOMERS]])
        if not len(keys):
            return chosen
        keys = np.union1d(keys, intercepts) if is_choosing else keys
        gram, start = local.gram(keys), np.zeros(len(keys))
        start[was := np.isin(keys, chosen.keys)] = chosen.sizes
        side, ends = gram @ start + descent[keys], (bounds.low[keys], bounds.high[keys])
        if is_choosing:
            rivals, first = bounds.rivals(candidates, keys), np.isin(keys, intercepts)
            goal = stepwise.choose(
                gram, side, was, ends, rivals, first, prices[keys], min(most, MOST_CHOSEN)
            )
        else:
            goal = stepwise.sizes(gram, side, *ends)
        now, step = goal != 0, goal - start
        if (now == was).all() and step @ gram @ step < _SETTLED:
            return Chosen(keys[now], goal[now])
        share = local.trusted_share(candidates.values(Chosen(keys, step)))
        chosen = Chosen(keys[now], (start + share * step)[now])
    warn_unsettled()
    return chosen


def warn_unsettled() -> None:
    warn_unconverged(
        "The refresh did not converge, so its changes may fall short of the best. Look for a column "
        "that gives the target away.",
        stacklevel=3,
    )
