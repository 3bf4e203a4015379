"""`kinlearn fit`: from a raw table to a tuned model and an honest comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.differences import Difference
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_choice
from kinlearn.evaluation import comparison
from kinlearn.evaluation.comparison import Comparison
from kinlearn.kernels.functions import KERNELS
from kinlearn.scoring.table_model import TableModel
from kinlearn.selection.methods import METHODS, candidates
from kinlearn.selection.splits import Splitter, parse_split
from kinlearn.selection.tuning import Tuner, tuning_rows
from kinlearn.storage.atomic import PathLike
from kinlearn.storage.models import check_model_output, save
from kinlearn.storage.read import read_table
from kinlearn.tabular.dataset import Dataset, has_numeric_target, read_dataset
from kinlearn.tabular.large import LargeTable
from kinlearn.tabular.large_dataset import LargeDataset, read_large_dataset
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Dialect, Table
from kinlearn.tabular.text import Levels
from kinlearn.workflows._options import as_list, check_seed
from kinlearn.workflows.reporting import check_report, write_report
from kinlearn.workflows.resources import Resources

_FEWEST_NEW_TASKS = 4


@dataclass(frozen=True)
class FitResult:
    """The model, fitted on all rows, and the comparison, unless there was none."""

    model: TableModel
    comparison: Comparison | None

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn fit --json` prints."""
        return self.model.overview() | {"comparison": as_plain(self.comparison)}


def as_plain(value: Any) -> Any:
    """Results as the dicts and lists of JSON."""
    if is_dataclass(value) or isinstance(value, Difference):
        fields = value._asdict() if isinstance(value, Difference) else vars(value)
        return {name: as_plain(item) for name, item in fields.items()}
    return [as_plain(item) for item in value] if isinstance(value, list) else value


