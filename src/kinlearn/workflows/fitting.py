"""`kinlearn fit`: from a raw table to a tuned model and an honest comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.files import PathLike
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_choice, check_count
from kinlearn.datasets.dataset import Dataset, read_dataset
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.sample import Sample
from kinlearn.evaluation import comparison
from kinlearn.evaluation.comparison import Comparison
from kinlearn.evaluation.forecasts import compare_forecasts
from kinlearn.evaluation.residuals import residual_sample
from kinlearn.families.table import judging_family
from kinlearn.kernels.functions import KERNELS
from kinlearn.model.effects import effects_summary
from kinlearn.model.series import without_series
from kinlearn.model.table_model import TableModel
from kinlearn.refresh.batches import first_memory
from kinlearn.report.models import describe_fit
from kinlearn.selection.automatic_groupings import with_automatic_groupings, with_series
from kinlearn.selection.date_features import splitter_of
from kinlearn.selection.fitted import Fitted
from kinlearn.selection.forecasting import Forecasting
from kinlearn.selection.method import Method
from kinlearn.selection.methods import METHODS, suited
from kinlearn.selection.moving_tables import with_time_in_mind
from kinlearn.selection.split_request import Split
from kinlearn.selection.splits import Fold, Splitter
from kinlearn.selection.training import train
from kinlearn.storage.models import check_model_output
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import Dialect
from kinlearn.terms.bands import given_bands
from kinlearn.terms.directions import given_signs
from kinlearn.terms.formula import with_other_equations
from kinlearn.workflows._options import (
    as_bases,
    as_codes,
    as_label,
    as_list,
    as_name,
    as_order,
    as_threshold,
    check_seed,
)
from kinlearn.workflows.horizon_request import HorizonRequest
from kinlearn.workflows.mixed_request import MixedRequest, hints
from kinlearn.workflows.reporting import check_report, finish
from kinlearn.workflows.resources import Resources, announce_reading
from kinlearn.workflows.results import TableResult, as_plain

_FEWEST_NEW_TASKS = 4


@dataclass(frozen=True, repr=False)
class FitResult(TableResult):
    """The model, fitted on all rows, and the comparison, unless there was none."""

    model: TableModel
    comparison: Comparison | None
    residuals: pl.DataFrame | None = field(
        default=None, repr=False
    )  # of some rows of a mixed model

    _describe = describe_fit

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn fit --json` prints."""
        has_effects = self.model.description.is_mixed or self.model.predictor.panel
        effects = effects_summary(self.model) if has_effects else {}
        return self.model.overview() | effects | {"comparison": as_plain(self.comparison)}

    def _page(self, pages: ModuleType) -> Any:
        return pages.fit_page(self.to_dict(), self.model, self.comparison, self.residuals)


