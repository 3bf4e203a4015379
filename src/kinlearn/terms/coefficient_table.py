"""Reading a table of coefficients or relativities, and making an encoding of its terms."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.words import counted
from kinlearn.tables.bands import band_codes, edges_of
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.matching import positions
from kinlearn.tables.schema import Schema, check_plain, infer_kind
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect, Table, fold, is_index, listing
from kinlearn.tables.tallies import MAX_LEVELS
from kinlearn.tables.text import MISSING, MISSING_NAME, Levels, as_text, level_key, spelling
from kinlearn.tables.variables import CYCLES
from kinlearn.terms.bands import is_band, read_bands, unlisted_bands
from kinlearn.terms.encoding import Encoding, in_user_units
from kinlearn.terms.factors import GAP, Factor, Feature, with_operands
from kinlearn.terms.inputs import STAND_IN, CategoryInput, Input, NumberInput
from kinlearn.terms.rare import RareValues
from kinlearn.terms.term_names import Part, TermReader
from kinlearn.terms.terms import INTERCEPT
from kinlearn.terms.transforms import Step

VARIANCE = "variance(score)"  # the term for what is unknown of a level's effect
_HEADINGS = {
    "estimate": "estimate, coefficient, coef, beta",
    "ratio": "relativity, ratio, multiplier, factor",
    "term": "term, variable, feature, factor, rating factor, name, parameter",
    "level": "level, category, band",
    "group": "group",
    "plane": "plane",
}
MOST_TERMS = 10_000


class TermEntry(NamedTuple):
    """One row of the table. `level` is a level of `group` if there is one, and else of the term."""

    term: str
    estimate: float
    group: str | None = None
    level: str | None = None
    equation: str | None = None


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


def _rounding(table: Table, name: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number's largest rounding error, judged by its own digits and by its column's.

    A stored number shows no trailing zeros, so the column is the better guide. A column is taken to
    have a fixed count of either decimals or significant digits.
    """
    shown = [Decimal(repr(each)).normalize() for each in np.nan_to_num(values).tolist()]
    decimals = np.array([max(-int(each.as_tuple().exponent), 0) for each in shown])
    if table.separator:
        cells = table.written(name).str.extract(r"[.,](\d+)$").str.len_chars()
        decimals = np.maximum(decimals, cells.fill_null(0).to_numpy())
    sizes = np.array([each.adjusted() for each in shown])
    digits = (sizes + decimals)[np.nan_to_num(values) != 0].max(initial=0)
    usual = np.where(values == 0, decimals.max(), np.minimum(decimals.max(), digits - sizes))
    return 0.5 * 10.0**-decimals, 0.5 * 10.0**-usual


def _estimates(table: Table, estimate: str | None, ratio: str | None) -> np.ndarray:
    """A row may have either an estimate or a ratio. If it has both, they must agree."""
    names = list(filter(None, (estimate, ratio)))
    typed = Schema().reading(dict.fromkeys(names, "number")).read(table)[1]
    gaps = np.full(table.n_rows, np.nan)
    values, ratios = (typed.column(n).to_numpy() if n else gaps for n in (estimate, ratio))
    if (is_blank := np.isnan(values) & np.isnan(ratios)).any():
        raise table.fault(names[0], is_blank, "but each term needs a number")
    if (is_bad := (ratios < 0) | ((ratios == 0) & np.isnan(values))).any():
        raise table.fault(names[-1], is_bad, "but a relativity must be above 0")
    if ratio and (is_change := table.written(ratio).str.contains(r"\+.*%").fill_null(False)).any():
        raise table.fault(ratio, is_change, "which reads as a change: write +20% as 120% or 1.2")
    with np.errstate(all="ignore"):
        if estimate and ratio:
            (own, usual), (own_ratio, usual_ratio) = (
                _rounding(table, *pair) for pair in ((estimate, values), (ratio, ratios))
            )
            is_retyped = (own > usual) & (own_ratio > usual_ratio) & (values != 0)
            slack = np.where(is_retyped, own, usual) + 1e-6  # which allows for single precision
            distance = np.maximum(np.exp(values - slack) - ratios, ratios - np.exp(values + slack))
            if (differs := distance > np.where(is_retyped, own_ratio, usual_ratio)).any():
                implied = np.exp(values[differs][0])
                problem = f"but its {estimate} makes that {implied:.6g}: correct or clear one"
                raise table.fault(ratio, differs, problem)
        return np.where(np.isnan(values), np.log(ratios), values)


