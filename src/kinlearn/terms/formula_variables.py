"""What a formula makes of its columns, before any row is read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinlearn.terms.spelling import constant_text, spelled_out
from kinlearn.terms.transforms import OPPOSITES, TESTS, TRANSFORMS, Step

_LAST_DAY = 1e5  # in the year 2243; a larger number is a date such as 20240131


@dataclass(frozen=True)
class FormulaVariable:
    """A column, and the functions round it from the inside out.

    A function is a name, or a `Step` if it has further arguments. So `log(x/z)` is x, divided by the
    variable z, and then its log. A step's `a` may also be text, and None stands for a constant that
    training will learn. The last function may be C, poly, s, offset or cbind, which are no transforms.
    """

    column: str
    functions: tuple[str | Step, ...] = ()

    @property
    def calls(self) -> tuple[Step, ...]:
        """Every function, as a step."""
        return tuple((each, 0.0, 0.0) if isinstance(each, str) else each for each in self.functions)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The functions that are transforms."""
        return tuple(each for each in self.calls if each[0] in TRANSFORMS)

    @property
    def outer(self) -> str:
        return self.calls[-1][0] if self.functions else ""

    @property
    def inner(self) -> "FormulaVariable":
        return self.first(-1)

    def first(self, n_functions: int) -> "FormulaVariable":
        return FormulaVariable(self.column, self.functions[:n_functions])

    def then(self, *functions: str | Step) -> "FormulaVariable":
        return FormulaVariable(self.column, (*self.functions, *functions))

    def walk(self) -> Iterator["FormulaVariable"]:
        """The variable, and those that it has as operands at any depth."""
        yield self
        for _, operand, _ in self.calls:
            if isinstance(operand, FormulaVariable):
                yield from operand.walk()

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(each.column for each in self.walk()))

    @property
    def is_test(self) -> bool:
        """Whether it is true or false, as x > 5 is."""
        return self.outer in TESTS

    @property
    def is_settled(self) -> bool:
        """Whether it can be computed from columns of numbers, with no level and nothing to learn."""
        constants = (c for each in self.walk() for _, *own in each.steps for c in own)
        return not any(each is None or isinstance(each, str) for each in constants)

    def opposite(self) -> "FormulaVariable":
        """The test that is true where this one is false."""
        name, a, b = self.calls[-1]
        return self.inner.then((OPPOSITES[name], a, b)) if name in OPPOSITES else self.then("!")

    def level_test(self) -> tuple[str, tuple[Step, ...]] | None:
        """If it starts as g == "a" or g != "a" does: that level, and the steps after its indicator."""
        name, level, _ = self.steps[0] if self.steps else ("", 0.0, 0.0)
        if name not in ("==", "!=") or isinstance(level, FormulaVariable):
            return None
        text = level if isinstance(level, str) else constant_text(level)
        return text, (*[("!", 0.0, 0.0)] * (name == "!="), *self.steps[1:])

    def number_steps(self, is_date: bool) -> tuple[Step, ...]:
        """The steps for a column of numbers or dates, with any text read as one of those."""
        if not self.steps:
            return ()
        (name, a, b), *others = self.steps
        if isinstance(a, str):
            return (name, _number(a, self.column, is_date), b), *others
        if is_date and name in (*OPPOSITES, "-") and isinstance(a, float) and a > _LAST_DAY:
            raise ValueError(f'{self.column!r} holds dates: write one in quotes, as "2024-01-31".')
        return self.steps

    @property
    def trials(self) -> "FormulaVariable | None":
        """The sum of the two counts, if it is cbind(successes, failures)."""
        if self.outer != "cbind":
            return None
        failures: FormulaVariable = self.calls[-1][1]
        if failures.functions[-1:] == (("-", self.inner, 0.0),):  # so n alone gives the trials
            return failures.inner
        return self.inner.then(("+", failures, 0.0))

    def spelled(self, is_argument: bool = False) -> str:
        return spelled_out(self.column, self.steps, _unpacked, is_argument)

    def __str__(self) -> str:
        if self.outer in ("", "C", *TRANSFORMS):
            return self.spelled()
        (name, a, b), inside = self.calls[-1], self.spelled(is_argument=True)
        if name == "poly":
            return f"poly({inside}, {a:.0f}{', raw = TRUE' * bool(b)})"
        return f"cbind({inside}, {a.spelled(True)})" if name == "cbind" else f"{name}({inside})"


def _unpacked(operand: Any) -> tuple[str, tuple[Step, ...]]:
    return operand.column, operand.steps


def _number(text: str, column: str, is_date: bool) -> float:
    with suppress(ValueError):
        if not is_date and np.isfinite(number := float({"true": 1, "false": 0}.get(text, text))):
            return number
        if is_date and re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", text):
            return float(np.datetime64(text, "s").astype(int) / 86_400)
    wanted = 'dates, such as "2024-01-31"' if is_date else "numbers"
    raise ValueError(f"{column!r} holds {wanted}, and {text!r} is not one.")
