"""Notes for the user: what an encoding did to the columns, and what is new in later rows."""

from collections.abc import Iterable

import numpy as np

from kinlearn._base.notices import Notice
from kinlearn.tables.table import listing
from kinlearn.tables.tallies import NumberTally, Tally
from kinlearn.tables.text import MISSING
from kinlearn.tables.variables import CYCLES, Variable
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.inputs import CategoryInput, NumberInput


def base_levels(encoding: Encoding) -> list[str]:
    return [each.name(each.base) for each in encoding.categories if each.base is not None]


def fills_gaps(encoding: Encoding) -> bool:
    return encoding.is_automatic and bool(encoding.flagged)


def describe(encoding: Encoding, columns: Iterable[str]) -> list[str]:
    """A sentence for each thing that was done to the training `columns`."""
    if encoding.is_automatic:
        groups = _automatic(encoding)
        unused = [name for name in dict.fromkeys(columns) if name not in encoding.kinds]
        groups["Left out, as constant, empty or different in nearly every row"] = unused
    else:
        dates = [name for name, kind in encoding.kinds.items() if kind == "date"]
        groups = {"Levels are measured against": base_levels(encoding)}
        summed = (f.column for each in encoding.features for f in each if f.is_sum_contrast)
        groups["Levels are measured against their mean in"] = list(dict.fromkeys(summed))
        groups["Dates, as days since 1970"] = dates
    return [f"{title}: {listing(names, 20, str)}." for title, names in groups.items() if names]


def _automatic(encoding: Encoding) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    dates: dict[str, list[str]] = {}
    for each in encoding.inputs:
        name = each.column
        if encoding.kinds[name] == "date":
            dates.setdefault(name, []).append("trend" if each.part == "days" else each.part)
        elif each.part == "band":
            groups.setdefault("Numbers, in bands", []).append(name)
        elif isinstance(each, CategoryInput):
            rare = f", {each.rare.count:,} rare ones merged" if each.rare else ""
            gaps = ", one for missing" if MISSING in each.keys else ""
            groups.setdefault("Categories", []).append(
                f"{name} ({len(each.keys)} levels{gaps}{rare})"
            )
        else:
            groups.setdefault("Numbers, standardised", []).append(name)
        if each.key in encoding.flagged:
            groups.setdefault("Gaps filled with the median, and flagged", []).append(name)
    return groups | {"Dates": [f"{name} ({', '.join(parts)})" for name, parts in dates.items()]}


def surprises(encoding: Encoding, variables: list[Variable]) -> list[Notice]:
    """Notices of the gaps and levels that new rows have and training did not."""
    values, found = encoding.values_of(variables), []
    for number in encoding.numbers:
        if number.gaps == "filled" and number.key not in encoding.flagged:
            found += _gaps(number.column, int(np.isnan(values[number.key]).sum()))
    for each in encoding.categories:
        levels = values[each.key]
        if each.part not in CYCLES and each.are_unknown(levels.keys).any():
            counts = np.bincount(levels.codes, minlength=len(levels.keys))
            found += _new_levels(each, levels.keys, levels.names, counts)
    return found


def surprises_in_tallies(encoding: Encoding, tallies: list[Tally]) -> list[Notice]:
    """Like `surprises`, but from tallies, so that the table need not be in memory."""
    found = []
    for tally in tallies:
        own = encoding.by_key.get((tally.column, tally.part))
        if isinstance(tally, NumberTally):
            if (
                isinstance(own, NumberInput)
                and own.gaps == "filled"
                and own.key not in encoding.flagged
            ):
                found += _gaps(own.column, tally.n_rows - tally.n_known)
        elif isinstance(own, CategoryInput) and own.part not in CYCLES:
            found += _new_levels(own, tally.keys, tally.names, tally.counts)
    return found


def _gaps(name: str, n_rows: int) -> list[Notice]:
    notice = Notice(("gaps", name), f"{name!r} is missing in ", n_rows, ", which get its median.")
    return [notice] * bool(n_rows)


def _new_levels(
    own: CategoryInput, keys: list[str], names: list[str], counts: np.ndarray
) -> list[Notice]:
    if not len(new := own.new_levels(keys, counts)):
        return []
    fate = {
        "other": "they count as a rare one" if own.rare else "they count as any other",
        "average": "they count as an average one",
        "none": "they get no effect of it" if own.base is None else "they count as its base level",
    }[own.unknown]
    seldom = ", or only rarely," * bool(own.rare)
    before = f"{own.column!r} has a value that training did not{seldom} in "
    after = f", such as {names[new[0]]!r}; {fate}."
    return [Notice(("levels", own.column), before, int(counts[new].sum()), after)]