def read_entries(source: Any, dialect: Dialect) -> tuple[list[TermEntry], bool]:
    """The entries, and whether the table gives ratios, so that its link is a log."""
    table = open_source(source, (), dialect, has_totals=False).preview
    columns = _columns(table)
    if "term" not in columns or not columns.keys() & {"estimate", "ratio"}:
        raise ValueError(
            f"{table.name} needs a column term, and one named estimate or relativity; it has "
            f"{listing(table.frame.columns)}. {' '.join(table.notes)}".strip()
        )
    values = _estimates(table, columns.get("estimate"), columns.get("ratio"))

    def texts(role: str) -> list[Any]:
        if role not in columns:
            return [None] * table.n_rows
        # A CSV file has an apostrophe before text that a spreadsheet would take for a formula.
        check_plain(table, columns[role])
        cells = as_text(table.column(columns[role]))
        cells = cells.str.replace(r"^'(\s*[=+\-@])", "$1") if table.separator else cells
        return [cell if cell and cell.strip() else None for cell in cells]

    entries: list[TermEntry] = []
    rows = zip(
        texts("term"), values.tolist(), *map(texts, ("group", "level", "plane")), strict=True
    )
    for number, entry in zip(table.row_numbers, map(TermEntry._make, rows), strict=True):
        # A rate table may name a factor only beside its first level.
        above = entries[-1].term if entries and entry.level and not entry.group else None
        if not (term := entry.term or above) or (entry.group and not entry.level):
            raise ValueError(f"{table.name}, row {number}: it needs a term, and any group a level.")
        if "estimate" not in columns and term.startswith("offset(") and not entry.estimate:
            entry = entry._replace(estimate=1.0)  # among relativities, every setting has 1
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


def _is_catch_all(part: Part, reader: TermReader) -> bool:
    """Whether the term stands for all the levels that the table does not name."""
    label = part.level or ""
    return bool(STAND_IN.fullmatch(label)) and (
        part.part != "category" or not reader.is_level(part.column, label)
    )


def _check_named(column: str, keys: list[str], names: list[str], reader: TermReader) -> None:
    seen = reader.levels(column)
    pairs = zip(names, positions(seen.keys, keys), strict=True)
    if absent := [name for name, place in pairs if place < 0]:
        close = get_close_matches(absent[0][:60], seen.names[:2000], 1)
        problem = f"{reader.table.name} has no row where {column!r} is {listing(absent, 5)}"
        problem += f"; did you mean {close[0]!r}?" if close else f"; it has {listing(seen.names)}."
        if len(absent) == len(keys):
            raise ValueError(problem)
        warnings.warn(problem, stacklevel=5)


def _unnamed(
    seen: Levels, keys: list[str], has_room: bool
) -> tuple[dict[str, str], RareValues | None]:
    """The data's common levels that the table does not name, such as the base; and the rare ones."""
    counts, places = np.bincount(seen.codes, minlength=len(seen.keys)), positions(seen.keys, keys)
    others = np.flatnonzero((positions(keys, seen.keys) < 0) & (np.array(seen.keys) != MISSING))
    others = others[np.argsort(-counts[others], kind="stable")]
    # As in a fit, there is room for MAX_LEVELS; and also for any that is commoner than a named one.
    rarest = counts[places[places >= 0]].min(initial=len(seen.codes))
    room = max(MAX_LEVELS - len(keys), int(np.count_nonzero(counts[others] > rarest)))
    common = others[: min(room, MAX_LEVELS) * has_room]
    kept = np.sort(common[counts[common] > 1])
    rare = RareValues.of(counts[others[len(kept) :]], len(seen.codes))
    return {seen.keys[k]: seen.names[k] for k in kept}, rare


