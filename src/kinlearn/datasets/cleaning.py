"""What is done about the values that would ruin a model: codes for a gap, wild values, and ids."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from kinlearn._base.outliers import shortest_text
from kinlearn.datasets.roles import Roles
from kinlearn.tables import checks
from kinlearn.tables.gap_codes import AMONG_NUMBERS, codes_among_numbers, ids_by_column
from kinlearn.tables.groupings import TableGrouping
from kinlearn.tables.profile import TableProfile
from kinlearn.tables.ranges import Ranges, shown
from kinlearn.tables.row_numbers import looks_like_id
from kinlearn.tables.table import listing, quoted
from kinlearn.tables.tallies import LevelTally, NumberTally

_NO_LIMIT = 1e100


def without_missing_ids(
    profile: TableProfile, roles: Roles, known: Sequence[TableGrouping] = ()
) -> TableProfile:
    """NA among whole-number ids is a gap, unless it is already one of a model's `known` levels."""
    codes: dict[str, Sequence[str]] = {}
    has_gaps, old = False, {each.columns: each.keys for each in known}
    for columns, tally in zip(roles.groupings, profile.tallies, strict=False):
        assert isinstance(tally, LevelTally)
        found = codes_among_numbers(columns, [*tally.keys, *old.get(columns, ())])
        new_ids, old_ids = (ids_by_column(columns, k) for k in (tally.keys, old.get(columns, ())))
        for name, *both in zip(columns, new_ids, old_ids, strict=True):
            in_new, in_old = (ids.str.to_lowercase().is_in(AMONG_NUMBERS).any() for ids in both)
            if name in found and not in_old:
                codes[name], has_gaps = found[name], has_gaps or in_new
    schema = profile.schema.with_codes(codes)
    return profile.read_again(schema) if has_gaps else replace(profile, schema=schema)


def ids_among(profile: TableProfile, roles: Roles, features: Collection[str]) -> list[str]:
    """The row numbers and ids that the automatic model leaves out. A doubtful one gets a warning."""
    found, n_rows = [], profile.n_rows + sum(notice.n_rows for notice in profile.notices)
    for name in features:
        if profile.schema.columns[name].kind != "number" or name in (*roles.keep, roles.time):
            continue
        verdict = looks_like_id(name, profile.extremes[name], n_rows)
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
    """A wild run of nines becomes a gap, and any other wild feature is held to the range of the rest.

    That range takes in what a model has `known`. Any other wild target may be real, so it is
    never altered.
    """
    if roles.formula or roles.keep_wild:
        profile.warn_of_outliers([*features, roles.target])
        return profile
    is_update, known = known is not None, known or {}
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
            notes.append(
                f"In {name}, {' or '.join(codes[name])} in {n_rows:,} row(s) lay far from the other "
                f"values, and counts as a gap{fate} (--keep-wild uses it as it is)."
            )
    if codes:
        profile = profile.read_again(profile.schema.with_codes(codes))
    if roles.is_gaussian:
        _check_target(profile, roles.target, is_update)
    else:
        profile.warn_of_outliers([roles.target])
    limits = _limits(profile, features, known)
    for name, (part, low, high) in limits.items():
        rows = profile.rows_outside(name, (low, high)).row_numbers
        ends = [
            f"{w} {shown(x, part)}"
            for w, x in (("from", low), ("up to", high))
            if abs(x) < _NO_LIMIT
        ]
        notes.append(
            f"In {name}, {len(rows):,} row(s) lay far from the other values, the first being row "
            f"{rows[0]}. The column is held to their range, {' '.join(ends)} (--missing names a "
            "code for a gap; --keep-wild uses them as they are)."
        )
    if limits:
        profile = profile.held_to({name: (low, high) for name, (_, low, high) in limits.items()})
    return profile.noting(notes)


def _limits(
    profile: TableProfile, features: Collection[str], known: Ranges
) -> dict[str, tuple[str, float, float]]:
    found = {}
    for each in profile.tallies_for(features):
        if not isinstance(each, NumberTally) or not (usual := profile.usual_range(each)):
            continue
        old = known.get(each.column, usual)
        low, high = min(usual[0], old[0]), max(usual[1], old[1])
        if each.low < low or each.high > high:
            if each.part == "days":  # time goes on, so only the side with the wild dates is closed
                low, high = (
                    (low if each.low < low else -_NO_LIMIT),
                    (high if each.high > high else _NO_LIMIT),
                )
            found[each.column] = each.part, low, high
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
