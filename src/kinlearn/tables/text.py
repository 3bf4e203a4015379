"""Cells as text: missing values, categories, labels and ids."""

from typing import NamedTuple

import numpy as np
import polars as pl

MISSING = ""  # the key of every missing cell
# A spreadsheet's error cells, as it writes them to CSV in the main languages of Western Europe.
_ERRORS = (
    "#n/a #div/0! #value! #ref! #name? #num! #null! #spill! #calc! #error! #nv #wert! #bezug! #zahl! "
    "#valeur! #nom? #nombre! #n/d #¡div/0! #¡valor! #¡ref! #¿nombre? #¡num! err:502 err:504 err:511 "
    "#field! #blocked! #connect! #unknown! #busy! #getting_data #valore! #rif! #nome? #valor! #núm! "
    "#deel/0! #waarde! #verw! #naam? #getal! #n/b"
)
BLANKS = ["", *_ERRORS.split()]
MISSING_TEXT = [*BLANKS, "na", "n/a", "n.a.", "#na", "<na>", "nan", "nat", "null", "?", "\\n"]
# Among numbers and dates these can mean nothing else. Among categories they may be real.
MISSING_VALUES = [*MISSING_TEXT, "none", "nil", "missing", "-", "--", "–", "—", ".", "..", "-nan"]


class Levels(NamedTuple):
    """A column as positions in sorted `keys`, which identify a level, and `names`, which show it."""

    codes: np.ndarray
    keys: list[str]
    names: list[str]
    respelled: list[str]  # names that also occur in another letter case


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)


def value_text(column: pl.Series) -> pl.Series:
    """Text that is about to be read as numbers or dates: lower case, with null where missing."""
    text = as_text(column.alias("")).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return pl.select(pl.when(~text.is_in(MISSING_VALUES)).then(text)).to_series()


def is_missing(text: pl.Series, is_id: bool) -> np.ndarray:
    """Where `read_levels` would give the key MISSING, without its cost."""
    bare = text.fill_null("").str.replace_all("\0", " ", literal=True).str.strip_chars()
    return bare.str.to_lowercase().is_in(BLANKS if is_id else MISSING_TEXT).to_numpy()


def spelling(text: pl.Expr) -> pl.Expr:
    """With tidy spaces, and 7 for 7.0."""
    spaced = text.str.normalize("NFC").str.replace_all(r"[\s\x00]+", " ").str.strip_chars()
    return spaced.str.replace(r"^(-?\d+)\.0$", "$1")


def read_levels(column: pl.Series, keep_case: bool, *, is_id: bool = False) -> Levels:
    """Group cells that differ only by spacing, by case, or as 7 does from 7.0."""
    text = as_text(column).fill_null("")
    lower = pl.col("name").str.to_lowercase()
    is_gap = lower.is_in(BLANKS if is_id else MISSING_TEXT)
    key = pl.when(is_gap).then(pl.lit(MISSING)).otherwise("name" if keep_case else lower)
    cells = (
        text.alias("text")
        .value_counts()
        .with_columns(name=spelling(pl.col("text")))
        .with_columns(key=key)
    )
    levels = (
        cells.group_by("key", "name")
        .agg(pl.col("count").sum())
        .sort("count", "name", descending=[True, False])
        .group_by("key")
        .agg(pl.col("name").first(), spellings=pl.len())
        .sort("key")
        .with_row_index("code")
    )
    cells = cells.join(levels.select("key", "code"), on="key")
    codes = text.replace_strict(cells["text"], cells["code"]).to_numpy().astype(np.intp)
    keys = levels["key"].to_list()
    names = [name if key else "(missing)" for key, name in levels.select("key", "name").rows()]
    respelled = levels.filter(pl.col("spellings") > 1, pl.col("key") != MISSING)["name"].to_list()
    return Levels(codes, keys, names, respelled)