def fit(
    data: Any,
    target: str | None = None,
    task: str | Sequence[str] | None = None,
    *,
    formula: str | None = None,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    zero_inflation: str | None = None,
    dispersion: str | None = None,
    order: Sequence[Any] = (),
    exposure: str | None = None,
    weight: str | None = None,
    residual: str | None = None,
    reml: bool = True,
    inference: str = "auto",
    quadrature: int | str = "auto",
    shape: str | None = None,
    horizon: int | None = None,
    bands: Any = (),
    increasing: str | Sequence[str] = (),
    decreasing: str | Sequence[str] = (),
    model: str = "auto",
    kernel: str = "linear",
    landmarks: int | None = None,
    drop: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    base: Any = (),
    positive: Any = None,
    threshold: float | None = None,
    missing: Any = (),
    keep_wild: bool = False,
    split: str = "auto",
    time: str | None = None,
    target_type: str | None = None,
    compare: bool | None = None,
    keep_case: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
    output: PathLike | None = None,
    report: PathLike | None = None,
    out_of_core: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    n_jobs: int | None = None,
    progress: Listener | None = None,
) -> FitResult:
    """Tune and fit a model for each task of a table, and compare it with simpler ones.

    `data` is a path (CSV, TSV, Parquet, a folder of Parquet, or xlsx) or a pandas or Polars data
    frame. The other arguments are the options of `kinlearn fit`. The model is saved if `output` is
    given, and `progress` is called with what is being done and the share done so far.

    A list of tasks, a nested one such as "school/class", a `formula`, a `family`, a `link`, an
    `exposure` or a `weight` makes it a mixed model. So does a `shape` of "smooth", "trees" or "auto".
    `base` has categories' base levels, as in {"car": "saloon"}, and `positive` is the event's label.
    A formula is compared with other models only if `compare` is True, and any other model unless it is
    False. `reml=False` is the command's `--ml`.

    `zero_inflation` and `dispersion` give a formula further equations, such as "~ x". `order` lists the
    labels from least to most, for the ordinal family.

    `bands` has the edges at which to cut numbers, as in {"age": [25, 35, 50]}. In every group, the
    score never falls with a column in `increasing`, and never rises with one in `decreasing`. With a
    `threshold`, the event is predicted wherever its probability is at least that.

    A `horizon` makes it a model for `forecast`, of so many periods, in which each combination of the
    tasks is a series. `shape` is then "auto" by default, and otherwise "linear".
    """
    check_choice("--model", model, ["auto", *METHODS])
    check_choice("--kernel", kernel, KERNELS)
    if landmarks is not None and check_count("--landmarks", landmarks) and kernel == "linear":
        raise ValueError("--landmarks approximates a kernel: add --kernel rbf, or leave it out.")
    wanted = Split.parse(split, as_name(time))
    check_seed(seed)
    check_model_output(output, [data])
    check_report(report, [data, output])
    resources, meter = Resources(out_of_core, scheduler, workers, n_jobs), Progress(progress, 2)
    tasks = list(filter(None, as_list(task)))
    roles = Roles(
        "", tasks, wanted.column, as_list(drop), as_list(categorical), target_type, keep_case
    )
    roles = replace(roles, signs=given_signs(increasing, decreasing))
    roles = replace(roles, missing=as_codes(missing), keep_wild=keep_wild, keep=as_list(keep))
    roles = replace(
        roles, bases=as_bases(base), positive=as_label(positive), bands=given_bands(bands)
    )
    if formula is None and (zero_inflation, dispersion) != (None, None):
        raise ValueError("--zero-inflation and --dispersion go with a --formula, for the mean.")
    formula = formula and with_other_equations(formula, zero_inflation, dispersion)
    request = MixedRequest.of(formula, family, link, power, exposure, weight, shape)
    request = request.tested_by(reml, inference).integrated_by(quadrature)
    if residual is not None:  # its own times say how the rows relate, so no other is looked for
        request, wanted = request.with_noise(residual, bool(compare)), wanted.with_no_search()
    compare = formula is None if compare is None else compare
    roles, dialect = request.roles(roles, as_name(target)), Dialect(encoding, decimal, date_order)
    roles, ahead = replace(roles, order=as_order(order, data, roles.target, family)), None
    if horizon is not None:
        others = {f"--model {model}": model != "auto", f"--kernel {kernel}": kernel != "linear"}
        others["--threshold"] = threshold is not None
        roles = (ahead := HorizonRequest(horizon, request, shape, wanted, others)).roles(roles)
    with resources.running(data, meter):
        unencoded = [*tasks, roles.target, *roles.drop]
        source = resources.open(data, roles.named, dialect, unencoded, uses_all=formula is None)
        announce_reading(source, meter)
        if ahead:
            result = _for_forecasts(ahead.read(source, roles, seed), compare, meter)
            finish(result, output, report, meter)
            return result
        found = roles.found_in(source.preview)
        methods = [m.with_landmarks(landmarks) for m in request.methods(model, kernel, found)]
        settled = wanted.settled(source, found)
        needs_memory = partial(_needs_memory, methods[0], kernel, resources, data)
        dataset = _read(source, replace(roles, time=settled.column), seed, needs_memory)
        request.check_target(dataset)
        threshold = as_threshold(threshold, dataset.classes)
        method, *rivals = suited(methods, model, kernel, dataset.family, str(dataset.response))
        dataset, method = method.prepared(dataset)

        if formula and settled.kind == "random" and not (compare or method.needs_validation):
            settled = settled._replace(reason="")  # no row is held out, so there is nothing to say
        # Of a large table, tuning and the comparison see a sample.
        sample = dataset.uniform_sample
        if compare or dataset.classes or method.needs_validation or settled.kind != "random":
            sample = dataset.whole_tasks(comparison.COMPARISON_ROWS)
        sample = sample.with_own_tasks()
        _check_split(settled, sample, source.name)
        dataset, method, sample = with_series(dataset, method, sample, settled)
        dataset, method, sample = with_automatic_groupings(dataset, method, sample, settled)
        dataset, method = with_time_in_mind(dataset, method, sample, settled)
        rivals = [] if sample.n_automatic else rivals  # they take only one grouping
        splitter = splitter_of(sample, settled, seed, dataset.formula_encoding)
        folds = comparison.plan_folds(splitter) if compare else []
        meter.plan(2 + comparison.count_stages(splitter, folds, [method, *rivals]))

        fitted = train(dataset, method, sample, settled, meter, kernel)
        fitted.threshold = threshold
        if method.can_refresh and residual is None:
            own = Fitted(fitted.encoding, fitted.predictor, fitted.description)
            fitted.memory = first_memory(own, dataset)
        fitted.notes += hints(dataset, fitted.encoding, sample, request.family, model)
        compared = None
        if compare:
            is_batched_here = not (dataset.profile.source.is_whole or resources.on_dask)
            rivals = _worth_trying(rivals if folds else [], fitted, sample, is_batched_here)
            compared = _compared(fitted, splitter, folds, [method, *rivals], kernel, meter)
        residuals = residual_sample(fitted, dataset.uniform_sample, seed)
        result = FitResult(without_series(fitted), compared, residuals)
    finish(result, output, report, meter)
    return result


