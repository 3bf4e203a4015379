"""`kinlearn fit`: from a raw table to a tuned model and an honest comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from kinlearn._base.validation import check_choice
from kinlearn.evaluation import comparison
from kinlearn.evaluation.comparison import TITLES, Comparison
from kinlearn.evaluation.metrics import Difference
from kinlearn.evaluation.progress import Listener, Progress
from kinlearn.evaluation.splits import Splitter, parse_split
from kinlearn.evaluation.tuning import COSTLY_COEFFICIENTS, SVMS, Choice, Tuner, tuning_rows
from kinlearn.kernels.functions import KERNELS
from kinlearn.storage.atomic import PathLike
from kinlearn.storage.models import check_model_output, save
from kinlearn.storage.read import read_table
from kinlearn.tabular.dataset import Dataset, read_dataset
from kinlearn.tabular.model import TableModel
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Dialect
from kinlearn.workflows._options import as_list, check_seed
from kinlearn.workflows.showing import overview

_FINAL_TOL = 1e-5
_FEWEST_NEW_TASKS = 4


@dataclass(frozen=True)
class FitResult:
    """The model, fitted on all rows, and the comparison, unless there was none."""

    model: TableModel
    comparison: Comparison | None

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn fit --json` prints."""
        return overview(self.model) | {"comparison": as_plain(self.comparison)}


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
    progress: Listener | None = None,
) -> FitResult:
    """Tune and fit a model for each task of a table, and compare it with simpler ones.

    `data` is a path (CSV, TSV, Parquet or xlsx) or a pandas or Polars data frame. The other
    arguments are the options of `kinlearn fit`. The model is saved if `output` is given, and
    `progress` is called with what is being done and the share done so far.
    """
    check_choice("--model", model, ["auto", *TITLES])
    check_choice("--kernel", kernel, KERNELS)
    kind, time = parse_split(split)
    if output is not None:
        check_model_output(output, [data])

    drop, categorical = as_list(drop), as_list(categorical)
    named = [name for name in (target, task, time, *drop, *categorical) if name]
    table = read_table(data, named, Dialect(encoding, decimal, date_order))
    dataset = read_dataset(table, target, task, time, drop, categorical, target_type, keep_case)
    families = _families(dataset, model, kernel)
    splitter = Splitter(dataset, kind, check_seed(seed))
    _check_split(splitter, table.name)

    rows = np.arange(len(dataset.y))
    recipe = Recipe.learn(dataset.variables, rows)
    if not recipe.encodings and task is None:
        raise ValueError(
            f"{table.name} has no column that varies, besides the target, to learn from."
        )
    notes = dataset.notes + recipe.describe(dataset.variables)
    costly = dataset.n_classes > 2 and dataset.n_classes * len(recipe.centre) > COSTLY_COEFFICIENTS
    if costly and model == "auto" and kernel == "linear":
        families = ["ridge"]
        notes.append(
            "MTNPSVM was not tried, as so many classes and features make it slow: see --model npsvm."
        )
    folds = comparison.plan_folds(splitter) if compare else []
    meter = Progress(
        progress, len(families) + 1 + comparison.count_stages(splitter, folds, families)
    )
    tuner = Tuner(splitter, rows, meter.tick, kernel)
    choice = _tune(tuner, families, meter)
    meter.begin("Fitting on all rows")
    estimator = clone(choice.estimator)
    if hasattr(estimator, "C"):
        estimator.set_params(tol=_FINAL_TOL)
    tasks = dataset.tasks
    estimator.fit(recipe.design(dataset.variables, rows, tasks.codes), dataset.y)
    noise = None
    if model == "lasso" and not dataset.classes:
        tuned = {
            name: getattr(estimator, f"{name}_")
            for name in ("alpha", "task_alpha", "intercept_penalty")
        }
        noise = tuner.validate(clone(estimator).set_params(**tuned)).loss ** 0.5

    if len(rows) > tuning_rows(kernel) and dataset.classes:
        notes.append(f"Tuning used a sample of up to {tuning_rows(kernel):,} rows.")
    if folds and len(rows) > comparison.COMPARISON_ROWS:
        notes.append(f"The comparison used a sample of up to {comparison.COMPARISON_ROWS:,} rows.")
    if compare and not folds:
        notes.append(f"No comparison: it needs at least {comparison.FEWEST_ROWS} rows.")
    fitted = TableModel(
        dataset.target, dataset.task, tasks.names, tasks.keys, np.bincount(tasks.codes),
        dataset.classes, keep_case, recipe, estimator, choice.calibration, noise, notes,
    )  # fmt: skip
    compared = comparison.compare(splitter, folds, families, kernel, meter) if folds else None
    if output is not None:
        save(fitted, output)
    meter.finish()
    return FitResult(fitted, compared)


def _families(dataset: Dataset, model: str, kernel: str) -> list[str]:
    if not dataset.classes and (model in SVMS or kernel != "linear"):
        raise ValueError(
            f"The target {dataset.target!r} is a number, and the SVMs and their kernels are for "
            "labels: use --model ridge or lasso, or --target-type label."
        )
    if model in ("ridge", "lasso") and kernel != "linear":
        raise ValueError(f"--model {model} is linear: use --model npsvm with a kernel.")
    if model != "auto":
        return [model]
    return ["ridge", "npsvm"] if dataset.classes else ["ridge"]


def _check_split(splitter: Splitter, name: str) -> None:
    data = splitter.data
    if splitter.kind == "new-tasks" and len(data.tasks.keys) < _FEWEST_NEW_TASKS:
        raise ValueError(
            f"--split new-tasks needs --task, with at least {_FEWEST_NEW_TASKS} tasks in {name}."
        )
    if data.time is not None and np.ptp(data.time) == 0:
        raise ValueError(f"{name} cannot be split in time: all its rows have the same time.")


def _tune(tuner: Tuner, families: list[str], meter: Progress) -> Choice:
    choices = []
    for family in families:
        meter.begin(f"Tuning {TITLES[family]}")
        choices.append(tuner.family(family))
    return min(choices, key=lambda choice: choice.loss)
