"""`kinlearn evaluate`: judging a saved model on new rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.files import PathLike
from kinlearn._base.notices import warn_of
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_choice, check_number
from kinlearn._base.words import counted
from kinlearn.datasets.roles import TIME_ADVICE, Roles, time_kind
from kinlearn.datasets.timeline import find_time
from kinlearn.evaluation import monitoring
from kinlearn.evaluation.assessment import BY_COLUMNS, Assessment
from kinlearn.evaluation.cuts import Calendar, kind_to_cut, named_cut, usual_cuts
from kinlearn.evaluation.monitoring import BatchSums, Monitor, class_places
from kinlearn.evaluation.stability import drift_table
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.table_model import TableModel
from kinlearn.report.evaluation import describe_evaluation, evaluation_sheets
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.gap_codes import parse_codes
from kinlearn.tables.inputs import is_path, source_name
from kinlearn.tables.schema import Schema
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import Dialect, fold, listing
from kinlearn.tables.times import NO_TIME, time_columns
from kinlearn.workflows._options import as_codes, as_list, as_name
from kinlearn.workflows.predicting import open_fitted
from kinlearn.workflows.reporting import check_report, finish
from kinlearn.workflows.resources import Resources
from kinlearn.workflows.results import Result

CHECKS = ("bias", "calibration", "levels", "coverage", "against", "drift")
FAILED = 3  # the command's status; 1 and 2 are for bad input
_PREVIEW_ROWS = 20_000
_MOST_GROUPINGS, _MOST_LABELS = 3, 10


@dataclass(frozen=True, repr=False)
class EvaluationResult(Result):
    """How a model did on some rows. With no target, only `drift` has anything in it.

    `overall`, `by`, `lift` and `double_lift` set actual totals against expected ones: of all the rows,
    by each column and in time, by tenths of the prediction, and by tenths of the two models' ratio.
    `findings` names the checks that failed, and `status` is 3 if one of those is in `fail_on`.
    """

    scores: dict[str, float | None]
    overall: pl.DataFrame
    by: pl.DataFrame
    lift: pl.DataFrame
    double_lift: pl.DataFrame
    drift: pl.DataFrame
    comparison: dict[str, Any] | None
    findings: list[str]
    status: int
    notes: list[str]
    _facts: dict[str, Any] = field(default_factory=dict)
    _lorenz: pl.DataFrame | None = None

    _describe = describe_evaluation

    @property
    def _tables(self) -> dict[str, pl.DataFrame]:
        names = "overall", "by", "lift", "double_lift", "drift"
        return {name: getattr(self, name) for name in names}

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn evaluate --json` prints."""
        own = {"status": self.status, "findings": self.findings, "scores": self.scores}
        tables = {name: table.to_dicts() for name, table in self._tables.items()}
        return self._facts | own | {"comparison": self.comparison, "notes": self.notes} | tables

    def _page(self, pages: ModuleType) -> Any:
        return pages.evaluation_page(self.to_dict(), self._tables, self._lorenz)

    def _sheets(self) -> dict[str, pl.DataFrame]:
        return evaluation_sheets(self.to_dict(), self._tables)


