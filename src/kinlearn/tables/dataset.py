"""A table with its roles assigned: the target, the task, the time, and the features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.notices import warn_of
from kinlearn._base.validation import check_choice
from kinlearn.glm.design import Design
from kinlearn.tables.checks import warn_of_copies
from kinlearn.tables.column_type import Kind, Kinds
from kinlearn.tables.matching import positions
from kinlearn.tables.profile import TableProfile
from kinlearn.tables.recipe import Recipe
from kinlearn.tables.sample import Sample, whole_tasks
from kinlearn.tables.schema import ADVICE, Schema, infer_kind, infer_kinds
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import Table, fold
from kinlearn.tables.tallies import MAX_DISTINCT, LevelTally, Tally
from kinlearn.tables.targets import MAX_CLASSES, find_classes, target_values
from kinlearn.tables.text import Levels, read_levels
from kinlearn.tables.variables import Variable, variables_of

_TIME_ADVICE = ", so it cannot order the rows in time"


class Roles(NamedTuple):
    """The columns that the user named, and how to read them."""

    target: str
    task: str | None = None
    time: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    target_type: str | None = None
    keep_case: bool = False

    @property
    def named(self) -> list[str]:
        names = (self.target, self.task, self.time, *self.drop, *self.categorical)
        return [name for name in names if name]

    def target_kind(self, preview: Table) -> Kind:
        if self.target_type is not None:
            check_choice("--target-type", self.target_type, ["number", "label"])
        kind = self.target_type or infer_kind(preview, self.target, compact_dates=False)
        if kind == "number" and not self.target_type and _are_long_ids(preview.column(self.target)):
            return "category"
        return "number" if kind == "number" else "category"


def _are_long_ids(column: pl.Series) -> bool:
    """A few whole numbers that have too many digits for a float are labels."""
    if not (column.dtype.is_integer() or column.dtype == pl.String):
        return False
    is_long = column.drop_nulls().head(MAX_CLASSES).cast(pl.String).str.contains(r"^\d{16,}$")
    return bool(is_long.any() and is_long.all()) and column.n_unique() <= MAX_CLASSES


class _Sampler(NamedTuple):
    """All that a worker needs to turn a typed batch into a `Sample`."""

    roles: Roles
    features: frozenset[str]
    classes: list[str] | None
    tasks: Levels  # of the whole table, with no codes

    def sample(self, table: Table, variables: list[Variable]) -> Sample:
        target, task, time, *_, keep_case = self.roles
        found = next((each.values for each in variables if each.column == task), None)
        tasks = self.tasks._replace(codes=self.task_codes(table, found))
        y = target_values(table, target, self.classes, keep_case)
        features = [each for each in variables if each.column in self.features]
        return Sample(target, task, y, self.classes, tasks, _times(table, time), features)

    def design(self, recipe: Recipe, table: Table, variables: list[Variable]) -> Design:
        return self.sample(table, variables).design(recipe)

    def task_codes(self, table: Table, found: Any = None) -> np.ndarray:
        found = found or read_tasks(table, self.roles.task, self.roles.keep_case)
        return positions(self.tasks.keys, found.keys)[found.codes]

    def by_task(self, values: np.ndarray, table: Table) -> np.ndarray:
        return values[self.task_codes(table)]

    def check(self, table: Table) -> None:
        _times(table, self.roles.time)
        target_values(table, self.roles.target, self.classes, self.roles.keep_case)


@dataclass(frozen=True)
class Dataset:
    """What is known of all the rows, and the ways to get at them. `tasks` has no codes."""

    profile: TableProfile
    roles: Roles
    features: list[str]
    classes: list[str] | None
    tasks: Levels
    task_rows: np.ndarray

    @property
    def tallies(self) -> list[Tally]:
        return self.profile.tallies_for(self.features)

    @property
    def _sampler(self) -> _Sampler:
        return _Sampler(self.roles, frozenset(self.features), self.classes, self.tasks)

    def design(self, recipe: Recipe) -> Any:
        """Of all the rows: a `Design`, or if they come in batches, a partitioned one."""
        like = Design.of(np.empty((0, recipe.width)), np.empty(0, int))
        return self.profile.map_rows(partial(self._sampler.design, recipe), like)

    def uniform_sample(self) -> Sample:
        """The profile's own, which costs no further pass. Any sample of a whole table is all of it."""
        return self._sample(self.profile.sample, self.profile.variables)

    def whole_tasks(self, wanted: int) -> Sample:
        """About `wanted` rows, of tasks kept whole as far as that allows."""
        limit, rates = self.profile.sample_size(wanted), np.zeros(len(self.task_rows))
        chosen = whole_tasks(self.task_rows, limit, np.random.default_rng(self.profile.seed))
        rates[chosen] = limit / self.task_rows[chosen].sum()
        return self._draw(rates)

    def even_sample(self, wanted: int) -> Sample:
        """About `wanted` rows: all those of the small tasks, and equal numbers of the others'."""
        sizes = np.sort(self.task_rows)
        totals = np.cumsum(sizes) + sizes * np.arange(len(sizes))[::-1]
        quota = np.interp(self.profile.sample_size(wanted), [0, *totals], [0, *sizes])
        return self._draw(quota / np.maximum(self.task_rows, 1))

    def _draw(self, rates: np.ndarray) -> Sample:
        if (profile := self.profile).sample.n_rows == profile.n_rows:
            return self.uniform_sample()
        table = profile.draw(partial(self._sampler.by_task, rates))
        return self._sample(table, variables_of(table, profile.schema.kinds, profile.keep_case))

    def _sample(self, table: Table, variables: list[Variable]) -> Sample:
        if not table.n_rows:
            raise ValueError(f"{table.name} has too few complete rows to draw a sample from.")
        return self._sampler.sample(table, variables)

    def check_all_rows(self) -> None:
        """Raise for a missing time or a new label, even if no sample holds its row."""
        self.profile.tables.map(self._sampler.check).collect()