def _level_key(part: Part, reader: TermReader) -> tuple[str, str]:
    """The level's key and its name."""
    key = level_key(part.level or "", reader.keep_case or part.part != "category")
    return key, MISSING_NAME if key == MISSING else spelling(part.level or "")


def _category(parts: list[Part], reader: TermReader) -> tuple[CategoryInput, dict[Part, int]]:
    """The input that these terms of one category need, and the level of each."""
    (column, kind), rare = parts[0][:2], None
    catch_alls = [part for part in parts if _is_catch_all(part, reader)]
    named = {part: _level_key(part, reader) for part in parts if part not in catch_alls}
    labels = dict(named.values())
    if kind == "category":
        real = {key: name for key, name in labels.items() if key != MISSING}
        _check_named(column, list(real), list(real.values()), reader)
        unnamed, rare = _unnamed(reader.levels(column), list(real), not catch_alls)
        labels |= unnamed
    places = {key: level for level, key in enumerate(labels)}
    names = [*labels.values(), *(str(part.level) for part in catch_alls[:1])]
    own = CategoryInput(
        column, kind, list(places), list(places.values()), names, len(names),
        unknown="other" if catch_alls else "none",
        rare=rare,
        is_required=not catch_alls and MISSING not in places,
    )  # fmt: skip
    return own, {part: places[named[part][0]] if part in named else len(places) for part in parts}


def _number(column: str, part: str, parts: list[Part], fills: Mapping[str, float]) -> NumberInput:
    if len(origins := {each.origin for each in parts if each.level is None}) > 1:
        raise ValueError(f"The terms of {column!r} count its days from different dates: use one.")
    origin, is_flagged = min(origins, default=0.0), any(each.level == MISSING for each in parts)
    if column in fills:
        return NumberInput(column, part, "filled", fills[column], origin)
    return NumberInput(column, part, "zeroed" if is_flagged else "required", origin=origin)


def _bands(
    parts: list[Part], takes_gaps: bool, reader: TermReader
) -> tuple[CategoryInput, dict[Part, int]]:
    """A band that the table leaves out, such as its base, is added if rows lie in it."""
    column = parts[0].column
    keys = read_bands(column, list(dict.fromkeys(str(each.level) for each in parts if each.level)))
    labels, edges = {key: text for text, key in keys.items()}, edges_of(list(keys.values()))
    values = Schema().reading({column: "number"}).read(reader.table)[1].column(column).to_numpy()
    counts = np.bincount(band_codes(values, edges), minlength=len(edges) + 2)
    unlisted = unlisted_bands(list(labels), edges)
    if used := [pair for code, pair in unlisted.items() if counts[code]]:
        warnings.warn(
            f"The table has no band for {counted(counts[list(unlisted)].sum(), 'row')} whose "
            f"{column!r} is {listing([name for _, name in used], 5, str)}. Such a row gets no effect "
            "of it, as a base does.",
            stacklevel=4,
        )
    labels |= dict(used + [(MISSING, MISSING_NAME)] * any(each.level == MISSING for each in parts))
    places = {key: level for level, key in enumerate(labels)}
    own = CategoryInput(
        column, "band", list(places), list(places.values()), list(labels.values()), len(labels),
        is_required=not takes_gaps,
    )  # fmt: skip
    return own, {part: places[keys.get(str(part.level), MISSING)] for part in parts}


def _value(part: Part) -> float:
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", level := str(part.level)):
        raise ValueError(
            f"{part.column!r} has a slope, so its level {listing([level])} must be a number or a band."
        )
    return float(level)


