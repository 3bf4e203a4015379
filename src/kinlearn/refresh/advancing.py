"""The update of a model that has live states: they take in the new periods, with no refit."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from kinlearn._base.words import counted
from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.sample import Sample, TableDesign
from kinlearn.datasets.timetable import Occurrences, Timetable
from kinlearn.families.table import BINOMIAL, GAUSSIAN
from kinlearn.mixed.filtering import advanced, later_rows
from kinlearn.mixed.fit import MixedFit
from kinlearn.model.predictor import Predictor
from kinlearn.model.states import LiveStates
from kinlearn.model.table_model import TableModel
from kinlearn.selection.fitted import Fitted, mixed_predictor
from kinlearn.selection.forecasting import kept_periods
from kinlearn.selection.panel_rows import PanelRows
from kinlearn.terms.design import Design

_SWEEPS = 3  # over the labels


def _unseen_rows(model: Fitted, design: Design) -> np.ndarray:
    """Whether each row has weight, and is later than a state that the model has for it."""
    return later_rows(model.description.fits[0], design) & (design.weights > 0)


def notes_on_states(model: Fitted, rows: Sample, name: str) -> list[str]:
    """Notes on how many rows update the states. The table `name` is refused if none does."""
    is_unseen = _unseen_rows(model, rows.design(model.encoding))
    if not is_unseen.any():
        raise ValueError(
            f"{name} has no row that is later than the model's last states: pass the new periods, "
            "or run kinlearn fit."
        )
    notes = [
        f"The states took in {counted(is_unseen.sum(), 'row')}. The fixed effects and variances stay."
    ]
    if seen := np.count_nonzero(~is_unseen & (rows.weights > 0)):
        notes.append(
            counted(int(seen), "row", " were left out, as no later than their level's last state.")
        )
    return notes


def with_later_states(model: Fitted, design: TableDesign) -> Fitted:
    """The model with its states filtered through the later rows, or unchanged if there are none."""
    if not (is_unseen := _unseen_rows(model, design)).any():
        return model
    design, old, description = design.take(is_unseen), model.predictor, model.description
    n_levels, fits = tuple(old.coefficients.n_levels), list(description.fits)
    if len(fits) == 1:
        fits = [advanced(fits[0], design, n_levels)]
    else:
        fits = _advanced_labels(fits, design, old.scores(design), n_levels)
    found = mixed_predictor(fits, old.family)
    groups = found.coefficients.scaled(description.weight)
    linear = replace(old.linear, coefficients=replace(groups, shared=old.coefficients.shared))
    parts = linear, LiveStates.of(tuple(fits), description.weight)
    drift = old.drift
    if (
        drift and design.time is not None
    ):  # what validation added to the intervals starts again from here
        drift = replace(drift, end=max(drift.end, float(design.time.max())))
    unknown = [each.copy() for each in old.level_variances or ()]
    for variances, codes in zip(unknown, design.groupings, strict=False):
        variances[codes] = 0.0  # as for any known level under a formula
    predictor = replace(old, parts=parts, variance=found.variance, drift=drift)
    predictor = replace(predictor, level_variances=unknown or None)
    return model._replace(predictor=predictor, description=replace(description, fits=tuple(fits)))


def _advanced_labels(
    fits: list[MixedFit], design: Design, scores: np.ndarray, n_levels: tuple[int, ...]
) -> list[MixedFit]:
    """Each label's fit in turn. Given the others' `scores`, whether a row has a label is binomial."""
    found = list(fits)
    for _, (label, fit) in product(range(_SWEEPS), enumerate(fits)):
        others = np.logaddexp.reduce(np.delete(scores, label, axis=1), axis=1)
        own = replace(design, target=(design.target == label) * 1, offset=-others)
        found[label] = replace(
            advanced(replace(fit, family=BINOMIAL), own, n_levels), family=fit.family
        )
        scores[:, label] = found[label].effects.scores(design)[:, 0]
    return found


class Advance(NamedTuple):
    """A panel's model with new rows in its record. Some of those `n_revised` values that it had.

    `rmse` and `coverage` are those of the old forecasts, on the `n_scored` rows within its horizon.
    """

    predictor: Predictor
    timetable: Timetable
    n_rows: int
    n_revised: int
    n_scored: int
    rmse: float | None
    coverage: float | None


def advance_panel(model: TableModel, dataset: Dataset) -> Advance:
    """The filter runs on through the new rows. A row of a period that it has replaces the old one."""
    old, name = model.predictor.panel, dataset.profile.source.name
    assert old is not None and model.timetable is not None
    dataset = replace(dataset, family=GAUSSIAN)  # the user may never have named the model's family
    record, times = old.record, model.timetable.extended(found := Occurrences.of(dataset))
    later = np.append(record.last, times.period_of(found.times[found.times > model.timetable.last]))
    if np.diff(later).max(initial=0) > old.reach / 2:
        raise ValueError(
            f"In {name}, {times.column!r} leaps by {np.diff(later).max():,.0f} periods: check the "
            "times, or run kinlearn fit."
        )
    n_added = times.last_period - record.last
    n_kept = max(len(record.values), kept_periods(old.forecaster.cycles, old.horizon))
    rows = PanelRows.of(dataset, model.encoding, times, min(len(record.values) + n_added, n_kept))
    if not record.is_signed and (rows.values < 0).any():
        raise ValueError(
            f"{name} has a negative {model.target}, and training had none: run kinlearn fit."
        )

    def padded(values: np.ndarray) -> np.ndarray:
        widths = (0, n_added), (0, rows.values.shape[1] - values.shape[1])
        return np.pad(values, widths, constant_values=np.nan)[-len(rows.values) :]

    values, is_given = padded(record.values), ~np.isnan(rows.values)
    if not (is_new := is_given & (rows.values != values)).any():
        raise ValueError(f"{name} has no row that the model lacks: pass the new periods.")
    n_levels = [len(each.keys) for each in dataset.groupings]
    linear = model.predictor.linear.grown(n_levels, model.encoding.width)
    if (effects := rows.effects(linear.coefficients)) is not None and record.effects is not None:
        effects = np.where(is_given, effects, np.nan_to_num(padded(record.effects)))
    record = record.with_rows(np.where(is_given, rows.values, values), effects, rows.last)
    states = old.with_record(replace(record, parents=rows.parents))
    n_rows, n_revised = int(is_new.sum()), int((is_new & ~np.isnan(values)).sum())
    predictor = replace(model.predictor, parts=(linear, states))
    return Advance(predictor, times, n_rows, n_revised, *_scored(model, dataset.uniform_sample))


def _scored(model: TableModel, rows: Sample) -> tuple[int, float | None, float | None]:
    predictor, design = model.predictor, rows.design(model.encoding)
    assert predictor.panel is not None
    steps = predictor.panel.steps(design)
    is_scored = (steps > 0) & (steps <= predictor.panel.horizon) & (design.weights > 0)
    design = design.take(is_scored & (design.tasks < len(model.tasks)))
    if not (count := design.shape[0]):
        return 0, None, None
    lower, upper = predictor.interval(design, scores := predictor.scores(design), 0.9)
    rmse = float(np.mean((design.target - predictor.predict(design, scores)) ** 2) ** 0.5)
    return count, rmse, float(np.mean((lower <= design.target) & (design.target <= upper)))
