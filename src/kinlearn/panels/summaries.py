"""What a forecaster has learned, as tables; and its series taken apart into level, trend and season."""

from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.differences import Difference
from kinlearn.panels.blend import Forecaster
from kinlearn.panels.dynamics import FIRST_WAVE, LEVEL, PASSING, SLOPE
from kinlearn.panels.kalman import Filter
from kinlearn.panels.structure import Origins, Panel, Structure

_MOST_SERIES = 200
_SHARING = {False: "series that share", True: "each series alone"}


def describe_blend(forecaster: Forecaster, tree_gain: Difference | None) -> list[dict[str, Any]]:
    rows = [
        {"model": f"{each.scale} scale, {_SHARING[each.is_alone]}", "weight": float(weight)}
        for each, weight in zip(forecaster.members, forecaster.weights, strict=True)
    ]
    if tree_gain is None:
        return rows
    gain = f"{tree_gain.mean:.1%} ± {tree_gain.high - tree_gain.mean:.1%}"
    trees = f"plus trees on lags, which cut the held-out error by {gain}"
    return [*rows, {"model": trees, "weight": forecaster.tree_weight}]


def _leading(forecaster: Forecaster) -> Structure:
    return forecaster.members[int(forecaster.weights.argmax())]


def describe_dynamics(
    forecaster: Forecaster, panel: Panel, groupings: list[str]
) -> list[dict[str, Any]]:
    """Each part's typical standard deviations, in the learned member that weighs most.

    `groupings` has the name of the series' grouping, and then those of the panel's.
    """
    pairs = zip(forecaster.members, forecaster.weights, strict=True)
    member, rows = max(pairs, key=lambda pair: (not pair[0].is_alone, pair[1]))[0], []
    member = member.learned(panel) if member.is_alone else member
    names = [*(groupings[g] if g else "all series" for g in member.shared), "each series"]
    for name, part, mixture in zip(names, member.parts(panel)[1], member.mixtures, strict=True):
        dynamics = mixture.pooled
        values, own = (
            part.values[:, :: part.values.shape[1] // _MOST_SERIES + 1],
            dynamics.transition,
        )
        found = Filter(values).run(dynamics, np.empty(0, np.int64), 0)
        squares = (values - found.fitted) ** 2 / found.variances
        noise = np.nansum(squares, axis=0) / np.maximum(np.isfinite(squares).sum(axis=0), 1)
        variances = {
            "shock": 1 + own.first[PASSING],
            "level_step": own.steps[LEVEL],
            "trend": own.first[SLOPE:FIRST_WAVE].sum(),
            "season": own.first[FIRST_WAVE:].sum() / 2,
            "season_step": own.steps[FIRST_WAVE:].sum() / 2,
        }
        usual = np.median(noise[noise > 0]) if noise.any() else 0.0
        sizes = {key: float(np.sqrt(usual * each)) for key, each in variances.items()}
        rows.append({"group": name, "scale": member.scale, **sizes, "damping": float(own.damping)})
    return rows


class Components(NamedTuple):
    """(periods, series), in the series' own units. The `trend` is the change in the level per period."""

    level: np.ndarray
    trend: np.ndarray
    season: np.ndarray


def components(
    forecaster: Forecaster, panel: Panel, series: np.ndarray, n_past: int, n_steps: int
) -> Components:
    """The components of the heaviest member, for the last `n_past` periods and the next `n_steps`.

    Those of a past period are as they stood in the period before it.
    """
    origins = np.arange(len(panel.values) - n_past - 1, len(panel.values))
    found = []
    for n_states in (SLOPE, FIRST_WAVE, None):
        normal = _leading(forecaster).forecast(panel, Origins(origins, n_steps, series), n_states)
        values = normal.scale.back(normal.centres)
        found.append(np.vstack([values[:-1, 0], values[-1]]))
    still, level, whole = found
    trend = level - still
    trend[n_past + 1 :] = np.diff(trend[n_past:], axis=0)
    return Components(level, trend, whole - level)