def _check_arithmetic(terms: Sequence[tuple[Part, ...]], with_gaps: set[str]) -> None:
    """Arithmetic on a level or on several values has no value at a gap, so they must be required."""
    for part in (part for term in terms for part in term if part.steps):
        own = list(part.walk())
        for name in (each.column for each in own if own[1:] or part.level):
            if name in with_gaps:
                raise ValueError(
                    f"{name!r} cannot be in arithmetic with a column or a level where the table has "
                    "a term for its gaps or its other levels: compute that as a column first."
                )


def check_count(n_terms: int) -> None:
    if n_terms > MOST_TERMS:
        raise ValueError(f"The table has over {MOST_TERMS:,} terms: make a large category a group.")


def table_encoding(
    terms: Sequence[tuple[Part, ...]], fills: Mapping[str, float], reader: TermReader
) -> tuple[Encoding, list[int]]:
    """The encoding, and each term's feature, which is -1 for the intercept.

    `fills` has the value that a gap gets, in the columns that have one.
    """
    reader.check_hints(terms)
    written = terms  # the inputs follow from the columns and levels alone, whatever their steps
    terms = [tuple(p._replace(steps=()) for each in term for p in each.walk()) for term in written]
    kinds, by_key = _kinds(terms, reader), defaultdict(list)
    every = list(dict.fromkeys(part for term in terms for part in term))
    levelled = (part for part in every if part.part == "category" and part.level)
    banded = {
        p.column for p in levelled if is_band(str(p.level)) and reader.kind(p.column) == "number"
    }
    for part in every:
        kind: str = part.part if part.part in CYCLES else kinds[part.column]
        if part.column in banded and (part.level or kind != "number"):  # a slope keeps the gaps
            kind = "band"
        by_key[part.column, "days" if kind == "date" else kind].append(part)
    inputs: list[Input] = []
    factors: dict[Part, Factor] = {}
    for key, parts in by_key.items():
        if key[1] == "band" and key[0] in fills:
            raise ValueError(
                f"{key[0]!r} has bands, so its gaps cannot be filled: give them a level."
            )
        if key[1] not in ("number", "days"):
            takes_gaps = Part(key[0], "category", MISSING) in every
            category, levels = (
                _bands(parts, takes_gaps, reader) if key[1] == "band" else _category(parts, reader)
            )
            inputs.append(category)
            factors |= {part: Factor(*key, level) for part, level in levels.items()}
            continue
        inputs.append(number := _number(*key, parts, fills))
        for part in parts:
            if part.level:  # the column is used as a number too
                steps: tuple[Step, ...] = (("equals", _value(part) - number.origin, 0.0),)
                factors[part] = Factor(*key, steps=steps)
            else:
                factors[part] = Factor(*key, GAP if part.level == MISSING else None)
    _check_arithmetic(written, {each.column for each in inputs if not each.is_required})
    for term in (term for term in terms if term[1:]):
        if opened := [part for part in term if part.column in fills or _is_catch_all(part, reader)]:
            raise ValueError(
                f"{opened[0].column!r} cannot be in a product where its gaps are filled, or where "
                "the term stands for its other levels."
            )

    def factor(part: Part) -> Factor:
        return factors[part._replace(steps=())].then(*with_operands(part.steps, factor))

    features: dict[Feature, int] = {}
    products = (tuple(sorted(map(factor, term), key=lambda f: f.column)) for term in written)
    places = [features.setdefault(each, len(features)) if each else -1 for each in products]
    # A base level starts at zero, and a refresh may move it.
    for own in (each for each in inputs if isinstance(each, CategoryInput)):
        for level in range(len(own.labels)):
            features.setdefault((Factor(*own.key, level),), len(features))
    # Every level has a feature, so a refit must shrink them.
    shrunk = [
        k for each, k in features.items() if any(f.level is not None or f.bends for f in each)
    ]
    fixed = (INTERCEPT, *sorted(set(features.values()).difference(shrunk)))
    blocks = {"levels": tuple(shrunk)} if shrunk else {}
    return in_user_units(inputs, list(features), fixed=fixed, shrunk=blocks), places
