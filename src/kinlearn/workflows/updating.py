"""`kinlearn update`: refresh a deployed model on new data, changing few coefficients."""

import warnings
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from kinlearn._base.files import PathLike
from kinlearn._base.notices import warn_of
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_count
from kinlearn.evaluation.comparison import COMPARISON_ROWS, FEWEST_ROWS, plan_folds
from kinlearn.evaluation.policies import PolicyComparison, compare_once
from kinlearn.glm.variances import after_refresh
from kinlearn.scoring.predictor import Predictor
from kinlearn.scoring.refreshed import RefreshedModel
from kinlearn.scoring.table_model import TableModel
from kinlearn.selection.methods import can_refresh
from kinlearn.selection.refits import refreshed
from kinlearn.selection.splits import Splitter, parse_split
from kinlearn.storage.models import check_model_output
from kinlearn.tables.dataset import Dataset, read_new_rows
from kinlearn.tables.recipe import Recipe
from kinlearn.tables.table import Dialect
from kinlearn.workflows._options import check_seed
from kinlearn.workflows.diffing import Diff, before_changes, diff
from kinlearn.workflows.fitting import as_plain
from kinlearn.workflows.predicting import open_fitted
from kinlearn.workflows.reporting import check_report, finish
from kinlearn.workflows.resources import Resources, announce_reading

_MOST_LABELLED_ROWS = 500_000


@dataclass(frozen=True)
class UpdateResult:
    """The model to deploy, how it differs from the old one, and how the alternatives did."""

    model: TableModel
    kept: bool  # nothing needed to change
    diff: Diff
    comparison: PolicyComparison | None
    broken_down: bool
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn update --json` prints."""
        own = {"kept": self.kept, "broken_down": self.broken_down, "notes": self.notes}
        return own | self.diff.to_dict() | {"comparison": as_plain(self.comparison)}

    def _page(self, pages: ModuleType) -> Any:
        return pages.update_page(
            self.to_dict(), self.model, before_changes(self.model, self.diff.changes)
        )


def update(
    model: Any,
    data: Any,
    *,
    max_changes: int | None = None,
    split: str = "random",
    compare: bool = True,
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
) -> UpdateResult:
    """Refresh a lasso or ridge model with the Transfer Lasso, task by task.

    `model` is what `fit` or `update` returned, or a path; `data` has its columns and its target.
    At most `max_changes` coefficients change over all tasks, intercepts aside. The other arguments
    are as in `fit`.
    """
    if max_changes is not None:
        check_count("--max-changes", max_changes, 0)
    kind, time = parse_split(split)
    if kind == "new-tasks":
        raise ValueError(
            "An update is judged on the tasks that it changes: use --split random or time:COLUMN."
        )
    check_model_output(output, [model, data])
    check_report(report, [model, data, output])
    check_seed(seed)
    old = open_fitted(model, "updated")
    if old.groupings:
        raise ValueError(
            "A mixed model cannot be updated: run kinlearn fit on the old and new rows together."
        )
    if not can_refresh(old.estimator):
        raise ValueError(
            "Only lasso and ridge models can be updated, and this is an SVM: "
            "run kinlearn fit on the old and new rows together, with --model lasso or --model ridge "
            "if you will want to update it."
        )
    named = [old.target, *old.columns, *([time] if time else [])]
    resources, meter = Resources(out_of_core, scheduler, workers, n_jobs), Progress(progress, 2)
    if old.classes and resources.may_hold(data):  # the log loss needs more than sums over rows
        resources = replace(resources, out_of_core=False)
    with resources.running(data, meter):
        dialect = Dialect(encoding, decimal, date_order)
        source = resources.open(data, named, dialect, [old.task, old.target])
        announce_reading(source, meter)
        dataset = read_new_rows(source, old, time, seed)
        result = _update(old, dataset, max_changes, kind, compare, seed, meter)
    finish(result, output, report, meter)
    return result


def _update(
    old: TableModel,
    dataset: Dataset,
    max_changes: int | None,
    kind: str,
    compare: bool,
    seed: int,
    meter: Progress,
) -> UpdateResult:
    profile, tallies = dataset.profile, dataset.tallies
    notes, recipe = [*profile.sample.notes, *profile.batch_notes()], old.recipe.extended_by(tallies)
    warn_of(recipe.surprises_in(tallies))
    if old.classes:
        sample, whole = dataset.even_sample(_MOST_LABELLED_ROWS), None
    else:
        sample = dataset.whole_tasks(COMPARISON_ROWS)
        whole = None if profile.source.is_whole else dataset.design(recipe)
    if len(sample.y) < profile.n_rows:
        users = "The refresh" if old.classes else "Tuning and the comparison"
        notes.append(f"{users} used a sample of {len(sample.y):,} rows.")
    splitter = Splitter(sample, kind, seed, recipe)
    source = old.predictor.grown(len(dataset.tasks.keys), len(recipe.centre))

    folds = plan_folds(splitter) if compare else []
    meter.plan(1 + len(folds) + bool(folds))
    meter.begin("Refreshing")
    everything = np.arange(len(sample.y))
    chosen, error = refreshed(source, splitter, everything, max_changes, meter.tick, whole)
    kept, new = chosen is source, old
    if not kept or len(dataset.tasks.keys) > len(old.tasks):
        new = _successor(old, dataset, recipe, source, chosen, error)
    comparison, broken = None, False
    if folds:
        comparison, broken = compare_once(source, chosen, splitter, folds, max_changes, meter)
    if broken:
        warnings.warn(
            "The old model has broken down on these rows: it keeps under half of what a model can "
            "gain over each task's mean. Check the data, and consider kinlearn fit.",
            stacklevel=3,
        )
    if idle := int((dataset.tasks.rows == 0).sum()):
        notes.append(f"{idle:,} task(s) have no new rows, and stay as they are.")
    if compare and not folds:
        notes.append(
            f"No comparison: it needs at least {FEWEST_ROWS} rows, and in time two moments."
        )
    return UpdateResult(new, kept, diff(old, new), comparison, broken, notes)


def _successor(
    old: TableModel,
    dataset: Dataset,
    recipe: Recipe,
    before: Predictor,
    after: Predictor,
    error: float,
) -> TableModel:
    """Only the tasks whose planes have changed get new intervals, from the validation `error`."""
    planes, variance = after.planes.values, old.predictor.variance
    if variance is not None:
        changed = (planes != before.planes.values).any(axis=(1, 2))[:-1]
        variance = after_refresh(variance, len(old.tasks), len(old.recipe.centre), changed, error)
    return replace(
        old,
        tasks=dataset.tasks.names,
        task_keys=dataset.tasks.keys,
        task_rows=dataset.tasks.rows + np.pad(old.task_rows, (0, len(planes) - 1 - len(old.tasks))),
        recipe=recipe,
        estimator=RefreshedModel(planes, variance),
        noise=None if old.classes else error**0.5,
    )
