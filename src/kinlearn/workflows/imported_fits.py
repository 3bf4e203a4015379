"""What `import` takes from another library's fit besides its coefficients, and the check against it."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from kinlearn.datasets.targets import target_values
from kinlearn.model.table_model import TableModel
from kinlearn.tables.schema import infer_kind
from kinlearn.tables.table import Table, listing
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.transfer.sources import Source

_TOLERANCE = 1e-5  # of the predictions' size, which allows for a fit in single precision


def label_places(labels: list[Any], classes: list[str], keep_case: bool) -> list[int]:
    """The position in `classes` of each of a source's labels."""
    names = [str(label).lower() if isinstance(label, bool) else str(label) for label in labels]
    places = []
    for name in names:
        cell = Table("", pl.DataFrame({"y": [name]}), np.ones(1, int))
        try:
            places.append(int(target_values(cell, "y", classes, keep_case)[0]))
        except ValueError:
            truths = {"true": "1", "false": "0"}
            places.append(classes.index(truths[name]) if truths.get(name) in classes else -1)
    if -1 in places or len(set(places)) < len(places):
        raise ValueError(
            f"The coefficients are for {listing(names)}, but the target has {listing(classes)}."
        )
    return places


def fit_offsets(origin: Source, table: Table, exposure: str | None) -> list[FormulaVariable]:
    """The fit's exposure and offset as columns, besides the `exposure` that the user named.

    A fit keeps only their values, so the columns are found among those that it was fitted on.
    """
    found, is_named = [], False
    for values in origin.offsets:
        columns = _columns_beside(origin, table, len(values))
        with np.errstate(all="ignore"):
            matches = [
                FormulaVariable(name, functions)
                for name, cells in columns.items()
                for functions, own in ((("log",), np.log(cells)), ((), cells))
                if np.allclose(own, values, 1e-6, 1e-9)
            ]
        name = exposure and table.find(exposure)
        if not np.any(values):  # every exposure was 1, which any column of ones would match
            if name or not matches:
                is_named = True
                continue
            if matches[1:]:
                raise ValueError(
                    f"The fit's exposure or offset could be any of "
                    f"{listing([each.column for each in matches])}: name it in --exposure."
                )
        if (
            name
            and not is_named
            and (FormulaVariable(name, ("log",)) in matches or name not in columns)
        ):
            is_named = True
        elif matches:
            found.append(matches[0])
        else:
            raise ValueError(
                "The fit has an exposure or an offset that is none of the data's columns: add it "
                "as a column of the rows that were fitted, or name the column in --exposure."
            )
    if exposure and origin.offsets and not is_named:
        raise ValueError(f"The fit's exposure is {found[0].column!r}, and not {exposure!r}.")
    return found


def _columns_beside(origin: Source, table: Table, n_rows: int) -> dict[str, np.ndarray]:
    """The table's numeric columns at the rows that were fitted, if those rows are known."""
    if origin.rows is not None:
        names = set(table.frame.columns).intersection(origin.rows.columns)
        own = {name: origin.rows[name] for name in sorted(names)}
        found = {n: np.asarray(c, float) for n, c in own.items() if c.dtype.kind in "iuf"}
        if found and len(origin.rows) == n_rows:
            return found
    names = {name for name in table.frame.columns if table.n_rows == n_rows}
    numbers = (name for name in sorted(names) if infer_kind(table, name, False) == "number")
    return {n: table.column(n).cast(pl.Float64, strict=False).to_numpy() for n in numbers}


def _as_pandas(table: Table, typed: Table) -> Any:
    """The table as a pandas frame. A file's cells are all text, so its numbers come from `typed`."""
    columns = {}
    for name in table.frame.columns:
        column = table.column(name)
        if name in typed.frame.columns and typed.column(name).dtype == pl.Float64:
            column = typed.column(name)
        elif column.dtype == pl.String:
            numbers = column.cast(pl.Float64, strict=False)
            column = numbers if numbers.count() == column.count() else column
        columns[name] = column.to_numpy()
    return nw.from_dict(columns, backend="pandas").to_native()


def _paired_predictions(
    origin: Source, model: TableModel, table: Table, frame: Any, features: list[int]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each batch: its row numbers, the source's predictions and the imported model's."""
    model = replace(model, offsets=[])  # a source is asked for its rates, with no exposure
    typed = model.schema.reading(model.kinds()).read(table)[1]
    if origin.reads_columns and not nw.dependencies.is_pandas_dataframe(frame):
        frame = _as_pandas(table, typed)
    for rows in model.encoding.batches(table.n_rows):
        design, _ = model.design(part := typed.read(rows.start, rows.stop - rows.start))
        scores = model.predictor.coefficients.scores(design)
        is_whole = np.isfinite(scores).all(axis=1)
        if origin.reads_columns:
            given, places = frame.iloc[rows].reset_index(drop=True), np.arange(part.n_rows)
        else:
            places = np.flatnonzero(is_whole)
            given = design.features[places][:, features]
        if not len(places):
            continue
        assert origin.predict is not None
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                theirs = np.asarray(origin.predict(given), float).reshape(len(places), -1)
            except Exception as error:  # each library has its own, as for a level that it never met
                raise _CannotPredict(str(error).partition("\n")[0]) from error
            ours = scores if origin.gives_scores else model.predictor.family.mean(scores)
        ours = ours.reshape(len(ours), -1)[places, -theirs.shape[1] :]
        yield part.row_numbers[places], theirs, ours


class _CannotPredict(Exception):
    pass


def check_against(
    origin: Source, model: TableModel, tables: list[tuple[Table, Any]], features: list[int]
) -> list[str]:
    """Refuse a model that does not predict as its source does, on the first table that both can read.

    Each table comes with the frame or path that it was read from. `features` has the position in the
    design of each of the source's features.
    """
    problem = ""
    for table, frame in tables:
        try:
            numbers, theirs, ours = map(
                np.concatenate,
                zip(*_paired_predictions(origin, model, table, frame, features), strict=True),
            )
        except _CannotPredict as error:
            problem = problem or str(error)
            continue
        known = np.isfinite(theirs)
        limit = _TOLERANCE * (np.abs(theirs) + theirs[known].std())
        if len(wrong := np.argwhere(known & ~(np.abs(ours - theirs) <= limit))):
            place = tuple(wrong[0])
            found = "nothing" if np.isnan(ours[place]) else f"{ours[place]:.6g}"
            raise ValueError(
                f"This fit is more than its coefficients, so it cannot be imported: for row "
                f"{numbers[place[0]]} of {table.name} it predicts {theirs[place]:.6g}, and they "
                f"give {found}."
            )
        return [f"It predicts as its source does, on {known.any(axis=1).sum():,} rows."]
    warnings.warn(
        f"The import could not be checked, since the fit cannot predict these rows: {problem}",
        stacklevel=3,
    )
    return []
