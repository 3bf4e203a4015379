"""Parsing what a formula has inside I() and its other functions, with R's order of operators."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.tokens import Token, Tokens
from kinlearn.terms.transforms import (
    NEGATIVE,
    OPERATORS,
    OPPOSITES,
    PLAIN_CALLS,
    TRANSFORMS,
)

Value = FormulaVariable | float | str

CATEGORY_CALLS = ("C", "factor", "as.factor", "numFactor", "relevel")
_WHOLE_TERMS = (*CATEGORY_CALLS, "poly", "s", "offset", "ar1", "rw")
_FUNCTIONS = ("I", *PLAIN_CALLS, "pmin", "pmax", "scale", "poly", "factor", "C", "s", "offset")
_NUMPY_NAMES = {"np.maximum": "pmax", "np.minimum": "pmin", "np.power": "^"}
_MIRRORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_TRUTHS = {"TRUE": True, "True": True, "T": True, "FALSE": False, "False": False, "F": False}
_LARGEST = 1e100
# What to type for some of R's and patsy's functions.
_ADVICE = {
    name: advice
    for names, advice in {
        "bs ns rcs cr lo pspline": "for a curve, write s(x)",
        "te ti t2": "for a surface, write s(x, z)",
        "mean center": "to centre a column on its mean in training, write scale(x, scale = FALSE)",
        "sd var standardize": "to standardise a column as in training, write scale(x)",
        "ifelse np.where": "write arithmetic on a test, as in I((x > 5) * z)",
        "cut": "write a test for each edge, as in I(x >= 25) + I(x >= 50)",
        "min max": "for the lesser or greater in each row, write pmin(x, 5) or pmax(x, 5)",
        "interaction": "write a:b",
        "as.numeric as.integer": "write the column alone, or a test as I(1 * (x > 5))",
        "ordered as.character": "write factor(x)",
        "polym": "write poly(x, 2) * poly(z, 2)",
        "Q": "put backticks round the name",
        "Error": "write a group term, as in (1 | subject)",
        "us cs": "for correlated noise, pass it as residual=, or --residual, and not in the formula",
        "cbind": "it is for the left side, as in cbind(k, n - k) ~ x",
    }.items()
    for name in names.split()
}


class ArithmeticParser(Tokens):
    """Parses a `Value`. What has no column in it is folded into one number.

    `named` has each column that was met, and `pis` each pi that was taken for the number.
    """

    def __init__(self, text: str, most_steps: int = 40) -> None:
        super().__init__(text)
        self.most_steps, self.named, self.pis = most_steps, list[str](), list[Token]()

    def value(self, least_rank: int = 0) -> Value:
        """Parse up to the first operator of a lower rank."""
        self.deepen(1)
        first, left, last = self.place, self._signed(), ""
        while self.next.kind == "sign" and (sign := self.next.text) in (*OPERATORS, "%in%"):
            if (rank := NEGATIVE if sign == "%in%" else TRANSFORMS[sign].rank) < least_rank:
                break
            if sign in OPPOSITES and last in OPPOSITES:
                self.fail("Tests cannot be chained: write 1 < x & x < 5.")
            self.place, last = self.place + 1, sign
            if sign == "%in%":
                left = self._among(left, first)
            else:  # x^2^3 is x^(2^3)
                left = self._joined(sign, left, self.value(rank + (sign != "^")), first)
        self.deepen(-1)
        return left

    def variable(self) -> FormulaVariable:
        first = self.place
        return self.with_column(self.value(), first)

    def with_column(self, value: Value, first: int) -> FormulaVariable:
        if not isinstance(value, FormulaVariable):
            self.fail("This names no column. Put backticks round an odd name.", first)
        return value

    def column(self) -> FormulaVariable:
        if self.next.kind not in ("name", "quoted"):
            self.unexpected("a column")
        if self.next[:2] == ("name", "."):
            self.fail("A dot stands for all the other columns, and only as a term of its own.")
        self.named.append(self.advance().text)
        return FormulaVariable(self.named[-1])

    def operand(self) -> Value:
        """A number, some text, a column, a call, or anything in brackets."""
        token, first = self.next, self.place
        if self.name_before("("):
            return self._call()
        if self.take("("):
            found = self.value()
            self.close()
            return found
        if token.kind == "text":
            return self.advance().text
        if token.kind == "number":
            return self._checked(float(self.advance().text), first)
        beside = {t.text for t in self.tokens[max(first - 1, 0) : first + 2] if t.kind == "sign"}
        if token[:2] == ("name", "pi") and beside & {"*", "/"}:
            self.pis.append(self.advance())
            return math.pi
        if (
            token.kind == "name"
            and token.text[1:]
            and token.text in _TRUTHS
            and beside & {"==", "!="}
        ):
            return self.advance().text.lower()
        return self.column()

    def close(self) -> None:
        if not self.take(")"):
            self.unexpected("a )")

    def options(self, usage: str, readers: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
        """A call's remaining arguments, by name or in order, and its closing bracket."""
        found: dict[str, Any] = {}
        while self.take(","):
            given = self.name_before("=")
            name = given or next((each for each in readers if each not in found), "")
            if name not in readers or name in found:
                self.fail(f"This argument is not taken: write {usage}.")
            self.place += 2 * bool(given)
            found[name] = readers[name]()
        self.close()
        return found

    def number(self) -> float:
        first = self.place
        if not isinstance(found := self.value(), float):
            self.fail("This must be a number.", first)
        return found

    def whole(self, what: str, least: int, most: int) -> int:
        first = self.place
        if not isinstance(found := self.operand(), float) or found not in range(least, most + 1):
            self.fail(f"{what} must be a whole number from {least} to {most}.", first)
        return int(found)

    def truth(self) -> bool:
        if self.next.kind != "name" or self.next.text not in _TRUTHS:
            self.fail("This must be TRUE or FALSE.")
        return _TRUTHS[self.advance().text]

    def level(self) -> float | str:
        if self.next.kind == "name" and self.next.text in _TRUTHS and self.next.text[1:]:
            return self.advance().text.lower()
        first = self.place
        if isinstance(found := self.value(), FormulaVariable):
            self.fail('A level is a number, or text in quotes such as "north".', first)
        return found

    def levels(self) -> list[float | str]:
        if self.name_before("(") != "c":
            self.fail('This needs a list of levels, such as c("a", "b").')
        self.place += 2
        found = [self.level()]
        while self.take(","):
            found.append(self.level())
        self.close()
        return found

    def _signed(self) -> Value:
        first = self.place
        if not (sign := self.take("-", "+", "!")):
            return self.operand()
        name = "!" if sign == "!" else "negative"
        inside = self.value(TRANSFORMS[name].rank)
        return inside if sign == "+" else self._applied(inside, name, first)

    def _among(self, left: Value, first: int) -> Value:
        found, *others = (self._joined("==", left, each, first) for each in self.levels())
        for other in others:
            found = self._joined("|", found, other, first)
        return found

    def _call(self) -> Value:
        first, given = self.place, self.next.text
        name, self.place = _NUMPY_NAMES.get(given, given.removeprefix("np.")), self.place + 2
        if name not in ("I", "as.Date", "scale", "pmin", "pmax", "^", *PLAIN_CALLS):
            self._refuse(given, first)
        inside = self.value()
        if name == "scale":
            return self._scaled(self.with_column(inside, first + 2), first)
        if name in ("pmin", "pmax", "^"):
            if not self.take(","):
                self.fail(f"{given}() takes two values, as in {given}(x, 2).")
            found = self._joined(name, inside, self.value(), first)
            self.options(f"{given}(x, 2)", {})
            return found
        base = self.options(f"{given}(x)", {"base": self.number} if name == "log" else {})
        if name == "as.Date" and not isinstance(inside, str):
            self.fail('as.Date() takes text, such as "2024-01-31". A column needs none.', first)
        if name in ("I", "as.Date"):
            return inside
        if not base:
            return self._applied(inside, name, first)
        if base["base"] in (2, 10):
            return self._applied(inside, f"log{base['base']:.0f}", first)
        logs = (self._applied(each, "log", first) for each in (inside, base["base"]))
        return self._joined("/", next(logs), next(logs), first)

    def _refuse(self, name: str, first: int) -> NoReturn:
        if name in _WHOLE_TERMS:
            self.fail(f"{name}() is a term of its own, so it cannot be inside another.", first)
        if name in _ADVICE:
            self.fail(f"{name}() is not taken here: {_ADVICE[name]}.", first)
        self.fail(
            f"{name}() is not one of the functions {', '.join(_FUNCTIONS)}: compute it as a column "
            "first.",
            first,
        )

    def _scaled(self, inside: FormulaVariable, first: int) -> Value:
        def constant(neutral: float) -> float | None:
            if self.next.kind == "name" and self.next.text in _TRUTHS:
                return None if self.truth() else neutral
            return self.number()

        readers = {"center": lambda: constant(0.0), "scale": lambda: constant(1.0)}
        found = self.options("scale(x, center = TRUE, scale = TRUE)", readers)
        if found.get("scale") == 0:
            self.fail("A scale cannot be 0.", first)
        return self._checked(inside.then(("scale", found.get("center"), found.get("scale"))), first)

    def _applied(self, value: Value, name: str, first: int) -> Value:
        if isinstance(value, str):
            self._refuse_text(first)
        if isinstance(value, float):
            return self._checked(float(TRANSFORMS[name].compute(np.array(value))), first)
        return self._checked(value.then(name), first)

    def _joined(self, name: str, left: Value, right: Value, first: int) -> Value:
        """The step goes on whichever side has a column, so it is reversed if that is the right."""
        if isinstance(left, float) and isinstance(right, float):
            return self._checked(float(TRANSFORMS[name].compute(np.array(left), right)), first)
        if not isinstance(left, FormulaVariable):
            name = f"reversed {name}" if f"reversed {name}" in TRANSFORMS else name
            name, left, right = _MIRRORS.get(name, name), right, left
        if not isinstance(left, FormulaVariable):
            self._refuse_text(first)
        if isinstance(right, str) and (left.functions or name not in (*OPPOSITES, "-")):
            self._refuse_text(first)
        return self._checked(left.then((name, right, 0.0)), first)

    def _refuse_text(self, first: int) -> NoReturn:
        self.fail(
            'Text can only be compared with a column, as in I(g == "a"). A column\'s name takes '
            "backticks.",
            first,
        )

    def _checked(self, value: FormulaVariable | float, first: int) -> Value:
        if isinstance(value, float):
            if not abs(value) < _LARGEST:
                self.fail("This number is too large, or has no value.", first)
        elif sum(len(each.functions) for each in value.walk()) > self.most_steps:
            problem = f"This has over {self.most_steps} operations: compute it as a column first."
            self.fail(problem, first)
        return value
