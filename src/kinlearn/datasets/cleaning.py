"""What is done about the values that would ruin a model: codes for a gap, wild values, and ids."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kinlearn._base.notices import Notice
from kinlearn._base.outliers import STRAY_TIME, Extremes, shortest_text
from kinlearn._base.screening import wild_notices
from kinlearn._base.words import counted
from kinlearn.datasets.roles import Roles
from kinlearn.tables import checks
from kinlearn.tables.gap_codes import (
    AMONG_NUMBERS,
    codes_among_numbers,
    ids_by_column,
    others_than_digits,
)
from kinlearn.tables.groupings import TableGrouping
from kinlearn.tables.profile import Limits, TableProfile, Variables
from kinlearn.tables.ranges import Ranges
from kinlearn.tables.row_numbers import holds_emails, looks_like_id
from kinlearn.tables.table import listing, quoted
from kinlearn.tables.tallies import LevelTally, NumberTally
from kinlearn.terms.factors import stepped, with_operands
from kinlearn.terms.formula import Formula
from kinlearn.terms.formula_variables import FormulaVariable

_TAMING = ("log", "log2", "log10", "log1p", "sqrt")
_STRAY_SHARE = 0.01  # of the rows; if more lie far off in time, they are a real period
_SHORT_COLUMN = 10_000  # rows, up to which it is quicker to screen all the columns together


def without_missing_ids(
    profile: TableProfile, roles: Roles, known: Sequence[TableGrouping] = ()
) -> TableProfile:
    """NA among whole-number ids is a gap, unless it is already one of a model's `known` levels."""
    codes: dict[str, Sequence[str]] = {}
    has_gaps, old = False, {each.columns: each.keys for each in known}
    for columns, tally in zip(roles.groupings, profile.tallies, strict=False):
        assert isinstance(tally, LevelTally)
        keys, old_keys = tally.keys, old.get(columns, [])
        found = codes_among_numbers(columns, keys + old_keys)
        new_ids, old_ids = ids_by_column(columns, keys), ids_by_column(columns, old_keys)
        for name, *both in zip(columns, new_ids, old_ids, strict=True):
            if name in found and not _has_gaps(both[1]):
                codes[name], has_gaps = found[name], has_gaps or _has_gaps(both[0])
    schema = profile.schema.with_codes(codes)
    return profile.read_again(schema) if has_gaps else replace(profile, schema=schema)


def _has_gaps(ids: Sequence[str]) -> bool:
    return any(each.lower() in AMONG_NUMBERS for each in others_than_digits(ids))


def ids_among(profile: TableProfile, roles: Roles, features: Collection[str]) -> list[str]:
    """The row numbers and ids that the automatic model leaves out. A doubtful one gets a warning."""
    found, n_rows = [], profile.n_rows + sum(notice.n_rows for notice in profile.notices)
    emails = {each.column for each in profile.tallies_for(features) if holds_emails(each)}
    for name in features:
        is_number = profile.schema.columns[name].kind == "number"
        if not (is_number or name in emails) or name in (
            *roles.keep,
            *roles.bands,
            *roles.signs,
            roles.time,
        ):
            continue
        verdict = looks_like_id(name, profile.extremes[name], n_rows) if is_number else "yes"
        if verdict == "yes" and not roles.formula:
            found.append(name)
        elif verdict != "no":
            checks.warn_of_id(name, in_formula=bool(roles.formula))
    return found


def ids_note(names: Sequence[str]) -> str:
    return (
        f"Left out, as a row number or an id: {listing(names, 20, str)}. To learn from "
        f"{'one' if names[1:] else 'it'}, pass --keep {quoted(names[0], in_list=True)}."
    )


def without_wild_values(
    profile: TableProfile, roles: Roles, features: Collection[str], known: Ranges | None
) -> TableProfile:
    """Make a wild run of nines a gap, and clip any other wild feature to the range of the rest.

    That range is widened to the one that a model has `known`. Any other wild target may be real, so
    it is never altered.
    """
    is_update, known = known is not None, known or {}
    if not roles.keep_wild:
        dates = [name for name in features if profile.schema.columns[name].kind == "date"]
        unused = [roles.time] if roles.time and roles.time not in features else []
        times = unused if roles.formula else [*dates, *filter(None, [roles.time])]
        profile = _without_wild_times(profile, times, roles.time, known)
    profile = _with_known_negatives(profile, known)
    if roles.formula or roles.keep_wild:
        profile.warn_of_outliers([*features, roles.target])
        return profile
    notes, codes = [], {}
    for name in [*features, roles.target]:
        if profile.schema.columns[name].kind != "number":
            continue
        low, high, _ = known.get(name, (0.0, 0.0, 0.0))
        extremes = profile.extremes[name]
        if nines := [value for value in extremes.wild_nines() if not low <= value <= high]:
            codes[name] = list(map(shortest_text, nines))
            n_rows = extremes.counts[np.isin(extremes.values, nines)].sum()
            fate = ", so those rows were left out" * (name == roles.target)
            notes.append(_gap_note(name, codes[name], n_rows, fate))
    if codes:
        profile = profile.read_again(profile.schema.with_codes(codes))
        profile = _with_known_negatives(profile, known)
    if roles.is_gaussian:
        _check_target(profile, roles.target, is_update)
    else:
        profile.warn_of_outliers([roles.target])
    limits = _limits(profile, features, known)
    for name, (low, high) in limits.items():
        rows = profile.rows_outside(name, (low, high)).row_numbers
        notes.append(
            f"In {name}, {counted(len(rows), 'row')} lay far from the other values, the first being row "
            f"{rows[0]}. The column is held to their range, from {low:.6g} up to {high:.6g} "
            "(--missing names a code for a gap; --keep-wild uses them as they are)."
        )
    return (profile.clipped_to(limits) if limits else profile).noting(notes)


