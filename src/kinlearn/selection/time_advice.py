"""What a formula lacks, if its residuals cluster by period or run in time."""

import warnings

import numpy as np

from kinlearn.datasets.sample import Sample
from kinlearn.mixed.time_evidence import time_evidence
from kinlearn.model.table_model import TableModel
from kinlearn.selection.fitted import Fitted
from kinlearn.tables.groupings import TableGrouping
from kinlearn.tables.table import fold
from kinlearn.tables.times import periods_of
from kinlearn.terms.terms import ALL_ROWS
from kinlearn.terms.tokens import in_formula

_CLEAR = 3.2  # standard deviations
_HARM = "so the standard errors may be far too small"


def warn_of_missing_terms(
    model: Fitted | TableModel, rows: Sample, groupings: list[TableGrouping], columns: list[str]
) -> None:
    """Each warning has the term to add. The `rows` have the time that these `columns` make."""
    if rows.time is None or rows.n_classes > 2 or model.encoding.others:
        return
    design, fit = rows.design(model.encoding, True), model.description.fits[0]
    named, periods = [each for each in groupings if each.columns], periods_of(rows.time)
    found = time_evidence(fit, design, periods, design.groupings[: len(named)])
    time, t, where = " with ".join(columns), in_formula(columns[0]), ""
    if columns[1:]:  # a year with its month is two columns, and a term in time takes one
        t, where = "t", f", where t is one column that counts {' and '.join(columns)}"
    has_term, advice = {term.grouping for term in fit.terms.in_time}, []
    if found.runs > _CLEAR and ALL_ROWS not in has_term:
        advice.append(f"The residuals run in {time}, {_HARM}: add ar1({t} | 1){where}.")
    elif found.shocks > _CLEAR:
        is_grouping = np.array_equal(periods, rows.time)  # and not a time within a day
        term = f"(1 | {_joined(columns)})" if is_grouping else f"ar1({t} | 1)"
        advice.append(f"Rows of the same {time} have similar residuals, {_HARM}: add {term}.")
    for g, (grouping, z) in enumerate(zip(named, found.drift, strict=True)):
        if z > _CLEAR and g not in has_term and fold(columns[0]) not in map(fold, grouping.columns):
            term = f"ar1({t} | {_joined(grouping.columns)}){where}"
            advice.append(
                f"The residuals run in {time} within each {grouping.name}, {_HARM}: add {term}."
            )
    for each in advice:
        warnings.warn(each, stacklevel=3)


def _joined(columns: list[str] | tuple[str, ...]) -> str:
    return ":".join(map(in_formula, columns))
