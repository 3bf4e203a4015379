"""A typed table's weights, offsets and times, with an error that names any row that cannot be used."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from kinlearn.datasets.roles import TIME_ADVICE, time_kind
from kinlearn.tables.schema import Schema
from kinlearn.tables.table import Table
from kinlearn.tables.times import DAYS_IN, time_columns, time_unit
from kinlearn.tables.variables import CYCLES, MICROSECONDS_PER_DAY
from kinlearn.terms.factors import with_operands
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.transforms import PLAIN_CALLS, TRANSFORMS, outside_domain


def transformed(table: Table, variable: FormulaVariable, allow_zero: bool = False) -> np.ndarray:
    """The column under its functions. With `allow_zero`, a last log of 0 is −∞.

    Of cbind(successes, failures) it is the share of successes, which is 0 where there are no trials.
    """
    if variable.outer == "cbind":
        successes, failures = (_count(table, v) for v in (variable.inner, variable.calls[-1][1]))
        return successes / np.where((trials := successes + failures) == 0, 1.0, trials)
    values = table.column(variable.column).to_numpy(writable=True)
    steps = with_operands(variable.steps, partial(transformed, table))
    for count, (name, a, b) in enumerate(steps, 1):
        result = TRANSFORMS[name].compute(values, a, b)
        is_exposure = allow_zero and name == "log" and count == len(steps)
        if (outside := outside_domain(values + a, result) & ~(is_exposure & (values == 0))).any():
            problem = f"whose {name}" if count == 1 and name in PLAIN_CALLS else f"so {variable}"
            raise table.fault(variable.column, outside, f"{problem} cannot be taken")
        values = result
    return values


def target_fault(
    table: Table, response: FormulaVariable, where: np.ndarray, problem: str
) -> ValueError:
    """An error that names the first such cell, and what the formula's left side makes of it."""
    if response.functions and response.outer != "cbind":
        value = transformed(table, response)[np.argmax(where)]
        problem = f"so {response} is {value:.10g}, {problem}"
    return table.fault(response.column, where, problem)


def _count(table: Table, variable: FormulaVariable) -> np.ndarray:
    if (negative := (counts := transformed(table, variable)) < 0).any():
        problem = f"but cbind() takes counts, and {variable.spelled(is_argument=True)} is negative"
        raise table.fault(variable.column, negative, problem)
    return counts


def read_offset(table: Table, offsets: Sequence[FormulaVariable]) -> np.ndarray | None:
    """The sum of the offsets, or None if there are none. It is −∞ where an exposure is 0."""
    return np.sum([transformed(table, each, True) for each in offsets], axis=0) if offsets else None


def read_weights(table: Table, name: str | None, response: FormulaVariable) -> np.ndarray:
    """The column `name`, or else the trials of a target that is cbind(successes, failures)."""
    if trials := response.trials:
        return transformed(table, trials)
    if name is None:
        return np.ones(table.n_rows)
    if (negative := (weights := table.column(name).to_numpy(writable=True)) < 0).any():
        raise table.fault(name, negative, "but a weight cannot be negative")
    return weights


def read_times(table: Table, name: str | None) -> np.ndarray | None:
    """Each row's time, in days if the unit is known. A missing time is −∞, so it never counts as late."""
    if name is None:
        return None
    if (column := table.column(name)).dtype not in (
        pl.Float64,
        pl.Datetime,
    ):  # it is also the task, or a category
        schema = Schema().reading({name: time_kind(table, name)}, (), {name: TIME_ADVICE})
        column = schema.read(table)[1].column(name)
    if column.dtype == pl.Datetime:
        times = column.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY
    else:
        times = column.to_numpy() * DAYS_IN[time_unit(name) or "step"]
        for finer in time_columns(name, table.frame.columns)[1:]:
            times += _place_in_cycle(table.column(finer)) * DAYS_IN[time_unit(finer) or "step"]
    return np.where(np.isnan(times), -np.inf, times)


def _place_in_cycle(column: pl.Series) -> np.ndarray:
    """The position, from 0, of a month such as 3 or March, a quarter such as Q2, a week or a day."""
    if column.dtype == pl.Datetime:
        return np.zeros(len(column))
    text = column.cast(pl.String).str.strip_chars().str.to_titlecase()
    names = {name: str(k + 1) for k, name in enumerate(CYCLES["month"])}
    digits = text.str.head(3).replace_strict(names, default=text).str.extract(r"(\d+)")
    return digits.cast(pl.Float64).fill_null(1).to_numpy() - 1
