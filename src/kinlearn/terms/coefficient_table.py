"""Reading a table of coefficients or relativities, and making a recipe of its terms."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn.tables.column_type import Kinds
from kinlearn.tables.matching import positions
from kinlearn.tables.schema import Schema, infer_kind
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect, Table, fold, is_index, listing
from kinlearn.tables.text import MISSING, as_text, read_levels
from kinlearn.terms.encodings import MAX_LEVELS
from kinlearn.terms.factors import GAP, Factor, Feature
from kinlearn.terms.formula import Variable
from kinlearn.terms.formula_recipe import FormulaRecipe, Spellings, category_name
from kinlearn.terms.imported_recipe import ImportedRecipe
from kinlearn.terms.rare import RareValues
from kinlearn.terms.term_names import Part, TermReader

_HEADINGS = {
    "estimate": "estimate, coefficient, coef, beta",
    "ratio": "relativity, ratio, multiplier, factor",
    "term": "term, variable, feature, factor, rating factor, name, parameter",
    "level": "level, category, band",
    "group": "group",
    "plane": "plane",
}
_MOST_FEATURES = 10_000


class Entry(NamedTuple):
    """With a `group`, a deviation of its `level`. With none, a `level` is one of the term's."""

    term: str
    estimate: float
    group: str | None = None
    level: str | None = None
    plane: str | None = None


def _columns(table: Table) -> dict[str, str]:
    found: dict[str, str] = {}
    for role, headings in _HEADINGS.items():
        names = (n for h in headings.split(", ") for n in table.frame.columns if fold(n) == h)
        for name in (name for name in names if name not in found.values()):
            # "factor" may head the names or the numbers.
            if fold(name) != "factor" or (infer_kind(table, name) == "number") == (role == "ratio"):
                found.setdefault(role, name)
    unnamed = [name for name in table.frame.columns[:1] if is_index(name)]  # as pandas stores it
    return ({"term": unnamed[0]} if unnamed else {}) | found


def read_entries(source: Any, dialect: Dialect) -> tuple[list[Entry], bool]:
    """The entries, and whether the table gives ratios, so that its link is a log."""
    table = open_source(source, (), dialect).preview
    columns = _columns(table)
    if "term" not in columns or not (value := columns.get("estimate") or columns.get("ratio")):
        raise ValueError(
            f"{table.name} needs a column term, and one named estimate or relativity; it has "
            f"{listing(table.frame.columns)}. {' '.join(table.notes)}".strip()
        )
    values = Schema().reading({value: "number"}).read(table)[1].column(value).to_numpy()
    if np.isnan(values).any():
        raise table.fault(value, np.isnan(values), "but each term needs a number")
    if "estimate" not in columns:
        if (values <= 0).any():
            raise table.fault(value, values <= 0, "but a relativity must be above 0")
        values = np.log(values)

    def texts(role: str) -> list[Any]:
        if role not in columns:
            return [None] * table.n_rows
        # A CSV file has an apostrophe before text that a spreadsheet would take for a formula.
        cells = as_text(table.column(columns[role])).str.replace(r"^'(\s*[=+\-@])", "$1")
        return [cell if cell and cell.strip() else None for cell in cells]

    entries: list[Entry] = []
    rows = zip(
        texts("term"), values.tolist(), *map(texts, ("group", "level", "plane")), strict=True
    )
    for number, entry in zip(table.row_numbers, map(Entry._make, rows), strict=True):
        # A rate table may name a factor only beside its first level.
        above = entries[-1].term if entries and entry.level and not entry.group else None
        if not (term := entry.term or above) or (entry.group and not entry.level):
            raise ValueError(f"{table.name}, row {number}: it needs a term, and any group a level.")
        entries.append(entry._replace(term=term))
    return entries, "ratio" in columns


def _kinds(terms: Sequence[tuple[Part, ...]], reader: TermReader) -> Kinds:
    uses = defaultdict(set)
    for part in (part for term in terms for part in term):
        uses[part.column].add(
            "gap" if (part.part, part.level) == ("category", MISSING) else part.part
        )
    kinds: Kinds = {}
    for column, parts in uses.items():
        if parts - {"gap", "category", "number"}:
            kinds[column] = "date"
        elif parts == {"gap"}:
            kinds[column] = infer_kind(reader.table, column)
        else:
            kinds[column] = "number" if "number" in parts else "category"
    return kinds