def evaluate(
    model: Any,
    data: Any,
    *,
    by: str | Sequence[str] = (),
    against: Any = None,
    time: str | None = None,
    cluster: str | Sequence[str] = (),
    coverage: float = 0.9,
    tolerance: float = 0.05,
    fail_on: str | Sequence[str] = (),
    missing: Any = (),
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    report: PathLike | Sequence[PathLike] | None = None,
    out_of_core: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    n_jobs: int | None = None,
    progress: Listener | None = None,
) -> EvaluationResult:
    """Judge a model on new rows. Rows with no target yet get each column's drift.

    `by` names the columns in which to set actual against expected, which by default are the model's.
    `against` is a second model of the same target. Intervals allow for a shock that is shared by the
    rows of a period of `time`, of one of the model's groups, or of a level of a column in `cluster`.

    An error within the `tolerance` is no finding. `fail_on` lists the findings that set the `status`,
    or is "any". A `report` may be a page, a workbook or a list of both.
    """
    check_number("--coverage", coverage, 0, 0.999999, above=True)
    check_number("--tolerance", tolerance, 0, 1)
    wanted = [check_choice("--fail-on", each, ["any", *CHECKS]) for each in as_list(fail_on)]
    if "against" in wanted and against is None:
        raise ValueError("--fail-on against needs a second model: pass --against MODEL2.")
    reports: Any = [] if report is None else [report] if is_path(report) else report
    for each in reports:
        check_report(each, [model, data, against], has_workbook=True)
    models = [open_fitted(each, "evaluated") for each in (model, against) if each is not None]
    _check_alike(models)
    fitted, by, cluster = models[0], as_list(by), as_list(cluster)
    if "drift" in wanted and not fitted.distributions:
        raise ValueError(f"--fail-on drift cannot be checked. {_NO_RECORD}")
    resources, meter = Resources(out_of_core, scheduler, workers, n_jobs), Progress(progress, 1)
    with resources.running(data, meter):
        named = [*(name for each in models for name in each.columns), *by, *cluster]
        unencoded = [fitted.task, fitted.response.column]
        source = resources.open(data, named, Dialect(encoding, decimal, date_order), unencoded)
        if not source.is_whole:
            meter.begin("Evaluating")
        request = _Request(by, cluster, as_name(time), as_codes(missing), coverage)
        monitor, found = request.run(models, source)
        if not source.is_whole and monitor.was_misled(found):
            monitor, found = request.run(models, source.with_random_preview(_PREVIEW_ROWS))
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    warn_of(found.notices)
    if not found.sums["predicted"]:
        raise ValueError(f"{source.name} has no row that the model can predict.")
    needs_target = by or against is not None or set(wanted) - {"any", "drift"}
    if found.cells is None and (needs_target or not fitted.distributions):
        raise ValueError(
            f"{source.name} has no row to score, with the target {listing(fitted.response.columns)} "
            "and some weight or exposure. So "
            + (
                "only drift can be checked: leave out --by, --against and the other checks."
                if fitted.distributions
                else f"nothing can be checked. {_NO_RECORD}"
            )
        )
    result = _result(monitor, found, tolerance, wanted)
    names: dict[str, Any] = {
        "data": source_name(data),
        "named": [cut.name for cut in monitor.cuts] * bool(by),
    }
    names |= {
        key: str(each) if is_path(each) else None
        for key, each in (("model", model), ("against", against))
    }
    result = replace(result, _facts=names | result._facts)
    finish(result, None, reports, meter)
    return result


_NO_RECORD = (
    "The model was saved by an older kinlearn, and has no record of its training rows' columns: fit "
    "or import it again to measure drift."
)


def _check_alike(models: list[TableModel]) -> None:
    first, other = models[0], models[-1]
    if fold(first.target) != fold(other.target):
        raise ValueError(
            f"--against needs a model of the same target: one predicts {first.target!r}, and the "
            f"other {other.target!r}."
        )
    if len(first.classes or ()) != len(other.classes or ()) or -1 in class_places(first, other):
        kinds = (listing(each.classes) if each.classes else "a number" for each in (first, other))
        raise ValueError(
            "--against needs the same labels: one has {}, and the other {}.".format(*kinds)
        )


@dataclass(frozen=True)
class _Request:
    by: list[str]
    cluster: list[str]
    time: str | None
    missing: list[str]
    coverage: float

    def run(self, models: list[TableModel], source: TableSource) -> tuple[Monitor, BatchSums]:
        model, cells = models[0], source.preview
        has_target = set(map(fold, model.response.columns)) <= set(map(fold, cells.frame.columns))
        time = self._time(model, source, has_target)
        schemas = [self._schema(model, source, has_target, time)]
        schemas += [each.schema.reading(each.kinds(cells)) for each in models[1:]]
        codes = parse_codes(cells, self.missing)
        settled, previews, batches = zip(
            *(source.read(each.with_codes(codes)) for each in schemas), strict=True
        )
        whole, kinds = previews[0], settled[0].kinds
        calendar = Calendar.of(whole, whole.find(time)) if time else None
        if whole.n_rows > _PREVIEW_ROWS:
            some = np.random.default_rng(0).random(whole.n_rows) * whole.n_rows < _PREVIEW_ROWS
            previews = tuple(each.keep(some) for each in previews)
        names = [
            name
            for name in dict.fromkeys(map(whole.find, self.by))
            if fold(name) != fold(time or "")
        ]
        cuts = [named_cut(model, previews[0], name, kinds[name] == "id") for name in names]
        if not self.by and len(model.classes or ()) <= _MOST_LABELS:
            cuts = usual_cuts(model, previews[0], time)
        groups = [each.columns for each in model.named_groupings[:_MOST_GROUPINGS]]
        groups = list(dict.fromkeys([*groups, *((whole.find(name),) for name in self.cluster)]))
        groups = [own for own in groups if list(map(fold, own)) != [fold(time or "")]]
        monitor = Monitor(list(models), has_target, self.coverage, cuts, calendar, groups)
        monitor = monitor.previewed(*previews)
        return monitor, batches[0].map(monitor.summed, *batches[1:]).reduce(BatchSums.merge)

    def _time(self, model: TableModel, source: TableSource, has_target: bool) -> str | None:
        """The one that was asked for, or else the model's, or else one that the rows seem to have."""
        if (self.time or model.time) == NO_TIME:
            return None
        cells = source.preview
        if self.time or fold(model.time or "\0") in map(fold, cells.frame.columns):
            return cells.find(self.time or model.time or "")
        if not has_target:
            return None
        groupings = [each.columns for each in model.given_groupings if each.columns]
        roles = Roles(model.response.column, keep_case=model.keep_case, missing=self.missing)
        roles = replace(roles, weight=model.weight, offsets=model.offsets, groupings=groupings)
        roles = replace(roles, left_side=model.response)
        # The preview is usually enough, and spares another pass.
        preview = TableSource(cells, cells.n_rows)
        return find_time(preview, roles).column or (
            None if source.is_whole else find_time(source, roles).column
        )

    def _schema(
        self, model: TableModel, source: TableSource, has_target: bool, time: str | None
    ) -> Schema:
        cells, target = source.preview, model.response.column
        if fold(target) in map(fold, [*self.by, *self.cluster, time or ""]):
            raise ValueError(f"The target {target!r} cannot be in --by, --cluster or --time.")
        more: Kinds = {}
        if has_target:
            more |= dict.fromkeys(model.response.columns, "category" if model.classes else "number")
            more |= {model.weight: "number"} if model.weight else {}
        if time:
            more[time] = time_kind(cells, time)
            more |= dict.fromkeys(time_columns(time, cells.frame.columns)[1:], "id")
        more |= {n: kind_to_cut(cells, n) for n in map(cells.find, self.by) if n not in more}
        more |= {n: "id" for n in map(cells.find, self.cluster) if n not in more}
        kinds = model.kinds(cells)
        taken = set(map(cells.find, kinds))
        for name, kind in more.items():
            if (found := cells.find(name)) not in taken:
                kinds[name] = kind
                taken.add(found)
        return model.schema.reading(kinds, (), {time: TIME_ADVICE} if time else None)


