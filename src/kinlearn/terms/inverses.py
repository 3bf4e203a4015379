"""Undoing the functions on a formula's left side, to give a mean in the column's own units."""

import numpy as np

from kinlearn._base.expressions import Expression
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.transforms import Step, is_constant

_INVERSES = {
    "log": "exp(x)",
    "log2": "power(2, x)",
    "log10": "power(10, x)",
    "log1p": "expm1(x)",
    "sqrt": "0 if 0 > x else x * x",
    "exp": "log(0 if 0 > x else x)",
    "scale": "a + b * x",
    "negative": "-x",
    "+": "x - a",
    "-": "x + a",
    "*": "x / a",
    "/": "x * a",
    "^": "(-power(-x, 1 / a) if a % 2 == 1 else power(0 * x, 1 / a)) if 0 > x else power(x, 1 / a)",
    "reversed +": "x - a",
    "reversed -": "a - x",
    "reversed *": "x / a",
    "reversed /": "a / x",
    "reversed ^": "log(0 if 0 > x else x) / log(a)",
}


def _has_inverse(step: Step) -> bool:
    name, a, _ = step
    return name in _INVERSES and is_constant(a) and not (name == "^" and a % 2 == 0)


def undone(variable: FormulaVariable) -> FormulaVariable:
    """What is left without its outer functions: a column, or a measure such as y/z or y > 5."""
    left = variable
    while left.functions and _has_inverse(left.calls[-1]):
        left = left.inner
    if left.outer in ("", "cbind", "pmin", "pmax") or left.is_test or left.columns[1:]:
        return left
    raise ValueError(
        f"{left} cannot be undone, as several values of {left.column} give the same: leave --scale "
        "at link."
    )


def inverted(values: np.ndarray, variable: FormulaVariable, left: FormulaVariable) -> np.ndarray:
    """The values of `left`, given those of the `variable` that it is the inside of."""
    for name, a, b in reversed(variable.calls[len(left.functions) :]):
        values = Expression(_INVERSES[name]).compute(x=values, a=a, b=b)
    return values