def _spellings(
    column: str, named: list[str], reader: TermReader
) -> tuple[list[str], list[str], RareValues | None]:
    """The levels that the table names, and then the data's common others, such as the base level."""
    given, seen = (
        read_levels(pl.Series(named, dtype=pl.String), reader.keep_case),
        reader.levels(column),
    )
    keys, names = ([each[code] for code in dict.fromkeys(given.codes)] for each in given[1:3])
    pairs = zip(names, places := positions(seen.keys, keys), strict=True)
    if absent := [name for name, place in pairs if place < 0]:
        close = get_close_matches(absent[0], seen.names, 1)
        problem = f"{reader.table.name} has no row where {column!r} is {listing(absent, 5)}"
        problem += f"; did you mean {close[0]!r}?" if close else f"; it has {listing(seen.names)}."
        if len(absent) == len(keys):
            raise ValueError(f"{problem} Bands of a number need a column that holds the band.")
        warnings.warn(problem, stacklevel=4)
    counts = np.bincount(seen.codes, minlength=len(seen.keys))
    others = np.flatnonzero((positions(keys, seen.keys) < 0) & (np.array(seen.keys) != MISSING))
    others = others[np.argsort(-counts[others], kind="stable")]
    # As in a fit, there is room for MAX_LEVELS; and also for any that is commoner than a named one.
    n_commoner = np.count_nonzero(
        counts[others] > counts[places[places >= 0]].min(initial=len(seen.codes))
    )
    room = min(max(MAX_LEVELS - len(keys), int(n_commoner)), MAX_LEVELS)
    kept = np.sort(others[:room][counts[others[:room]] > 1])
    rare = RareValues.of(counts[others[len(kept) :]], len(seen.codes))
    return keys + [seen.keys[k] for k in kept], names + [seen.names[k] for k in kept], rare


def recipe_of(
    terms: Sequence[tuple[Part, ...]], reader: TermReader
) -> tuple[FormulaRecipe, list[int]]:
    """The recipe, and each term's feature, which is -1 for the intercept."""
    kinds = _kinds(terms, reader)
    named: dict[tuple[str, str], list[str]] = defaultdict(list)
    for part in (part for term in terms for part in term):
        is_level = part.part != "category" or kinds[part.column] == "category"
        if part.level is not None and is_level:
            named[part.column, part.part] += [part.level] * (part.level != MISSING)
    spellings: Spellings = {}
    rare: dict[str, RareValues] = {}
    for (column, kind), levels in named.items():
        own = list(dict.fromkeys(levels))
        keys, names, counted = (
            _spellings(column, own, reader) if kind == "category" else (own, own, None)
        )
        spellings[category_name(column, kind)] = keys, names
        rare |= {column: counted} if counted else {}

    def factor(part: Part) -> Factor:
        if part.level is None:
            return Factor(Variable(part.column, part.functions), steps=part.steps)
        variable = Variable(name := category_name(part.column, part.part))
        if part.level == MISSING:
            return Factor(variable, GAP)
        if name not in spellings:  # the column is used as a number too
            return Factor(variable, steps=(("equals", float(part.level), 0.0),))
        keep_case = reader.keep_case or part.part != "category"
        (key,) = read_levels(pl.Series([part.level]), keep_case).keys
        return Factor(variable, GAP if key == MISSING else spellings[name][0].index(key))

    features: dict[Feature, int] = {}
    products = (tuple(sorted(map(factor, term), key=lambda f: f.variable.column)) for term in terms)
    places = [features.setdefault(each, len(features)) if each else -1 for each in products]
    for name, (
        keys,
        _,
    ) in spellings.items():  # a base level starts at zero, and a refresh may move it
        for level in range(len(keys)):
            features.setdefault((Factor(Variable(name), level),), len(features))
    if len(features) > _MOST_FEATURES:
        raise ValueError(
            f"The table has over {_MOST_FEATURES:,} terms: make a large category a group."
        )
    recipe = FormulaRecipe.of_features(list(features), spellings, kinds)
    return ImportedRecipe(**vars(recipe), rare=rare), places
