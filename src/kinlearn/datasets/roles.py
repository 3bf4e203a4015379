"""The role that the user gave to each column, and the kind of column that each role needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from kinlearn._base.validation import check_choice
from kinlearn.datasets.targets import MAX_CLASSES
from kinlearn.tables.column_type import Kind, Kinds
from kinlearn.tables.gap_codes import blanked, parse_codes
from kinlearn.tables.groupings import Columns, parse_groupings
from kinlearn.tables.schema import ADVICE, Schema, infer_kind, infer_kinds
from kinlearn.tables.table import Table, fold
from kinlearn.tables.text import as_text, possible_cells
from kinlearn.terms.formula import Formula, for_table, point_at_column
from kinlearn.terms.formula_variables import FormulaVariable

TIME_ADVICE = ", so it cannot order the rows in time: that takes dates or numbers"
_CODE_ADVICE = "; if it stands for a gap, name it in --missing"
_FORMULA_ADVICE = "; correct it, or name the column in --categorical" + _CODE_ADVICE


@dataclass(frozen=True)
class Roles:
    """The columns' roles. `tasks` are as the user typed them; `found_in` turns them into `groupings`.

    Each of the `offsets` is added to a row's score; an exposure is an offset with a log. `missing`
    has each CODE or COLUMN=CODE. A wild target is refused only if it `is_gaussian`. `bases` has the
    base level of some categories, and `positive` is the label of the event. If it `has_series`, the
    first grouping combines the columns of all the others.
    `bands` has the edges at which some numbers are cut, and `signs` each direction, as 1 or -1.
    """

    target: str
    tasks: Sequence[str] = ()
    time: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    target_type: str | None = None
    keep_case: bool = False
    weight: str | None = None
    offsets: Sequence[FormulaVariable] = ()
    formula: Formula | None = None
    groupings: Sequence[Columns] = ()
    missing: Sequence[str] = ()
    keep_wild: bool = False
    keep: Sequence[str] = ()
    is_gaussian: bool = True
    bases: Mapping[str, str] = field(default_factory=dict)
    positive: str | None = None
    left_side: FormulaVariable | None = None  # the target's functions, where no formula has them
    has_series: bool = False
    bands: Mapping[str, Sequence[float]] = field(default_factory=dict)
    signs: Mapping[str, int] = field(default_factory=dict)
    order: Sequence[str] = ()  # of the target's labels, if the user has given it

    @property
    def response(self) -> FormulaVariable:
        left = self.left_side or (self.formula and self.formula.response)
        return left or FormulaVariable(self.target)

    @property
    def named(self) -> list[str]:
        """The columns that the header must have. A/B could be one column or two, and is left out."""
        tasks = (task for task in self.tasks if "/" not in task and ":" not in task)
        others = (self.time, *self.drop, *self.keep, *self.categorical, *self.measures, *self.bases)
        terms = self.formula.columns if self.formula else ()
        return list(
            filter(
                None,
                dict.fromkeys((self.target, *tasks, *others, *self.bands, *self.signs, *terms)),
            )
        )

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(name for columns in self.groupings for name in columns))

    @property
    def measures(self) -> list[str]:
        """The columns of the weight and the offsets, and any others that the target is made of."""
        offsets = (name for offset in self.offsets for name in offset.columns)
        others = dict.fromkeys([*offsets, *self.response.columns[1:]])
        return list(filter(None, [self.weight, *others]))

    def with_gaps(self, table: Table) -> Table:
        """The cells, with null for each code of `missing`."""
        return blanked(table, parse_codes(table, self.missing))

    def found_in(self, table: Table) -> "Roles":
        """With the columns spelled as the table spells them. A formula keeps its own spelling."""
        if self.weight and self.response.trials:
            raise ValueError(
                "cbind() gives each row its trials as its weight: leave the weights out."
            )
        if self.formula is not None:
            taken = [self.target, *self.measures, *self.drop]
            formula = for_table(self.formula, table.name, table.frame.columns, taken)
            # A change, post - pre, may depend on pre, and a share on its trials.
            right = {fold(name): name for name in formula.columns}
            if all(fold(name) in right for name in self.response.columns):
                problem = f"The target {self.target!r} is on both sides of the formula."
                raise point_at_column(formula.text, right[fold(self.target)], problem)
            settled = dict(zip(self.formula.offsets, formula.offsets, strict=False))
            offsets = [settled.get(each, each) for each in self.offsets]
            return replace(self, formula=formula, groupings=formula.groupings, offsets=offsets)
        found = replace(
            self,
            target=table.find(self.target),
            time=self.time and table.find(self.time),
            drop=list(dict.fromkeys(map(table.find, self.drop))),
            keep=list(map(table.find, self.keep)),
            bases={table.find(name): level for name, level in self.bases.items()},
            bands={table.find(name): edges for name, edges in self.bands.items()},
            signs={table.find(name): sign for name, sign in self.signs.items()},
            weight=self.weight and table.find(self.weight),
            offsets=[replace(each, column=table.find(each.column)) for each in self.offsets],
            groupings=parse_groupings(table, self.tasks),
        )
        if self.has_series and (ids := found.ids):
            if found.time in ids:
                raise ValueError(f"{found.time!r} is the time, so it cannot be a --task too.")
            parents = (each for each in found.groupings if len(each) < len(ids))
            found = replace(found, groupings=[tuple(ids), *parents])
        if both := [name for name in found.keep if name in found.drop]:
            raise ValueError(f"{both[0]!r} is in both --keep and --drop.")
        if len(set(names := [found.target, *found.ids, *found.drop, *found.measures])) < len(names):
            more = ", the weight, the exposure" * bool(found.measures)
            raise ValueError(
                f"The target, the task{more} and the dropped columns must all be different."
            )
        return found

    def target_kind(self, preview: Table) -> Kind:
        if self.target_type is not None:
            check_choice("--target-type", self.target_type, ["number", "label"])
            return "number" if self.target_type == "number" else "category"
        is_number = infer_kind(preview, self.target, compact_dates=False) == "number"
        return (
            "number" if is_number and not _are_long_ids(preview.column(self.target)) else "category"
        )

    def feature_kinds(self, table: Table) -> Kinds:
        """The kinds of the formula's variables, or else of all the columns that have no other role."""
        if self.formula is None:
            names = table.others([self.target, *self.drop, *self.ids, *self.measures])
            return infer_kinds(table, names, self.categorical)
        variables = self.formula.variables
        names = [name for each in variables for name in each.columns]
        under_c = set(names).difference(*(each.columns for each in variables if each.outer != "C"))
        under_c = {name for name in under_c if fold(name) not in map(fold, self.bands)}
        kinds = infer_kinds(table, names, [*self.categorical, *under_c])
        for name in under_c:
            # Plain numbers under C() stay numbers, so that their levels are in numerical order.
            cells = as_text(possible_cells(table.column(name))).drop_nulls()
            kinds[name] = (
                "number" if cells.str.contains(r"^-?\d{1,15}(\.\d+)?$").all() else "category"
            )
        return kinds

    def schema(self, base: Schema, preview: Table, target: Kind, features: Kinds) -> Schema:
        """The schema for these roles.

        Rows need a target, weight, offsets and every column of a formula.
        """
        kinds: Kinds = dict.fromkeys(self.ids, "id")
        kinds[self.target] = target
        kinds.update(dict.fromkeys(self.measures, "number"))
        required = [*kinds, *features] if self.formula else [self.target, *self.measures]
        kinds |= features
        advice = dict.fromkeys(features, _FORMULA_ADVICE if self.formula else ADVICE + _CODE_ADVICE)
        advice[self.target] = (
            "" if self.target_type else "; correct it, or pass --target-type label"
        ) + _CODE_ADVICE
        if self.time and fold(self.time) not in map(fold, kinds):
            kinds[self.time], advice[self.time] = time_kind(preview, self.time), TIME_ADVICE
        schema = base.reading(kinds, list(dict.fromkeys(required)), advice)
        return schema.with_codes(parse_codes(preview, self.missing))


def time_kind(table: Table, name: str) -> Kind:
    return "date" if infer_kind(table, name) == "date" else "number"


def _are_long_ids(column: pl.Series) -> bool:
    """Whether the column has a few distinct integers too long for a float, which makes them labels."""
    if not (column.dtype.is_integer() or column.dtype == pl.String):
        return False
    is_long = column.drop_nulls().head(MAX_CLASSES).cast(pl.String).str.contains(r"^\d{16,}$")
    return bool(is_long.any() and is_long.all()) and column.n_unique() <= MAX_CLASSES
