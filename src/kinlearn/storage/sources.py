"""Paths and standard input, as bytes and as text."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

LONGEST_LINE = 2**24
PARQUET, GZIP, WORKBOOKS = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def source_name(source: Any) -> str:
    if not is_path(source):
        return "the data frame"
    return "standard input" if source == "-" else os.fspath(source)


@contextmanager
def open_bytes(source: Any) -> Iterator[Any]:
    """The bytes of a path or of "-", unpacked if they are gzipped."""
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
        if not hasattr(file, "peek"):
            file = io.BufferedReader(file)
        if file.peek(2).startswith(GZIP):
            file = stack.enter_context(gzip.open(file))
        try:
            yield file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{source_name(source)} is a damaged gzip file ({error}).") from error


def text_blocks(
    file: Any, name: str, encoding: str | None, size: int | None = None, first: int = 1
) -> Iterator[str]:
    """Lines, or blocks of `size` characters, with every line end as a line feed.

    `first` is the number of the first line, for errors.
    """
    try:
        text = io.TextIOWrapper(file, encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from error
    number = first
    try:
        while block := text.read(size) if size else text.readline(LONGEST_LINE):
            if not size and len(block) == LONGEST_LINE:
                raise too_long(name, number)
            yield block.removeprefix("\ufeff") if number == 1 else block
            number += block.count("\n")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            number += error.object.count(b"\n", 0, error.start)
        raise ValueError(
            f"{name}, row {number}: the text is not {encoding or 'UTF-8'}; pass its encoding, such "
            "as --encoding cp1252 or --encoding utf-16."
        ) from error
    finally:
        if not text.closed:
            text.detach()  # or it would close standard input


def too_long(name: str, number: int) -> ValueError:
    return ValueError(f"{name}, row {number}: it has over {LONGEST_LINE:,} characters.")
