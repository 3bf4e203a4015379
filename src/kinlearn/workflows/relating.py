"""`kinlearn relate`: which columns depend on which, in pairs or as two views."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.files import PathLike
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_count
from kinlearn._base.words import counted
from kinlearn.components import RandomizedKernelCCA
from kinlearn.components.dependent_rows import RowOrder
from kinlearn.model.components import RelationModel
from kinlearn.report.components import LEVEL, describe_relation
from kinlearn.storage.models import check_model_output
from kinlearn.tables.letter_case import refuse_merged_levels
from kinlearn.tables.profile import TableProfile
from kinlearn.tables.ranges import ranges_of
from kinlearn.tables.table import Dialect, Table, fold, listing
from kinlearn.terms.automatic import automatic_encoding
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.remarks import describe, fills_gaps
from kinlearn.workflows._options import (
    as_list,
    check_components,
    check_device,
    check_seed,
    on_device,
)
from kinlearn.workflows.pairing import rank_pairs
from kinlearn.workflows.reporting import check_report, finish
from kinlearn.workflows.resources import Resources, announce_reading
from kinlearn.workflows.results import ModelResult
from kinlearn.workflows.row_roles import DistinctRows, RowRoles, as_numbers
from kinlearn.workflows.view_split import split_views

_FEWEST_ROWS, _MOST_VARIATES = 30, 5000
_HELD_OUT = {
    "tasks": "whole tasks are held out, and each counts as one observation",
    "later": "the last rows are held out, and tested by their changes",
}
_FEW_TASKS = "each task is tested within itself, as the tasks are too few to hold out whole"


@dataclass(frozen=True, repr=False)
class RelateResult(ModelResult):
    """`pairs` of columns, strongest first; or, for two views, their `components` and a `model`."""

    n_rows: int
    notes: list[str]
    pairs: list[dict[str, Any]] | None = None
    components: list[dict[str, Any]] | None = None
    n_held_out: int | None = None
    model: RelationModel | None = None
    variates: pl.DataFrame | None = None  # of some held-out rows
    split: str | None = None  # what was held out: "rows", "tasks" or "later"

    _describe = describe_relation

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn relate --json` prints."""
        return {
            name: value for name, value in vars(self).items() if name not in ("model", "variates")
        }

    def _page(self, pages: ModuleType) -> Any:
        return pages.relate_page(self.to_dict(), self.variates)


def relate(
    data: Any,
    x: str | Sequence[str] = (),
    y: str | Sequence[str] = (),
    *,
    task: str | Sequence[str] = (),
    time: str | None = None,
    components: int = 3,
    n_features: int = 1000,
    refine: int = 0,
    drop: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    keep_case: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
    save_model: PathLike | None = None,
    report: PathLike | None = None,
    out_of_core: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
    progress: Listener | None = None,
) -> RelateResult:
    """Rank all pairs of a table's columns by `rdc`, or fit CCA between the columns `x` and `y`.

    `data` is a path or a data frame, and the other arguments are the options of `kinlearn relate`.
    In `x` and `y`, a * stands for any text. The CCA is fitted on some rows and judged on the rest,
    and that same fit is the model, so its components are the ones reported.

    Copies of a row count once. Where rows of one `task`, or rows that are near in `time` or in the
    file, are alike, the tests allow for it.
    """
    x, y, drop, categorical = map(as_list, (x, y, drop, categorical))
    if bool(x) != bool(y):
        raise ValueError("--x and --y go together: give both, or neither to rank pairs of columns.")
    check_components(components, n_features)
    check_count("--refine", refine, 0)
    check_seed(seed)
    if save_model is not None and not x:
        raise ValueError("--save-model needs --x and --y: a ranking of pairs is not a model.")
    check_model_output(save_model, [data])
    check_report(report, [data, save_model])
    resources, meter = Resources(out_of_core, scheduler, workers, n_jobs), Progress(progress, 3)
    if device is not None and not x:
        raise ValueError(
            "--device needs --x and --y: pairs are ranked on a sample, by the processor."
        )
    check_device(device, resources)
    named = [name for name in (*x, *y) if "*" not in name] + drop + categorical
    with resources.running(data, meter):
        source = resources.open(data, named, Dialect(encoding, decimal, date_order), drop, not x)
        names = source.preview.others(drop)
        if x:
            x, y = (_matching(source.preview, names, *view) for view in (("--x", x), ("--y", y)))
            if both := [name for name in x if name in y]:
                raise ValueError(
                    f"--x and --y both have {listing(both)}, which would match itself."
                )
        roles = RowRoles.find(source, as_list(task), time, drop, keep_case)
        used = list(
            dict.fromkeys([*(x + y or names), *roles.columns, *roles.classes, *roles.series])
        )
        labels = [name for name in roles.task if name not in x + y]
        labels += [name for name in (*roles.classes, *roles.series) if name not in (x + y or names)]
        announce_reading(source, meter)
        profile = TableProfile.of_columns(source, used, categorical + labels, keep_case, seed)
        roles = roles.checked(profile.sample, profile.variables)
        meter.plan(2)
        if x:
            estimator = RandomizedKernelCCA(
                components,
                n_features=n_features,
                landmarks="centres",
                refine=refine,
                random_state=seed,
            )
            result = _relate_views(profile, roles, [x, y], estimator, keep_case, device, meter)
        else:
            pairs, more = rank_pairs(profile, names, roles, seed, meter)
            result = RelateResult(profile.n_rows, [*profile.notes, *more], pairs)
    finish(result, save_model, report, meter)
    return result