def _result(
    monitor: Monitor, found: BatchSums, tolerance: float, wanted: list[str]
) -> EvaluationResult:
    model, sums, calendar = monitor.model, found.sums, monitor.calendar
    counts = {key[1]: each for key, each in sums.items() if key[0] == "drift"}
    drift = drift_table(model, counts)
    facts = {
        "target": model.target,
        "event": model.event,
        "n_rows": sums["read"],
        "n_scored": sums.get("scored", 0),
        "time": calendar and calendar.name,
        "tolerance": tolerance,
    }
    tables = dict.fromkeys(
        ["overall", "by", "lift", "double_lift"], pl.DataFrame(schema=BY_COLUMNS)
    )
    scores, comparison, findings, lorenz = {}, None, [], None
    facts |= {"is_relative": None, "shocks": [], "coverage": None, "is_within_tolerance": None}
    if found.cells is not None:
        own = Assessment(monitor, found, tolerance)
        columns = {k: cut.name for k, cut in enumerate(monitor.cuts)}
        columns |= {monitoring.IN_TIME: calendar.name} if calendar else {}
        tables = {
            "overall": own.table({monitoring.OVERALL: "all"}),
            "by": own.table(columns),
            "lift": own.table({monitoring.BY_PREDICTION: "prediction"}),
            "double_lift": own.table({monitoring.BY_DISAGREEMENT: "disagreement"}),
        }
        scores, comparison, lorenz = own.scores(), own.comparison, own.lorenz()
        findings = list(own.checks_failed(tables))
        facts |= {"is_relative": own.is_relative, "shocks": own.shocks, "coverage": own.coverage}
        facts["is_within_tolerance"] = own.is_within_tolerance
    findings += ["drift"] * drift["drifted"].any()
    status = FAILED * any(each in wanted or "any" in wanted for each in findings)
    notes = _notes(model, sums, facts)
    return EvaluationResult(
        scores, **tables, drift=drift, comparison=comparison, findings=findings, status=status,
        notes=notes, _facts=facts, _lorenz=lorenz,
    )  # fmt: skip


def _notes(model: FittedTable, sums: dict[Any, Any], facts: dict[str, Any]) -> list[str]:
    notes, n_scored, time = [], facts["n_scored"], facts["time"]
    if n_scored:
        untold = sums["no target"]
        counts = {
            "have no prediction": sums["read"] - sums["predicted"],
            "have no target yet, and count only towards drift": untold,
            "have no weight or exposure": sums["predicted"] - untold - n_scored,
        }
        notes += [counted(count, "row", f" {why}.") for why, count in counts.items() if count]
        if shocks := facts["shocks"]:
            notes.append(f"Intervals allow for shocks that are shared by {listing(shocks)}.")
        if not time:
            notes.append(
                "The rows have no time, so intervals allow for no shock that a period's rows share "
                "(--time names one)."
            )
        elif time not in shocks:
            notes.append(
                f"{time!r} has too few periods here to tell a passing shock from a lasting change."
            )
    if not model.distributions:
        notes.append(_NO_RECORD)
    elif model.description.is_imported:
        notes.append(
            "The model was imported, so its training rows are unknown: drift is measured from the "
            "rows that were given to import."
        )
    return notes
