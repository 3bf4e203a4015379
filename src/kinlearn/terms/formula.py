"""Formulas in lme4's notation (Wilkinson and Rogers, 1973; Bates and others, 2015).

A formula is parsed into names of columns and of a few known functions. Nothing in it is evaluated.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kinlearn.families.distributional import DISPERSION, ZERO
from kinlearn.tables.table import find_column, fold, is_index
from kinlearn.terms.arithmetic import CATEGORY_CALLS
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.term_parser import MAX_TERMS, Bar, TermParser
from kinlearn.terms.tokens import LONGEST_FORMULA, Tokens, in_formula, point_at
from kinlearn.terms.variable_parser import Coding, Term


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


class _Parser(TermParser):
    def __init__(self, text: str) -> None:
        super().__init__(text)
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
        if (call := self.name_before("(")) in CATEGORY_CALLS:
            self.fail(
                f"A target of labels is its column alone: drop {call}(), and name the family, as "
                "--family ordinal, multinomial or binomial. --order gives the labels' order, and "
                "--positive the event of two."
            )
        if self.name_before("(") != "cbind":
            return self.settled(self.variable(), "the target", 0)
        self.place += 2
        successes = self.variable()
        found = self.options("cbind(successes, failures)", {"failures": self.variable})
        if not found:
            self.fail("cbind() takes the successes and the failures, as in cbind(k, n - k).", 0)
        return self.settled(successes.then(("cbind", found["failures"], 0.0)), "the target", 0)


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
        elif len(others) > MAX_TERMS or len(written) * len(parser.dots) > LONGEST_FORMULA:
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
