"""A table with its roles assigned: the target, the groupings, the time, and the features."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn._base.notices import warn_of
from kinlearn._base.words import counted
from kinlearn.datasets import cleaning
from kinlearn.datasets.measures import (
    read_offset,
    read_times,
    read_weights,
    target_fault,
    transformed,
)
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.sample import Sample, TableDesign, whole_tasks
from kinlearn.datasets.targets import find_classes, ordered_classes, target_values
from kinlearn.families.family import Family
from kinlearn.families.table import usual_family
from kinlearn.tables import checks
from kinlearn.tables.clocks import check_unit
from kinlearn.tables.column_type import Kind, Kinds
from kinlearn.tables.gap_codes import ids_by_column
from kinlearn.tables.groupings import TableGrouping, read_groups
from kinlearn.tables.matching import positions
from kinlearn.tables.profile import Screen, TableProfile
from kinlearn.tables.schema import Schema
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import Table, fold, listing, quoted
from kinlearn.tables.tallies import MAX_DISTINCT, LevelTally, Tally
from kinlearn.tables.text import MISSING, Levels, holds_sentences
from kinlearn.tables.variables import CYCLES, Variable
from kinlearn.terms.automatic import automatic_encoding
from kinlearn.terms.bands import check_bands
from kinlearn.terms.directions import directions_of, refuse_several_labels
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.formula import parse_formula
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.from_formula import formula_encoding
from kinlearn.terms.inputs import Direction, Key
from kinlearn.terms.level_order import LevelOrders, declared_levels, evident_order


class Sampler(NamedTuple):
    """All that a worker needs to turn a typed batch into a `Sample`."""

    roles: Roles
    features: frozenset[str]
    classes: list[str] | None
    groupings: list[TableGrouping]
    family: Family

    def sample(self, table: Table, variables: list[Variable]) -> Sample:
        found: list[Any] = [each.values for each in variables if each.part == "group"]
        automatic = [each for each in self.groupings if each.is_automatic]
        given = self.groupings[: len(self.groupings) - len(automatic)]
        groups = {
            each.name or None: Levels(each.codes(levels), each.keys, each.names, [])
            for each, levels in zip(given, found or [self._tasks(table)], strict=True)
        }
        used = self.features.union(each.name for each in automatic)
        features = [v for v in variables if v.column in used and v.part != "group"]
        y, weights, offset, time = self.measures(table)
        outcome = str(self.roles.response), y, self.classes, self.family
        rows = Sample(*outcome, groups, weights, offset, time, features, self.roles.keep)
        return reduce(Sample.with_grouping, automatic, rows)

    def measures(self, table: Table) -> tuple[np.ndarray, np.ndarray, Any, Any]:
        """The target, the weights, the offset and the times."""
        roles, family = self.roles, self.family
        if self.classes is not None:
            y = target_values(table, roles.target, self.classes, roles.keep_case)
        elif not (allowed := family.allows(y := transformed(table, roles.response))).all():
            problem = f"but --family {family.public_name} needs {family.support}"
            raise target_fault(table, roles.response, ~allowed, problem)
        weights = read_weights(table, roles.weight, roles.response)
        offset = read_offset(table, roles.offsets)
        if offset is not None and (is_unexposed := np.isinf(offset)).any():
            if (y[is_unexposed] != 0).any():
                raise target_fault(
                    table, roles.response, is_unexposed & (y != 0), "but its exposure is 0"
                )
            # A row with no exposure carries no information.
            weights[is_unexposed] = offset[is_unexposed] = 0.0
        return y, weights, offset, read_times(table, roles.time)

    def check(self, table: Table) -> None:
        self.measures(table)

    def design(self, encoding: Encoding, table: Table, variables: list[Variable]) -> TableDesign:
        return self.sample(table, variables).design(encoding, compact=True)

    def mapped(self, function: Callable[[Sample], Any], read: Any, table: Table) -> Any:
        return function(self.sample(table, read(table))) if table.n_rows else None

    def by_task(self, values: np.ndarray, table: Table) -> np.ndarray:
        return values[self.groupings[0].codes(self._tasks(table))]

    def _tasks(self, table: Table) -> Levels:
        return read_groups(table, self.groupings[0].columns, self.roles.keep_case)


@dataclass(frozen=True)
class Dataset:
    """What is known of all the rows, and the ways to get at them.

    There is always a first grouping, which is the `tasks`. It may have no columns.
    """

    profile: TableProfile
    roles: Roles
    features: list[str]
    classes: list[str] | None
    groupings: list[TableGrouping]
    family: Family

    @property
    def tasks(self) -> TableGrouping:
        return self.groupings[0]

    @property
    def response(self) -> FormulaVariable:
        return self.roles.response

    @property
    def tallies(self) -> list[Tally]:
        return self.profile.tallies_for(self.features)

    @cached_property
    def sentences(self) -> list[str]:
        return _sentences(self.profile, self.roles)

    def advice_on_sentences(self) -> list[str]:
        if not (names := self.sentences):
            return []
        fate = "not read as words" if set(names) & set(self.features) else "left out"
        labels = f" --labels {quoted(self.roles.target, in_list=True)}" if self.classes else ""
        return [
            f"The sentences in {listing(names)} are {fate}. To learn labels from words, "
            f"use kinlearn stream{labels}."
        ]

    @property
    def _sampler(self) -> Sampler:
        return Sampler(
            self.roles, frozenset(self.features), self.classes, self.groupings, self.family
        )

    def in_order(self) -> "Dataset | None":
        """With its labels from least to most, or None if their order is not known."""
        if self.roles.order or not (classes := self.classes):
            return self
        order = evident_order(
            classes, declared_levels(self.profile.source.preview.column(self.roles.target))
        )
        return None if order is None else replace(self, classes=[classes[k] for k in order])

    def with_grouping(self, grouping: TableGrouping) -> "Dataset":
        """With an automatic grouping in place of its category."""
        features = [name for name in self.features if name != grouping.name]
        return replace(self, features=features, groupings=[*self.groupings, grouping])

    def encoding(self, left_out: Collection[Key] = ()) -> Encoding:
        """The formula's, or else the automatic one without the variables that are `left_out`."""
        encoding = self.formula_encoding or automatic_encoding(self.tallies, left_out, self._orders)
        based = [c for c in encoding.categories if c.base is not None and c.part not in CYCLES]
        for name in self.roles.bases:
            if fold(name) in (fold(each.column) for each in based):
                continue
            advice = "It must be a category among the features, and a formula needs an intercept."
            if fold(name) == fold(self.roles.target):
                advice = (
                    "It is the target: list its labels in --order, with the base first, or name "
                    "the event of two labels with --positive."
                )
            raise ValueError(f"--base: {name!r} has no base level in this model. {advice}")
        return encoding

    def directions(self) -> dict[str, Direction]:
        if signs := self.roles.signs:
            refuse_several_labels(self.classes)
        return directions_of(self.encoding(), signs, self._orders) if signs else {}

    @cached_property
    def _orders(self) -> LevelOrders:
        cells, roles = self.profile.source.preview, self.roles
        return LevelOrders.of(cells, self.features, roles.bases, roles.keep_case)

    @cached_property
    def formula_encoding(self) -> Encoding | None:
        formula = self.roles.formula
        return formula_encoding(formula, self.profile, self._orders) if formula else None

    def design(self, encoding: Encoding) -> Any:
        """The design of all the rows, for a solver. It is partitioned if they come in batches."""
        if self.profile.source.is_whole:
            # A Gaussian formula reads its rows only three times, so its curves need not be held.
            is_plain = self.family.is_quadratic and not (encoding.others or encoding.residual)
            if is_plain and encoding.formula and encoding.has_large_curves(self.profile.n_rows):
                return self.uniform_sample.in_batches(encoding)
            return self.uniform_sample.design(encoding, compact=True)
        none = self.profile.sample.read(0, 0)
        like = self._sampler.design(encoding, none, self.profile.read(none))
        return self.profile.map_rows(partial(self._sampler.design, encoding), like)

    def samples(self) -> Batches[Sample]:
        """All the rows, a batch at a time."""
        if self.profile.source.is_whole:
            return Batches.of([self.uniform_sample])
        none = self.profile.sample.read(0, 0)
        like = self._sampler.sample(none, self.profile.read(none))
        return self.profile.map_rows(self._sampler.sample, like).batches

    @cached_property
    def uniform_sample(self) -> Sample:
        """The profile's sample, which costs no further pass. For a table read whole, it is every row."""
        return self._sample(self.profile.sample, self.profile.variables)

    def map_samples(self, function: Callable[[Sample], Any]) -> Batches[Any]:
        """`function` of each batch's rows, or None for a batch that has none."""
        if self.profile.source.is_whole:
            return Batches.of([function(self.uniform_sample)])
        return self.profile.tables.map(partial(self._sampler.mapped, function, self.profile.read))

    def sample_of(self, n_rows: int) -> Sample:
        """A uniform sample of about `n_rows` rows."""
        return self._draw(np.full(len(self.tasks.keys), n_rows / self.profile.n_rows))

    def whole_tasks(self, wanted: int) -> Sample:
        """About `wanted` rows, of tasks kept whole as far as that allows."""
        limit, sizes = self.profile.sample_size(wanted), self.tasks.rows
        chosen = whole_tasks(sizes, limit, np.random.default_rng(self.profile.seed))
        rates = np.zeros(len(sizes))
        rates[chosen] = limit / sizes[chosen].sum()
        return self._draw(rates)

    def even_sample(self, wanted: int) -> Sample:
        """About `wanted` rows: all those of the small tasks, and equal numbers of the others'."""
        sizes = np.sort(self.tasks.rows)
        totals = np.cumsum(sizes) + sizes * np.arange(len(sizes))[::-1]
        quota = np.interp(self.profile.sample_size(wanted), [0, *totals], [0, *sizes])
        return self._draw(quota / np.maximum(self.tasks.rows, 1))

    def _draw(self, rates: np.ndarray) -> Sample:
        if (profile := self.profile).sample.n_rows == profile.n_rows:
            return self.uniform_sample
        table = profile.draw(partial(self._sampler.by_task, rates))
        return self._sample(table, profile.read(table))

    def _sample(self, table: Table, variables: list[Variable]) -> Sample:
        if not table.n_rows:
            raise ValueError(f"{table.name} has too few complete rows to draw a sample from.")
        return self._sampler.sample(table, variables)

    def check_all_rows(self) -> None:
        """Raise for a new label, even if no sample holds its row."""
        self.profile.tables.map(self._sampler.check).collect()