def fit(
    data: Any,
    target: str,
    task: str | None = None,
    *,
    model: str = "auto",
    kernel: str = "linear",
    drop: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    split: str = "random",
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
    """
    check_choice("--model", model, ["auto", *METHODS])
    check_choice("--kernel", kernel, KERNELS)
    kind, time = parse_split(split)
    check_seed(seed)
    if output is not None:
        check_model_output(output, [data])
    check_report(report, [data, output])
    resources, meter = Resources(out_of_core, scheduler, workers, n_jobs), Progress(progress, 2)
    drop, categorical = as_list(drop), as_list(categorical)
    named = [name for name in (target, task, time, *drop, *categorical) if name]
    dialect = Dialect(encoding, decimal, date_order)
    reading = (target, task, time, drop, categorical, target_type, keep_case)
    with resources.running(data, meter):
        source = resources.open(data, named, dialect, [task, target, *drop])
        rows: Dataset | LargeDataset | None = None
        if isinstance(source, LargeTable):
            meter.begin("Reading the table in pieces")
            # A numeric target may yet turn out to have two values, which only the census can tell.
            is_number = has_numeric_target(source.preview, target, target_type)
            if not _needs_memory(not is_number, model, kernel, resources, data):
                rows = read_large_dataset(source, *reading, seed)
            if rows is None or _needs_memory(bool(rows.classes), model, kernel, resources, data):
                source, rows = read_table(data, named, dialect), None
        if rows is None:
            assert isinstance(source, Table)
            rows = read_dataset(source, *reading)
        settings = _Settings(model, kernel, kind, compare, keep_case, seed, resources.on_dask)
        result = _fit(rows, source.name, settings, meter)
    if output is not None:
        save(result.model, output)
    if report is not None:
        write_report(result, report)
    meter.finish()
    return result


class _Settings(NamedTuple):
    model: str
    kernel: str
    split: str
    compare: bool
    keep_case: bool
    seed: int
    on_dask: bool


def _needs_memory(
    has_labels: bool, model: str, kernel: str, resources: Resources, data: Any
) -> bool:
    """Whether to read a large table whole after all, as this model needs more than sums over rows."""
    batches = METHODS[model].batches if model in METHODS else "anywhere"
    if kernel == "linear" and batches != "on Dask" and not has_labels:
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


def _fit(
    rows: Dataset | LargeDataset, name: str, settings: _Settings, meter: Progress
) -> FitResult:
    """The model of all `rows`. Of a large table, tuning and the comparison see a sample."""
    model, kernel, kind, compare, keep_case, seed, _ = settings
    tallies, task_rows = rows.tallies, rows.task_rows
    recipe = Recipe.from_tallies(tallies)
    notes = rows.notes + recipe.describe(each.column for each in tallies)
    sample = rows if isinstance(rows, Dataset) else _sample(rows, settings)
    methods = candidates(model, kernel, sample.family, sample.target)
    splitter = Splitter(sample, kind, seed)
    _check_split(splitter, name)
    if not recipe.encodings and sample.task is None:
        raise ValueError(f"{name} has no column that varies, besides the target, to learn from.")
    tuner = Tuner(splitter, np.arange(len(sample.y)), meter.tick, kernel)
    for method in methods[1:]:
        if reason := method.reason_to_skip(tuner, sample is not rows and not settings.on_dask):
            methods.remove(method)
            notes.append(f"{method.title} was not tried, as {reason}.")

    folds = comparison.plan_folds(splitter) if compare else []
    meter.plan(len(methods) + 1 + comparison.count_stages(splitter, folds, methods))
    choices = []
    for method in methods:
        meter.begin(f"Tuning {method.title}")
        choices.append((method, method.tune(tuner)))
    method, choice = min(choices, key=lambda pair: pair[1].loss)
    meter.begin("Fitting on all rows")
    estimator, noise = method.fit(choice, rows.design(recipe), tuner)

    n_rows, n_sampled = int(task_rows.sum()), len(sample.y)
    if n_rows > (most := min(tuning_rows(kernel), n_sampled)) and sample.classes:
        notes.append(f"Tuning used a sample of up to {most:,} rows.")
    if folds and n_rows > (most := min(comparison.COMPARISON_ROWS, n_sampled)):
        notes.append(f"The comparison used a sample of up to {most:,} rows.")
    if n_rows > n_sampled and folds and kind == "time":
        notes.append("The last value is that of the latest sampled row, which may be older.")
    if compare and not folds:
        notes.append(f"No comparison: it needs at least {comparison.FEWEST_ROWS} rows.")
    if isinstance(rows, LargeDataset):
        notes += rows.census.notes(recipe)
    fitted = TableModel(
        sample.target, sample.task, rows.tasks.names, rows.tasks.keys, task_rows,
        sample.classes, keep_case, recipe, estimator, choice.calibration, noise, notes,
    )  # fmt: skip
    compared = comparison.compare(splitter, folds, methods, kernel, meter) if folds else None
    return FitResult(fitted, compared)


def _sample(rows: LargeDataset, settings: _Settings) -> Dataset:
    """With only the tasks that it has, so that the baselines need no room for the others."""
    if (
        settings.compare
        or rows.classes
        or (settings.model in METHODS and METHODS[settings.model].needs_validation)
        or settings.split == "new-tasks"
    ):
        sample = rows.whole_tasks(comparison.COMPARISON_ROWS, settings.seed)
    else:  # there is nothing to tune
        sample = rows.uniform_sample()
    present, codes = np.unique(sample.tasks.codes, return_inverse=True)
    keys, names = ([values[k] for k in present] for values in sample.tasks[1:3])
    return replace(sample, tasks=Levels(codes, keys, names, []))


def _check_split(splitter: Splitter, name: str) -> None:
    data = splitter.data
    if splitter.kind == "new-tasks" and len(data.tasks.keys) < _FEWEST_NEW_TASKS:
        raise ValueError(
            f"--split new-tasks needs --task, with at least {_FEWEST_NEW_TASKS} tasks in {name}."
        )
    if data.time is not None and np.ptp(data.time) == 0:
        raise ValueError(f"{name} cannot be split in time: all its rows have the same time.")