def _with_known_negatives(profile: TableProfile, known: Ranges) -> TableProfile:
    """Keep a lone -9 in new rows from counting as a code, if the column was negative in training."""
    extremes = dict(profile.extremes)
    for name, (low, _, _) in known.items():
        if low < 0 and name in extremes and len(extremes[name].negative_codes()):
            extremes[name] = extremes[name].merge(Extremes.of(np.array([low])))
    return replace(profile, extremes=extremes)


def wild_in_formula(
    formula: Formula, response: FormulaVariable, variables: Variables
) -> list[Notice]:
    """Notices of a batch's wild values, judged as the model sees them: after any log, for example."""
    numbers: Any = {each.column: each.values for each in variables if each.part == "number"}

    def values_of(variable: FormulaVariable) -> np.ndarray:
        return stepped(numbers[variable.column], with_operands(variable.steps, values_of))

    titles = {} if response.trials else {response: f"The target {response}"}
    titles |= {part: str(part) for each in formula.variables for part in _judged(each)}
    notices, short = [], {}
    for variable, title in titles.items():
        if variable.is_settled and numbers.keys() >= set(variable.columns):
            values = values_of(variable)
            if variable.steps or len(values) > _SHORT_COLUMN:
                values = values[np.isfinite(values)] if variable.steps else values
                notices += wild_notices(values[:, None], [title].__getitem__)
            else:
                short[title] = values
    return wild_notices(np.array([*short.values()]).T, [*short].__getitem__) + notices


def _judged(variable: FormulaVariable) -> Iterator[FormulaVariable]:
    """Its numbers, each up to its last log or root. A wild one does no harm to a category or a test."""
    if variable.outer != "C" and not variable.is_test:
        end = max((k for k, step in enumerate(variable.calls, 1) if step[0] in _TAMING), default=0)
        yield variable.first(end)
        for _, operand, _ in variable.calls[end:]:
            if isinstance(operand, FormulaVariable):
                yield from _judged(operand)


def _gap_note(name: str, codes: list[str], n_rows: int, fate: str = "") -> str:
    return (
        f"In {name}, {listing(codes, 3, str)} in {counted(n_rows, 'row')} lay far from the other "
        f"values, and counts as a gap{fate} (--keep-wild uses it as it is)."
    )


def _without_wild_times(
    profile: TableProfile, names: Collection[str], time: str | None, known: Ranges
) -> TableProfile:
    """Make wild dates gaps. Clipping them to the others' range would clip future dates too.

    The table's `time` is judged more strictly: even a few rows that lie a whole span away from the
    rest would spoil a trend.
    """
    notes, codes = [], {}
    for each in profile.tallies_for(names):
        if not isinstance(each, NumberTally):
            continue
        found, usual = profile.extremes[each.column], None
        low, high, _ = known.get(each.column, (np.inf, -np.inf, 0.0))
        is_new = (found.values < low) | (found.values > high)
        if each.column == time and (usual := found.usual_times(STRAY_TIME)):
            n_stray = found.counts[found.are_outside(usual)].sum()
            usual = usual if n_stray <= max(_STRAY_SHARE * found.n_rows, 1) else None
        usual = usual or (found.usual_times() if each.part == "days" else None)
        if usual and (is_wild := found.are_outside(usual) & is_new).any():
            as_code = _date_text if each.part == "days" else shortest_text
            codes[each.column] = list(map(as_code, found.values[is_wild]))
            notes.append(_gap_note(each.column, codes[each.column], found.counts[is_wild].sum()))
    return profile.read_again(profile.schema.with_codes(codes)).noting(notes) if codes else profile


def _date_text(days: float) -> str:
    moment = np.datetime64(round(days * 86_400_000), "ms")
    return str(np.datetime_as_string(moment, "auto")).replace("T", " ")


def _limits(profile: TableProfile, features: Collection[str], known: Ranges) -> Limits:
    found = {}
    for each in profile.tallies_for(features):
        is_number = isinstance(each, NumberTally) and each.part == "number"
        if not is_number or not (usual := profile.extremes[each.column].usual_range()):
            continue
        assert isinstance(each, NumberTally)
        old = known.get(each.column, usual)
        low, high = min(usual[0], old[0]), max(usual[1], old[1])
        if each.low < low or each.high > high:
            found[each.column] = low, high
    return found


def _check_target(profile: TableProfile, name: str, is_update: bool) -> None:
    (tally,) = profile.tallies_for([name])
    if not isinstance(tally, NumberTally) or not (usual := profile.usual_range(tally)):
        return
    rows = profile.rows_outside(name, usual)
    code = quoted(f"{name}={shortest_text(rows.column(name)[0])}")
    way = "pass --keep-wild"
    if tally.low >= 0 and tally.high > usual[1]:
        family = "gamma" if tally.low > 0 else "tweedie"
        way += f", or fit {'anew ' * is_update}with a long tail, as with --family {family}"
    raise ValueError(
        f"{checks.describe_outliers(rows, name, usual)} One such target can ruin a least squares "
        f"fit. If it is a slip, correct it; if it stands for a gap, pass --missing {code}; if it is "
        f"real, {way}."
    )
