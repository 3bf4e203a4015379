"""Telling a table that kinlearn wrote from the user's own, by its columns."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from kinlearn._base.file_kinds import has_several_sheets
from kinlearn._base.files import PathLike
from kinlearn.tables.readers import TextReader, open_reader
from kinlearn.tables.text import value_text

# Each sort of result, and its columns in order. Every column is followed by a null character.
_SORTS = {
    "predictions": r"prediction\0((lower|upper|score|(unseen_)?task|(probability|score)_[^\0]*)\0)+",
    "forecasts": r"([^\0]*\0)+prediction\0(lower\0upper\0|score\0(probability_[^\0]*\0)+)",
    "explanations": r"baseline\0([^\0]*\0)*score\0(label\0)?(reason_\d+\0)*",
    "components": r"(([xy]_)?component_\d+\0)+(cluster\0)?",
    "means": r"([^\0]*\0)+estimate\0std_error\0df\0lower\0upper\0",
    "contrasts": r"contrast\0([^\0]*\0)*estimate\0std_error\0df\0lower\0upper\0p_value\0(ratio\w*\0)*",
    "tests": r"term\0statistic\0df_term\0df\0p_value\0",
    "residuals": r"observed\0fitted\0residual\0",
    "draws": r"(draw_\d+\0)+",
    "coefficients": r"term\0estimate\0group\0level\0(plane\0)?(ratio\0)?",
}
_ROWS_READ = 20


def result_sort(columns: Sequence[str]) -> str | None:
    header = "".join(f"{name}\0" for name in columns)
    return next((sort for sort, pattern in _SORTS.items() if re.fullmatch(pattern, header)), None)


def first_rows(path: PathLike) -> pl.DataFrame:
    """The first rows of a table that an output would replace; empty if kinlearn cannot have
    written it."""
    if has_several_sheets(path):
        return pl.DataFrame()
    try:
        with open_reader(path, [], None) as reader:
            if isinstance(reader, TextReader):
                table = next(reader.stream(_ROWS_READ))
            else:
                table = reader[0].read(0, _ROWS_READ)
    except (ValueError, StopIteration):
        return pl.DataFrame()
    is_foreign = result_sort(table.frame.columns) == "explanations" and not _adds_up(table.frame)
    return pl.DataFrame() if is_foreign else table.frame


def _adds_up(frame: pl.DataFrame) -> bool:
    """Whether the columns add up to `score`. A user's own table may also have these column names."""
    columns = [value_text(column) for column in frame][: frame.columns.index("score") + 1]
    *parts, score = (each.cast(pl.Float64, strict=False).to_numpy() for each in columns)
    return bool((np.isclose(sum(parts), score) | columns[-1].is_null().to_numpy()).all())
