"""The columns that a formula names, from whatever kind of data frame holds them."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from kinlearn.terms.encoding import require_columns
from kinlearn.terms.formula import Formula


def column_names(X: Any) -> list[Any]:
    if isinstance(X, Mapping):
        return list(X)
    if isinstance(X, pl.DataFrame) or nw.dependencies.is_pandas_dataframe(X):
        return list(X.columns)
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X).columns
    raise ValueError(
        f"X must be a data frame with the columns that the formula names, not a {type(X).__name__}. "
        "In a pipeline, call set_output(transform='polars') or 'pandas'."
    )


def named_columns(X: Any, formula: Formula, wanted: list[str]) -> pl.DataFrame:
    """A model with no columns still needs its number of rows, so it gets a column of its own."""
    names = column_names(X)
    texts = list(map(str, names))
    require_columns(formula, wanted, texts)
    if twice := [column for column in wanted if texts.count(column) > 1]:
        raise ValueError(f"X has more than one column named {twice[0]!r}.")
    if not (isinstance(X, pl.DataFrame | Mapping) or nw.dependencies.is_pandas_dataframe(X)):
        X = nw.from_native(X).to_polars()
    if isinstance(X, pl.DataFrame):
        return X
    columns = {column: as_series(X[names[texts.index(column)]]) for column in dict.fromkeys(wanted)}
    return pl.DataFrame(columns or {"": np.zeros(len(X[names[0]]) if names else len(X))})


def as_series(cells: Any) -> pl.Series:
    """pandas' own types are converted here, since Polars would need PyArrow for them."""
    if isinstance(cells, pl.Series):
        return cells
    if not hasattr(cells, "factorize"):
        values = np.asarray(cells) if hasattr(cells, "shape") else np.array(cells, object)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.ndim != 1:
            raise ValueError(f"A column must have one value per row, not the shape {values.shape}.")
        return _from_objects(values.tolist()) if values.dtype == object else pl.Series(values)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return pl.Series(cells.to_numpy())
    if cells.dtype.name == "category" and hasattr(cells, "cat"):
        codes, values = cells.cat.codes.to_numpy().astype(np.intp), cells.cat.categories
    else:
        codes, values = cells.factorize()
    return _from_objects([*values.tolist(), None]).gather(np.where(codes < 0, len(values), codes))


def _from_objects(values: list[Any]) -> pl.Series:
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    values = [None if isinstance(value, float) and value != value else value for value in values]
    series = pl.Series(values, strict=False)
    if series.dtype == pl.Object or series.null_count() > sum(value is None for value in values):
        return pl.Series([None if value is None else str(value) for value in values])
    return series