def _for_forecasts(job: Forecasting, compare: bool, meter: Progress) -> FitResult:
    meter.begin("Learning how the series move")
    model, compared = job.model(found := job.learn(job.rows(), meter.tick)), None
    if compare:
        meter.begin("Comparing: each series alone")
        compared = compare_forecasts(found, model.tasks if model.task else None)
        model.notes += ["No comparison: the series are too short."] * (compared is None)
    return FitResult(model, compared)


def _read(
    source: TableSource, roles: Roles, seed: int, needs_memory: Callable[[bool], bool]
) -> Dataset:
    """Read the dataset, wholly into memory if `needs_memory(has_labels)` says so."""
    has_labels = roles.target_kind(roles.with_gaps(source.preview)) != "number"
    if not source.is_whole and needs_memory(has_labels):
        source = source.gathered()
    dataset = read_dataset(source, roles, seed)
    # A numeric target with only two values holds labels, which the preview could not tell.
    if not source.is_whole and needs_memory(bool(dataset.classes)):
        return read_dataset(source.gathered(), roles, seed)
    return dataset


def _needs_memory(
    method: Method, kernel: str, resources: Resources, data: Any, has_labels: bool
) -> bool:
    """Whether a large table must be held in memory, because the model needs more than sums over rows."""
    if kernel == "linear" and not method.needs_passes(has_labels):
        return False
    if resources.may_hold(data):  # even the ridge classifier may take many passes
        return True
    if kernel != "linear":
        raise ValueError(
            f"--kernel {kernel} needs all the rows in one machine's memory: use the linear kernel, "
            "or fewer rows with --in-memory."
        )
    if method.batches == "nowhere":
        raise ValueError(
            f"--model {method.name} with labels needs all the rows in one machine's memory: use "
            "--model ridge, or fewer rows with --in-memory."
        )
    if method.batches == "on Dask" and not resources.on_dask:
        raise ValueError(
            f"--model {method.name} keeps its rows in memory, here or on Dask's workers: use "
            "--in-memory, --workers, --scheduler or --model ridge."
        )
    return False


def _worth_trying(
    rivals: list[Method], model: TableModel, sample: Sample, is_batched_here: bool
) -> list[Method]:
    """The rivals that suit the data. The model gets a note for each one that is skipped."""
    reasons = [(r, r.reason_to_skip(sample, model.encoding, is_batched_here)) for r in rivals]
    model.notes += [f"{rival.title} was not tried, as {why}." for rival, why in reasons if why]
    return [rival for rival, why in reasons if not why]


def _compared(
    model: TableModel,
    splitter: Splitter,
    folds: list[Fold],
    methods: list[Method],
    kernel: str,
    meter: Progress,
) -> Comparison | None:
    """Compare the methods on the folds, and add notes to the model on how that was done."""
    if not folds:
        model.notes.append(f"No comparison: it needs at least {comparison.FEWEST_ROWS} rows.")
        return None
    n_sampled = len(splitter.data.y)
    if model.n_rows > (most := min(comparison.COMPARISON_ROWS, n_sampled)):
        model.notes.append(f"The comparison used a sample of up to {most:,} rows.")
    if model.n_rows > n_sampled and splitter.kind == "time":
        model.notes.append("The last value is that of the latest sampled row, which may be older.")
    # The family that the fit chose, with its learned parameters, judges every model.
    data = replace(splitter.data, family=judging_family(model.predictor.family))
    folds = [replace(fold, data=data) for fold in folds]
    return comparison.compare(replace(splitter, data=data), folds, methods, kernel, meter)


def _check_split(split: Split, data: Sample, name: str) -> None:
    if split.kind == "new-tasks" and len(data.tasks.keys) < _FEWEST_NEW_TASKS:
        raise ValueError(
            f"--split new-tasks needs --task, with at least {_FEWEST_NEW_TASKS} tasks in {name}."
        )
    times = () if data.time is None else np.unique(data.time[np.isfinite(data.time)])
    if split.kind == "time" and len(times) < 2:
        raise ValueError(f"{name} cannot be split in time: all its rows have the same time.")
