"""The forecaster: a blend of models on several scales, which rolling origins weigh and calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import gcd
from typing import NamedTuple

import numpy as np
import scipy

from kinlearn._base.differences import Difference
from kinlearn._base.threads import on_threads
from kinlearn.panels.dynamics import Cycle
from kinlearn.panels.intervals import Intervals, Outlook, count_values
from kinlearn.panels.kalman import WORK_PER_VALUE
from kinlearn.panels.lags import FEWEST_CASES, Lags
from kinlearn.panels.scales import Scale
from kinlearn.panels.structure import Origins, Panel, Structure
from kinlearn.panels.tree_trial import FEWEST_HORIZONS, TreeTrial
from kinlearn.trees.forest import Forest

_HELD_OUT_HORIZONS, _HELD_OUT_SHARE = 3, 1 / 3
_MOST_CASES, _FEWEST_SERIES, _FEWEST_ORIGINS, _MOST_ORIGINS = 300_000, 50, 24, 120
_PULL, _PULL_OF_FEW = (
    0.005,
    1.0,
)  # towards equal weights; the second is divided by the errors' count
_LEAST_WEIGHT, _FARTHEST = 0.03, 3.0
_BLOCK_CASES, _FEWEST_STILL = 2**18, 8


@dataclass(frozen=True)
class Forecaster:
    """The weighted mean of the `members`' forecasts, plus a share of the `forest`'s correction."""

    members: tuple[Structure, ...]
    weights: np.ndarray
    intervals: Intervals
    forest: Forest | None = None
    tree_weight: float = 0.0

    @property
    def cycles(self) -> tuple[Cycle, ...]:
        return self.members[0].cycles

    @property
    def converged(self) -> bool:
        return all(each.converged for member in self.members for each in member.mixtures)

    @property
    def n_iter(self) -> int:
        return max(each.n_iter for member in self.members for each in member.mixtures)

    def forecast(self, panel: Panel, n_steps: int) -> Outlook:
        """Forecast the next steps, as (steps, series). With no steps, forecast each past period
        from the one before it."""
        origins = np.array([len(panel.values) - 1] * bool(n_steps), np.int64)
        request = Origins(origins, n_steps, np.arange(panel.values.shape[1]))
        forecasts = _Forecasts.of(self.members, panel, request)
        means, units = forecasts.blended(self.weights)
        if self.forest and n_steps:
            for own in np.array_split(request.series, means.size // _BLOCK_CASES + 1):
                some = _Forecasts(*(each[..., own] for each in forecasts))
                lags = some.lags(panel.values[:, own], origins, self.cycles)
                means[..., own] += self.tree_weight * lags.corrections(self.forest)
        means = means if panel.is_signed else np.maximum(means, 0.0)
        if n_steps:  # a series that has never moved takes no part in the others' movements
            low, high = (each.reduce(panel.values) for each in (np.fmin, np.fmax))
            is_still = (low == high) & (np.isfinite(panel.values).sum(axis=0) >= _FEWEST_STILL)
            means = np.where(is_still, low, means)
        return Outlook(*(each.reshape(-1, len(request.series)) for each in (means, units)))


class _Forecasts(NamedTuple):
    """The members' forecasts, as (members, origins, steps, series)."""

    means: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, members: Sequence[Structure], panel: Panel, request: Origins) -> "_Forecasts":
        work = WORK_PER_VALUE * panel.values.size
        found = on_threads(lambda member: member.forecast(panel, request), members, work)
        return cls(*np.stack([(each.means, each.units) for each in found], axis=1))

    def blended(self, weights: np.ndarray) -> Outlook:
        return Outlook(*(np.tensordot(weights, each, 1) for each in self))

    def lags(self, values: np.ndarray, origins: np.ndarray, cycles: tuple[Cycle, ...]) -> Lags:
        return Lags.of(values, origins, season_of(cycles), self.means, self.units.mean(axis=0))


