"""Reading CSV, TSV, Parquet and xlsx files, and data frames, into a `Table`."""

import csv
import gzip
import io
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import fastexcel
import narwhals as nw
import numpy as np
import polars as pl

from kinlearn._base.memory import available_bytes
from kinlearn.tabular.table import Dialect, Table, fold, no_such_column

LONGEST_LINE = 2**24
_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 100
_ROWS_PER_CHUNK = 20_000
_MEMORY_PER_BYTE = 12  # the text, its cells, and the features made of them
_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum)\s*:?\s*$"

Record = tuple[int, list[str]]  # a row's number and its cells


def read_table(source: Any, named: Sequence[str], dialect: Dialect) -> Table:
    """`source` is a path, "-" for standard input, or a data frame.

    The header is the row that has the `named` columns, which also settles the separator and sheet.
    """
    if not isinstance(source, str | os.PathLike):
        table = _from_frame(source)
    else:
        name = "standard input" if source == "-" else os.fspath(source)
        content = _read_bytes(source, name)
        if content.startswith(b"PAR1"):
            table = _from_parquet(content, name)
        elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            table = tidy(_from_workbook(content, name, named))
        else:
            table = tidy(_from_text(_decode(content, name, dialect.encoding), name, named))
    if table.frame.is_empty():
        raise ValueError(f"{table.name} has no rows of data.")
    return replace(table, dialect=dialect)


def _read_bytes(source: Any, name: str) -> bytes:
    limit = available_bytes() // _MEMORY_PER_BYTE
    if source != "-" and os.path.getsize(source) > limit:
        raise _too_large(name, limit)
    content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    if content.startswith(b"\x1f\x8b"):
        unpacked = io.BytesIO()
        try:
            with gzip.open(io.BytesIO(content)) as stream:
                while unpacked.tell() <= limit and unpacked.write(stream.read(2**24)):
                    pass
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{name} is a damaged gzip file ({error}).") from error
        content = unpacked.getvalue()
    if len(content) > limit:
        raise _too_large(name, limit)
    return content


def _too_large(name: str, limit: int) -> ValueError:
    return ValueError(f"{name} is larger than the {limit / 1e6:,.0f} MB that free memory allows.")


def _decode(content: bytes, name: str, encoding: str | None) -> str:
    try:
        return content.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{name}, row {line}: the text is not {encoding or 'UTF-8'}; pass its encoding, such "
            "as --encoding cp1252 or --encoding utf-16."
        ) from error


def find_header(
    name: str, named: Sequence[str], heads: dict[Any, list[Record]]
) -> tuple[Any, Record]:
    """The reading and the row that are the header, given the first rows under each reading.

    That is the widest row with all the named columns. With none named, it is the first row that is
    mostly filled, under the reading that gives the most rows of one width.
    """
    heads = {key: [row for row in head if _filled(row)] for key, head in heads.items()}
    candidates = [(key, row) for key, head in heads.items() for row in head]
    if not candidates:
        raise ValueError(f"{name} is empty.")
    wanted = {fold(column) for column in named}

    def found(row: Record) -> set[str]:
        return wanted.intersection(map(fold, row[1]))

    def regularity(key: Any) -> tuple[bool, int, int]:
        widths = Counter(len(cells) for _, cells in heads[key] if len(cells) > 1)
        return bool(heads[key]), max(widths.values(), default=0), max(widths, default=0)

    key, header = max(candidates, key=lambda pair: (len(found(pair[1])), _filled(pair[1])))
    if not found(header):
        key = max(heads, key=regularity)
        fullest = max(map(_filled, heads[key]))
        # An index column, as pandas writes it, has no name.
        header = next(row for row in heads[key] if _filled(row) + (not row[1][0]) >= 0.7 * fullest)
    for column in named:
        if fold(column) not in found(header):
            raise ValueError(no_such_column(name, column, [c.strip() for c in header[1] if c]))
    return key, header


def _filled(row: Record) -> int:
    return sum(bool(cell.strip()) for cell in row[1])


def _records(
    lines: Iterable[str], separator: str, name: str, first: int | None
) -> Iterator[Record]:
    """Rows numbered from `first`. None only looks: from row 1, and forgiving misplaced quotes."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=first is not None)
    number = start = first or 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num
    except csv.Error as error:
        if first is not None:
            raise ValueError(
                f"{name}, row {number}: a quotation mark is out of place ({error})."
            ) from error


def text_chunks(
    lines: Iterator[str], name: str, named: Sequence[str], rows_per_chunk: int
) -> Iterator[Table]:
    """Delimited text as at least one table, reading no further ahead than the chunk in hand."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # a cell may be a document
    head = list(islice(lines, _HEADER_SEARCH_ROWS))
    if head and 4 * head[0].count("\0") > len(head[0]):
        raise ValueError(f"{name} is not UTF-8 text: if it is UTF-16, pass --encoding utf-16-le.")
    heads = {separator: list(_records(head, separator, name, None)) for separator in _SEPARATORS}
    separator, (header_row, header) = find_header(name, named, heads)
    while not header[-1].strip():
        header.pop()
    # Lines above the header need not follow the rules of CSV.
    records = _records(chain(head[header_row - 1 :], lines), separator, name, header_row)
    rows = _full_rows(islice(records, 1, None), len(header), name)
    schema = {str(k): pl.String for k in range(len(header))}
    chunk = list(islice(rows, rows_per_chunk))
    while True:
        frame = pl.DataFrame([cells for _, cells in chunk], schema=schema, orient="row")
        numbers = np.array([number for number, _ in chunk], np.int64)
        yield _with_header(Table(name, frame, numbers, separator=separator), header)
        if not (chunk := list(islice(rows, rows_per_chunk))):
            return


