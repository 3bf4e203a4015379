"""Finding the column that orders a table's rows in time, if it has one."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.words import counted
from kinlearn.datasets.measures import read_times
from kinlearn.datasets.roles import TIME_ADVICE, Roles, time_kind
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.gap_codes import blanked, parse_codes
from kinlearn.tables.groupings import read_groups
from kinlearn.tables.schema import Schema, infer_kind
from kinlearn.tables.source import BatchReader, TableSource
from kinlearn.tables.table import Table, fold, quoted
from kinlearn.tables.times import (
    DAYS_IN,
    LAST_IN_CYCLE,
    has_enough_periods,
    periods_of,
    time_columns,
    time_unit,
    words_of,
)

# Dates that describe a person or a contract, and not the moment of the row.
_PROPERTY = re.compile(
    r"birth\w*|born|dob|bday|geb\w*|naissance|nacim\w*|death|died|expir\w*|exp|matur\w*|renew\w*"
    r"|deadline|due|until|built|founded|manufactur\w*|hired?|licen[cs]ed?|since"
)
_OUTCOME = re.compile(r"status|event|cens\w*|dead|died|death")
_NO_TIME = "no column is a time (--time names one)"
_MOST_GAPS = 0.2
_LATER, _RECURRING = 0.25, 0.5  # the share of rows that count as later, and of those in known tasks
_MOST_BATCHES, _ROWS_OF_BATCH = 16, 10_000


class Timeline(NamedTuple):
    """The table's time, or None; and why, as the end of a sentence.

    The time's `columns` include any finer ones. `times` are of the rows that were looked at, which
    are all those of a whole table.
    """

    column: str | None
    reason: str
    columns: Sequence[str] = ()
    times: np.ndarray | None = None


def find_time(source: TableSource, found: Roles, earlier: str | None = None) -> Timeline:
    """Choose the time column: the one that `found` names, a model's `earlier` one, or a likely one.

    A likely one is a date, or a number with a name such as "year". Unless the user named it, it must
    have enough periods, and tasks that recur over them.
    """
    codes = parse_codes(source.preview, found.missing)
    preview = blanked(source.preview, codes)
    names = [name for name in preview.frame.columns if fold(name) == fold(earlier or "")]
    names = names if earlier and names else list(_candidates(preview, found))
    names = [found.time] if found.time else names
    if not names:
        return Timeline(None, _NO_TIME)
    ids = [preview.find(name) for name in found.ids]
    parts = {name: _columns_of(name, preview, found) for name in names}
    table = _spread_rows(source, [*ids, *(each for own in parts.values() for each in own)])
    table = blanked(table, {name: codes[name] for name in table.frame.columns if name in codes})
    if found.time:
        if _count_periods(own := _times(table, parts[found.time], may_be_clock=True)) < 2:
            return Timeline(None, f"{found.time!r} has only one period")
        return Timeline(found.time, f"{found.time!r} is the time", parts[found.time], own)
    times = {}
    for name in names:
        with suppress(ValueError):  # a column that cannot be read is no time
            times[name] = _times(table, parts[name])
    reasons = []
    tasks = [read_groups(table, columns, found.keep_case).codes for columns in found.groupings]
    # A name such as "time" is as often a duration, so the rows themselves must show what it is.
    vague = [n for n in times if time_unit(n) == "step" and time_kind(table, n) == "number"]
    vague = [name for name in vague if fold(name) != fold(earlier or "")]
    # A table is often sorted by its time. Otherwise dates come first, then the leftmost column.
    for name in sorted(times, key=lambda name: (name in vague, not _is_sorted(times[name]))):
        fault = _fault(times[name], tasks)
        if not fault and name in vague and not _orders_the_rows(times[name], tasks, source.preview):
            fault = "seems to be an amount, and not the rows' order"
        is_seasonal = time_unit(name) in LAST_IN_CYCLE and time_kind(table, name) == "number"
        if not fault and is_seasonal and _goes_round(times[name]):
            fault = "goes round the year"
        if not fault:
            title = " with ".join(map(repr, parts[name]))
            reason = f"{title} is a time (--time none denies it)"
            return Timeline(name, reason, parts[name], times[name])
        advice = f" (--time {quoted(name)} uses it all the same)"
        reasons.append(f"{name!r} {fault}{advice * (_count_periods(times[name]) > 1)}")
    return Timeline(None, reasons[0] if reasons else _NO_TIME)


def find_dates(source: TableSource, found: Roles) -> str | None:
    """A column of dates, if there is just one, however few periods it has."""
    preview = blanked(source.preview, parse_codes(source.preview, found.missing))
    names = [name for name in _candidates(preview, found) if time_kind(preview, name) == "date"]
    with suppress(ValueError):  # a column that cannot be read is no time
        if len(names) == 1 and np.isfinite(_times(preview, names)).mean() >= 1 - _MOST_GAPS:
            return names[0]
    return None


def _candidates(table: Table, roles: Roles) -> Iterator[str]:
    """The possible time columns: dates, then numbers named as times, but not a month beside its year."""
    taken = set(map(fold, [roles.target, *roles.measures]))
    names = [name for name in table.frame.columns if fold(name) not in taken]
    kinds = {}
    for name in names:
        if not any(map(_PROPERTY.fullmatch, words_of(name))):
            with suppress(ValueError):
                kinds[name] = infer_kind(table, name)
    yield from (name for name, kind in kinds.items() if kind == "date")
    numbers = [name for name, kind in kinds.items() if kind == "number" and time_unit(name)]
    finer = {part for name in numbers for part in time_columns(name, numbers)[1:]}
    if "year" in map(time_unit, numbers):
        finer |= {name for name in numbers if time_unit(name) in LAST_IN_CYCLE}
    yield from (name for name in numbers if name not in finer)


def _columns_of(name: str, table: Table, roles: Roles) -> list[str]:
    """`name` and the finer columns that refine it, among those that the model reads."""
    if roles.formula:
        used = set(map(fold, roles.formula.columns))
        return time_columns(name, [each for each in table.frame.columns if fold(each) in used])
    return time_columns(
        name, table.others([*filter(None, [roles.target]), *roles.drop, *roles.measures])
    )


def _spread_rows(source: TableSource, columns: list[str]) -> Table:
    """Rows from all through the table. The preview of a sorted file has too few of its periods."""
    if source.readers is None:
        return source.preview
    places = np.unique(np.linspace(0, len(source.readers) - 1, _MOST_BATCHES).round().astype(int))
    thin = partial(_thinned, list(dict.fromkeys(columns)))
    table = Table.stacked(source.readers.select(places).map(thin).collect())
    return replace(table, name=source.name, dialect=source.preview.dialect)


def _thinned(columns: list[str], reader: BatchReader) -> Table:
    table = reader.read(())
    table = replace(table, frame=table.frame[columns])
    return table.keep(np.random.default_rng(0).random(table.n_rows) * table.n_rows < _ROWS_OF_BATCH)


def _times(table: Table, columns: list[str], may_be_clock: bool = False) -> np.ndarray:
    name, *finer = columns
    kinds: Kinds = {name: time_kind(table, name)} | dict.fromkeys(finer, "id")
    with warnings.catch_warnings():  # the fit reads these columns again, and warns then
        warnings.simplefilter("ignore", UserWarning)
        schema, typed = Schema().reading(kinds, (), {name: TIME_ADVICE}).read(table)
        times = read_times(typed, name)
    if schema.columns[name].in_seconds and not may_be_clock:
        raise ValueError(f"{name!r} holds clock times or durations.")
    assert times is not None
    return times


def _count_periods(times: np.ndarray) -> int:
    return len(np.unique(periods_of(times[np.isfinite(times)])))


def _is_sorted(times: np.ndarray) -> bool:
    """Whether the times mostly rise or mostly fall, over all the rows or within each task."""
    steps = np.diff(times[np.isfinite(times)])
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(min(rises, falls) <= 0.2 * (rises + falls))


def _orders_the_rows(times: np.ndarray, tasks: list[np.ndarray], table: Table) -> bool:
    """Whether the rows are sorted by it, or are a panel: the same periods, once for each group.

    A survival table is often sorted by its duration, and is known by its column of outcomes.
    """
    if any(_OUTCOME.fullmatch(fold(name)) for name in table.frame.columns):
        return False
    if _is_sorted(times):
        return True
    periods = np.unique(times, return_inverse=True)[1]
    return 2 * periods.max() < len(times) and pl.DataFrame(
        [periods, *tasks]
    ).n_unique() >= 0.95 * len(times)


def _goes_round(times: np.ndarray) -> bool:
    """Whether the periods wrap round the year, as in July to December and then January to June."""
    in_order = pl.Series(times[np.isfinite(times)]).unique(maintain_order=True).to_numpy()
    falls_once = np.count_nonzero(np.diff(in_order) < 0) == 1 and in_order[-1] < in_order[0]
    # A count that runs past one year falls only because the first group started late.
    return bool(falls_once and np.ptp(in_order) < DAYS_IN["year"])


def _fault(times: np.ndarray, tasks: list[np.ndarray]) -> str | None:
    """Why this column cannot serve as the time, or None if it can."""
    is_known = np.isfinite(times)
    if is_known.mean() < 1 - _MOST_GAPS:
        return "is missing in many rows"
    if not has_enough_periods(times[is_known]):
        return f"has only {counted(_count_periods(times), 'period')}"
    is_later = times >= np.quantile(times[is_known], 1 - _LATER, method="higher")
    if tasks and all(np.isin(c[is_later], c[~is_later]).mean() < _RECURRING for c in tasks):
        return "is not a time over which the tasks recur"
    return None