def _sentences(profile: TableProfile, roles: Roles) -> list[str]:
    """The columns to learn from that hold sentences, which only `stream` reads as words."""
    kinds, preview = profile.schema.kinds, profile.source.preview
    categories = (n for n, kind in kinds.items() if kind == "category" and n != roles.target)
    return [name for name in categories if holds_sentences(preview.column(name))]


def read_dataset(source: TableSource, roles: Roles, seed: int) -> Dataset:
    """Training rows. The preview gives the columns' kinds, and the profile checks them."""
    profile, roles, kinds = _profile(source, roles, seed)
    if ids := cleaning.ids_among(profile, roles, kinds):
        profile = profile.noting([cleaning.ids_note(ids)])
    # Free text may be private, and as a category its commonest values would be saved.
    free_text = (
        () if roles.formula else set(_sentences(profile, roles)) - {*roles.keep, *roles.categorical}
    )
    features = [name for name in kinds if name not in ids and name not in free_text]
    profile = cleaning.without_wild_values(profile, roles, features, None)
    groupings = _count_levels(profile, roles)
    classes = find_classes(source.name, profile.tallies_for([roles.target])[0], roles.target_type)
    cells = source.preview.column(roles.target)
    classes = ordered_classes(classes, cells, roles.positive, roles.keep_case, roles.order)
    profile = profile.noting(_gap_notes(groupings))
    family = usual_family(len(classes or ()))
    dataset = Dataset(profile, roles, features, classes, groupings, family)
    checks.warn_of_near_twins(profile.tallies)
    for name in (name for name in features if profile.schema.columns[name].kind == "number"):
        checks.warn_of_date_numbers(name, profile.preview.column(name).to_numpy())
    sample = dataset.uniform_sample
    checks.warn_of_copies(sample.variables, sample.y, bool(roles.formula))
    return dataset


