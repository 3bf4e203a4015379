"""Parsing one variable of a formula: a column or a call, with a curve's or a category's options."""

from typing import NamedTuple

from kinlearn.terms.arithmetic import CATEGORY_CALLS, ArithmeticParser
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.spelling import constant_text

_MAX_SURFACE, _MAX_DEGREE, _MAX_KNOTS = 4, 10, 100
_CONTRASTS = {"sum": True, "treatment": False}  # whether each is sum coding
_USAGE = {
    "C": 'C(x, ref = "a") or C(x, sum)',
    "relevel": 'relevel(x, ref = "a")',
    "factor": 'factor(x) or factor(x, levels = c("a", "b"))',
    "s": "s(x), s(x, z), s(x, k = 10) or s(x, by = g). For bs = 're', write (1 | g)",
}

Term = tuple[FormulaVariable, ...]  # a product


class Coding(NamedTuple):
    """What a formula says of a category: its base, all its `levels` in order, and its contrasts."""

    base: str | None = None
    levels: tuple[str, ...] = ()
    is_sum: bool = False


class VariableParser(ArithmeticParser):
    """`codings` has what was said of each category."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.codings = dict[str, Coding]()

    def settled(self, variable: FormulaVariable, role: str, first: int) -> FormulaVariable:
        if not variable.is_settled:
            self.fail(
                f"{role.capitalize()} is made of numbers alone, and learns nothing from the rows. "
                "Give scale() its constants, as in scale(y, 50, 10); and for labels, name the "
                "column alone.",
                first,
            )
        return variable

    def term(self) -> FormulaVariable:
        """A column, or a call of anything but s()."""
        first, call = self.place, self.name_before("(")
        if call in CATEGORY_CALLS:
            return self.category()
        if call not in ("poly", "offset"):
            return self.with_column(self.operand(), first) if call else self.column()
        self.place += 2
        inside = self.variable()
        if call == "offset":
            self.options("offset(x)", {})
            return self.settled(inside.then("offset"), "an offset", first)
        readers = {"degree": lambda: self.whole("A degree", 1, _MAX_DEGREE), "raw": self.truth}
        found = self.options("poly(x, 2) or poly(x, 2, raw = TRUE)", readers)
        return inside.then(("poly", float(found.get("degree", 1)), float(found.get("raw", False))))

    def smooth(self) -> Term:
        first, self.place = self.place, self.place + 2
        inside = [self.variable()]
        while self.take(","):
            if self.name_before("="):
                self.place -= 1
                break
            inside.append(self.variable())
        readers = {"k": lambda: self.whole("k", 3, _MAX_KNOTS), "by": self.multiplier}
        found = self.options(_USAGE["s"], readers)
        if len(inside) > _MAX_SURFACE:
            self.fail(f"s() takes up to {_MAX_SURFACE} columns.", first)
        if inside[1:] and "k" in found:
            self.fail(
                "k is a curve's number of knots, and a surface has none: leave it out.", first
            )
        if (by := found.get("by")) and any(by.column in each.columns for each in inside):
            self.fail("A curve cannot be by its own column: leave out the by.", first)
        return tuple(each.then(("s", by, found.get("k"))) for each in dict.fromkeys(inside))

    def multiplier(self) -> FormulaVariable:
        first, found = self.place, self.term()
        if found.functions not in ((), ("C",)):
            self.fail("by takes a column, or factor() of one.", first)
        return found

    def category(self) -> FormulaVariable:
        """C(), factor() or relevel(), which may hold one another."""
        first, name = self.place, self.next.text if self.next.text in _USAGE else "factor"
        self.place += 2
        self.deepen(1)
        inside = self.category() if self.name_before("(") in CATEGORY_CALLS else self.variable()
        self.deepen(-1)
        readers = {
            "C": {"contr": self.contrast, "ref": self.base},
            "relevel": {"ref": self.quoted_base},
            "factor": {"levels": lambda: Coding(levels=tuple(map(_level_text, self.levels())))},
        }
        found = list(self.options(_USAGE[name], readers[name]).values())
        if name == "relevel" and not found:
            self.fail(f"relevel() needs its base level: write {_USAGE[name]}.", first)
        if inside.is_test and not found:
            return inside
        if inside.functions not in ((), ("C",)):
            self.fail(f"{name}() takes a column alone: compute this as a column first.", first)
        for coding in found:
            self.code(inside.column, coding, first)
        return FormulaVariable(inside.column, ("C",))

    def code(self, column: str, coding: Coding, first: int) -> None:
        """A column has one coding, wherever the formula has it."""
        known, unsaid = self.codings.get(column, Coding()), Coding()
        given = {name: each for name, each in coding._asdict().items() if each not in unsaid}
        if any(getattr(known, name) not in (*unsaid, each) for name, each in given.items()):
            self.fail(
                f"{column!r} has another base or order earlier in the formula: keep one.", first
            )
        self.codings[column] = known._replace(**given)

    def base(self) -> Coding:
        return Coding(base=_level_text(self.level()))

    def quoted_base(self) -> Coding:
        if self.next.kind == "number":
            self.fail("R takes this for a position, and not a level: write the level in quotes.")
        return self.base()

    def contrast(self) -> Coding:
        """As R or patsy names it: sum, contr.sum, "contr.sum" or Sum; or patsy's Treatment("a")."""
        name = self.next.text.lower().removeprefix("contr.")
        if self.next.kind not in ("name", "text") or name not in _CONTRASTS:
            self.fail(f"The contrasts are treatment and sum: write {_USAGE['C']}.")
        self.place += 1
        if name == "sum" or not self.take("("):
            return Coding(is_sum=_CONTRASTS[name])
        self.place += 2 * (self.name_before("=") == "reference")
        found = self.base()
        self.close()
        return found


def _level_text(level: float | str) -> str:
    return level if isinstance(level, str) else constant_text(level)
