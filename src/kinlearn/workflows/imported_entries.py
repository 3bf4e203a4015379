"""From the entries of an imported table to each grouping's levels, coefficients and variances."""

from typing import Any

import numpy as np
import polars as pl

from kinlearn.datasets.dataset import Dataset
from kinlearn.families.ordinal import Ordinal
from kinlearn.tables.groupings import TableGrouping, parse_groupings
from kinlearn.tables.matching import JOINT, positions
from kinlearn.tables.table import Table, listing
from kinlearn.tables.text import MISSING, MISSING_NAME, read_levels
from kinlearn.terms.coefficient_table import VARIANCE, TermEntry
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.inputs import STAND_IN
from kinlearn.terms.terms import INTERCEPT
from kinlearn.workflows.imported_fits import label_places


def _levels(
    known: TableGrouping, names: list[str], keep_case: bool
) -> tuple[TableGrouping, np.ndarray]:
    """The grouping with just these levels, and each name's place in it."""
    by_name, width, keys = dict(zip(known.names, known.keys, strict=True)), len(known.columns), []
    cells = [name.split(":", width - 1) for name in names]
    if short := [name for name, each in zip(names, cells, strict=True) if len(each) < width]:
        raise ValueError(
            f"A level of {known.name} has {width} parts joined by ':', unlike {short[0]!r}."
        )
    parts = [
        read_levels(pl.Series(each).replace(MISSING_NAME, MISSING), keep_case, is_id=True)
        for each in zip(*cells, strict=True)
    ]
    for k, name in enumerate(names):
        keys.append(by_name.get(name) or JOINT.join(part.keys[part.codes[k]] for part in parts))
    if (positions(known.keys, keys) < 0).all():
        raise ValueError(f"The data have no level of {known.name} among {listing(names)}.")
    levels = dict(zip(keys, names, strict=True))
    grouping = TableGrouping(
        known.columns, list(levels), list(levels.values()), np.zeros(len(levels), int)
    )
    return grouping, positions(grouping.keys, keys)


def given_coefficients(
    entries: list[TermEntry], features: dict[Any, int], width: int, known: Dataset, table: Table
) -> tuple[list[TableGrouping], Coefficients]:
    classes, places = known.classes or [], {(None, None): (-1, 0)}
    n_equations = 1 if known.family.has_one_score else len(classes)
    groupings = list(known.groupings)
    equations = dict.fromkeys((entry.equation for entry in entries), 0)
    if n_equations > 1:
        if None in equations:
            raise ValueError(f"The column plane must give each term's label: {listing(classes)}.")
        labels = [str(each).removeprefix("score for ") for each in equations]
        found = label_places(labels, classes, known.roles.keep_case)
        equations = dict(zip(equations, found, strict=True))
    for group in dict.fromkeys(entry.group for entry in entries if entry.group):
        names = list(dict.fromkeys(str(entry.level) for entry in entries if entry.group == group))
        columns = set(parse_groupings(table, [group])[-1])
        g = [set(each.columns) for each in groupings].index(columns)
        groupings[g], codes = _levels(groupings[g], names, known.roles.keep_case)
        places |= {(group, name): (g, code) for name, code in zip(names, codes, strict=True)}  # type: ignore[misc]
    given: list[dict[Any, float]] = [{} for _ in range(len(groupings) + 1)]  # the shared are last
    for entry in entries:
        g, level = places[(entry.group, entry.level) if entry.group else (None, None)]  # type: ignore[index]
        place = (
            level,
            equations[entry.equation],
            features[entry.term, None if entry.group else entry.level],
        )
        if place in given[g]:
            level_name = f" for {entry.level!r}" * bool(entry.level)
            raise ValueError(f"The table gives the term {entry.term!r}{level_name} twice.")
        given[g][place] = entry.estimate
    shared, varying, deviations = np.zeros((n_equations, width + 1)), [], []
    for (_, equation, feature), value in given[-1].items():
        shared[equation, feature] = value
    for grouping, own in zip(groupings, given, strict=False):
        own = {place: value for place, value in own.items() if value}
        at = np.array(list(own), int).reshape(-1, 3).T
        used, positions_ = np.unique(at[2] % (width + 1), return_inverse=True)
        varying.append(np.where(used == width, INTERCEPT, used))
        deviations.append(np.zeros((len(grouping.keys), n_equations, len(used))))
        deviations[-1][at[0], at[1], positions_] = list(own.values())
    return groupings, Coefficients(shared, varying, deviations)


def given_level_variances(
    entries: list[TermEntry], groupings: list[TableGrouping], table: Table
) -> list[np.ndarray] | None:
    found = [np.zeros(len(each.keys) + 1) for each in groupings]
    places: dict[Any, tuple[int, int]] = {}
    for group in {entry.group for entry in entries if entry.group}:
        columns = set(parse_groupings(table, [group])[-1])
        for g, each in enumerate(groupings):
            levels = [*enumerate(each.names), (-1, None)] if set(each.columns) == columns else []
            places |= {(group, name): (g, level) for level, name in levels}
    for entry in entries:
        group, is_new = entry.group or "", STAND_IN.fullmatch(entry.level or "")
        place = places.get((group, entry.level)) or (is_new and places.get((group, None)))
        if not place or entry.estimate < 0:
            raise ValueError(
                f"{VARIANCE} must be 0 or more, and needs a group with one of its levels or (new)."
            )
        found[place[0]][place[1]] = entry.estimate
    return found if entries else None


def given_shock_variance(entries: list[TermEntry]) -> float:
    """The variance of a new period's shock, from the table's variance that has no group."""
    if entries[1:] or any(each.estimate < 0 or each.level for each in entries):
        raise ValueError(f"{VARIANCE} with no group must be 0 or more, given once, with no level.")
    return entries[0].estimate if entries else 0.0


def given_thresholds(
    rules: list[TermEntry], classes: list[str] | None, link: str | None, keep_case: bool
) -> Ordinal | None:
    """The ordinal family of a table that has a threshold for every label but the last."""
    if not rules or not classes:
        return None
    rules = sorted(rules, key=lambda each: each.estimate)
    places = label_places([each.level or "" for each in rules], classes, keep_case)
    last = set(range(len(classes))).difference(places)
    thresholds = [each.estimate for each in rules]
    if len(last) != 1 or not 1 < len(set(thresholds)) == len(rules) == len(classes) - 1:
        raise ValueError(
            f"An ordinal table needs a different threshold for each of {listing(classes)} but the last."
        )
    labels = tuple(classes[k] for k in (*places, *last))
    return Ordinal(labels, tuple(thresholds)).with_link(link)