def _matching(table: Table, names: list[str], option: str, patterns: list[str]) -> list[str]:
    found = []
    for pattern in patterns:
        if "*" in pattern and pattern not in names:
            only_stars = fold(pattern).replace("[", "[[]").replace("?", "[?]")
            matches = [name for name in names if fnmatchcase(fold(name), only_stars)]
            if not matches:
                raise ValueError(f"{table.name} has no column like {pattern!r}, given in {option}.")
        elif (matches := [table.find(pattern)])[0] not in names:
            raise ValueError(f"{pattern!r} is in both {option} and --drop.")
        found += matches
    return list(dict.fromkeys(found))


def _relate_views(
    profile: TableProfile,
    roles: RowRoles,
    views: list[list[str]],
    estimator: RandomizedKernelCCA,
    keep_case: bool,
    device: str | None,
    meter: Progress,
) -> RelateResult:
    name, n_rows, seed = profile.sample.name, profile.n_rows, estimator.random_state
    if n_rows < _FEWEST_ROWS:
        raise ValueError(
            f"{name} has {counted(n_rows, 'row')}; relating two views needs {_FEWEST_ROWS}."
        )
    meter.begin("Fitting the two views")
    sample = DistinctRows.of(
        profile.sample, profile.variables, roles, np.arange(profile.sample.n_rows)
    )
    # Columns that repeat together, as after a join, let the views memorise each other if each has one.
    joins = [j for j in sample.joins if all(set(view) & set(j.columns) for view in views)]
    joins = [] if roles.task else joins[-1:]
    copies = joins[0].copies if joins else sample.copies
    split = split_views(profile, roles, sample, views, copies)
    train, held = profile.hold_out(split.held)
    encodings, notes = (
        [automatic_encoding(train.tallies_for(names)) for names in views],
        profile.notes,
    )
    for option, encoding, names in zip(("--x", "--y"), encodings, views, strict=True):
        if not encoding.inputs:
            refuse_merged_levels(name, train.tallies_for(names))
            raise ValueError(
                f"{name}: {option} has no column of numbers, dates or categories that varies."
            )
        notes += [f"{option}: {note}" for note in describe(encoding, names)]
    notes += sample.notes + [join.note for join in joins]
    if split.kind in _HELD_OUT:
        has_few_tasks = split.kind == "later" and roles.task and not roles.time
        how = _FEW_TASKS if has_few_tasks else _HELD_OUT[split.kind]
        notes += [f"Rows that {roles.describe()} are alike, so {how}.", *sample.shared_time_notes]
    notes += profile.batch_notes(any(map(fills_gaps, encodings)))
    X, Y = (on_device(train.features(e.encode, e.width), device) for e in encodings)
    estimator.fit(X, Y, split.validation)
    linear = RandomizedKernelCCA(estimator.n_components, features="linear", random_state=seed)
    with warnings.catch_warnings():  # the first fit has said it
        warnings.filterwarnings("ignore", "The two views have")
        linear.fit(X, Y, split.validation)
    meter.begin("Testing on held-out rows")
    if copies:
        firsts = copies.firsts(as_numbers(profile.read(held)))
        held = held.keep(np.isin(np.arange(held.n_rows), firsts))
    n_held_out = held.n_rows
    X, Y = (each.encode(each.read(held, keep_case), held.n_rows) for each in encodings)
    if split.kind == "rows":
        tests = {"p_value": estimator.permutation_test(X, Y, random_state=seed)}
    else:
        is_timed, order = roles.order(held, np.arange(n_held_out))
        tests, rival = (
            _tests(each.transform(X[is_timed], Y[is_timed]), order, split.kind)
            for each in (estimator, linear)
        )
        if _strength(rival) > _strength(tests):
            estimator, tests = linear, rival
            notes.append("The components are linear, as those hold up better than a kernel's.")
    figures = tests | {
        "correlation": estimator.correlations(X, Y),
        "training_correlation": estimator.correlations_,
        "linear_correlation": linear.correlations(X, Y),
    }
    components = []
    for k in range(estimator.n_components):
        shares = estimator.input_importances(X, Y, component=k)
        drivers = zip(("x_columns", "y_columns"), map(_by_column, encodings, shares), strict=True)
        components.append({name: float(v[k]) for name, v in figures.items()} | dict(drivers))
    ranges = ranges_of(train.tallies, encodings[0].kinds | encodings[1].kinds)
    model = RelationModel(
        encodings[0], encodings[1], keep_case, estimator, notes, profile.schema, ranges
    )
    variates = model.describe_rows(X, Y).gather_every(-(-n_held_out // _MOST_VARIATES))
    return RelateResult(n_rows, notes, None, components, n_held_out, model, variates, split.kind)


def _tests(variates: Any, order: RowOrder, kind: str) -> dict[str, np.ndarray]:
    """Each component's held-out correlation and p-value, for dependent rows.

    A kernel may not extrapolate to later rows or new tasks, so linear CCA is tested too. Either may
    become the model, so each p-value is doubled (Bonferroni).
    """
    pairs = zip(*(each.T for each in variates), strict=True)
    correlations, p_values = np.array([order.agreement(x, y, kind == "tasks") for x, y in pairs]).T
    return {"tested_correlation": correlations, "p_value": np.minimum(2 * p_values, 1)}


def _strength(tests: dict[str, np.ndarray]) -> float:
    """The sum of the significant components' correlations."""
    return tests["tested_correlation"] @ (tests["p_value"] * len(tests["p_value"]) <= LEVEL)


def _by_column(encoding: Encoding, shares: np.ndarray) -> dict[str, float]:
    """Features' shares added up by column, the largest first."""
    totals = dict.fromkeys(encoding.kinds, 0.0)
    for (column,), share in zip(encoding.sources, shares.tolist(), strict=True):
        totals[column] += share
    return dict(sorted(totals.items(), key=lambda item: -item[1]))
