"""Writing result tables."""

import gzip
import os

import polars as pl

from kinlearn.storage.atomic import PathLike, replacing

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet")
# A spreadsheet would run such text as a formula. A signed number or a lone sign is harmless.
_FORMULA = r"^[\s]*[=+\-@].|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]\d+(\.\d+)?$"


def check_table_name(path: PathLike) -> None:
    if not os.fspath(path).lower().endswith(TABLE_SUFFIXES):
        raise ValueError(
            f"Cannot write {path}: a table's name must end in {', '.join(TABLE_SUFFIXES)}."
        )


def csv_bytes(frame: pl.DataFrame, separator: str = ",") -> bytes:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    guarded = [
        pl.when(text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER))
        .then("'" + text)
        .otherwise(text)
        .alias(text.name)
        for text in frame.select(pl.col(pl.String))
    ]
    return frame.with_columns(guarded).write_csv(separator=separator).encode()


def write_table(frame: pl.DataFrame, path: PathLike) -> None:
    check_table_name(path)
    name = os.fspath(path).lower()
    with replacing(path) as file:
        if name.endswith(".parquet"):
            frame.write_parquet(file)
        else:
            content = csv_bytes(frame, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",")
            file.write(gzip.compress(content) if name.endswith(".gz") else content)
