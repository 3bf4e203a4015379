"""Expanding a formula's sums, products and group terms, within a bound on the work."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.tokens import Token
from kinlearn.terms.variable_parser import Term, VariableParser

_IN_TIME, _RESIDUALS = ("ar1", "rw"), ("ar1", "us", "cs")
MAX_TERMS = 2000
_MAX_WORK = 300_000  # variables that expanding the terms may handle, which takes under a second


class Bar(NamedTuple):
    """`(terms | grouping)`, where the grouping's levels are the combinations of its columns.

    With a `process`, as in `ar1(t | g)`, its one term is the time, and its grouping may be empty.
    """

    intercept: bool
    terms: tuple[Term, ...]
    grouping: tuple[str, ...]
    correlated: bool
    process: str = ""


@dataclass
class _Sum:
    terms: list[Term] = field(default_factory=list)
    intercept: bool | None = None  # None unless a 0 or a 1 says
    bars: list[Bar] = field(default_factory=list)

    def has(self, *functions: str) -> bool:
        return any(variable.outer in functions for term in self.terms for variable in term)

    @property
    def is_plain(self) -> bool:
        return self.intercept is None and not self.bars and not self.has("s", "offset")


class TermParser(VariableParser):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.work, self.dots = 0, list[Token]()

    def distinct(self, terms: list[Term], first: int) -> list[Term]:
        self.spend(sum(map(len, terms)), first)
        found: dict[frozenset[FormulaVariable], Term] = {}
        for term in terms:
            found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        return list(found.values())

    def spend(self, work: int, first: int) -> None:
        self.work += work
        if self.work > _MAX_WORK:
            self.fail("This is too long to expand: use fewer or smaller interactions.", first)

    def limit(self, n_terms: int, first: int) -> None:
        if n_terms > MAX_TERMS:
            self.fail(f"This expands to more than {MAX_TERMS:,} terms.", first)

    def sum(self) -> _Sum:
        total, sign, start = _Sum(), self.take("+", "-") or "+", self.place
        terms: dict[frozenset[FormulaVariable], Term] = {}
        while sign:
            first, part = self.place, self.product()
            if part.intercept is not None:
                total.intercept = part.intercept == (sign == "+")
            if sign == "-" and (part.bars or part.has("offset")):
                self.fail("A group term or an offset cannot be subtracted.", first)
            for term in self.distinct(part.terms, start):
                if sign == "+":
                    terms.setdefault(frozenset(term), term)
                else:
                    terms.pop(frozenset(term), None)
            total.bars += part.bars
            self.limit(len(terms) + len(total.bars), start)
            sign = self.take("+", "-")
        total.terms = list(terms.values())
        return total

    def product(self) -> _Sum:
        first, left = self.place, self.interaction()
        while sign := self.take("*", "/"):
            left = self.combine(sign, left, self.interaction(), first)
        return left

    def interaction(self) -> _Sum:
        first, left = self.place, self.power()
        while self.take(":"):
            left = self.combine(":", left, self.power(), first)
        return left

    def check_plain(self, sign: str, first: int, *parts: _Sum) -> None:
        if not all(each.is_plain for each in parts):
            advice = " For a curve in each level, write s(x, by = g)."
            advice = advice if any(each.has("s") for each in parts) else " Arithmetic needs I()."
            self.fail(
                f"{sign} joins columns, not 0, 1, s(), offset() or group terms.{advice}", first
            )

    def combine(self, sign: str, left: _Sum, right: _Sum, first: int) -> _Sum:
        self.check_plain(sign, first, left, right)
        self.limit(len(left.terms) * len(right.terms), first)
        outer = left.terms
        if sign == "/":
            outer = [tuple(dict.fromkeys(v for term in left.terms for v in term))]
        crossed = [one + other for one in outer for other in right.terms]
        kept = {":": [], "/": left.terms, "*": left.terms + right.terms}[sign]
        return _Sum(self.distinct([term for term in kept + crossed if term], first))

    def power(self) -> _Sum:
        """(a + b + c)^2 is those terms, and the interactions of up to two of them."""
        first, n_dots, base = self.place, len(self.dots), self.atom()
        if not self.take("^"):
            return base
        if len(base.terms) == 1 and len(self.dots) == n_dots:
            self.place += self.next.kind != "end"
            self.fail("Here ^ crosses terms, so it would do nothing. A power is I(x^2).", first)
        order, terms = self.whole("The power of some terms", 1, MAX_TERMS), base.terms
        self.check_plain("^", first, base)
        for _ in range(min(order, len(base.terms)) - 1):
            self.spend(len(base.terms) * len(terms), first)
            terms = self.distinct([one + other for one in base.terms for other in terms], first)
            self.limit(len(terms), first)
        return _Sum(terms)

    def atom(self) -> _Sum:
        first, token, call = self.place, self.next, self.name_before("(")
        if token.kind == "number":
            if token.text not in ("0", "1"):
                self.fail(
                    f"{token.text} is not a term. Arithmetic goes inside I(), as in I(x/{token.text}); "
                    "and a column whose name is a number takes backticks."
                )
            return _Sum(intercept=self.advance().text == "1")
        if token[:2] == ("name", ".") and not call:
            self.dots.append(self.advance())
            return _Sum()
        if call in _IN_TIME:
            return _Sum(bars=self.in_time())
        if not self.take("("):
            return _Sum([self.smooth() if call == "s" else (self.term(),)])
        self.deepen(1)
        inside = self.sum()
        if bar := self.take("|", "||"):
            inside = _Sum(bars=self.bars(inside, bar == "|", first + 1))
        if not self.take(")"):
            self.unexpected("a ) or a +")
        self.deepen(-1)
        return inside

    def bars(self, effects: _Sum, correlated: bool, first: int) -> list[Bar]:
        if effects.bars or effects.has("s", "offset"):
            self.fail("A group term cannot hold s(), offset() or another group term.", first)
        if effects.intercept is False and not effects.terms and not self.dots:
            self.fail("This group term has no effects.", first)
        terms, intercept = tuple(sorted(effects.terms, key=len)), effects.intercept is not False
        groupings = self.groupings()
        self.spend(len(groupings) * sum(map(len, terms)), first)
        return [Bar(intercept, terms, each, correlated) for each in groupings]

    def groupings(self) -> list[tuple[str, ...]]:
        first, n_dots, found = self.place, len(self.dots), self.sum()
        functions = {each.functions for term in found.terms for each in term}
        if not (found.is_plain and found.terms) or functions - {(), ("C",)} or self.dots[n_dots:]:
            self.fail("A grouping is a column, or columns joined by / or :.", first)
        return [tuple(dict.fromkeys(v.column for v in term)) for term in found.terms]

    def in_time(self) -> list[Bar]:
        """`ar1(t | g)`, or as glmmTMB writes it, `ar1(0 + t | g)` with t as a factor."""
        process, self.place = self.next.text, self.place + 2
        example = f"as in {process}(t | g), or {process}(t | 1) for all rows together"
        self.deepen(1)
        first, inside = self.place, self.sum()
        times = [variable for term in inside.terms for variable in term]
        is_one_column = len(times) == 1 and times[0].functions in ((), ("C",))
        if inside.bars or inside.intercept or not is_one_column:
            self.fail(f"{process}() takes one column as its time, {example}.", first)
        if not self.take("|"):
            self.fail(f"{process}() needs a | and a grouping after its time, {example}.")
        is_all = self.next[:2] == ("number", "1")
        self.place += is_all
        groupings = [()] if is_all else self.groupings()
        self.close()
        self.deepen(-1)
        time = ((FormulaVariable(times[0].column),),)
        return [Bar(False, time, each, False, process) for each in groupings]

    def residual(self) -> Bar:
        usage = "The residual is one of ar1(t | g), us(visit | g) and cs(visit | g)."
        if (kind := self.name_before("(")) not in _RESIDUALS:
            self.fail(usage)
        if kind == "cs" and self.tokens[self.place + 2][:2] == ("number", "1"):  # as nlme has it
            self.place += 3
            groupings = self.groupings() if self.take("|") else []
            found = [Bar(False, (), each, False, kind) for each in groupings]
            self.close()
        else:
            found = self.in_time()
        if self.next.kind != "end" or not found:
            self.fail(usage)
        if found[1:] or not (found[0].grouping or kind == "ar1"):
            self.fail("The series are one grouping: a column, or columns joined by a colon.", 2)
        return found[0]
