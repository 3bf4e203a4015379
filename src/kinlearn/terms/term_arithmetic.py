"""Reading arithmetic in the name of an imported term, such as I(x**2) or log(x + 1)."""

import re

from kinlearn.terms.arithmetic import ArithmeticParser
from kinlearn.terms.formula_variables import FormulaVariable

_MOST_STEPS = 200  # an exported poly() has its variable once for each degree
_TEST = re.compile(r"(I\(.+\))(?:\[(?:T\.)?)?(TRUE|True|FALSE|False)\]?", re.S)
_RAW_POWER = re.compile(r"poly\((.+), (?:degree = )?\d+, raw = T(?:RUE)?\)(\d{0,2})", re.S)
_LEARNED = re.compile(r"poly\(.+\)(\d*|\[\d+\])", re.S)


def plainly(term: str) -> str:
    """A test or a raw power without the suffix that R or patsy gives it.

    >>> plainly("I(x > 5)[T.True]"), plainly("I(x > 5)FALSE"), plainly("poly(x, 3, raw = TRUE)2")
    ('I(x > 5)', 'I(!I(x > 5))', 'I(I(x)^2)')
    """
    if test := _TEST.fullmatch(term):
        return test[1] if test[2].lower() == "true" else f"I(!{test[1]})"
    if power := _RAW_POWER.fullmatch(term):
        return f"I({power[1]})" if power[2] in ("", "1") else f"I(I({power[1]})^{power[2]})"
    return term


def read_arithmetic(text: str, is_argument: bool, columns: list[str]) -> FormulaVariable:
    """The text must be one call, unless it `is_argument` of another. An error's text is a cause."""
    if _LEARNED.fullmatch(text):
        raise ValueError(
            "poly() learns constants from its rows, which the table lacks: fit with raw = TRUE, or "
            "with I(x^2)."
        )
    parser = ArithmeticParser(text, _MOST_STEPS)
    try:
        found = parser.with_column(parser.value() if is_argument else parser.operand(), 0)
        if parser.next.kind != "end":
            parser.fail("Arithmetic must be inside I(), as in I(x^2).")
    except ValueError as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    if parser.pis and "pi" in columns:
        raise ValueError("pi could be the number or the column: write 3.14159265359, or `pi`.")
    if any(None in step for each in found.walk() for step in each.steps):
        raise ValueError(
            "scale() learns constants from its rows, which the table lacks: write the mean and the "
            "standard deviation, as in scale(x, 50, 10)."
        )
    return found
