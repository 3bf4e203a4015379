"""The few changes that bring a deployed model nearest to another, such as what a refit would give."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kinlearn.families.ordinal import Ordinal
from kinlearn.tracking.candidates import Candidates, Chosen
from kinlearn.tracking.deployed import Limits
from kinlearn.tracking.filtering import Learning
from kinlearn.tracking.information import Information
from kinlearn.tracking.search import MOST_CHOSEN, Bounds, Expansion, search

# What a change must gain in χ² on all the evidence: if it is known to have jumped, or is new.
_JUMPED, _NEW = 2.0, 4.0
# A loose model's change must gain a share of the loss: the first over the number of candidates, or the
# second if that is less. It must also gain the third in χ² on all the evidence.
_WORTH, _MOST_WORTH, _LEAST_EVIDENCE = 0.15, 0.001, 0.3
# The share of the loss that many small changes must win together: at first, and once they have.
_FIRST_GAIN, _LATER_GAIN = 0.02, 0.003
_FIRST_EVIDENCE = 60.0  # in χ². A small batch can be fitted a few per cent better by chance
_SWEEPS, _BALANCING_STEPS = 6, 3


class Goal(NamedTuple):
    """Changes to come near, as the candidates' `values`, and the `information` that measures nearness.

    Each column has varied by `unseen` more in earlier rows than in these. Without that, a change could
    stand in for another that it matches only in this batch.
    """

    values: np.ndarray
    information: Information
    unseen: np.ndarray | float = 0.0


@dataclass(frozen=True)
class _Distance:
    """The squared distance from some changes to the `goal`."""

    candidates: Candidates
    goal: Goal

    @cached_property
    def _overlaps(self) -> Any:
        """The information that each two scopes have in common."""
        return self.candidates.overlaps(self.goal.information.curvature.mean(axis=1))

    @cached_property
    def squares(self) -> np.ndarray:
        own = self.goal.information.towards(None).squares(self.candidates)
        return own + self._overlaps.diagonal()[:, None, None] * self.goal.unseen

    def _slopes(self, gap: np.ndarray) -> tuple[Information, np.ndarray]:
        information = self.goal.information.towards(self.candidates.scores(gap))
        more = (self._overlaps @ gap.reshape(len(gap), -1)).reshape(gap.shape) * self.goal.unseen
        return information, self.candidates.sums(information.descent) + more

    def of(self, values: np.ndarray) -> float:
        return float(np.vdot(gap := self.goal.values - values, self._slopes(gap)[1]))

    def at(self, values: np.ndarray) -> Expansion:
        information, descent = self._slopes(self.goal.values - values)

        def gram(keys: np.ndarray) -> np.ndarray:
            scopes, places = np.divmod(keys, values[0].size)
            unseen = np.broadcast_to(self.goal.unseen, values[0].shape).ravel()[places]
            more = (
                self._overlaps[scopes][:, scopes].toarray() * (places[:, None] == places) * unseen
            )
            return information.gram(*self.candidates.columns(keys)) + more

        return Expansion(descent, self.squares, gram, lambda step: 1.0)


def chosen_changes(
    candidates: Candidates, learned: Learning, was_loose: bool
) -> tuple[np.ndarray, bool]:
    """The changes as they are `listed`, and whether small ones are among them.

    A change needs evidence of its own. But if the levels drift, or the first fit had few rows for its
    size, nearly every coefficient is a little off. The model is then loose, and gets those changes
    that are worth a reviewer's time.
    """
    goal, ratios = (
        Goal(learned.belief.pending, learned.information, learned.unseen),
        learned.ratios + 1e-100,
    )
    prices = (
        np.where(learned.is_new, _NEW, np.where(learned.has_jumped, _JUMPED, learned.prices))
        / ratios
    )
    if candidates.old.limits.may_bind:
        # A change that only stands in for one that is held back has no evidence but these rows'.
        is_wanted = chase(candidates.limited(Limits()), goal, prices) != 0
        prices = np.where(is_wanted, prices, np.maximum(prices, learned.prices))
    strict, distance = (
        chase(candidates, goal, prices),
        _Distance(candidates, goal._replace(unseen=0.0)),
    )
    loss, is_drifting = (
        learned.information.losses(learned.information.scores).sum(),
        learned.belief.drift.any(),
    )
    is_loose = was_loose or is_drifting
    least = max(loss * _LATER_GAIN, _NEW) if is_loose else max(loss * _FIRST_GAIN, _FIRST_EVIDENCE)
    left = distance.at(made := candidates.about_pivot(strict))
    gains = np.sort(Bounds.free(candidates).gains(left.descent.ravel(), left.squares.ravel()))
    remaining = np.vdot(goal.values - made, left.descent)
    if remaining < least or (not is_drifting and gains[-MOST_CHOSEN:].sum() < least):
        return strict, False
    worth = loss * min(_WORTH / prices.size, _MOST_WORTH)
    prices = np.minimum(prices, np.maximum(worth, _LEAST_EVIDENCE / ratios))
    loose = chase(candidates, goal, prices, np.inf if is_drifting else MOST_CHOSEN)
    if remaining - distance.of(candidates.about_pivot(loose)) < least:
        return strict, False
    return loose, True


def chase(
    candidates: Candidates, goal: Goal, prices: np.ndarray, most: float = np.inf
) -> np.ndarray:
    """The changes as they are `listed`, within the reviewer's limits. Each must gain its price in χ²."""
    limits, has_pivots = candidates.old.limits, candidates.pivot.any()
    cap = np.inf if limits.max_changes is None else limits.max_changes
    tries = []
    if not (has_pivots and np.isfinite(limits.intercept_step)):
        tries.append(_nearest(_Distance(candidates, goal), prices, cap, most))
    if has_pivots and (not tries or tries[0][2]):  # then a slope is tried without its intercept
        plain, values = (
            Candidates(candidates.old, candidates.rows, 0 * candidates.pivot),
            goal.values.copy(),
        )
        values[..., -1] -= values[..., : len(plain.pivot)] @ candidates.pivot
        tries.append(_nearest(_Distance(plain, goal._replace(values=values)), prices, cap, most))
    return min(tries, key=lambda each: each[0])[1]


