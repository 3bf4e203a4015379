"""Paths and standard input, as bytes and as text."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeGuard

LONGEST_LINE = 2**24
GZIP, WORKBOOKS = b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SIGNATURE_BYTES = 5


def starts_as_parquet(start: bytes) -> bool:
    """A CSV's first column may be called PAR1 too, but then text follows."""
    return bool(re.match(rb"PAR1[^\t\n\r -\xff]", start))


def is_path(source: Any) -> TypeGuard[str | os.PathLike[str]]:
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


class Decoder:
    """A binary file as text, with every line end as a line feed. `first` numbers its lines."""

    def __init__(self, file: Any, name: str, encoding: str | None, first: int = 1) -> None:
        self._name, self._encoding, self._line = name, encoding, first
        try:
            self._text = io.TextIOWrapper(file, encoding or "utf-8")
        except LookupError as error:
            raise ValueError(f"--encoding {encoding} is not a known text encoding.") from error

    def close(self) -> None:
        """Let go of the file without closing it, since it may be standard input."""
        if not self._text.closed:
            self._text.detach()

    def blocks(self, size: int | None = None) -> Iterator[str]:
        """The lines that are left, or blocks of `size` characters."""
        try:
            while block := self._text.read(size) if size else self._text.readline(LONGEST_LINE):
                if not size and len(block) == LONGEST_LINE:
                    raise too_long(self._name, self._line)
                first, self._line = self._line, self._line + block.count("\n")
                yield block.removeprefix("\ufeff") if first == 1 else block
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                self._line += error.object.count(b"\n", 0, error.start)
            raise ValueError(
                f"{self._name}, row {self._line}: the text is not {self._encoding or 'UTF-8'}; pass "
                "its encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from error


def too_long(name: str, number: int) -> ValueError:
    return ValueError(f"{name}, row {number}: it has over {LONGEST_LINE:,} characters.")