def read_dataset(source: TableSource, roles: Roles, seed: int) -> Dataset:
    """Training rows. The preview gives the columns' kinds, and the profile checks them."""
    preview = source.preview
    target = preview.find(roles.target)
    task, time = (preview.find(name) if name else None for name in (roles.task, roles.time))
    dropped = {preview.find(name) for name in roles.drop}
    if target == task or target in dropped or task in dropped:
        raise ValueError("The target, the task and the dropped columns must all be different.")
    roles = roles._replace(target=target, task=task, time=time)
    features = preview.others([target, *dropped, *filter(None, [task])])
    advice = dict.fromkeys(features, ADVICE)
    advice[target] = "" if roles.target_type else "; correct it, or pass --target-type label"
    target_kind, schema = roles.target_kind(preview), Schema.of(preview)
    complete = _with_roles(schema, preview, roles, target_kind, {}, advice).complete_rows(preview)
    kinds = infer_kinds(complete, features, roles.categorical)
    guessed = {*features, *[target] * (not roles.target_type)}
    guessed -= {preview.find(name) for name in roles.categorical}
    schema = _with_roles(schema, complete, roles, target_kind, kinds, advice)
    profile = TableProfile.take(source, schema, roles.keep_case, seed, guessed)

    tasks, task_rows = _count_tasks(profile, task)
    classes = find_classes(source.name, profile.tallies_for([target])[0], roles.target_type)
    dataset = Dataset(profile, roles, features, classes, tasks, task_rows)
    if time and not source.is_whole:
        dataset.check_all_rows()
    profile.warn_of_suspects(features)
    profile.warn_of_outliers([target])
    sample = dataset.uniform_sample()
    warn_of_copies(sample.variables, sample.y)
    return dataset


def read_new_rows(source: TableSource, model: Any, time: str | None, seed: int) -> Dataset:
    """Rows with their target, read as a `TableModel` read its own. Any new tasks follow its tasks."""
    roles = Roles(model.target, model.task, time, keep_case=model.keep_case)
    kinds = model.recipe.kinds()
    target_kind: Kind = "category" if model.classes else "number"
    schema = _with_roles(model.schema, source.preview, roles, target_kind, kinds, {})
    profile = TableProfile.take(source, schema, model.keep_case, seed)
    found, counts = _count_tasks(profile, model.task)
    places = positions(model.task_keys, found.keys)
    new = np.flatnonzero(places < 0)
    places[new] = len(model.tasks) + np.arange(len(new))
    keys, names = [found.keys[k] for k in new], [found.names[k] for k in new]
    tasks = found._replace(keys=model.task_keys + keys, names=model.tasks + names)
    task_rows = np.bincount(places, counts, len(tasks.keys)).astype(int)
    dataset = Dataset(profile, roles, list(kinds), model.classes, tasks, task_rows)
    profile.warn_of_outliers([*kinds, model.target])
    if (time or model.classes) and not source.is_whole:
        dataset.check_all_rows()
    return dataset


def _with_roles(
    schema: Schema,
    preview: Table,
    roles: Roles,
    target_kind: Kind,
    features: Kinds,
    advice: dict[str, str],
) -> Schema:
    task: Kinds = {roles.task: "id"} if roles.task else {}
    kinds = task | {roles.target: target_kind} | features
    if roles.time and fold(roles.time) not in map(fold, kinds):
        kinds[roles.time] = _time_kind(preview, roles.time)
        advice = advice | {roles.time: _TIME_ADVICE}
    return schema.reading(kinds, [*task, roles.target], advice)


def _count_tasks(profile: TableProfile, task: str | None) -> tuple[Levels, np.ndarray]:
    """The tasks and their numbers of rows. A table with no complete row is refused."""
    name = profile.source.name
    if not profile.n_rows:
        raise ValueError(f"{name}: column {profile.notices[-1].topic[1]!r} has no values.")
    warn_of(profile.notices)
    if task is None:
        return Levels(np.empty(0, int), ["all"], ["all"], []), np.array([profile.n_rows])
    (tally,) = profile.tallies_for([task])
    assert isinstance(tally, LevelTally)
    if tally.overflowed:
        raise ValueError(f"{name}: {task!r} names over {MAX_DISTINCT:,} tasks, which is the limit.")
    return Levels(np.empty(0, int), tally.keys, tally.names, []), tally.counts.copy()


def read_tasks(table: Table, task: str | None, keep_case: bool) -> Levels:
    if task is None:
        return Levels(np.zeros(table.n_rows, np.intp), ["all"], ["all"], [])
    return read_levels(table.column(task), keep_case, is_id=True)


def _time_kind(table: Table, name: str) -> Kind:
    return "date" if infer_kind(table, name) == "date" else "number"


def _times(table: Table, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    if (column := table.column(name)).dtype == pl.String:  # it is also the task, or a category
        schema = Schema().reading({name: _time_kind(table, name)}, (), {name: _TIME_ADVICE})
        column = schema.read(table)[1].column(name)
    time = (column.dt.epoch("us") / 1e6 if column.dtype == pl.Datetime else column).to_numpy()
    if np.isnan(time).any():
        raise table.fault(name, np.isnan(time), "but a time split needs a time in every row")
    return time
