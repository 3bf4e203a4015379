"""Reading the names that other tools give to terms, such as C(region)[T.north] or region_north."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from kinlearn.tables.matching import KeyIndex
from kinlearn.tables.schema import infer_kind
from kinlearn.tables.table import Table, fold, listing
from kinlearn.tables.text import MISSING, MISSING_NAME, Levels, as_text, level_key, read_levels
from kinlearn.tables.variables import CYCLES
from kinlearn.terms.factors import with_operands
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.inputs import STAND_IN
from kinlearn.terms.term_arithmetic import plainly, read_arithmetic
from kinlearn.terms.transforms import CALLS_WITH_CONSTANTS, PLAIN_CALLS, Step

LONGEST_TERM = 2000
_MOST_STEPS, _MOST_FACTORS, _MOST_READINGS = 10, 10, 300
_DAYS = re.compile(r"(.+) \(days since (-?\d{4,6}-\d\d-\d\d)\)", re.S)
_INTERCEPTS = {"intercept", "(intercept)", "const", "constant", "base", "base rate", "base premium"}
_FUNCTION = re.compile(rf"(?:np\.)?({'|'.join(PLAIN_CALLS)})\((.+)\)", re.S)
_STEP = re.compile(rf"({'|'.join(CALLS_WITH_CONSTANTS)})\((.+), (\S{{1,32}}), (\S{{1,32}})\)", re.S)
_LEVEL = re.compile(r"\[(.*)\]| ?= ?(.+)", re.S)
_WRAPPED = re.compile(r"(?:C|factor|as\.factor)\((.+?)(?:, *(?:Treatment|levels).*?)?\)(?=[^)]|$)")
_RELEVELLED = re.compile(
    r"""relevel\((?:(?:as\.)?factor\(([^()]+)\)|([^()]+?)), (?:ref = )?(?:"[^"]*"|\w+)\)"""
)
_SUMMED = re.compile(r"(C\((.+?), *Sum(?:\([^()]*\))?\)|.+?)\[S\.(.+)\]", re.S)
_CALL = re.compile(r"(?!(?:C|factor|as\.factor)\()[\w.]+\(.*\)(\d*|\[.*\])", re.S)
_QUOTED = re.compile(r"""\bQ\((?:"([^"]+)"|'([^']+)')\)""")
_INTERVAL = re.compile(r"Interval\((\S+), (\S+), closed='(left|right|both|neither)'\)")
_SCALAR = re.compile(r"np\.\w+\('?([^()']*)'?\)")
_BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}
_GAPS = (MISSING_NAME, "none")  # besides the usual words for one
_YES = ("true", "yes", "y", "t")


class Part(NamedTuple):
    """One factor of a term. `part` is as in `Variable`; a `level` of MISSING stands for a gap.

    A step's operand may be another part.
    """

    column: str
    part: str
    level: str | None = None
    steps: tuple[Step, ...] = ()
    origin: float = 0.0  # the day that a date is counted from

    def walk(self) -> Iterator["Part"]:
        """The part, and those that it has as operands at any depth."""
        yield self
        for _, operand, _ in self.steps:
            if isinstance(operand, Part):
                yield from operand.walk()


def _named(term: str) -> str:
    return repr(term if len(term) <= 80 else term[:77] + "...")


def _step(name: str, first: str, second: str) -> Step | None:
    """The step, or None unless its constants are valid numbers for that transform."""
    with suppress(ValueError):
        a, b = float(first), float(second)
        divisor = {
            "ramp": b - a,
            "bridge": b - a,
        }.get(name, 1.0)
        divisor = b if name in ("wrap", "phase", "periods", "nearest", "scale") else divisor
        if math.isfinite(a) and math.isfinite(b) and divisor and (name != "clip" or a <= b):
            return name, a, b
    return None


