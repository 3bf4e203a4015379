"""What differs among SQL engines: quoting, types, limits, and how a query stops."""

import math
import re
import string
from collections.abc import Sequence
from typing import ClassVar

from kinlearn._base.expressions import text_primitives

ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
BLANK = "\t\n\v\f\r\x85 \xa0\u1680" + "".join(map(chr, range(0x2000, 0x200B)))
BLANK += "\u2028\u2029\u202f\u205f\u3000"
_CONTROL = re.compile(r"([\x00-\x1f\x7f-\x9f\u2028\u2029])")


def literal(value: float) -> str:
    """A float as SQL. It has an exponent, so that it is read as a double and not as a decimal."""
    text = repr(float(value))
    return text if "e" in text else text + "e0"


def _operand(value: float) -> str:
    if math.isnan(value):
        return "NULL"
    return f"({text})" if (text := literal(value))[0] == "-" else text


def joined(parts: Sequence[str], operator: str = "+", empty: str = "0e0") -> str:
    """Join the parts with `operator`, in bracketed runs, since engines limit an expression's depth."""
    while len(parts) > 12:
        parts = [joined(parts[k : k + 12], operator) for k in range(0, len(parts), 12)]
    return "(" + f"\n      {operator} ".join(parts) + ")" if parts else empty


def searched(x: str, tests: Sequence[str], values: Sequence[str]) -> str:
    """SQL for a binary search: the value of the first ascending test that `x` passes, or the last."""
    if not tests:
        return values[0]
    k = len(tests) // 2
    before, after = (
        searched(x, tests[:k], values[: k + 1]),
        searched(x, tests[k + 1 :], values[k + 1 :]),
    )
    return f"CASE WHEN {x} {tests[k]} THEN {before} ELSE {after} END"


class Engine:
    """Plain SQL, which knows nothing of a column's type. sqlglot translates it from DuckDB's.

    `types` has the engine's names for each kind of value. `keeps_columns` is how the table's own
    columns reach the result: by "exclude", as one "row", or by a "join" with the table.
    """

    title, double, string, least, greatest = "SQL", "DOUBLE", "TEXT", "LEAST", "GREATEST"
    keeps_columns, keeps_order, fence, same = "join", False, "", "IS NOT DISTINCT FROM"
    most_columns, longest_name, has_lists = 10_000, 255, False
    exact = ""  # what makes two cells equal only if their text is
    types: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __init__(self) -> None:
        clip = f"{self.least}({self.greatest}({{}}, {{}}), {{}})"
        templates = {name: f"{name.upper()}({{}})" for name in ("abs", "floor", "cos", "sin")}
        templates |= {"equal": "({} = {})", "clip": clip}
        templates["where"] = "CASE WHEN {} THEN {} ELSE {} END"
        # Outside their domain, one engine stops and another goes on with NaN.
        templates["log"] = "LN(CASE WHEN {0} > 0 THEN {0} END)"
        templates["sqrt"] = "SQRT(CASE WHEN {0} >= 0 THEN {0} END)"
        # PostgreSQL makes an error of an overflow or an underflow.
        templates["exp"] = f"EXP({clip.format('{}', literal(-300), literal(700))})"
        size = "{1} * LN(NULLIF(ABS({0}), 0))"
        templates["power"] = (
            "CASE WHEN {0} = 0 THEN CASE WHEN {1} > 0 THEN 0e0 WHEN {1} = 0 THEN 1e0 END "
            "WHEN {0} < 0 AND {1} <> FLOOR({1}) THEN NULL "
            f"WHEN {size} < -300 THEN 0e0 WHEN {size} < 700 THEN POWER({{0}}, {{1}}) END"
        )
        self.primitives = text_primitives(templates, _operand)

    def name(self, name: str) -> str:
        if "\0" in name:
            raise ValueError(f"SQL cannot hold the name {name!r}: rename it, and fit again.")
        return '"' + name.replace('"', '""') + '"'

    def identity(self, name: str) -> str:
        """A key for comparing names: those with equal keys are the same name to the engine."""
        return name.lower()

    def text(self, value: str) -> str:
        """A string literal. Control characters are escaped, since an editor or driver may change them."""
        pieces = [
            self._character(ord(piece)) if k % 2 else "'" + piece.replace("'", "''") + "'"
            for k, piece in enumerate(_CONTROL.split(value))
            if piece
        ]
        return (
            pieces[0] if len(pieces) == 1 else joined(pieces, "||", "''").replace("\n      ", " ")
        )

    def _character(self, code: int) -> str:
        return f"CHR({code})"

    def as_text(self, cell: str) -> str:
        """The cell cast to text that compares exactly, whatever the column's collation."""
        return f"CAST({cell} AS {self.string})"

    def as_double(self, x: str) -> str:
        return f"CAST({x} AS {self.double})"

    def trimmed(self, text: str, characters: str, side: str = "BOTH") -> str:
        return f"TRIM({side} {self.text(characters)} FROM {text})"

    def folded(self, text: str) -> str:
        """Lower ASCII letters only, since LOWER treats others differently in each engine and locale."""
        return f"TRANSLATE({text}, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"

    def tidied(self, text: str, keep_case: bool) -> str:
        text = self.trimmed(text, BLANK)
        return text if keep_case else self.folded(text)

    def is_among(self, word: str, words: Sequence[str]) -> str:
        return f"{word} IN ({', '.join(map(self.text, words))})"

    def has_type(self, cell: str, *kinds: str) -> str:
        names = [f"'{name}'" for kind in kinds for name in self.types.get(kind, ())]
        return f"{self._type_of(cell)} IN ({', '.join(names)})" if names else "1 = 0"

    def _type_of(self, cell: str) -> str:
        return f"typeof({cell})"

    def stop(self, message: str, cell: str) -> str:
        """SQL that raises an error showing the cell. Plain SQL cannot, so it gives a huge number."""
        return literal(1e200)

    def number(self, cell: str, is_gap: str, stop: str) -> str:
        """A cell of any type as a double. A Boolean is 0 or 1, and a time or a duration its seconds."""
        return f"CASE WHEN {is_gap} THEN NULL ELSE COALESCE({self.as_double(cell)}, {stop}) END"

    def time_text(self, cell: str, has_zone: bool) -> str:
        return self.as_text(cell)

    def days(self, date: str) -> str:
        """Days since 1970, from text such as 2024-01-31. An invalid date gives NULL or an error."""
        return f"DATE_DIFF('day', CAST('1970-01-01' AS DATE), CAST({date} AS DATE))"

    def printed(self, value: float) -> list[str]:
        """How the engine may print this number, if it has an exponent, in lower case."""
        return [] if 1e-3 <= abs(value) < 1e6 or not value else _with_exponent(value)

    def table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        """A common table expression that holds these rows."""
        return f"{name} AS (SELECT * FROM ({_values(rows)}) AS v ({', '.join(columns)}))"

    def added(self, columns: str) -> str:
        """The new columns of one SELECT."""
        return columns

    def whole_row(self, alias: str) -> str:
        return alias

    def spread_row(self, row: str) -> str:
        return f"({row}).*"


