"""The trend and the seasons of a panel, in a model with no formula and no horizon.

What the model leaves of each series is forecast by the panel's filter. That forecast is then written as
coefficients of a few plain features: a constant, a ramp that starts at the last period, and waves.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kinlearn.datasets.sample import Sample
from kinlearn.families.log_link import LogLinkFamily
from kinlearn.mixed.variances import Variance
from kinlearn.model.variances import RefreshedVariance, SeriesVariance
from kinlearn.panels import seasons
from kinlearn.panels.blend import shared_parts
from kinlearn.panels.dynamics import FIRST_WAVE, Cycle, Dynamics
from kinlearn.panels.intervals import Outlook, shared_correlation
from kinlearn.panels.scales import IDENTITY, LOG
from kinlearn.panels.structure import Origins, Panel, Structure
from kinlearn.selection.fitted import Fitted
from kinlearn.tables.times import DAYS_IN, time_unit
from kinlearn.tables.variables import Variable
from kinlearn.terms.curves import LAST_STATES
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.factors import Factor, Feature
from kinlearn.terms.inputs import NumberInput
from kinlearn.terms.periods import Periods

_FEWEST_PERIODS, _MOST_PERIODS, _LEAST_FILLED = 12, 800, 0.3
_MOST_WAVES = 26  # harmonics
_HORIZON = 0.15  # of the periods: the trend runs on for so long, and is then level
_LEAST_RATIO = 1e-3
_RECENT_ORIGINS = 24


class PanelLayout(NamedTuple):
    """Each row's `period`, counted from 0, and its level of the grouping that has the `series`."""

    time: Variable
    periods: Periods
    period: np.ndarray
    series: int

    @classmethod
    def of(cls, rows: Sample) -> "PanelLayout | None":
        """None unless the rows are a regular panel of a number, with one row a series and period."""
        if (time := time_variable(rows)) is None or rows.classes or np.ptp(rows.weights):
            return None
        values = np.asarray(time.values)
        if len(distinct := np.unique(values)) < _FEWEST_PERIODS:
            return None
        if not (periods := Periods.of(distinct, time.part == "days")).whole:
            return None
        period, groups = (
            np.round(periods.at(values)).astype(np.int64) - 1,
            list(rows.groups.values()),
        )
        series = max(range(len(groups) - rows.n_automatic), key=lambda g: len(groups[g].keys))
        codes, n_periods = groups[series].codes, period.max() + 1
        if len(period) < _LEAST_FILLED * n_periods * len(groups[series].keys):
            return None
        is_panel = np.bincount(codes * n_periods + period).max() == 1
        return cls(time, periods, period, series) if is_panel else None

    def cycles(self, values: np.ndarray) -> tuple[Cycle, ...]:
        """The panel's cycles, or only the shortest if they would take too many coefficients."""
        unit = "day" if self.time.part == "days" else time_unit(self.time.column)
        days = seasons.days_in_period(self.periods.length, unit)
        found = (
            seasons.found_cycles(values)
            if days is None
            else seasons.calendar_cycles(days, len(values))
        )
        return found if sum(len(each.harmonics) for each in found) <= _MOST_WAVES else found[:1]


def time_variable(rows: Sample) -> Variable | None:
    """The feature that is the rows' whole time, if one is."""
    for each in (each for each in rows.variables if each.part in ("days", "number")):
        factor = 1 if each.part == "days" else DAYS_IN[time_unit(each.column) or "step"]
        if rows.time is not None and np.array_equal(np.asarray(each.values) * factor, rows.time):
            return each
    return None


def with_last_states(fitted: Fitted, rows: Sample) -> Fitted:
    """The same model if the `rows` are no panel, or its link is neither the identity nor the log."""
    predictor, layout = fitted.predictor, PanelLayout.of(rows)
    if layout is None or predictor.family.link.name not in ("identity", "log"):
        return fitted
    if layout.time.column in fitted.encoding.directions:  # seasons would break its direction
        return fitted
    # The plain model took much of the trends and seasons for shocks and noise. The filter measures anew.
    shock, predictor = predictor.shock_variance, replace(predictor, shock_variance=0.0)
    is_log = predictor.family.link.is_multiplicative
    means = predictor.predict(rows.design(fitted.encoding))
    groups = list(rows.groups.values())[: len(rows.groups) - rows.n_automatic]
    own, last = groups[layout.series], int(layout.period.max())
    values = np.full((last + 1, len(own.keys)), np.nan)
    values[layout.period, own.codes] = rows.y / means if is_log else rows.y - means
    parents = []
    for other in (each for each in groups if each is not own):
        codes = np.full(len(own.keys), -1)
        codes[own.codes] = other.codes
        parents += [codes] * bool((codes[own.codes] == other.codes).all())
    panel = Panel(values[-_MOST_PERIODS:], parents, not is_log)
    cycles, n_ramp = layout.cycles(panel.values), max(round(_HORIZON * (last + 1)), 1)
    scale = LOG if is_log else IDENTITY
    structure = Structure.unlearned(scale, shared_parts(panel), cycles).learned(panel)
    coef = np.nan_to_num(_coefficients(panel, structure, n_ramp))

    encoding = _with_features(fitted.encoding, layout, cycles, last, n_ramp, len(panel.values))
    start, n_levels = len(fitted.encoding.features), predictor.coefficients.n_levels
    assert predictor.variance is not None
    variance: Variance = RefreshedVariance.after(
        predictor.variance, n_levels, start, np.full(n_levels[0], np.nan)
    )
    noise, correlation = _next_errors(panel, structure)
    ratios = np.nan_to_num(noise / np.nanmean(noise), nan=1.0)
    if isinstance(family := predictor.family, LogLinkFamily):  # it adds noise of its own
        noise = np.maximum(noise - family.relative_variance(_recent_means(rows, layout)), 0.0)
        ratios = np.ones(len(noise))
    variance = SeriesVariance(variance, shock, layout.series, noise, ratios, correlation)
    predictor = replace(predictor.grown(n_levels, len(encoding.features)), variance=variance)
    zeros = predictor.coefficients.zeros()
    columns, shared = np.arange(start, len(encoding.features)), coef.mean(axis=1)
    zeros.shared[0, [-1, *columns]] = shared
    if rows.task is not None:
        zeros.columns[layout.series] = np.append(-1, columns)
        zeros.deviations[layout.series] = (coef.T - shared)[:, None]
    coefficients = predictor.coefficients + zeros
    return fitted._replace(encoding=encoding, predictor=predictor.with_coefficients(coefficients))


