"""`kinlearn forecast`: predictions for the periods after a model's last, whose rows it makes itself."""

import warnings
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.files import PathLike, all_or_none
from kinlearn._base.notices import warn_of
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_count, check_number
from kinlearn._base.words import counted
from kinlearn.model.fitted_table import without_gaps
from kinlearn.model.table_model import TableModel
from kinlearn.model.totals import totals as summed
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect, fold, listing
from kinlearn.tables.write import check_table_output, write_table
from kinlearn.workflows.later_rows import LaterRows, later_rows
from kinlearn.workflows.predicting import open_fitted
from kinlearn.workflows.reporting import check_report, write_report

ALL = "all"
_ENDS = ["prediction", "lower", "upper"]


@dataclass(frozen=True)
class _ForecastPage:
    """`series` is each row's level of the model's first grouping. `total` sums all the series."""

    model: TableModel
    frame: pl.DataFrame
    series: np.ndarray
    total: pl.DataFrame | None
    coverage: float

    def _page(self, pages: ModuleType) -> Any:
        return pages.forecast_page(self.model, self.frame, self.series, self.total, self.coverage)


def forecast(
    model: Any,
    horizon: int | None = None,
    *,
    future: Any = None,
    totals: str | None = None,
    coverage: float = 0.9,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    progress: Listener | None = None,
) -> pl.DataFrame:
    """Each series' next `horizon` periods, by default as many as the model was fitted for.

    The columns are the groupings', the time, `prediction` (the mean), and `lower` and `upper`, which
    hold the value with probability `coverage`. `model` is any that has a time with a steady frequency.

    `future` is a table of the covariates in those periods. It is matched by whichever of the time and
    the grouping columns it has; and if it has all the latter, only its series are forecast. `totals`
    names a grouping column, several as "A:B", or "all", and gives the sums by that instead.
    """
    if horizon is not None:
        check_count("--horizon", horizon)
    check_number("--coverage", coverage, 0, 0.999999, above=True)
    check_table_output(output, [model, future])
    check_report(report, [model, future, output])
    fitted, meter = open_fitted(model, "used to forecast"), Progress(progress, 1)
    dialect = Dialect(encoding, decimal, date_order)
    known = None if future is None else open_source(future, [], dialect).preview
    rows = later_rows(fitted, horizon, known)
    outputs, notices = fitted.outputs(rows.table, coverage)
    outputs = outputs.drop("task", "unseen_task", strict=False)
    if clashes := set(outputs.columns).intersection(rows.keys.columns):
        raise ValueError(
            f"A forecast has a column {min(clashes)!r} of its own: rename the table's."
        )
    warn_of(notices)
    frame = result = rows.keys.hstack(outputs)
    series = fitted.design(rows.table)[0].tasks
    _warn_of_ended(fitted, series)
    if totals is not None:
        result = _totals(
            fitted, rows, frame, _columns(str(totals), rows.keys.columns[:-1]), coverage
        )
    with all_or_none():
        if output is not None:
            write_table(result, output)
        if report is not None:
            has_total = _adds_up(fitted) and len(frame) > len(np.unique(rows.periods))
            total = _totals(fitted, rows, frame, [], coverage) if has_total else None
            write_report(_ForecastPage(fitted, frame, series, total, coverage), report)
    meter.finish()
    return result


def _warn_of_ended(model: TableModel, series: np.ndarray) -> None:
    if (panel := model.predictor.panel) is None:
        return
    silence = max([panel.horizon, *(round(each.length) for each in panel.forecaster.cycles[:1])])
    ended = np.intersect1d(
        np.flatnonzero(np.isnan(panel.record.values[-silence:]).all(axis=0)), series
    )
    if len(ended):
        warnings.warn(
            f"{len(ended):,} series had no row in the last {counted(silence, 'period')}, and are "
            f"forecast as if they went on: {listing([model.tasks[k] for k in ended], 3)}. To leave "
            "them out, list the others in --future.",
            stacklevel=3,
        )


def _columns(totals: str, ids: list[str]) -> list[str]:
    known = {fold(name): name for name in ids}
    if fold(totals) in known:
        return [known[fold(totals)]]
    names = [] if fold(totals) == ALL else totals.replace("/", ":").split(":")
    if not all(fold(name) in known for name in names):
        raise ValueError(f"--totals takes {listing([*ids, ALL], 20)}, not {totals!r}.")
    return list(dict.fromkeys(known[fold(name)] for name in names))


def _adds_up(model: TableModel) -> bool:
    return not (
        model.classes or model.response.functions or model.predictor.family.link.is_probability
    )


def _totals(
    model: TableModel, rows: LaterRows, frame: pl.DataFrame, by: list[str], coverage: float
) -> pl.DataFrame:
    """A total that lacks a row's prediction has none."""
    if not _adds_up(model):
        raise ValueError(f"--totals needs amounts that add up, and {model.target!r} is not one.")
    keys = frame[[*by, rows.keys.columns[-1]]]
    distinct = keys.unique().sort(pl.all())
    places = distinct.with_row_index("prediction")  # a name that no key can have
    cells = keys.join(places, keys.columns, "left", nulls_equal=True, maintain_order="left")[
        "prediction"
    ]
    design = without_gaps(model.design(rows.table)[0], rows.table, [])[0]
    forecasts = frame[_ENDS].to_numpy().T
    found = summed(
        model, design, model.times(rows.table), forecasts, cells.to_numpy().astype(int), coverage
    )
    return distinct.hstack(pl.DataFrame(dict(zip(_ENDS, found, strict=True))).fill_nan(None))