def read_briefly(source: TableSource, roles: Roles, classes: list[str] | None) -> Dataset:
    """The same rows as `read_dataset` gives under a formula, for a caller that knows the classes.

    It gives no advice on the columns but to name wild values, and so takes little time.
    """
    assert roles.formula is not None
    screen = partial(cleaning.wild_in_formula, roles.formula, roles.response)
    profile, roles, kinds = _profile(source, roles, 0, screen)
    family = usual_family(len(classes or ()))
    return Dataset(profile, roles, list(kinds), classes, _count_levels(profile, roles), family)


def _profile(
    source: TableSource, roles: Roles, seed: int, screen: Screen | None = None
) -> tuple[TableProfile, Roles, Kinds]:
    """The profile, the roles as they were found in the table, and the features' kinds."""
    preview = roles.with_gaps(source.preview)
    roles, blank = roles.found_in(preview), Schema.of(preview)
    target_kind = roles.target_kind(preview)
    complete = (first := roles.schema(blank, preview, target_kind, {})).complete_rows(preview)
    kinds = roles.feature_kinds(complete)
    guessed = {*kinds, *[roles.target] * (not roles.target_type)}
    guessed -= set(map(preview.find, roles.categorical))
    schema = roles.schema(blank, complete, target_kind, kinds)
    groupings = roles.groupings
    bands = {fold(name): edges for name, edges in roles.bands.items()}
    required = schema.required
    if source.is_whole and complete is preview and not schema.codes:
        # These columns have just been searched for gaps, which is slow for text.
        checked = (name for name in first.required if first.columns[name] == schema.columns[name])
        schema = replace(schema, required=[*filterfalse(set(checked).__contains__, required)])
    profile = TableProfile.take(
        source, schema, roles.keep_case, seed, guessed, groupings, screen, bands
    )
    profile = replace(profile, schema=replace(profile.schema, required=required))
    check_bands(roles.bands, profile.tallies_for(kinds))
    if profile.schema.columns[roles.target].in_seconds:
        check_unit(complete, roles.target)
    return cleaning.without_missing_ids(profile, roles), roles, kinds


