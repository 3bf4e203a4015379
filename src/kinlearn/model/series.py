"""Dropping the series of correlated noise from a model, whose predictions do not depend on them."""

from dataclasses import replace

import numpy as np

from kinlearn.model.table_model import TableModel
from kinlearn.tables.groupings import TableGrouping
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.terms import ALL_ROWS


def without_series(model: TableModel) -> TableModel:
    """The model without the series' grouping, which is its last, unless that has random effects.

    So it saves none of their ids, and asks for none.
    """
    term = model.encoding.residual
    if term is None or term.grouping in (ALL_ROWS, *(bar.grouping for bar in model.encoding.bars)):
        return model
    (*groupings, series), own = model.groupings, model.predictor.coefficients
    own = Coefficients(own.shared, own.columns[:-1], own.deviations[:-1])
    if not groupings:
        groupings = [TableGrouping((), ["all"], ["all"], np.array([model.n_rows]))]
        own = Coefficients(own.shared, [np.arange(0)], [np.zeros((1, 1, 0))])
    dropped = {series.name, *series.columns}.difference(
        model.encoding.kinds, *((each.name, *each.columns) for each in groupings)
    )
    return replace(
        model,
        groupings=groupings,
        predictor=model.predictor.with_coefficients(own),
        spellings={name: each for name, each in model.spellings.items() if name not in dropped},
        distributions={
            name: each for name, each in model.distributions.items() if name not in dropped
        },
        timetable=None,
    )