def season_of(cycles: tuple[Cycle, ...]) -> int:
    """The lag of the seasonal naive forecast."""
    return round(cycles[0].length) if cycles else 1


class Plan(NamedTuple):
    """Forecasts are made from all the `request`'s origins, and the models learn from its known periods.

    The later periods are held out. The origins that are `tested` among them lie a horizon apart.
    """

    request: Origins
    n_known: int
    tested: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, horizon: int, season: int, seed: int) -> "Plan":
        is_seen, n_periods = ~np.isnan(values), len(values)
        start = int(is_seen.any(axis=1).argmax())
        n_held = min(_HELD_OUT_HORIZONS * horizon, int(_HELD_OUT_SHARE * (n_periods - start)))
        n_held -= n_held % horizon if n_held > horizon else 0
        n_known = n_periods - n_held
        series = np.random.default_rng(seed).permutation(values.shape[1])
        series = series[np.argsort(~is_seen[n_known:, series].any(axis=0), kind="stable")]
        series = np.sort(series[: max(_MOST_CASES // (_FEWEST_ORIGINS * horizon), _FEWEST_SERIES)])
        most = min(max(_MOST_CASES // (len(series) * horizon), _FEWEST_ORIGINS), _MOST_ORIGINS)
        first = min(start + max((n_periods - start) // 4, 2), n_known - 1)
        stride = min(-(-(n_periods - first) // most), max(horizon // 2, 1))
        stride = next(k for k in count(stride) if gcd(k, season) == 1)
        tested = np.arange(n_known - 1, n_periods - 1, horizon)
        origins = np.union1d(np.arange(n_periods - 2, first - 1, -stride)[:most], tested)
        return cls(
            Origins(origins, horizon, series, n_known), n_known, np.searchsorted(origins, tested)
        )


class Validated(NamedTuple):
    """`held_out` has the forecasts from the tested origins, by a blend that did not learn from them.

    `alone` has those of the members that share nothing, averaged. `tree_gain` is the share of the
    held-out error that the trees removed, if there are any.
    """

    forecaster: Forecaster
    held_out: np.ndarray
    alone: np.ndarray
    tree_gain: Difference | None


def validated(
    panel: Panel,
    plan: Plan,
    cycles: tuple[Cycle, ...],
    scales: Sequence[str],
    has_trees: bool,
    seed: int,
    on_step: Callable[[], None] = lambda: None,
) -> Validated:
    """Learn the blend, its trees and its intervals on rolling origins.

    The members learn only from the plan's known periods. `relearned` then gives them the rest.
    """
    request, members = plan.request, _members(panel.until(plan.n_known), cycles, scales, on_step)
    origins, horizon, series, _ = request
    forecasts, actual = (
        _Forecasts.of(members, panel, request),
        panel.later(origins, horizon, series),
    )
    on_step()
    periods = (origins[:, None] + np.arange(1, horizon + 1))[..., None]
    earlier = np.where(periods < plan.n_known, actual, np.nan)
    first, weights = _weights(forecasts, earlier, periods), _weights(forecasts, actual, periods)
    before, outlook = forecasts.blended(first).means, forecasts.blended(weights)
    held_out, forest, tree_weight, tree_gain = before[plan.tested], None, 0.0, None
    alone = forecasts.means[len(scales) :, plan.tested].mean(axis=0)
    # The trees' features include each member's forecast, so unused members are dropped first.
    kept = np.flatnonzero(weights)
    forecasts = _Forecasts(*(each[kept] for each in forecasts))
    has_trees = has_trees and len(plan.tested) >= FEWEST_HORIZONS
    if has_trees and np.isfinite(earlier - before).sum() >= FEWEST_CASES:
        lags, later = (
            forecasts.lags(panel.values[:, series], origins, cycles),
            slice(plan.tested[0], None),
        )
        corrections = lags.corrections(lags.grown(earlier - before, seed), later)
        units, horizons = lags.units[later], (periods[later] - plan.n_known) // horizon
        trial = TreeTrial.of((actual - before)[later] / units, corrections / units, horizons)
        on_step()
        if trial:
            held_out = held_out + (trial.crossed * corrections)[plan.tested - plan.tested[0]]
            forest = lags.grown(actual - outlook.means, seed)
            tree_weight, tree_gain = trial.weight, trial.gain
    intervals = Intervals.learned(
        outlook,
        actual,
        [Scale.of(name, panel.values, panel.is_signed).take(series) for name in scales],
        [0 * series, *(codes[series] for codes in panel.groupings)],
        periods,
    )
    forecaster = Forecaster(
        tuple(members[k] for k in kept), weights[kept], intervals, forest, tree_weight
    )
    held_out = held_out if panel.is_signed else np.maximum(held_out, 0)
    return Validated(forecaster, held_out, alone, tree_gain)


def relearned(forecaster: Forecaster, panel: Panel) -> Forecaster:
    def learned(member: Structure) -> Structure:
        return member if member.is_alone else member.learned(panel)

    members = on_threads(learned, forecaster.members, WORK_PER_VALUE * panel.values.size)
    return replace(forecaster, members=tuple(members))


def alone_members(scales: Sequence[str], cycles: tuple[Cycle, ...]) -> list[Structure]:
    """Models whose series learn nothing from each other. The two outer scales span the rest."""
    return [
        Structure.unlearned(name, (), cycles) for name in dict.fromkeys([scales[0], scales[-1]])
    ]


def _members(
    panel: Panel, cycles: tuple[Cycle, ...], scales: Sequence[str], on_step: Callable[[], None]
) -> list[Structure]:
    """A model on each scale whose series share what they can, and then those that share nothing."""
    members, latest = [], Structure.unlearned(scales[0], shared_parts(panel), cycles)
    for scale in scales:
        members.append(latest := replace(latest, scale=scale).learned(panel))
        on_step()
    return members + alone_members(scales, cycles)


def shared_parts(panel: Panel) -> tuple[int, ...]:
    """The positions of the `shared` groupings that get a part, from the coarsest to the finest."""
    groupings = panel.shared
    sizes = [int(codes.max()) + 1 for codes in groupings]
    found = [g for g, size in enumerate(sizes) if size and (not g or groupings[g].any())]
    return tuple(sorted(found, key=sizes.__getitem__))


def _weights(forecasts: _Forecasts, actual: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """The blend's weights. They add up to 1, and minimise the mean of the series' root errors."""
    equal = np.full(len(forecasts.means), 1 / len(forecasts.means))
    units = np.sqrt((forecasts.units.mean(axis=0) ** 2).mean(axis=1, keepdims=True))
    errors = (actual - forecasts.means) / units
    is_seen = np.isfinite(errors).all(axis=0)
    if len(equal) == 1 or not is_seen.any():
        return equal
    pull, counts = (
        _PULL + _PULL_OF_FEW / count_values(errors[0], periods).sum(),
        is_seen.sum(axis=1),
    )
    errors = np.where(is_seen, errors, 0.0).transpose(1, 3, 0, 2)[counts > 0]
    squares = errors @ errors.mT / counts[counts > 0, None, None]
    squares /= np.maximum(squares @ equal @ equal / _FARTHEST**2, 1)[:, None, None]
    size = np.sqrt(squares @ equal @ equal + 1e-12).mean()

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        roots = np.sqrt(np.abs((products := squares @ weights) @ weights) + 1e-12)
        value = roots.mean() / size + pull * ((weights - equal) ** 2).sum()
        slope = (products / roots[:, None]).mean(axis=0) / size + 2 * pull * (weights - equal)
        return 100 * value, 100 * slope

    whole = scipy.optimize.LinearConstraint(np.ones(len(equal)), 1, 1)
    bounds = [(0, 1)] * len(equal)
    found = scipy.optimize.minimize(objective, equal, jac=True, bounds=bounds, constraints=whole).x
    found = np.where(found >= _LEAST_WEIGHT, found, 0.0)
    return found / found.sum()