def _with_exponent(value: float) -> list[str]:
    """The ways to write it with an exponent, such as 1e-05, 1.0e-05 and 1.0e-5."""
    digits = next(text for k in range(17) if float(text := f"{value:.{k}e}") == value)
    mantissa, exponent = digits.split("e")
    pointed = mantissa if "." in mantissa else mantissa + ".0"
    return [digits, f"{pointed}e{exponent}", f"{pointed}e{int(exponent)}"]


def _values(rows: Sequence[Sequence[str]]) -> str:
    return "VALUES\n    " + ",\n    ".join(f"({', '.join(row)})" for row in rows)


class DuckDB(Engine):
    title, keeps_columns, keeps_order = "DuckDB", "exclude", True
    most_columns, longest_name, has_lists = 10**6, 10**6, True
    types: ClassVar = {
        "text": ("VARCHAR",),
        "boolean": ("BOOLEAN",),
        "integer": ("INTEGER", "BIGINT"),
        "real": ("FLOAT", "DOUBLE"),
        "date": ("DATE", "TIMESTAMP"),
        "instant": ("TIMESTAMP WITH TIME ZONE",),
        "clock": ("TIME",),
        "duration": ("INTERVAL",),
    }

    def identity(self, name: str) -> str:
        return name.translate(ASCII_LOWER)

    def as_text(self, cell: str) -> str:
        return f'(CAST({cell} AS TEXT) COLLATE "binary")'

    def is_among(self, word: str, words: Sequence[str]) -> str:
        # DuckDB would plan each long IN as a join.
        return f"list_contains([{', '.join(map(self.text, words))}], {word})"

    def stop(self, message: str, cell: str) -> str:
        return f"error({self.text(message)} || CAST({cell} AS TEXT))"

    def number(self, cell: str, is_gap: str, stop: str) -> str:
        seconds = f"epoch(CAST(CAST({cell} AS TEXT) AS INTERVAL))"
        is_time = self.has_type(cell, "clock", "duration")
        other = f"CASE WHEN {is_time} THEN {seconds} WHEN {is_gap} THEN NULL ELSE {stop} END"
        return f"COALESCE(NULLIF(TRY_CAST({cell} AS DOUBLE), CAST('NaN' AS DOUBLE)), {other})"

    def tidied(self, text: str, keep_case: bool) -> str:
        # Its TRANSLATE is slow, and so is a TRIM of many characters. Plain text needs neither.
        quick = f"TRIM({text}, ' ')" if keep_case else f"LOWER(TRIM({text}, ' '))"
        slow = super().tidied(text, keep_case)
        return f"CASE WHEN regexp_full_match({text}, '[ -~]*') THEN {quick} ELSE {slow} END"

    def printed(self, value: float) -> list[str]:
        return []  # as Python does