class TermReader:
    """Matches the `terms` of a table of coefficients with the columns of a table of data."""

    def __init__(
        self, table: Table, columns: list[str], keep_case: bool, terms: Sequence[str]
    ) -> None:
        self.table, self.keep_case = table, keep_case
        self.names = {f"{name} {part}": (name, part) for name in columns for part in CYCLES}
        self.names |= {name: (name, "category") for name in columns}
        self.columns, self.folded = columns, defaultdict(list)
        for name in self.names:
            self.folded[fold(name)].append(name)
        self._lengths = sorted(set(map(len, self.names)), reverse=True)
        self.levels, self.kind = cache(self._levels), cache(self._kind_of)
        self._index = cache(lambda column: KeyIndex(self.levels(column).keys))
        # A column may itself be called "base" or "intercept". A term "intercept" is that column's
        # slope only if the table has another intercept.
        usual = [term for term in terms if fold(term) in _INTERCEPTS]
        self._intercepts = [term for term in usual if not self._find(term)] or [
            term for term in usual if term in ("Intercept", "(Intercept)")
        ][-1:]
        # By numeric column, the terms such as region2 that may or may not name one of its levels.
        self._hinted: dict[str, dict[str, str]] = defaultdict(dict)
        self._terms, self._term, self._readings = terms, "", 0
        self._causes: dict[str, str] = {}  # why each piece of the term could not be read as a call
        self._omitted = cache(self._omitted_level)

    def _levels(self, column: str) -> Levels:
        return read_levels(self.table.column(column), self.keep_case)

    def _kind_of(self, column: str) -> str:
        return infer_kind(self.table, column, compact_dates=False)

    def _find(self, text: str) -> tuple[str, str] | None:
        text = text.strip().strip("`") if text not in self.names else text
        if text in self.names:
            return self.names[text]
        if len(found := self.folded.get(fold(text), [])) > 1:
            raise ValueError(f"The term {_named(text)} could be any of {listing(found)}.")
        return self.names[found[0]] if found else None

    def is_level(self, column: str, text: str) -> bool:
        key = level_key(text, self.keep_case)
        return bool(text) and self._index(column).positions([key])[0] >= 0

    def _level(self, column: str, text: str) -> str:
        """The level as the data spell it. patsy writes an interval's repr, and glum has (MISSING)."""
        if level_key(text, self.keep_case) == MISSING:
            return MISSING
        if (place := self._index(column).positions([level_key(text, self.keep_case)])[0]) >= 0:
            return self.levels(column).names[place] if text.lower() in ("true", "false") else text
        if text.startswith("T."):
            return self._level(column, text[2:]) if text[2:4] != "T." else text[2:]
        text = _SCALAR.sub(r"\1", text)
        if (
            self.table.column(column).dtype == pl.Float32
        ):  # its 0.1 may be named as a double would be
            return as_text(pl.Series([text]).cast(pl.Float32, strict=False))[0] or text
        if band := _INTERVAL.fullmatch(text):
            return "{2}{0}, {1}{3}".format(band[1], band[2], *_BRACKETS[band[3]])
        return MISSING if text.lower() in _GAPS else text

    def _column(self, text: str) -> Part | None:
        if (found := self._find(text)) and found[1] == "category":
            return Part(found[0], "days" if self.kind(found[0]) == "date" else "number")
        days = _DAYS.fullmatch(text)
        if days and (found := self._find(days[1])) and found[1] == "category":
            with suppress(ValueError):
                return Part(found[0], "days", origin=float(np.datetime64(days[2]).astype(int)))
        return None

    def _number(self, text: str) -> Part | None:
        """A column inside any calls. Its name needs backticks only where there is arithmetic."""
        layers: list[tuple[str, tuple[Step, ...]]] = [(text, ())]  # each with the steps round it
        while True:
            text, steps = layers[-1]
            if column := self._column(text):
                return column._replace(steps=steps)
            call = _FUNCTION.fullmatch(text) or _STEP.fullmatch(text)
            if not (call and (step := _step(call[1], *(call.groups()[2:] or ("0", "0"))))):
                break
            if len(steps) == _MOST_STEPS:
                raise ValueError(
                    f"The term {_named(self._term)} nests over {_MOST_STEPS} functions."
                )
            layers.append((call[2], (step, *steps)))
        for text, steps in layers if _CALL.fullmatch(layers[0][0]) else ():
            try:
                part = self._computed(read_arithmetic(text, bool(steps), self.columns))
                return part._replace(steps=(*part.steps, *steps))
            except ValueError as error:
                if _CALL.fullmatch(text) and not _STEP.fullmatch(text):
                    self._causes[text] = str(error)
        return None

    def _computed(self, variable: FormulaVariable) -> Part:
        if not (own := self._column(variable.column)):
            close = get_close_matches(variable.column[:60], self.columns, 1)
            hint = f"; did you mean {close[0]!r}?" if close else "."
            raise ValueError(f"There is no column {listing([variable.column])}{hint}")
        test, is_category = variable.level_test(), self.kind(own.column) == "category"
        if test and (is_category or isinstance(variable.steps[0][1], str)):
            level, steps = self._level(own.column, test[0]), with_operands(test[1], self._computed)
            return Part(own.column, "category", level, steps)
        steps = variable.number_steps(own.part == "days")
        return self._slope(own._replace(steps=with_operands(steps, self._computed)), own.column)

    def _contrast(self, text: str) -> Part | None:
        """A level under sum coding, such as C(g, Sum)[S.a]: its indicator less the omitted level's."""
        if not (summed := _SUMMED.fullmatch(text)) or not (
            own := self._column(summed[2] or summed[1])
        ):
            return None
        if not self.is_level(own.column, summed[3]) or self.is_level(own.column, f"S.{summed[3]}"):
            return None
        omitted = Part(own.column, "category", self._omitted(own.column, summed[1]))
        return Part(
            own.column, "category", self._level(own.column, summed[3]), (("-", omitted, 0.0),)
        )

    def _omitted_level(self, column: str, written: str) -> str:
        """The one level of the data that no term names after the column, as that is `written`."""
        pattern = re.compile(rf"(?:^|:){re.escape(written)}\[S\.(.+?)\](?=:|$)", re.S)
        terms = (_QUOTED.sub(r"\1\2", term[:LONGEST_TERM]) for term in self._terms)
        named = {
            level_key(each, self.keep_case) for term in terms for each in pattern.findall(term)
        }
        levels, places = (
            self.levels(column),
            set(self._index(column).positions(list(named)).tolist()),
        )
        others = [
            levels.names[k]
            for k, key in enumerate(levels.keys)
            if key != MISSING and k not in places
        ]
        if len(others) != 1:
            raise ValueError(
                f"Sum coding omits one level of {column!r}, and the table omits "
                f"{listing(others) or 'none'}: import with rows that have just the fit's levels."
            )
        return others[0]

    def _slope(self, number: Part, text: str) -> Part:
        """The slope on a column. For a yes/no column, it becomes the indicator of yes."""
        if self.kind(number.column) != "category" or number.part != "number":
            return number
        levels = self.levels(number.column)
        yes = [name for key, name in zip(*levels[1:3], strict=True) if key.lower() in _YES]
        has_call = any(
            name in (*PLAIN_CALLS, *CALLS_WITH_CONSTANTS) for name, *_ in number.steps[:1]
        )
        if yes and len(set(levels.keys) - {MISSING}) <= 2 and not has_call:
            return Part(number.column, "category", yes[0], number.steps)
        raise ValueError(
            f"The term {_named(text)} is a slope, but that column holds text: name a level, as in "
            f"{number.column}[{levels.names[-1]}]."
        )

    def _column_prefixes(self, text: str) -> Iterator[tuple[tuple[str, str], str]]:
        """Each column that the text starts with, the longest first, and the rest of the text."""
        marks = [found.start() for found in re.finditer(r"[\[=]|(?<=`)", text)]
        for k in sorted({*marks[:_MOST_FACTORS], *self._lengths}, reverse=True):
            if 0 < k < len(text) and (found := self._find(text[:k])):
                yield found, text[k:]

    def _part(self, text: str, is_strict: bool) -> Part | None:
        """If `is_strict`, a level must be one that the table has."""
        self._readings += 1
        if self._readings > _MOST_READINGS:
            raise ValueError(f"The term {_named(self._term)} has too many parts to be read.")
        if number := self._number(text) or (plainly(text) != text and self._number(plainly(text))):
            return self._slope(number, text)
        if contrast := self._contrast(text):
            return contrast
        if text.endswith(" is missing") and (found := self._find(text.removesuffix(" is missing"))):
            return Part(*found, MISSING)
        wrapped, unmarked = _WRAPPED.match(text), set()
        for each in [text, *([wrapped[1] + text[wrapped.end() :]] if wrapped else [])]:
            for found, tail in self._column_prefixes(each):
                marked = _LEVEL.fullmatch(tail)
                level = marked[marked.lastindex or 0] if marked else tail.removeprefix("_")
                if found[1] != "category":
                    if marked and (level in CYCLES[found[1]] or STAND_IN.fullmatch(level)):
                        return Part(*found, level)
                elif marked:
                    level = self._level(found[0], level)
                    if not is_strict or self.is_level(found[0], level or "nan"):
                        return Part(*found, level)
                elif self.is_level(found[0], level):
                    unmarked.add(Part(*found, self._level(found[0], level)))
        if len(unmarked) > 1:
            names = sorted(f"{each.column}[{each.level}]" for each in unmarked)
            raise ValueError(
                f"The term {_named(text)} could be any of {listing(names)}: write one."
            )
        part = min(unmarked, default=None)
        if part and part.level and not wrapped and self.kind(part.column) == "number":
            self._hinted[part.column][part.level] = text
        return part

    def _product(self, text: str, is_strict: bool, room: int) -> tuple[Part, ...] | None:
        if part := self._part(text, True):
            return (part,)
        for colon in re.finditer(":", text) if room > 1 else ():
            left = self._part(text[: colon.start()], is_strict)
            if left and (right := self._product(text[colon.end() :], is_strict, room - 1)):
                return (left, *right)
        return None if is_strict or not (part := self._part(text, False)) else (part,)

    def read(self, term: str, level: str | None = None) -> tuple[Part, ...]:
        """The factors of a term, of which the intercept has none."""
        if len(term) > LONGEST_TERM:
            raise ValueError(f"The term {_named(term)} has over {LONGEST_TERM:,} characters.")
        if term in self._intercepts:
            return ()
        if level is not None and (found := self._find(term)):
            return (
                Part(*found, self._level(found[0], level) if found[1] == "category" else level),
            )
        plain, self._causes = _RELEVELLED.sub(r"factor(\1\2)", term), {}
        texts = dict.fromkeys([term, *(_QUOTED.sub(to, plain) for to in (r"\1\2", r"`\1\2`"))])
        for is_strict, text in ((s, t) for s in (True, False) for t in texts if level is None):
            self._term, self._readings = term, 0
            if parts := self._product(text, is_strict, _MOST_FACTORS):
                return parts
        if self._causes and not get_close_matches(term[:60], self.columns, 1, 0.85):
            cause = self._causes[min(self._causes, key=len)]
            raise ValueError(
                f"The term {_named(term)} matches no column of {self.table.name}. {cause}"
            )
        if re.search(r"\^|\*\*", term):
            raise ValueError(f"The term {_named(term)} is no column. For a power, write I(x^2).")
        guesses = [each[:60] for each in (term, *re.split(r"[][()=:_ ]+", term)) if each][:5]
        close = [name for each in guesses for name in get_close_matches(each, self.columns, 1)]
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(self.columns, 12)}."
        raise ValueError(f"The term {_named(term)} matches no column of {self.table.name}; {hint}")

    def check_hints(self, terms: Sequence[tuple[Part, ...]]) -> None:
        """Refuse an ambiguous term: age2 may be a square, and not the level 2 of age.

        It counts as a level only if age has no slope, and has a term for each level.
        """
        parts = (each for term in terms for part in term for each in part.walk())
        slopes = {part.column for part in parts if part.level is None}
        for column, hinted in self._hinted.items():
            if column in slopes or len(set(self.levels(column).keys) - {MISSING}) > len(hinted) + 1:
                level, term = next(iter(hinted.items()))
                raise ValueError(
                    f"The term {_named(term)} matches no column of {self.table.name}: add that "
                    f"column, or write {column}[{level}] if it is that level of {column!r}."
                )
