"""Reading the names that other tools give to terms, such as C(region)[T.north] or region_north."""

import re
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from kinlearn.tables.matching import positions
from kinlearn.tables.schema import infer_kind
from kinlearn.tables.table import Table, fold, listing
from kinlearn.tables.text import MISSING, Levels, read_levels
from kinlearn.tables.variables import CYCLES
from kinlearn.terms.inputs import STAND_IN
from kinlearn.terms.transforms import CALLS_WITH_CONSTANTS, PLAIN_CALLS, Step

_DAYS = re.compile(r"(.+) \(days since (-?\d{4,}-\d\d-\d\d)\)", re.S)
_INTERCEPTS = {"intercept", "(intercept)", "const", "constant", "base", "base rate", "base premium"}
_FUNCTION = re.compile(rf"(?:np\.)?({'|'.join(PLAIN_CALLS)})\((.+)\)", re.S)
_STEP = re.compile(rf"({'|'.join(CALLS_WITH_CONSTANTS)})\((.+), (\S+), (\S+)\)", re.S)
_LEVEL = re.compile(r"\[(?:T\.)?(.*)\]| ?= ?(.+)", re.S)
_WRAPPED = re.compile(r"(?:C|factor|as\.factor)\((.+?)(?:, *(?:Treatment|levels).*?)?\)(?=[^)]|$)")
_YES = ("true", "yes", "y", "t")


class Part(NamedTuple):
    """One factor of a term. `part` is as in `Variable`; a `level` of MISSING stands for a gap."""

    column: str
    part: str
    level: str | None = None
    steps: tuple[Step, ...] = ()
    origin: float = 0.0  # the day that a date is counted from


class TermReader:
    """Matches terms with the columns of a table."""

    def __init__(self, table: Table, columns: list[str], keep_case: bool) -> None:
        self.table, self.keep_case = table, keep_case
        self.names = {f"{name} {part}": (name, part) for name in columns for part in CYCLES}
        self.names |= {name: (name, "category") for name in columns}
        self.columns, self.folded = columns, {fold(name): name for name in self.names}
        self.levels, self._kind = cache(self._levels), cache(self._kind_of)

    def _levels(self, column: str) -> Levels:
        return read_levels(self.table.column(column), self.keep_case)

    def _kind_of(self, column: str) -> str:
        return infer_kind(self.table, column, compact_dates=False)

    def _find(self, text: str) -> tuple[str, str] | None:
        text = text.strip().strip("`") if text not in self.names else text
        return self.names.get(text) or self.names.get(self.folded.get(fold(text), ""))

    def is_level(self, column: str, text: str) -> bool:
        keys = read_levels(pl.Series([text]), self.keep_case).keys
        return bool(text) and positions(self.levels(column).keys, keys)[0] >= 0

    def _number(self, text: str) -> Part | None:
        days = _DAYS.fullmatch(text)
        if (found := self._find(days[1] if days else text)) and found[1] == "category":
            if days:
                return Part(found[0], "days", origin=float(np.datetime64(days[2]).astype(int)))
            return Part(found[0], "days" if self._kind(found[0]) == "date" else "number")
        if (call := _FUNCTION.fullmatch(text)) and (inner := self._number(call[2])):
            return inner._replace(steps=(*inner.steps, (call[1], 0.0, 0.0)))
        if (call := _STEP.fullmatch(text)) and (inner := self._number(call[2])):
            with suppress(ValueError):
                return inner._replace(
                    steps=(*inner.steps, (call[1], float(call[3]), float(call[4])))
                )
        return None

    def _part(self, text: str, is_strict: bool) -> Part | None:
        """If `is_strict`, a level must be one that the table has."""
        if number := self._number(text):
            if self._kind(number.column) != "category" or number.part == "days":
                return number
            levels = self.levels(number.column)
            yes = [name for key, name in zip(*levels[1:3], strict=True) if key.lower() in _YES]
            if yes and len(set(levels.keys) - {MISSING}) <= 2:
                return Part(number.column, "category", yes[0])
            raise ValueError(
                f"The term {text!r} is a slope, but that column holds text: name a level, as in "
                f"{number.column}[{levels.names[-1]}]."
            )
        if text.endswith(" is missing") and (found := self._find(text.removesuffix(" is missing"))):
            return Part(*found, MISSING)
        texts = dict.fromkeys([text, _WRAPPED.sub(r"\1", text, 1)])
        for head, tail in ((t[:k], t[k:]) for t in texts for k in range(len(t) - 1, 0, -1)):
            if not (found := self._find(head)):
                continue
            marked = _LEVEL.fullmatch(tail)
            level = marked[marked.lastindex or 0] if marked else tail.removeprefix("_")
            if found[1] != "category":
                if marked and (level in CYCLES[found[1]] or STAND_IN.fullmatch(level)):
                    return Part(*found, level)
            elif (marked and not is_strict) or self.is_level(found[0], level):
                return Part(*found, level)
        return None

    def _product(self, text: str, is_strict: bool) -> tuple[Part, ...] | None:
        if part := self._part(text, True):
            return (part,)
        for colon in re.finditer(":", text):
            left = self._part(text[: colon.start()], is_strict)
            if left and (right := self._product(text[colon.end() :], is_strict)):
                return (left, *right)
        return None if is_strict or not (part := self._part(text, False)) else (part,)

    def read(self, term: str, level: str | None = None) -> tuple[Part, ...]:
        """The factors of a term, of which the intercept has none."""
        if (found := self._find(term)) is None and fold(term) in _INTERCEPTS:
            return ()
        if level is not None and found:
            return (Part(*found, level),)
        if level is None and (parts := self._product(term, True) or self._product(term, False)):
            return parts
        guesses = (each for each in (term, *re.split(r"[][()=:_ ]+", term)) if each)
        close = [name for each in guesses for name in get_close_matches(each, self.columns, 1)]
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(self.columns, 12)}."
        raise ValueError(f"The term {term!r} matches no column of {self.table.name}; {hint}")
