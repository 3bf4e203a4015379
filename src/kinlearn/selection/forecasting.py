"""From a table's rows to a model for forecasting, as `--horizon` asks."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.notices import warn_unconverged
from kinlearn._base.words import counted
from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.timetable import (
    Occurrences,
    Timetable,
    columns_of_time,
    timetable_of,
    why_no_timetable,
)
from kinlearn.families.family import Family
from kinlearn.families.table import GAUSSIAN, number_family
from kinlearn.model.description import FORECASTER, Description
from kinlearn.model.panel_states import PanelRecord, PanelStates
from kinlearn.model.parts import Linear
from kinlearn.model.predictor import Predictor
from kinlearn.model.table_model import TableModel
from kinlearn.panels import seasons
from kinlearn.panels.blend import Plan, Validated, relearned, season_of, validated
from kinlearn.panels.covariates import Regression, coefficients_of
from kinlearn.panels.dynamics import Cycle
from kinlearn.panels.summaries import describe_blend, describe_dynamics
from kinlearn.selection.panel_rows import PanelRows
from kinlearn.tables.table import listing
from kinlearn.tables.text import Levels
from kinlearn.tables.times import time_unit, words_of
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.factors import Factor
from kinlearn.terms.inputs import NumberInput
from kinlearn.terms.remarks import describe, fills_gaps
from kinlearn.terms.terms import Terms, TimeTerm
from kinlearn.trees.boosting import has_lightgbm

FEWEST_PERIODS = 4
_KEPT_PERIODS, _KEPT_CYCLES, _KEPT_HORIZONS = 400, 4, 8
_LONG_LEAP = 6  # periods
_FAR_FROM_ZERO = 0.2  # of a series' mean: with no lower value, effects that add cannot cross zero
_CALENDAR = {"weekday", "dow", "dayofweek", "hour", "hr", "weekend"}


class Forecasting(NamedTuple):
    """What is settled before any value is learned from. `family` is None if it is to be chosen.

    `n_steps` is the `horizon` in periods, which is more if some periods of a week never have rows.
    """

    dataset: Dataset
    encoding: Encoding
    timetable: Timetable
    horizon: int
    n_steps: int
    family: Family | None
    has_trees: bool
    notes: list[str]

    @classmethod
    def of(cls, dataset: Dataset, horizon: int, family: str, shape: str) -> "Forecasting":
        if (parts := columns_of_time(dataset))[1:]:
            raise ValueError(
                f"The time is {' with '.join(map(repr, parts))}, and --horizon needs it in one "
                f"column: name a column of dates in --time, or leave out {parts[1]!r} with --drop."
            )
        given = None if family == "auto" else number_family(family)
        dataset = replace(dataset, family=given or GAUSSIAN)
        name, time, found = dataset.profile.source.name, dataset.roles.time, Occurrences.of(dataset)
        if len(found.times) < FEWEST_PERIODS:
            raise ValueError(
                f"{name} has {counted(len(found.times), 'period')}, and --horizon needs {FEWEST_PERIODS}."
            )
        if (timetable := timetable_of(dataset, found, has_all_series=True)) is None:
            problem = why_no_timetable(dataset, found)
            raise ValueError(f"The periods of {name} cannot be told, as {time!r} {problem}.")
        if horizon > len(found.times):
            raise ValueError(
                f"--horizon {horizon:,} is more than the {len(found.times):,} periods of {name}."
            )
        n_steps = int(timetable.later_periods(horizon)[-1]) - timetable.last_period
        encoding, notes = _encoding(dataset, timetable)
        has_trees = shape in ("auto", "trees") and has_lightgbm()
        return cls(dataset, encoding, timetable, horizon, n_steps, given, has_trees, notes)

    def rows(self) -> PanelRows:
        """The periods that still bear on a forecast."""
        count = self.timetable.last_period
        kept = kept_periods(self._calendar(count) or (), self.n_steps)
        rows = PanelRows.of(self.dataset, self.encoding, self.timetable, min(count, kept))
        _check_periods(rows, self.timetable, self.n_steps, self.dataset.profile.source.name)
        return rows

    def _calendar(self, n_periods: int) -> tuple[Cycle, ...] | None:
        times = self.timetable
        unit = "hour" if words_of(times.column) in (["hour"], ["hr"]) else time_unit(times.column)
        days = seasons.days_in_period(times.periods.length, "day" if times.is_date else unit)
        return None if days is None else seasons.calendar_cycles(days, n_periods)

    def learn(self, rows: PanelRows, on_step: Callable[[], None]) -> "PanelFit":
        cycles, seed = self._calendar(len(rows.values)), self.dataset.profile.seed
        cycles = seasons.found_cycles(rows.values) if cycles is None else cycles
        plan = Plan.of(rows.values, self.n_steps, season_of(cycles), seed)
        is_signed = bool(np.nanmin(rows.values) < 0)
        if is_signed and rows.offset is not None:
            raise ValueError(
                "--exposure needs a target of counts or amounts, and this one is negative."
            )
        is_log = not (is_signed or (self.family and self.family.is_quadratic))
        record = PanelRecord(rows.values, rows.offset, rows.last, rows.parents, is_log, is_signed)
        zeros = np.zeros((1, self.encoding.width + 1))
        counts = (len(each.keys) for each in self.dataset.groupings)
        early = final = Coefficients.of(zeros, [np.zeros((n, *zeros.shape)) for n in counts])
        covariance = zeros.T @ zeros
        if len(rows.features):
            regression = self._regression(record, rows, cycles, plan.n_known)
            terms = Terms(shrunk=tuple(self.encoding.shrunk.values()))
            fits = [regression.fit(terms, n, on_step) for n in (plan.n_known, len(rows.values))]
            early, final = (
                coefficients_of(f, len(early.columns), self.encoding.width) for f in fits
            )
            covariance[:-2, :-2] = fits[1].effects.coef_covariance()[:-1, :-1]
            record = replace(record, is_log=regression.is_log)
        before, record = (replace(record, effects=rows.effects(each)) for each in (early, final))
        found = validated(before.panel, plan, cycles, record.scales, self.has_trees, seed, on_step)
        forecaster = relearned(found.forecaster, record.panel)
        if not forecaster.converged:
            message = (
                "The search for the series' variances did not converge: look for extreme values."
            )
            warn_unconverged(message)
        where = self.encoding.width - 1, self.timetable.periods, self.n_steps
        states = PanelStates.of(*where, record, forecaster, covariance)
        family = self.family or (number_family("tweedie") if record.is_log else GAUSSIAN)
        return PanelFit(Predictor((Linear(final), states), family), before, plan, found)

    def _regression(
        self, record: PanelRecord, rows: PanelRows, cycles: tuple[Cycle, ...], n_known: int
    ) -> Regression:
        """Effects multiply, unless the values are far from zero and the evidence says that they add."""
        values, choices = record.values, [record.is_log]
        means = np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
        if record.is_log and not self.family and rows.offset is None:
            choices += [False] * (not (values <= _FAR_FROM_ZERO * means).any())
        found = (
            Regression.of(record.panel, rows.features, each, cycles, n_known) for each in choices
        )
        return min(found, key=lambda each: each.loss)

    def model(self, fit: "PanelFit") -> TableModel:
        dataset, states = self.dataset, fit.predictor.panel
        assert states is not None
        groupings = [each.name for each in dataset.groupings]
        settings: dict[str, Any] = {"horizon": self.horizon, "period": self.timetable.period}
        lengths = [f"{cycle.length:.5g}" for cycle in states.forecaster.cycles]
        diagnostics = {
            "settings": settings | {"seasons": " and ".join(lengths) or "none"},
            "converged": states.forecaster.converged,
            "n_iter": states.forecaster.n_iter,
            "blend": describe_blend(states.forecaster, fit.validated.tree_gain),
            "dynamics": describe_dynamics(states.forecaster, states.record.panel, groupings),
        }
        description = Description(FORECASTER, diagnostics)
        model = TableModel.of(dataset, self.encoding, fit.predictor, description)
        model.time, model.timetable = self.timetable.column, self.timetable
        model.notes = [
            *dataset.profile.notes,
            *self.notes,
            *dataset.profile.batch_notes(fills_gaps(self.encoding)),
            *_notes(states.record, self.timetable),
        ]
        return model


class PanelFit(NamedTuple):
    """`before` is the record as validation saw it, with the effects that its known periods gave."""

    predictor: Predictor
    before: PanelRecord
    plan: Plan
    validated: Validated


def kept_periods(cycles: tuple[Cycle, ...], n_steps: int) -> int:
    longest = max((cycle.length for cycle in cycles), default=0)
    return max(
        _KEPT_PERIODS,
        int(_KEPT_CYCLES * longest * (2 if longest < 200 else 1)),
        _KEPT_HORIZONS * n_steps,
    )


def _check_periods(rows: PanelRows, times: Timetable, n_steps: int, name: str) -> None:
    """Refuse weeks that only look like days, and warn of a last period that may be a slip."""
    is_seen, in_week = ~np.isnan(rows.values), len(times.is_open)
    if times.is_open.sum() > 1 and times.periods.length == 1:
        n_weekdays = sum(is_seen[k::in_week].any(axis=0) for k in range(in_week))
        if np.max(n_weekdays) == 1:
            raise ValueError(
                f"The series of {name} are weekly, but on different days of the week: give "
                f"{times.column!r} the same day for all."
            )
    periods = rows.last + 1 - len(is_seen) + np.flatnonzero(is_seen.any(axis=1))
    gaps = np.diff(periods)
    if len(gaps) > 1 and gaps[-1] > max(2 * gaps[:-1].max(), in_week, min(n_steps, _LONG_LEAP)):
        warnings.warn(
            f"In {name}, {times.column!r} leaps from {times.shown(periods[-2])} to "
            f"{times.shown(periods[-1])}, which has {counted(is_seen[-1].sum(), 'row')}. "
            "The forecast starts after that: if it is a slip, correct it.",
            stacklevel=2,
        )


def _encoding(dataset: Dataset, times: Timetable) -> tuple[Encoding, list[str]]:
    """The covariates and then the time, with notes on the columns that the states make needless."""
    rows, reasons = dataset.uniform_sample, dict[str, str]()
    periods = np.unique(np.asarray(rows.time), return_inverse=True)[1]
    for name, part, values in rows.variables:
        codes = values.codes if isinstance(values, Levels) else np.nan_to_num(values, nan=np.inf)
        is_calendar = time_unit(name) or _CALENDAR.intersection(words_of(name))
        if name in dataset.roles.keep and name != times.column:
            continue
        if part == "days" or (is_calendar and _is_constant(codes, periods)):
            reasons[name] = "the trend and the seasons stand for the calendar"
        elif name not in reasons and _is_constant(codes, rows.tasks.codes):
            reasons[name] = "constant within each series (to share by one, make it a --task)"
    reasons[times.column] = ""
    encoding = dataset.encoding(
        {(name, part) for name, part, _ in rows.variables if name in reasons}
    )
    notes = list(describe(encoding, (name for name in dataset.features if name not in reasons)))
    for reason in filter(None, dict.fromkeys(reasons.values())):
        names = [name for name, own in reasons.items() if own == reason]
        notes.append(f"Left out, as {reason}: {listing(names, 20, str)}.")
    if names := [*encoding.kinds, *(c for each in dataset.roles.offsets for c in each.columns)]:
        notes.append(
            f"Taken to be known in advance, in validation too: {listing(names, 20, str)}. Give them "
            "to forecast in --future, and --drop any that will not be known."
        )
    time = NumberInput(times.column, "days" if times.is_date else "number")
    term = TimeTerm("panel", 0, len(encoding.features), times.is_date)
    encoding = replace(encoding, inputs=(*encoding.inputs, time), in_time=(term,))
    return encoding.with_features([(Factor(*time.key),)], 0.0, 1.0), notes


def _is_constant(values: np.ndarray, codes: np.ndarray) -> bool:
    """Within each of the groups that the `codes` give."""
    own = np.zeros(codes.max() + 1)
    own[codes] = values
    return bool((own[codes] == values).all())


def _notes(record: PanelRecord, times: Timetable) -> list[str]:
    values, notes = record.values, []
    if record.first > 1:
        notes.append(
            f"Only the last {len(values):,} periods were used, from {times.shown(record.first)}."
        )
    is_seen = ~np.isnan(
        values[times.is_open[np.arange(record.first, record.last + 1) % len(times.is_open)]]
    )
    is_within = (is_seen.cumsum(axis=0) > 0) & (is_seen[::-1].cumsum(axis=0)[::-1] > 0)
    if n_gaps := int((is_within & ~is_seen).sum()):
        advice = " If they mean none, add rows of 0." * bool(
            record.is_whole and np.nanmin(values) == 1
        )
        notes.append(
            counted(n_gaps, "period", " have no row within a series, and count as unknown.")
            + advice
        )
    return notes