def _nearest(
    distance: _Distance, prices: np.ndarray, cap: float, most: float
) -> tuple[float, np.ndarray, bool]:
    """The distance with the prices paid, the listed changes, and whether the `cap` has cut them."""
    candidates, most, is_cut = distance.candidates, min(most, cap), False
    # A slope that turns about a pivot moves its intercept too. And of two changes that do the same,
    # an intercept's is the plainer.
    costs = np.append(
        1.05 + 0.3 * (candidates.pivot != 0), np.ones(candidates.shape[2] - len(candidates.pivot))
    )
    costs[candidates.bases] = 1.1
    prices, bounds = np.maximum(prices * costs, 1e-6), Bounds.of(candidates)
    ordering = candidates.old.limits.ordering

    def found(bounds: Bounds, distance: _Distance = distance, n_made: int = 0) -> np.ndarray:
        room = most - n_made
        chosen = search(
            candidates, distance.at, prices, bounds, Chosen(), int(min(room, MOST_CHOSEN))
        )
        values = candidates.values(chosen)
        if len(chosen.keys) > 0.9 * MOST_CHOSEN and room > MOST_CHOSEN:
            _by_level(distance, prices, bounds, values, room)
        return values

    def around(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The changes in these columns stay as they are, and the others are chosen again."""
        made = values * np.isin(np.arange(values.shape[2]), columns)
        rest = _Distance(candidates, distance.goal._replace(values=distance.goal.values - made))
        return made + found(bounds.within(0 * made, columns), rest, int(np.count_nonzero(made)))

    def cost(values: np.ndarray) -> float:
        return distance.of(values) + prices[values != 0].sum()

    while True:
        values = found(bounds)
        if ordering and ((kept := ordering.kept(values, candidates.spans)) != values).any():
            values = ordering.kept(found(bounds.within(kept, ordering.features)), candidates.spans)
            # What is left of the changes that were cut short may no longer be worth their places.
            values = min((around(own, ordering.features) for own in (values, 0 * values)), key=cost)
        _balance(distance, bounds, values)
        listed = candidates.listed(candidates.coefficients(values))
        if (excess := np.count_nonzero(listed) - cap) <= 0:
            return cost(values), listed, is_cut
        most, is_cut = np.count_nonzero(values) - (excess + 1) // 2, True


def _balance(distance: _Distance, bounds: Bounds, values: np.ndarray) -> None:
    """If the shared intercept changes, it is sized by the family's own loss, so that totals come right.

    The squared distance is only near that loss, and misses the total where controls hold much back.
    """
    goal, family = distance.goal, distance.goal.information.family
    has_total = family.has_one_score and not isinstance(family, Ordinal)
    if family.is_quadratic or not has_total or not values[0, 0, -1]:
        return
    wanted, weights = family.link.mean(goal.information.scores[:, 0]), goal.information.weights
    scores = goal.information.scores + distance.candidates.scores(values - goal.values)
    low, high = (each[values.shape[2] - 1] for each in (bounds.low, bounds.high))
    for _ in range(_BALANCING_STEPS):
        slope = np.vdot(weights, family.gradient(wanted, scores))
        step = -slope / max(np.vdot(weights, family.curvature(wanted, scores)), 1e-300)
        size = np.clip(values[0, 0, -1] + np.clip(step, -1, 1), low, high)
        scores, values[0, 0, -1] = scores + (size - values[0, 0, -1]), size


def _by_level(
    distance: _Distance, prices: np.ndarray, bounds: Bounds, values: np.ndarray, most: float
) -> None:
    """More changes than stepwise regression has room for. Each sweep gives each level its best one."""
    shape = values.shape
    low, high = bounds.low.reshape(shape), bounds.high.reshape(shape)
    for span in distance.candidates.spans[1:] * _SWEEPS:
        descent = distance.at(values).descent[span]
        now, squares = values[span], np.maximum(distance.squares[span], 1e-300)
        steps = np.clip(now + descent / squares, low[span], high[span]) - now
        gains = steps * (2 * descent - squares * steps) - prices[span] * (now == 0)
        gains[..., bounds.is_bounded & np.delete(values, span, axis=0).any(axis=(0, 1))] = 0.0
        best = (flat := gains.reshape(len(now), -1)).max(axis=1)
        levels = np.argsort(-best, kind="stable")[: np.count_nonzero(best > 0)]
        places = levels, *np.unravel_index(flat.argmax(axis=1)[levels], shape[1:])
        has_room = np.cumsum(now[places] == 0) <= most - np.count_nonzero(values)
        now[places] += steps[places] * has_room
