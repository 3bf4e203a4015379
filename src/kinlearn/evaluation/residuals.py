"""Some training rows' residuals, for the report's checks of a mixed model."""

import numpy as np
import polars as pl

from kinlearn.datasets.sample import Sample
from kinlearn.model.checks import residual_table
from kinlearn.model.table_model import TableModel

_MOST_ROWS = 5000


def residual_sample(model: TableModel, data: Sample, seed: int) -> pl.DataFrame | None:
    """A sample of rows, with their `observed`, `fitted`, `weight` and deviance `residual`.

    None unless the model is a mixed one, with at most two classes.
    """
    if data.n_classes > 2 or not model.description.is_mixed:
        return None
    rows = np.flatnonzero(data.weights)
    if model.description.in_time and data.time is not None:  # its effects are those of the end
        rows = rows[data.time[rows] >= np.quantile(data.time[rows], 0.75, method="lower")]
    rows = np.random.default_rng(seed).permutation(rows)[:_MOST_ROWS]
    design = data.take(rows).design(model.encoding)
    found = residual_table(model, design, "pearson" if model.predictor.zeros else "deviance")
    return found.insert_column(2, pl.Series("weight", design.weights))