def _from_text(text: str, name: str, named: Sequence[str]) -> Table:
    chunks = list(text_chunks(io.StringIO(text, newline=None), name, named, _ROWS_PER_CHUNK))
    return replace(
        chunks[0],
        frame=pl.concat(chunk.frame for chunk in chunks),
        row_numbers=np.concatenate([chunk.row_numbers for chunk in chunks]),
        notes=tuple(dict.fromkeys(note for chunk in chunks for note in chunk.notes)),
    )


def _full_rows(records: Iterable[Record], width: int, name: str) -> Iterator[Record]:
    for number, cells in records:
        if len(cells) == width:
            yield number, cells
        elif len(cells) > width and not "".join(cells[width:]).strip():
            yield number, cells[:width]
        elif "".join(cells).strip():
            raise ValueError(
                f"{name}, row {number}: there are {len(cells)} field(s), starting with "
                f"{cells[0][:30]!r}, but the header has {width}."
            )


def _from_workbook(content: bytes, name: str, named: Sequence[str]) -> Table:
    try:
        book = fastexcel.read_excel(content)

        def load(sheet: str, dtype: Any, n_rows: int | None = None) -> pl.DataFrame:
            options: dict[str, Any] = {"header_row": None, "skip_rows": 0, "n_rows": n_rows}
            return book.load_sheet(sheet, dtypes=dtype, **options).to_polars()

        heads = {
            sheet: list(
                enumerate(
                    map(list, load(sheet, "string", _HEADER_SEARCH_ROWS).fill_null("").rows()), 1
                )
            )
            for sheet in book.sheet_names
        }
        sheet, (header_row, header) = find_header(name, named, heads)
        text, numbers = load(sheet, "string")[header_row:], load(sheet, "float")[header_row:]
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"{name} is not a spreadsheet that can be read ({reason}).") from error
    # Numbers read as text are rounded to nine decimals; those that this changed are restored.
    frame = pl.select(
        pl.when(column.cast(pl.Float64, strict=False) != exact)
        .then(exact.cast(pl.String))
        .otherwise(column)
        .alias(column.name)
        for column, exact in zip(text, numbers, strict=True)
    )
    notes = (f"Read the sheet {sheet!r}, one of {len(heads)}.",) if len(heads) > 1 else ()
    return _with_header(
        Table(name, frame, header_row + 1 + np.arange(len(frame)), notes=notes), header
    )


def _with_header(table: Table, header: list[str]) -> Table:
    names = [cell.strip() for cell in header]
    for column, count in Counter(filter(None, names)).items():
        if column.startswith("^") and column.endswith("$"):  # Polars would take it for a pattern
            raise ValueError(
                f"{table.name}: the column {column!r} needs a name without ^ and $ round it."
            )
        if count > 1:
            raise ValueError(f"{table.name} has {count} columns named {column!r}.")
    columns, notes = [], list(table.notes)
    for place, (name, cells) in enumerate(zip(names, table.frame, strict=True), 1):
        cells = cells.str.strip_chars().replace("", None)
        if name:
            columns.append(cells.alias(name))
        elif cells.count():
            notes.append(f"Column {place} has no name, and was left out.")
    return replace(table, frame=pl.DataFrame(columns), notes=tuple(notes))


def tidy(table: Table) -> Table:
    """Leave out rows that are not data: empty ones, and totals at the foot."""
    table = table.keep(
        table.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    )
    for column in table.frame if table.frame.height > 1 else ():
        if column.tail(1).str.contains(_TOTAL).any() and column.str.contains(_TOTAL).sum() == 1:
            note = f"Row {table.row_numbers[-1]} holds totals, and was left out."
            table = table.keep(np.arange(len(column)) < len(column) - 1)
            return replace(table, notes=(*table.notes, note))
    return table


def _from_parquet(content: bytes, name: str) -> Table:
    try:
        frame = pl.read_parquet(content)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"{name} is a damaged Parquet file.") from error
    return Table(name, frame, 1 + np.arange(len(frame)))


def _from_frame(source: Any) -> Table:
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