class SQLite(Engine):
    title, double, least, greatest = "SQLite", "REAL", "MIN", "MAX"
    # Without MATERIALIZED, it would compute each column again wherever it is used. So would PostgreSQL.
    fence, same, most_columns, longest_name = "MATERIALIZED ", "IS", 2000, 10**6
    exact = " COLLATE BINARY"
    types: ClassVar = {"text": ("text",), "real": ("real",), "integer": ("integer",)}

    def identity(self, name: str) -> str:
        return name.translate(ASCII_LOWER)

    def _character(self, code: int) -> str:
        return f"char({code})"

    def trimmed(self, text: str, characters: str, side: str = "BOTH") -> str:
        function = {"BOTH": "TRIM", "LEADING": "LTRIM", "TRAILING": "RTRIM"}[side]
        return f"{function}({text}, {self.text(characters)})"

    def folded(self, text: str) -> str:
        return f"LOWER({text})"  # which knows only ASCII

    def stop(self, message: str, cell: str) -> str:
        # A SELECT cannot raise an error, but a bad JSON path does, and shows its text.
        return f"json_extract('{{}}', {self.text(message)} || {cell})"

    def number(self, cell: str, is_gap: str, stop: str) -> str:
        # A cast takes 13:08 for 13, and NA for 0.
        is_typed, value = self.has_type(cell, "real", "integer"), self.as_double(cell)
        return (
            f"CASE WHEN {is_typed} THEN {value} WHEN {is_gap} THEN NULL "
            f"WHEN CAST({cell} AS NUMERIC) = {cell} THEN {value} ELSE {stop} END"
        )

    def days(self, date: str) -> str:
        return f"CASE WHEN date({date}, '+0 days') = {date} THEN julianday({date}) - 2440587.5 END"

    def printed(self, value: float) -> list[str]:
        if value % 1 == 0 and abs(value) < 1e15:
            return []
        parts = (f"{value:.{digits}g}".partition("e") for digits in (15, 17))  # by its version
        return [(a if "." in a else a + ".0") + e + power for a, e, power in parts]

    def table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        return f"{name} ({', '.join(columns)}) AS ({_values(rows)})"


class PostgreSQL(Engine):
    title, double, fence = "PostgreSQL", "DOUBLE PRECISION", "MATERIALIZED "
    keeps_columns, keeps_order, most_columns, longest_name = "row", True, 1600, 63
    types: ClassVar = {
        "text": ("text", "character varying", "character"),
        "boolean": ("boolean",),
        "single": ("real",),
        "real": ("real", "double precision"),
        "date": ("date", "timestamp without time zone"),
        "instant": ("timestamp with time zone",),
        "clock": ("time without time zone",),
        "duration": ("interval",),
    }

    def identity(self, name: str) -> str:
        return name.encode()[: self.longest_name].decode(errors="ignore")

    def as_text(self, cell: str) -> str:
        return f'(CAST({cell} AS TEXT) COLLATE "C")'

    def folded(self, text: str) -> str:
        return f"LOWER({text})"  # which in the collation C knows only ASCII

    def _type_of(self, cell: str) -> str:
        return f"CAST(pg_typeof({cell}) AS TEXT)"

    def stop(self, message: str, cell: str) -> str:
        return self.as_double(f"{self.text(message)} || CAST({cell} AS TEXT)")

    def number(self, cell: str, is_gap: str, stop: str) -> str:
        # Cast through text, since a cast that some type lacks makes the whole query invalid.
        text = f"CAST({cell} AS TEXT)"
        seconds = self.as_double(f"EXTRACT(EPOCH FROM CAST({text} AS INTERVAL))")
        return (
            f"CASE WHEN {is_gap} THEN NULL "
            f"WHEN {self.has_type(cell, 'boolean')} THEN CAST({text} = 'true' AS INTEGER) "
            f"WHEN {self.has_type(cell, 'clock', 'duration')} THEN {seconds} "
            f"WHEN {self.has_type(cell, 'single')} THEN {self.as_double(f'CAST({text} AS REAL)')} "
            f"ELSE {self.as_double(text)} END"
        )

    def days(self, date: str) -> str:
        return f"(CAST({date} AS DATE) - DATE '1970-01-01')"

    def printed(self, value: float) -> list[str]:
        return super().printed(value)[:1] if abs(value) >= 1e15 else []