def _next_errors(panel: Panel, structure: Structure) -> tuple[np.ndarray, float]:
    """The variance of each series' next value or its log, and the correlation of recent errors."""
    n_periods, n_series = panel.values.shape
    origins = np.arange(max(n_periods - _RECENT_ORIGINS, n_periods // 2), n_periods)
    found = structure.forecast(panel, Origins(origins, 1, np.arange(n_series)))
    outlook, actual = (
        Outlook(found.means, found.units),
        panel.later(origins, 1, np.arange(n_series)),
    )
    noise = outlook.units[-1, 0] ** 2 if panel.is_signed else found.variances[-1, 0]
    return noise, shared_correlation(outlook, actual, np.zeros(n_series, int))


def _recent_means(rows: Sample, layout: PanelLayout) -> np.ndarray:
    own = list(rows.groups.values())[layout.series]
    is_recent = layout.period > layout.period.max() - _RECENT_ORIGINS
    sums, counts = (
        np.bincount(own.codes, each, len(own.keys)) for each in (rows.y * is_recent, is_recent)
    )
    return np.maximum(sums / np.maximum(counts, 1), _LEAST_RATIO)


def _coefficients(panel: Panel, structure: Structure, n_ramp: int) -> np.ndarray:
    """(features, series): of the constant, the ramp, and each wave in the panel's own periods."""
    cycles, end = structure.cycles, len(panel.values) - 1
    n_steps = max([n_ramp, 2, *(int(np.ceil(each.length)) for each in cycles)])
    wanted = Origins(np.array([end]), n_steps, np.arange(panel.values.shape[1]))
    level, whole = (
        structure.forecast(panel, wanted, count).means[0] for count in (FIRST_WAVE, None)
    )
    if not panel.is_signed:
        level, whole = (np.log(np.maximum(each, _LEAST_RATIO)) for each in (level, whole))
    steps = np.arange(1, n_steps + 1)
    line = np.column_stack([np.ones(n_steps), np.minimum(steps / n_ramp, 1)])
    waves = Dynamics.usual(cycles).loadings(end + steps)[:, FIRST_WAVE - 1 :]
    waves[:, 0] = 1.0
    trend = np.linalg.pinv(line[: max(n_ramp, 2)], 1e-6) @ level[: max(n_ramp, 2)]
    season = np.linalg.pinv(waves, 1e-6) @ (whole - level)
    return np.vstack([trend[0] + season[0], trend[1], season[1:]])


def _with_features(
    encoding: Encoding,
    layout: PanelLayout,
    cycles: tuple[Cycle, ...],
    last: int,
    n_ramp: int,
    n_periods: int,
) -> Encoding:
    """The encoding with the ramp and the waves, which start `n_periods` before the end."""
    key, length = (layout.time.column, layout.time.part), layout.periods.length
    end = layout.periods.origin + length * (last + 1)
    own = encoding.by_key.get(key) or NumberInput(*key, "filled", end)
    assert isinstance(own, NumberInput)
    end, time = end - own.origin, Factor(*key)
    features: list[Feature] = [(time.then(("ramp", end, end + n_ramp * length)),)]
    for cycle in cycles:
        for speed in (2 * np.pi * harmonic / cycle.length / length for harmonic in cycle.harmonics):
            phase = -speed * (end - (n_periods - 1) * length)
            features += [
                (time.then(("wave", speed, float((phase - lag) % (2 * np.pi)))),)
                for lag in (0, np.pi / 2)
            ]
    start, inputs = len(encoding.features), tuple(({**encoding.by_key, key: own}).values())
    blocks = encoding.shrunk | {LAST_STATES: tuple(range(start, start + len(features)))}
    return replace(encoding, inputs=inputs, shrunk=blocks).with_features(features, 0.0, 1.0)
