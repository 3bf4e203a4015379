"""Reading multilabel svmlight, `3,17 2:0.5 40:1 # a comment`, a batch at a time."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from kinlearn._base.compile import compiled, helper
from kinlearn.tables.hashing import Entries
from kinlearn.tables.inputs import LONGEST_LINE, open_bytes, source_name
from kinlearn.tables.labels import Tags

MOST_FEATURES = 2**26
_BYTES_PER_BATCH = 2**20
_TAB, _NEWLINE, _RETURN, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _POINT, _ZERO, _COLON = (
    b"\t\n\r #+,-.0:"
)
_E, _Q, _I, _D = b"eqid"
_POWERS = 10.0 ** np.arange(-100, 101)
_MIX = 0x100000001B3
_MALFORMED, _UNORDERED, _INDEX_TOO_LARGE, _VALUE_TOO_LARGE = range(1, 5)
_PROBLEMS = {
    _MALFORMED: "is not svmlight's 'label,label index:value ...' (for a table, pass --labels)",
    _UNORDERED: "has feature indices that repeat or do not rise",
    _INDEX_TOO_LARGE: f"has a feature index of {MOST_FEATURES:,} or more",
    _VALUE_TOO_LARGE: "has a value too large to use",
}


class SparseBatch(NamedTuple):
    entries: Entries
    tags: Tags
    marks: Array  # a hash of each row


@helper
def _byte(text: Array, at: int) -> int:
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]  # unsigned: no wrap-around test


@helper
def _digits(text: Array, at: int, number: int) -> tuple[int, int, int]:
    """Append digits to `number`. Returns it, where they end, and how many there was no room for."""
    spare = 0
    while True:
        digit = _byte(text, at) - _ZERO
        if digit < 0 or digit > 9:
            return number, at, spare
        if number < 10**17:
            number = 10 * number + digit
        else:
            spare += 1
        at += 1


@helper
def _sign(text: Array, at: int) -> tuple[int, int]:
    byte = _byte(text, at)
    return -1 if byte == _MINUS else 1, at + ((byte == _MINUS) | (byte == _PLUS))


@helper
def _number(text: Array, at: int) -> tuple[float, int, bool]:
    """Its value, where it ends, and whether it is one."""
    sign, first = _sign(text, at)
    whole, at, power = _digits(text, first, 0)
    is_number = at > first
    if _byte(text, at) == _POINT:
        first = at + 1
        whole, at, spare = _digits(text, first, whole)
        power -= at - first - spare
        is_number |= at > first
    if _byte(text, at) | 32 == _E:
        direction, first = _sign(text, at + 1)
        exponent, at, _ = _digits(text, first, 0)
        power += direction * exponent
        is_number &= at > first
    return sign * whole * _POWERS[min(max(power, -100), 100) + 100], at, is_number


@helper
def _is_gap(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _RETURN)


@compiled
def _parse(
    text: Array,
    ids: Array,
    values: Array,
    starts: Array,
    tag_rows: Array,
    tags: Array,
    marks: Array,
) -> tuple[int, int, int, int]:
    """`text` is whole lines. Returns the numbers of rows, labels and lines read, and any problem."""
    at, n_rows, n_entries, n_tags, n_lines = 0, 0, 0, 0, 0
    starts[0] = 0
    while at < len(text):
        # A row with neither labels nor features is written as one space.
        is_row, mark, previous, n_items = _byte(text, at) == _SPACE, 1, -1, 0
        while True:
            while _is_gap(_byte(text, at)):
                at += 1
            if _byte(text, at) == _NEWLINE or _byte(text, at) == _HASH:
                is_row &= n_items > 0 or _byte(text, at) == _NEWLINE
                break
            index, end, _ = _digits(text, at, 0)
            if end > at and _byte(text, end) == _COLON:
                value, at, is_sound = _number(text, end + 1)
                if is_sound and (index <= previous or index >= MOST_FEATURES):
                    return 0, 0, n_lines, _UNORDERED if index <= previous else _INDEX_TOO_LARGE
                if abs(value) > 1e15:
                    return 0, 0, n_lines, _VALUE_TOO_LARGE
                ids[n_entries], values[n_entries], previous = index, value, index
                mark = (mark * _MIX + index) * _MIX + np.float32(value).view(np.int32)  # type: ignore[assignment]
                n_entries += 1
            elif (
                text[at] == _Q
                and text[at + 1] == _I
                and text[at + 2] == _D
                and text[at + 3] == _COLON
            ):
                _, at, is_sound = _number(text, at + 4)
            else:
                is_sound = n_items == 0
                while is_sound:
                    value, at, is_sound = _number(text, at)
                    label = int(np.floor(value + 0.5)) if abs(value) < 1e12 else 0
                    is_sound &= abs(value - label) <= 1e-15 * abs(label)
                    if is_sound:
                        tag_rows[n_tags], tags[n_tags], mark = n_rows, label, mark * _MIX - label
                        n_tags += 1
                    if _byte(text, at) != _COMMA:
                        break
                    at += 1
            byte, is_row = _byte(text, at), True
            if not (is_sound and (_is_gap(byte) | (byte == _NEWLINE) | (byte == _HASH))):
                return 0, 0, n_lines, _MALFORMED
            n_items += 1
        while _byte(text, at) != _NEWLINE:
            at += 1
        at, n_lines = at + 1, n_lines + 1
        if is_row:
            marks[n_rows], starts[n_rows + 1] = mark, n_entries
            n_rows += 1
    return n_rows, n_tags, n_lines, 0


def _whole_lines(source: Any) -> Iterator[bytes]:
    with open_bytes(source) as file:
        # From a pipe, take what has arrived.
        read, rest = file.read1 if source == "-" else file.read, b""
        while block := read(_BYTES_PER_BATCH):
            if end := block.rfind(b"\n") + 1:
                yield b"".join([rest, memoryview(block)[:end]])
                rest = b""
            rest += block[end:]
            if len(rest) > LONGEST_LINE:
                raise ValueError(
                    f"{source_name(source)} has a line of over {LONGEST_LINE:,} bytes."
                )
        if rest:
            yield rest + b"\n"


def svmlight_batches(source: Any) -> Iterator[SparseBatch]:
    """Batches that are never empty. Each is valid only until the next is read."""
    if not isinstance(source, str | os.PathLike):
        raise ValueError("A data frame is not svmlight: a table needs its labels named.")
    name, n_read, n_found, room = source_name(source), 0, 0, 0
    for lines in _whole_lines(source):
        lines = lines.removeprefix(b"\xef\xbb\xbf") if not n_read else lines
        if room < len(lines) // 2 + 2:  # everything that is stored takes two bytes or more
            room = len(lines) + 2
            ids, values = np.empty(room, np.int32), np.empty(room, np.float32)
            starts, tag_rows, tags, marks = np.empty((4, room), np.int64)
        n_rows, n_tags, n_lines, problem = _parse(
            np.frombuffer(lines, np.uint8), ids, values, starts, tag_rows, tags, marks
        )
        if problem:
            start = lines.split(b"\n")[n_lines][:40].decode(errors="replace")
            raise ValueError(f"{name}, row {n_read + n_lines + 1}: {start!r} {_PROBLEMS[problem]}.")
        n_read, n_found = n_read + n_lines, n_found + n_rows
        if n_rows:
            names, codes = np.unique(tags[:n_tags], return_inverse=True)
            yield SparseBatch(
                Entries(ids, values, starts[: n_rows + 1]).trimmed(),
                Tags(tag_rows[:n_tags], codes, list(map(str, names.tolist()))),
                marks[:n_rows],
            )
    if not n_found:
        raise ValueError(f"{name} has no rows of data.")
