"""Formulas in lme4's notation (Wilkinson and Rogers, 1973; Bates and others, 2015).

A formula is parsed into names of columns and of a few known functions. Nothing in it is evaluated.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kinlearn.families.distributional import DISPERSION, ZERO
from kinlearn.tables.table import find_column, fold, is_index
from kinlearn.terms.arithmetic import CATEGORY_CALLS, ArithmeticParser
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.spelling import constant_text
from kinlearn.terms.tokens import LONGEST_FORMULA, Token, Tokens, in_formula, point_at

_IN_TIME, _RESIDUALS = ("ar1", "rw"), ("ar1", "us", "cs")
_MAX_TERMS, _MAX_SURFACE, _MAX_DEGREE, _MAX_KNOTS = 2000, 4, 10, 100
_MAX_WORK = 300_000  # variables that expanding the terms may handle, which takes under a second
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


class Smooth(NamedTuple):
    """Of one variable a curve, and of more a surface. It is multiplied by each column of `by`."""

    variables: Term
    by: FormulaVariable | None
    n_knots: int | None

    @property
    def lines(self) -> list[Term]:
        """The unshrunk terms that go with it."""
        if self.by is None:
            return [(each,) for each in self.variables]
        return [(self.by,), *((each, self.by) for each in self.variables)]


class Bar(NamedTuple):
    """`(terms | grouping)`, where the grouping's levels are the combinations of its columns.

    With a `process`, as in `ar1(t | g)`, its one term is the time, and its grouping may be empty.
    """

    intercept: bool
    terms: tuple[Term, ...]
    grouping: tuple[str, ...]
    correlated: bool
    process: str = ""


@dataclass(frozen=True)
class Formula:
    """`terms` are in order of their number of variables, and include the lines of the `smooths`.

    `offsets` have lost their outer function. A formula that `needs_table` has a dot or a pi, which
    `for_table` settles. `others` has the further equations, each of which follows a comma in the
    `text`, as in "y ~ x, zero ~ z".
    The `residual` is not in the `text`: see `with_residual`.
    """

    text: str
    response: FormulaVariable | None
    intercept: bool
    terms: tuple[Term, ...]
    smooths: tuple[Smooth, ...]
    offsets: tuple[FormulaVariable, ...]
    bars: tuple[Bar, ...]
    codings: dict[str, Coding]
    needs_table: bool
    residual: Bar | None = None
    others: dict[str, "Formula"] = field(default_factory=dict)

    @property
    def times(self) -> list[str]:
        """The columns that the terms in time go by."""
        return list(dict.fromkeys(bar.terms[0][0].column for bar in self.bars if bar.process))

    @property
    def variables(self) -> list[FormulaVariable]:
        """The variables that become features, which excludes offsets and groupings."""
        terms = [*self.terms, *(term for bar in self.bars for term in bar.terms)]
        terms += self.residual.terms if self.residual and self.residual.process != "cs" else ()
        others = (variable for each in self.others.values() for variable in each.variables)
        return list(dict.fromkeys([*(variable for term in terms for variable in term), *others]))

    @property
    def smoothed(self) -> list[FormulaVariable]:
        return list(
            dict.fromkeys(variable for smooth in self.smooths for variable in smooth.variables)
        )

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        bars = [bar for each in (self, *self.others.values()) for bar in each.bars]
        groupings = (bar.grouping for bar in (*bars, self.residual) if bar and bar.grouping)
        return list(dict.fromkeys(groupings))

    @property
    def columns(self) -> list[str]:
        """The columns that the right-hand side names."""
        named = [name for variable in (*self.variables, *self.offsets) for name in variable.columns]
        named += [term[0].column for term in self.residual.terms] if self.residual else []
        return list(dict.fromkeys([*named, *(c for each in self.groupings for c in each)]))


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


class _Parser(ArithmeticParser):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.work, self.dots, self.codings = 0, list[Token](), dict[str, Coding]()
        self.spellings: dict[frozenset[str], tuple[str, ...]] = {}  # a:b and b:a are one grouping

    def formula(self) -> Formula:
        response = None
        if not self.take("~"):
            response = self.response()
            if not self.take("~"):
                self.unexpected("a ~ after the target, as in y ~ x + (1 | g)")
        found, others = self.right_side(response), dict[str, Formula]()
        while self.next[:2] == ("sign", ",") and self.tokens[self.place + 1].text in (
            ZERO,
            DISPERSION,
        ):
            self.place += 1
            if (name := self.name_before("~")) in ("", *others):
                self.fail("Each further equation comes once, as in y ~ x, zero ~ z.")
            self.place += 2
            others[name] = self.other_equation(name)
        if self.next.kind != "end":
            self.unexpected("a +")
        in_order = {name: others[name] for name in (ZERO, DISPERSION) if name in others}
        return replace(found, needs_table=bool(self.dots or self.pis), others=in_order)

    def other_equation(self, name: str) -> Formula:
        start, n_dots, found = self.place, len(self.dots), self.right_side(None)
        if found.smooths or found.offsets or found.times or self.dots[n_dots:]:
            self.fail(
                f"The equation for {name} takes columns and group terms, and no dot, s(), offset(), "
                "ar1() or rw(). For a curve, write poly(x, 3).",
                start,
            )
        if not (found.intercept or found.terms or found.bars):
            self.fail(f"The equation for {name} has no terms: write ~ 1, or leave it out.", start)
        return replace(found, text=self.text[self.tokens[start - 1].start : self.next.start])

    def right_side(self, response: FormulaVariable | None) -> Formula:
        start, right = self.place, self.sum()
        terms, smooths, offsets = list[Term](), list[Smooth](), list[FormulaVariable]()
        for term in right.terms:
            if term[0].outer == "s":
                smooths.append(Smooth(tuple(each.inner for each in term), *term[0].calls[-1][1:]))
                terms += smooths[-1].lines
            elif term[0].outer == "offset":
                offsets.append(term[0].inner)
            else:
                terms.append(term)
        if len({each[:2] for each in smooths}) < len(smooths):
            self.fail("A curve is here twice, with different k: keep one.", start)
        bars = [
            bar._replace(grouping=self.spellings.setdefault(frozenset(bar.grouping), bar.grouping))
            for bar in right.bars
        ]
        return Formula(
            self.text,
            response,
            right.intercept is not False,
            tuple(sorted(self.distinct(terms, start), key=len)),
            tuple(smooths),
            tuple(offsets),
            tuple(dict.fromkeys(bars)),
            self.codings,
            False,
        )

    def response(self) -> FormulaVariable:
        """As in R, the left side is arithmetic even with no I()."""
        if self.name_before("(") in CATEGORY_CALLS:
            self.fail("A target of labels is its column alone. --positive names the event.")
        if self.name_before("(") != "cbind":
            return self.settled(self.variable(), "the target", 0)
        self.place += 2
        successes = self.variable()
        found = self.options("cbind(successes, failures)", {"failures": self.variable})
        if not found:
            self.fail("cbind() takes the successes and the failures, as in cbind(k, n - k).", 0)
        return self.settled(successes.then(("cbind", found["failures"], 0.0)), "the target", 0)

    def settled(self, variable: FormulaVariable, role: str, first: int) -> FormulaVariable:
        if not variable.is_settled:
            self.fail(
                f"{role.capitalize()} is made of numbers alone, and learns nothing from the rows. "
                "Give scale() its constants, as in scale(y, 50, 10); and for labels, name the "
                "column alone.",
                first,
            )
        return variable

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
        if n_terms > _MAX_TERMS:
            self.fail(f"This expands to more than {_MAX_TERMS:,} terms.", first)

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
        order, terms = self.whole("The power of some terms", 1, _MAX_TERMS), base.terms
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


def parse_formula(text: str) -> Formula:
    """Raises ValueError, with the formula and a mark under the part at fault.

    >>> parse_formula("y ~ a * b + (1 | school/class)").groupings
    [('school',), ('school', 'class')]
    """
    if not isinstance(text, str):
        raise ValueError(f"formula must be text such as 'y ~ x + (1 | g)', not {text!r}.")
    return _Parser(text).formula()


def with_residual(formula: Formula, text: str | None) -> Formula:
    """The formula with noise that is correlated as `text` says, such as "us(visit | subject)"."""
    if text is None:
        return formula
    if not isinstance(text, str):
        raise ValueError(f"residual must be text such as 'us(visit | subject)', not {text!r}.")
    bar = _Parser(text).residual()
    if formula.times or formula.others:
        other = "a term in time" if formula.times else "an equation for zeros or a dispersion"
        raise ValueError(f"A formula with {other} cannot also have the residual {text}.")
    same = (each for each in formula.groupings if set(each) == set(bar.grouping))
    return replace(formula, residual=bar._replace(grouping=next(same, bar.grouping)))


def with_other_equations(text: str, zero_inflation: str | None, dispersion: str | None) -> str:
    """The one text that holds a formula and its further equations.

    >>> with_other_equations("y ~ x", "~ z", None)
    'y ~ x, zero ~ z'
    """
    options = (ZERO, "zero_inflation", zero_inflation), (DISPERSION, "dispersion", dispersion)
    for name, option, given in (each for each in options if each[2] is not None):
        if not (isinstance(given, str) and given.lstrip().startswith("~")):
            raise ValueError(f"{option} must be text such as '~ 1' or '~ x', not {given!r}.")
        text = f"{parse_formula(text).text.rstrip()}, {name} {given.strip()}"
    return text


def for_table(
    formula: Formula, source: str, columns: Sequence[str], taken: Collection[str]
) -> Formula:
    """The formula with each dot written out, and with pi as the table's column if it has one.

    A dot leaves out the `taken` columns, and those of the target, the groupings, times and offsets.

    >>> for_table(parse_formula("y ~ .^2 + (1 | g)"), "", ["a", "b c", "g", "y"], ()).text
    'y ~ (a + `b c`)^2 + (1 | g)'
    """
    if not formula.needs_table:
        return formula
    (parser := _Parser(formula.text)).formula()
    spellings = {}  # a formula may spell a column its own way
    # Each name must be a column, or a slip in ". - id" would leave the id in.
    for name in dict.fromkeys(parser.named) if parser.dots else ():
        try:
            spellings[find_column(source, name, columns)] = name
        except ValueError as error:
            if name not in taken:
                raise point_at_column(formula.text, name, str(error)) from None
    measures = (c for each in (formula.response, *formula.offsets) if each for c in each.columns)
    ids = (name for each in formula.groupings for name in each)
    roles = set(map(fold, [*taken, *measures, *ids, *formula.times]))
    others = [spellings.get(c, c) for c in columns if fold(c) not in roles and not is_index(c)]
    written = f"({' + '.join(map(in_formula, others))})"
    for dot in parser.dots[:1]:
        odd, problem = [name for name in others if "`" in name], ""
        if not others:
            problem = "The table has no other column for the dot to stand for: write 1."
        elif odd:
            problem = f"A formula cannot name the column {odd[0]!r}: rename it, or drop it."
        elif len(others) > _MAX_TERMS or len(written) * len(parser.dots) > LONGEST_FORMULA:
            problem = f"The dot stands for {len(others):,} columns, which is too many: name fewer."
        if problem:
            raise point_at(formula.text, dot.start, dot.stop, problem)
    changes = dict.fromkeys(parser.dots, written) | {
        pi: "`pi`" for pi in parser.pis if "pi" in columns
    }
    pieces, end = [], 0
    for token in sorted(changes, key=lambda each: each.start):
        pieces += [formula.text[end : token.start], changes[token]]
        end = token.stop
    return replace(parse_formula("".join([*pieces, formula.text[end:]])), residual=formula.residual)


def point_at_column(text: str, column: str, problem: str) -> ValueError:
    names = (token for token in Tokens(text).tokens if token.kind in ("name", "quoted"))
    token = next((token for token in names if token.text == column), None)
    return (
        ValueError(problem) if token is None else point_at(text, token.start, token.stop, problem)
    )
