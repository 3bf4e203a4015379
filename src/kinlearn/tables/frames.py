"""Other libraries' data frames, as Polars'."""

from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from kinlearn._base.partitioned import refuse_partitioned
from kinlearn.tables.table import Table


def from_frame(source: Any) -> Table:
    refuse_partitioned("This command", "pass a file, or compute the data frame", source)
    if not nw.dependencies.is_into_dataframe(source):
        raise ValueError(f"The data must be a path or a data frame, not {type(source).__name__}.")
    if not isinstance(source, pl.DataFrame):
        # Polars' own conversion would need PyArrow.
        columns = nw.from_native(source, eager_only=True).iter_columns()
        source = pl.DataFrame([_from_series(column) for column in columns])
    return Table("the data frame", source, 1 + np.arange(len(source)))


def _from_series(column: Any) -> pl.Series:
    name = str(column.name)
    if column.dtype.is_numeric() and (values := column.to_numpy()).dtype != object:
        return pl.Series(name, values)
    cells = [None if gap else cell for cell, gap in zip(column, column.is_null(), strict=True)]
    series = pl.Series(name, cells, strict=False)
    is_category = column.dtype in (nw.Categorical, nw.Enum)
    return series.cast(pl.String).cast(pl.Categorical) if is_category else series
