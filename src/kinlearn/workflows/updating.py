"""`kinlearn update`: refresh a deployed model on new data, changing few coefficients."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kinlearn._base.files import PathLike
from kinlearn._base.notices import warn_of
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.threads import blas_threads
from kinlearn._base.words import counted
from kinlearn.datasets.dataset import Dataset, read_new_rows
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.timeline import find_dates
from kinlearn.evaluation.cuts import ColumnReader, kind_to_cut, named_cut
from kinlearn.model.table_model import TableModel
from kinlearn.refresh.batches import BatchFacts, are_new, last_seen, periods_in
from kinlearn.refresh.controls import Controls
from kinlearn.refresh.refresher import Refresher, Revision, grown
from kinlearn.refresh.review import impact_of
from kinlearn.refresh.successor import successor, with_rows
from kinlearn.refresh.verdict import decision_of, experience_of, notes_on_overshoot
from kinlearn.selection.fitted import Fitted
from kinlearn.selection.split_request import NO_TIME, Split
from kinlearn.selection.splits import Splitter
from kinlearn.storage.models import check_model_output
from kinlearn.tables.inputs import is_path, source_name
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import Dialect, fold
from kinlearn.terms.remarks import surprises_in_tallies
from kinlearn.terms.reported import bases_of
from kinlearn.tracking.memory import Memory
from kinlearn.workflows._options import as_codes, as_list, as_name, check_seed
from kinlearn.workflows.diffing import Diff, diff
from kinlearn.workflows.predicting import open_fitted
from kinlearn.workflows.reporting import check_report, finish
from kinlearn.workflows.resources import Resources, announce_reading
from kinlearn.workflows.update_results import AdvanceResult, UpdateResult

if TYPE_CHECKING:  # it loads scikit-learn
    from kinlearn.refresh.policies import PolicyComparison

_MOST_ROWS, _TUNING_ROWS = 500_000, 200_000


def update(
    model: Any,
    data: Any,
    *,
    max_changes: int | None = None,
    shared_changes: bool = True,
    freeze: str | Sequence[str] = (),
    hold_intercepts: bool = False,
    max_step: Any = None,
    keep_sign: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
    split: str = "auto",
    time: str | None = None,
    compare: bool = True,
    missing: Any = (),
    keep_wild: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
    output: PathLike | None = None,
    report: PathLike | Sequence[PathLike] | None = None,
    out_of_core: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    n_jobs: int | None = None,
    progress: Listener | None = None,
) -> UpdateResult:
    """Refresh a model on new rows, changing few coefficients. Curves and trees are held fixed.

    `model` is what `fit` or `update` returned, or a path; `data` has its columns and its target.
    The new model remembers the evidence, even if no coefficient changes, so pass it to the next update.
    A drift that is common to all groups or to a parent group is one change. Without `shared_changes`,
    each task is refreshed on its own rows by the Transfer Lasso. A model with `ar1()` or `rw()`
    takes the later rows into its states and its groups' effects instead, and keeps its fixed effects.

    `freeze` and `keep_sign` name coefficients or columns, or are "all". `max_step` is the most that a
    coefficient may move: a number, a ratio such as "10%", or a dict of them by name. A `report` may be
    a page, a workbook or a list of both, and `by` names columns by which it
    gives the impact. The other arguments are as in `fit`.
    """
    controls = Controls.of(
        shared_changes, max_changes, as_list(freeze), hold_intercepts, max_step, as_list(keep_sign)
    )
    wanted = Split.parse(split, as_name(time))
    if wanted.kind == "new-tasks":
        raise ValueError(
            "An update is judged on the tasks that it changes: use --split auto, random or "
            "time:COLUMN."
        )
    check_model_output(output, [model, data])
    reports: Any = [] if report is None else [report] if is_path(report) else report
    for each in reports:
        check_report(each, [model, data, output], has_workbook=True)
    check_seed(seed)
    old = open_fitted(model, "updated")
    if old.encoding.residual:
        raise ValueError(
            f"A model with the noise {old.encoding.residual} cannot be updated, since new rows are "
            "correlated with old ones that it does not keep: run kinlearn fit on all the rows."
        )
    if not old.description.can_refresh:
        raise ValueError(
            "Only lasso and ridge models and mixed ones can be updated, and this is an SVM: "
            "run kinlearn fit on the old and new rows together, with --model lasso or --model ridge "
            "if you will want to update it."
        )
    if old.encoding.others:
        raise ValueError(
            "A model of the zeros or the dispersion cannot be updated, since a refresh moves only the "
            "mean's coefficients: run kinlearn fit on the old and new rows together."
        )
    if old.predictor.panel and controls != Controls():
        raise ValueError(
            "A model that was fitted with --horizon only takes the new rows into its states: leave "
            "out the options that control which coefficients change."
        )
    controls.check(old.encoding)
    named = [*old.response.columns, *old.columns, *filter(None, [wanted.column]), *as_list(by)]
    resources, meter = Resources(out_of_core, scheduler, workers, n_jobs), Progress(progress, 2)
    if not _is_by_sums(old, controls) and resources.may_hold(data):
        resources = replace(resources, out_of_core=False)
    inputs = [_identity("model", model), _identity("new rows", data)]
    with resources.running(data, meter):
        dialect = Dialect(encoding, decimal, date_order)
        source = resources.open(data, named, dialect, [old.task, old.response.column])
        announce_reading(source, meter)
        settled, time = _times(wanted, old, source, as_codes(missing))
        cut = {
            name: kind_to_cut(source.preview, name)
            for name in map(source.preview.find, as_list(by))
        }
        dataset = read_new_rows(source, old, time, seed, as_codes(missing), keep_wild, cut)
        if old.predictor.panel:
            result = _advance(old, dataset)
        else:
            result = _update(old, dataset, controls, settled, compare, list(cut), meter, inputs)
    finish(result, output, reports, meter)
    return result


def _identity(role: str, source: Any) -> dict[str, Any]:
    """Only a file has a SHA-256, which `sha256sum` gives too."""
    if not is_path(source):
        return {"role": role, "name": "(in memory)", "sha256": None}
    if not os.path.isfile(source):  # a pipe can be read only once
        return {"role": role, "name": source_name(source), "sha256": None}
    with open(source, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"role": role, "name": source_name(source), "sha256": digest}


def _times(
    wanted: Split, old: TableModel, source: TableSource, missing: list[str]
) -> tuple[Split, str | None]:
    """How rows are held out, and the column that has their periods, however few those are.

    The model's own time is the only one looked for, if the new rows have it.
    """
    if not wanted.time and old.time == NO_TIME:
        wanted = wanted._replace(time=NO_TIME)
    # A state only predicts what comes after it, so it is judged in time however few the periods.
    if old.predictor.states and wanted == Split("auto"):
        term = old.predictor.states[0][1].term
        column = source.preview.find(old.encoding.features[term.column][0].column)
        return Split("time", column), column
    groupings = [each.columns for each in old.given_groupings if each.columns]
    roles = Roles(
        old.response.column, keep_case=old.keep_case, weight=old.weight, offsets=old.offsets
    )
    present, earlier = (
        set(map(fold, source.preview.frame.columns)),
        old.memory.time or (old.timetable.column if old.timetable else old.time),
    )
    saved = as_codes({name: own for name, own in old.schema.codes.items() if fold(name) in present})
    roles = replace(roles, groupings=groupings, missing=[*saved, *missing], left_side=old.response)
    settled = wanted.settled(source, roles, earlier)
    if old.predictor.panel:
        return settled, old.time
    if wanted.time == NO_TIME or settled.column:
        return settled, settled.column
    if (name := wanted.column or earlier) and fold(name) in present:
        return settled, source.preview.find(name)
    return settled, find_dates(source, roles) if old.description.is_imported else None


def _is_by_sums(old: TableModel, controls: Controls) -> bool:
    """Whether the refresh needs only sums over the rows, which add up over batches."""
    return not (old.classes or old.description.is_mixed or controls.shared_changes)


def _advance(old: TableModel, dataset: Dataset) -> UpdateResult:
    from kinlearn.refresh.advancing import advance_panel  # it loads Numba

    profile, found = dataset.profile, advance_panel(old, dataset)
    warn_of(surprises_in_tallies(old.encoding, dataset.tallies))
    new = replace(
        with_rows(old, dataset, old.encoding, [each.rows for each in dataset.groupings]),
        schema=old.schema.with_codes_of(profile.schema),
        predictor=found.predictor,
        timetable=found.timetable,
    )
    notes = [*profile.sample.notes, *profile.remarks, *profile.batch_notes()]
    if found.n_revised:
        notes.append(
            counted(found.n_revised, "row", " replaced values that the model had already.")
        )
    if unused := profile.n_rows - found.n_rows:
        notes.append(
            counted(
                unused, "row", " were known already, or had no place among the model's periods."
            )
        )
    if added := len(new.tasks) - len(old.tasks):
        notes.append(f"{added:,} series are new, and borrow from the others.")
    figures: dict[str, Any] = dict(zip(found._fields[2:], found[2:], strict=True))
    figures["last"] = found.timetable.shown(found.timetable.last_period)
    return AdvanceResult(new, "changed", None, diff(old, new), None, False, notes, advance=figures)


def _update(
    old: TableModel,
    dataset: Dataset,
    controls: Controls,
    split: Split,
    compare: bool,
    by: list[str],
    meter: Progress,
    inputs: list[dict[str, Any]],
) -> UpdateResult:
    profile, tallies, time = dataset.profile, dataset.tallies, dataset.roles.time
    notes = [*profile.sample.notes, *profile.remarks, *profile.batch_notes()]
    n_levels = [len(each.keys) for each in dataset.groupings]
    source = grown(Fitted(old.encoding, old.predictor, old.description), tallies, n_levels)
    warn_of(surprises_in_tallies(encoding := source.encoding, tallies))
    memory = Memory() if old.predictor.states else old.memory  # each state knows its own last time
    facts = BatchFacts.of(dataset, encoding, since := last_seen(memory, time))
    notes += _notes_on_repeats(memory, facts, time)
    is_repeated = facts.checksum in memory.checksums or not facts.n_new
    since = None if is_repeated else since  # then all the rows are described, and none is learned

    by_sums = _is_by_sums(old, controls) and facts.n_new == facts.n_rows
    sample = dataset.whole_tasks(_TUNING_ROWS) if by_sums else dataset.even_sample(_MOST_ROWS)
    whole = dataset.design(encoding) if by_sums and not profile.source.is_whole else None
    if len(sample.y) < profile.n_rows:
        users = "Tuning, the memory and the comparison" if by_sums else "The refresh"
        notes.append(f"{users} used a sample of {len(sample.y):,} rows.")
    if not (is_new := are_new(sample.time, since, len(sample.y))).all():
        sample = sample.take(np.flatnonzero(is_new))
    if not sample.weights.any():
        raise ValueError(f"{profile.source.name} has no new row with any weight or exposure.")
    periods = periods_in(dataset, sample.time)
    sample = sample if split.column else replace(sample, time=None)
    notes += split.notes(sample.time) if compare or not controls.shared_changes else []
    if old.predictor.states:
        from kinlearn.refresh.advancing import notes_on_states  # it loads Numba

        notes += notes_on_states(source, sample, profile.source.name)
    known = old.memory, len(old.encoding.features), [each.rows for each in old.given_groupings]
    splitter = Splitter(sample, split.kind, profile.seed, encoding)
    refresher = Refresher(source, splitter, controls, *known, periods, meter.tick)
    done, compare = refresher.on(np.arange(len(sample.y)), whole), compare and not is_repeated

    meter.plan(1 + compare)
    meter.begin("Refreshing")
    with blas_threads(1):
        chosen = source if is_repeated else done.model
        new = old if is_repeated else successor(old, dataset, done, facts)
        experience = experience_of(done, chosen, dataset, since)
        decision = "repeated" if is_repeated else decision_of(done, experience)
    if (schema := new.schema.with_codes_of(profile.schema)) != new.schema:
        new = replace(new, schema=schema)
    comparison, broken = _compared(done, meter, notes) if compare else (None, False)
    changes = diff(old, new)
    if decision == "changed" and not done.is_live:
        notes += _notes_on_changes(done, changes, facts) + notes_on_overshoot(done, experience)
    rows = dataset.uniform_sample, profile.sample.row_numbers
    reader, kinds = ColumnReader(profile.sample, old.keep_case), profile.schema.kinds
    cuts = (named_cut(old, profile.sample, name, kinds.get(name) == "id") for name in by)
    levels = {cut.name: cut.levels(reader) for cut in cuts}
    impact = impact_of(source.predictor, chosen.predictor, encoding, *rows, levels)
    inputs = [inputs[0] | {"rows": old.n_rows}, inputs[1] | {"rows": facts.n_rows}]
    found = decision, experience, changes, comparison, broken, notes + changes.notes, impact, inputs
    return UpdateResult(new, *found, (old, done))


def _notes_on_repeats(memory: Memory, facts: BatchFacts, time: str | None) -> list[str]:
    if facts.checksum in memory.checksums:
        return ["The model has already learned from this very batch, so it was not counted again."]
    return [
        counted(
            facts.n_rows - facts.n_new,
            "row",
            f" are no later than the last {time!r} that the model has seen, and were not counted "
            "again. If they are new, pass --time none.",
        )
    ] * (facts.n_new < facts.n_rows)


def _notes_on_changes(done: Revision, changes: Diff, facts: BatchFacts) -> list[str]:
    notes, refresher = [], done.refresher
    if idle := int((facts.level_rows[0] == 0).sum()):
        fate = (
            "get only the shared changes"
            if refresher.controls.shared_changes
            else "stay as they are"
        )
        notes.append(counted(idle, "task", f" have no new rows, and {fate}."))
    if done.periods is not None and not done.periods.any() and not any(refresher.memory.shocks):
        notes.append(
            "These rows are of one period, and the model knows of no others, so a passing shock "
            "cannot be told from a lasting change."
        )
    if done.has_small_changes:
        cause = (
            "the groups drift" if done.learned.belief.drift.any() else "more rows sharpen the fit"
        )
        notes.append(
            f"Many coefficients are a little off, as {cause}. So some changes were made for what they "
            "gain together, and are not beyond chance one by one."
        )
    bases = bases_of(refresher.old.encoding).keys() & {each.feature for each in changes.changes}
    return notes + [
        f"{name} is a base level. An exported table shows its change in the intercept, and the "
        "opposite in the other levels, whose rows' predictions stay."
        for name in sorted(bases)
    ]


def _compared(
    done: Revision, meter: Progress, notes: list[str]
) -> tuple["PolicyComparison | None", bool]:
    """The comparison, and whether the model has broken down. It may add to the `notes`."""
    from kinlearn.evaluation.comparison import FEWEST_ROWS, plan_folds  # these load scikit-learn
    from kinlearn.refresh.policies import compare_once

    if not (folds := plan_folds(done.refresher.splitter)):
        needs = f"at least {FEWEST_ROWS} rows, and in time two moments"
        notes.append(f"No comparison: it needs {needs}.")
        return None, False
    comparison, broken = compare_once(done, folds, meter)
    if broken:
        warnings.warn(
            "The model has broken down beyond what this refresh repairs: on held-out rows, a fresh "
            "start does far better. Check the data, and consider kinlearn fit.",
            stacklevel=4,
        )
    return comparison, broken