class Spark(Engine):
    title, string, keeps_columns = "Spark", "STRING", "row"
    types: ClassVar = {
        "text": ("string",),
        "boolean": ("boolean",),
        "single": ("float",),
        "real": ("float", "double"),
        "date": ("date", "timestamp_ntz", "timestamp"),
        "zoned": ("timestamp",),  # which is also its usual type for a local time
        "duration": ("interval day to second",),
    }

    def name(self, name: str) -> str:
        if "\0" in name or "${" in name:  # it would substitute a variable
            raise ValueError(f"Spark cannot hold the name {name!r}: rename it, and fit again.")
        return "`" + name.replace("`", "``") + "`"

    def text(self, value: str) -> str:
        special = f"{_CONTROL.pattern}|[\\\\'$]"
        return "'" + re.sub(special, lambda found: f"\\u{ord(found[0]):04x}", value) + "'"

    def as_text(self, cell: str) -> str:
        return f"CAST(CAST(CAST({cell} AS STRING) AS BINARY) AS STRING)"

    def stop(self, message: str, cell: str) -> str:
        return f"raise_error({self.text(message)} || CAST({cell} AS STRING))"

    def number(self, cell: str, is_gap: str, stop: str) -> str:
        text = f"CAST({cell} AS STRING)"
        seconds = f"CAST(CAST({text} AS INTERVAL DAY TO SECOND) AS DECIMAL(30, 6))"
        return (
            f"CASE WHEN {is_gap} THEN NULL "
            f"WHEN {self.has_type(cell, 'boolean')} THEN CAST({text} = 'true' AS DOUBLE) "
            f"WHEN {self.has_type(cell, 'duration')} THEN {self.as_double(seconds)} "
            f"WHEN {self.has_type(cell, 'single')} THEN {self.as_double(f'CAST({text} AS FLOAT)')} "
            f"ELSE COALESCE(TRY_CAST({text} AS DOUBLE), {stop}) END"
        )

    def time_text(self, cell: str, has_zone: bool) -> str:
        """Spark prints a timestamp with no offset, so one is added where the zone matters."""
        if not has_zone:
            return self.as_text(cell)
        zoned = f"date_format(CAST({cell} AS TIMESTAMP), 'yyyy-MM-dd HH:mm:ss.SSSSSSxxx')"
        return (
            f"CASE WHEN {self.has_type(cell, 'zoned')} THEN {zoned} ELSE {self.as_text(cell)} END"
        )

    def days(self, date: str) -> str:
        return f"unix_date(CAST({date} AS DATE))"

    def printed(self, value: float) -> list[str]:
        return super().printed(value)[2:]

    def added(self, columns: str) -> str:
        # A generator stops Spark from inlining each column into every later one, and into a filter.
        return f"inline(array(struct({columns})))"

    def whole_row(self, alias: str) -> str:
        return f"struct({alias}.*)"

    def spread_row(self, row: str) -> str:
        return f"{row}.*"


class Excluding(Engine):
    """Plain SQL, for the engines that can select all the columns but some."""

    keeps_columns = "exclude"


class Presto(Engine):
    """Plain SQL, for the engines that may print any double with an exponent."""

    def printed(self, value: float) -> list[str]:
        return _with_exponent(value)[2:] if value else ["0e0"]


TESTED = {"duckdb": DuckDB, "sqlite": SQLite, "postgres": PostgreSQL, "spark": Spark}
# Any other is refused. MySQL and SQL Server ignore letter case, and to Oracle empty text is NULL.
UNTESTED = {"databricks": Spark, "bigquery": Excluding, "snowflake": Excluding, "hive": Engine}
UNTESTED |= dict.fromkeys(["trino", "presto", "athena"], Presto)
