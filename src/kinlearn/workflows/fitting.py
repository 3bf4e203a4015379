"""`kinlearn fit`: from a raw table to a tuned model and an honest comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.differences import Difference
from kinlearn._base.files import PathLike
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_choice, check_count
from kinlearn.datasets.dataset import Dataset, read_dataset
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.sample import Sample
from kinlearn.evaluation import comparison
from kinlearn.evaluation.comparison import Comparison
from kinlearn.evaluation.residuals import residual_sample
from kinlearn.kernels.functions import KERNELS
from kinlearn.model.effects import effects_summary
from kinlearn.model.table_model import TableModel
from kinlearn.report.models import describe_fit
from kinlearn.selection.date_features import (
    describe_false_trends,
    describe_unhelpful,
    splitter_of,
    tuner_for,
)
from kinlearn.selection.method import Method
from kinlearn.selection.methods import METHODS, candidates
from kinlearn.selection.split_request import Split
from kinlearn.selection.splits import Splitter
from kinlearn.selection.tuning import tuning_rows
from kinlearn.storage.models import check_model_output
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect
from kinlearn.workflows._options import as_codes, as_list, as_name, check_seed
from kinlearn.workflows.mixed_request import MixedRequest, fit_notes, hints
from kinlearn.workflows.reporting import check_report, finish
from kinlearn.workflows.resources import Resources, announce_reading
from kinlearn.workflows.results import TableResult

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
        effects = effects_summary(self.model) if self.model.groupings else {}
        return self.model.overview() | effects | {"comparison": as_plain(self.comparison)}

    def _page(self, pages: ModuleType) -> Any:
        return pages.fit_page(self.to_dict(), self.model, self.comparison, self.residuals)


def as_plain(value: Any) -> Any:
    """Results as the dicts and lists of JSON."""
    if is_dataclass(value) or isinstance(value, Difference):
        fields = value._asdict() if isinstance(value, Difference) else vars(value)
        return {name: as_plain(item) for name, item in fields.items()}
    return [as_plain(item) for item in value] if isinstance(value, list) else value


def fit(
    data: Any,
    target: str | None = None,
    task: str | Sequence[str] | None = None,
    *,
    formula: str | None = None,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    exposure: str | None = None,
    weight: str | None = None,
    shape: str = "linear",
    model: str = "auto",
    kernel: str = "linear",
    landmarks: int | None = None,
    drop: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    missing: Any = (),
    keep_wild: bool = False,
    split: str = "auto",
    time: str | None = None,
    target_type: str | None = None,
    compare: bool = True,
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
    roles = replace(roles, missing=as_codes(missing), keep_wild=keep_wild, keep=as_list(keep))
    request = MixedRequest.of(formula, family, link, power, exposure, weight, shape)
    roles, dialect = request.roles(roles, as_name(target)), Dialect(encoding, decimal, date_order)
    with resources.running(data, meter):
        unencoded = [*tasks, roles.target, *roles.drop]
        source = resources.open(data, roles.named, dialect, unencoded, uses_all=formula is None)
        model = request.method_name(model, kernel, roles.found_in(source.preview))
        needs_memory = partial(_needs_memory, model, kernel, resources, data)
        target_kind = roles.target_kind(roles.with_gaps(source.preview))
        has_passes = target_kind != "number" or request.has_passes
        if not source.is_whole and needs_memory(has_passes):
            source = open_source(data, roles.named, dialect)
        announce_reading(source, meter)
        settled = wanted.settled(source, roles.found_in(source.preview))
        roles = replace(roles, time=settled.column)
        dataset = read_dataset(source, roles, seed)
        # A numeric target with only two values holds labels, which the preview could not tell.
        if not source.is_whole and needs_memory(bool(dataset.classes)):
            dataset = read_dataset(open_source(data, roles.named, dialect), roles, seed)
        settings = _Settings(
            model, kernel, landmarks, settled, compare, seed, resources.on_dask, request
        )
        result = _fit(dataset, settings, meter)
    finish(result, output, report, meter)
    return result


class _Settings(NamedTuple):
    model: str
    kernel: str
    landmarks: int | None
    split: Split
    compare: bool
    seed: int
    on_dask: bool
    request: MixedRequest


def _needs_memory(
    model: str, kernel: str, resources: Resources, data: Any, has_passes: bool
) -> bool:
    """Whether to read a large table whole after all, as this model needs more than sums over rows."""
    batches = METHODS[model].batches if model in METHODS else "anywhere"
    if kernel == "linear" and batches != "on Dask" and not has_passes:
        return False
    if resources.may_hold(data):  # even the ridge classifier may take many passes
        return True
    if kernel != "linear":
        raise ValueError(
            f"--kernel {kernel} needs all the rows in one machine's memory: use the linear kernel, "
            "or fewer rows with --in-memory."
        )
    if batches == "nowhere":
        raise ValueError(
            f"--model {model} with labels needs all the rows in one machine's memory: use --model "
            "ridge, or fewer rows with --in-memory."
        )
    if batches == "on Dask" and not resources.on_dask:
        raise ValueError(
            f"--model {model} keeps its rows in memory, here or on Dask's workers: use --in-memory, "
            "--workers, --scheduler or --model ridge."
        )
    return False


def _fit(dataset: Dataset, settings: _Settings, meter: Progress) -> FitResult:
    """The model of all the rows. Of a large table, tuning and the comparison see a sample."""
    model, kernel, landmarks, split, compare, seed, on_dask, request = settings
    profile, name = dataset.profile, dataset.profile.source.name
    if model == "mixed":
        dataset, mixed = request.method(dataset)
    recipe, sample = dataset.recipe(), _sample(dataset, settings)
    methods: list[Method] = (
        [mixed] if model == "mixed" else candidates(model, kernel, sample.family, sample.target)
    )
    methods = [each.with_landmarks(landmarks) for each in methods]
    method, *rivals = methods
    splitter = splitter_of(sample, split, seed, recipe if request.formula else None)
    _check_split(splitter, name)
    if not (recipe.encodings or sample.task or model == "mixed"):
        raise ValueError(f"{name} has no column that varies, besides the target, to learn from.")
    folds = comparison.plan_folds(splitter) if compare else []
    meter.plan(2 + comparison.count_stages(splitter, folds, methods))
    meter.begin(f"Tuning {method.title}")
    tuner = tuner_for(method, splitter, np.arange(len(sample.y)), meter.tick, kernel)
    choice, every_part = method.tune(tuner), recipe
    recipe = recipe.without(tuner.splitter.left_out)
    meter.begin("Fitting on all rows")
    estimator, noise, drift = method.fit(choice, dataset.design(recipe), tuner)

    unhelpful = tuner.splitter.left_out - splitter.left_out
    notes = [
        *profile.notes,
        *split.notes(sample.time),
        *recipe.describe(
            n for n in dataset.features if n not in {name for name, _ in tuner.splitter.left_out}
        ),
        *describe_unhelpful(every_part, unhelpful),
        *describe_false_trends(splitter.left_out),
        *hints(dataset, recipe, sample, request.family, model),
    ]
    for rival in rivals if folds else ():
        if reason := rival.reason_to_skip(tuner, not (profile.source.is_whole or on_dask)):
            methods.remove(rival)
            notes.append(f"{rival.title} was not tried, as {reason}.")
    n_rows, n_sampled = profile.n_rows, len(sample.y)
    if (
        n_rows > (most := min(tuning_rows(kernel, sample.n_classes), n_sampled))
        and choice.loss
        and model != "mixed"
    ):
        notes.append(f"Tuning used a sample of up to {most:,} rows.")
    if folds and n_rows > (most := min(comparison.COMPARISON_ROWS, n_sampled)):
        notes.append(f"The comparison used a sample of up to {most:,} rows.")
    if n_rows > n_sampled and folds and split.kind == "time":
        notes.append("The last value is that of the latest sampled row, which may be older.")
    if compare and not folds:
        notes.append(f"No comparison: it needs at least {comparison.FEWEST_ROWS} rows.")
    notes += profile.batch_notes(recipe.fills_gaps)
    fitted = TableModel.of(dataset, recipe, estimator, choice.calibration, noise, notes, drift)
    fitted.time = split.time
    residuals = None
    if model == "mixed":
        fitted.notes += fit_notes(fitted, mixed, profile.source.is_whole)
        # The family that the fit chose, with its learned parameters, judges every model.
        splitter = replace(splitter, data=replace(sample, family=fitted.predictor.family))
        folds = [replace(fold, data=splitter.data) for fold in folds]
        residuals = residual_sample(fitted, dataset.uniform_sample(), seed)
    compared = comparison.compare(splitter, folds, methods, kernel, meter) if folds else None
    return FitResult(fitted, compared, residuals)


def _sample(dataset: Dataset, settings: _Settings) -> Sample:
    method = METHODS.get(settings.model)
    is_tuned = (
        dataset.classes or settings.request.family == "auto" or (method and method.needs_validation)
    )
    if settings.compare or is_tuned or settings.split.kind != "random":
        return dataset.whole_tasks(comparison.COMPARISON_ROWS).with_own_tasks()
    return dataset.uniform_sample().with_own_tasks()


def _check_split(splitter: Splitter, name: str) -> None:
    data = splitter.data
    if splitter.kind == "new-tasks" and len(data.tasks.keys) < _FEWEST_NEW_TASKS:
        raise ValueError(
            f"--split new-tasks needs --task, with at least {_FEWEST_NEW_TASKS} tasks in {name}."
        )
    times = () if data.time is None else np.unique(data.time[np.isfinite(data.time)])
    if splitter.kind == "time" and len(times) < 2:
        raise ValueError(f"{name} cannot be split in time: all its rows have the same time.")