def read_new_rows(
    source: TableSource,
    model: Any,
    time: str | None,
    seed: int,
    missing: Sequence[str] = (),
    keep_wild: bool = False,
    others: Kinds | None = None,
) -> Dataset:
    """Read rows with their target as a `TableModel` read its training rows. New levels come last."""
    formula, kinds = model.encoding.formula, model.encoding.kinds
    roles = Roles(
        model.response.column,
        formula=parse_formula(formula) if formula else None,
        time=time,
        target_type="label" if model.classes else "number",
        keep_case=model.keep_case,
        weight=model.weight,
        offsets=model.offsets,
        left_side=model.response,
        groupings=[each.columns for each in model.given_groupings if each.columns],
        missing=missing,
        keep_wild=keep_wild or model.description.is_imported,
        is_gaussian=model.predictor.family.is_quadratic,
    )
    target_kind: Kind = "category" if model.classes else "number"
    automatic = model.groupings[len(model.given_groupings) :]
    categories: Kinds = {each.name: "category" for each in automatic}
    schema = roles.schema(model.schema, source.preview, target_kind, kinds | categories)
    required = list(dict.fromkeys([*schema.required, *model.encoding.required]))
    if more := {n: k for n, k in (others or {}).items() if fold(n) not in map(fold, schema.kinds)}:
        schema = schema.reading(schema.kinds | more)  # the model does not use these
    profile = TableProfile.take(
        source,
        replace(schema, required=required, advice=None),
        model.keep_case,
        seed,
        (),
        roles.groupings,
    )
    profile = cleaning.without_missing_ids(profile, roles, model.groupings)
    profile = cleaning.without_wild_values(profile, roles, kinds, model.ranges)
    profile = profile.noting(_gap_notes(found := _count_levels(profile, roles)))
    groupings = list(map(_after, model.given_groupings, found))
    groupings += [replace(each, rows=0 * each.rows) for each in automatic]  # these are held fixed
    family = model.predictor.family
    dataset = Dataset(profile, roles, list(kinds), model.classes, groupings, family)
    if model.classes and not source.is_whole:
        dataset.check_all_rows()
    return dataset


def _after(known: TableGrouping, found: TableGrouping) -> TableGrouping:
    """The known levels and then the new ones, with the numbers of rows that were found."""
    places = positions(known.keys, found.keys)
    new = np.flatnonzero(places < 0)
    places[new] = len(known.keys) + np.arange(len(new))
    keys, names = [found.keys[k] for k in new], [found.names[k] for k in new]
    rows = np.bincount(places, found.rows, len(known.keys) + len(new)).astype(int)
    return TableGrouping(known.columns, known.keys + keys, known.names + names, rows)


def _gap_notes(groupings: list[TableGrouping]) -> list[str]:
    counts = {
        column: int(each.rows[[key == MISSING for key in ids]].sum())
        for each in groupings
        for column, ids in zip(each.columns, ids_by_column(each.columns, each.keys), strict=True)
    }
    return [
        counted(count, "row", f" have no {column!r}, and form a level of their own.")
        for column, count in counts.items()
        if count
    ]


def _count_levels(profile: TableProfile, roles: Roles) -> list[TableGrouping]:
    """Each grouping with its levels and their row counts. A table with no complete row is refused."""
    name, groupings = profile.source.name, []
    if not profile.n_rows:
        raise ValueError(f"{name}: column {profile.notices[-1].topic[1]!r} has no values.")
    warn_of(profile.notices)
    for columns, tally in zip(roles.groupings, profile.tallies, strict=False):
        assert isinstance(tally, LevelTally)
        if tally.overflowed:
            raise ValueError(
                f"{name}: {tally.column!r} names over {MAX_DISTINCT:,} tasks, which is the limit."
            )
        if tally.keys == [MISSING]:
            raise ValueError(f"{name}: column {tally.column!r} has no values.")
        groupings.append(TableGrouping(columns, tally.keys, tally.names, tally.counts.copy()))
    return groupings or [TableGrouping((), ["all"], ["all"], np.array([profile.n_rows]))]
