"""The table of transforms: the functions that make a feature of a number."""

from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.expressions import Expression

# A transform's name, and its constants a and b. For one that `has_operand`, `a` may be another
# variable, of the same class as what holds the step.
Step = tuple[str, Any, Any]
# The ranks of R's operators, from the loosest to the tightest.
_OR, _AND, _NOT, _TEST, _SUM, _PRODUCT, NEGATIVE, _POWER, CALL = range(9)


class Transform(NamedTuple):
    """`formula` is an expression in the number x and the constants a and b, for NumPy and each export.

    `spelling` is how a term's name writes it, and `rank` is how tightly that binds. `bends` is true of
    those that are part of a curve, and `has_domain` of those that some numbers cannot take.
    """

    formula: Expression
    spelling: str
    bends: bool = True
    has_domain: bool = False
    rank: int = CALL

    @property
    def has_operand(self) -> bool:
        return "{a}" in self.spelling and "{b}" not in self.spelling

    def compute(self, values: np.ndarray, a: Any = 0.0, b: float = 0.0) -> np.ndarray:
        """A gap stays NaN. A value outside the transform's domain becomes NaN or infinite."""
        found = self.formula.compute(x=values, a=a, b=b)
        return np.where(np.isnan(values + a), np.nan, found) if self.has_operand else found

    def spelled(self, name: str, a: float = 0.0, b: float = 0.0) -> str:
        """The term, for a number of this `name`."""
        return self.spelling.format(x=name, a=repr(a), b=repr(b), level=repr(a).removesuffix(".0"))


def _row(formula: str, spelling: str, rank: int = CALL, has_domain: bool = False) -> Transform:
    return Transform(Expression(formula), spelling, False, has_domain, rank)


# The transforms that a formula can write. A reversed one has its constant on the left.
ARITHMETIC = {
    "log": _row("log(x)", "log({x})", has_domain=True),
    "log2": _row("log(x) / log(2)", "log2({x})", has_domain=True),
    "log10": _row("log(x) / log(10)", "log10({x})", has_domain=True),
    "log1p": _row("log(1 + x)", "log1p({x})", has_domain=True),
    "sqrt": _row("sqrt(x)", "sqrt({x})", has_domain=True),
    "exp": _row("bounded(exp(x))", "exp({x})", has_domain=True),
    "abs": _row("abs(x)", "abs({x})"),
    "sin": _row("sin(x)", "sin({x})"),
    "cos": _row("cos(x)", "cos({x})"),
    "scale": _row("(x - a) / b", "scale({x}, {a}, {b})"),
    "pmin": _row("a if x > a else x", "pmin({x}, {a})"),
    "pmax": _row("x if x > a else a", "pmax({x}, {a})"),
    "negative": _row("-x", "-{x}", NEGATIVE),
    "+": _row("x + a", "{x} + {a}", _SUM),
    "-": _row("x - a", "{x} - {a}", _SUM),
    "*": _row("bounded(x * a)", "{x} * {a}", _PRODUCT, has_domain=True),
    "/": _row("x / a if 1e100 * abs(a) > abs(x) else nan", "{x}/{a}", _PRODUCT, has_domain=True),
    "^": _row("bounded(power(x, a))", "{x}^{a}", _POWER, has_domain=True),
    "reversed +": _row("a + x", "{a} + {x}", _SUM),
    "reversed -": _row("a - x", "{a} - {x}", _SUM),
    "reversed *": _row("bounded(a * x)", "{a} * {x}", _PRODUCT, has_domain=True),
    "reversed /": _row("a / x if 1e100 * abs(x) > abs(a) else nan", "{a}/{x}", _PRODUCT, True),
    "reversed ^": _row("bounded(power(a, x))", "{a}^{x}", _POWER, has_domain=True),
    ">": _row("1 if x > a else 0", "{x} > {a}", _TEST),
    "<": _row("1 if a > x else 0", "{x} < {a}", _TEST),
    ">=": _row("0 if a > x else 1", "{x} >= {a}", _TEST),
    "<=": _row("0 if x > a else 1", "{x} <= {a}", _TEST),
    "==": _row("1 if x == a else 0", "{x} == {a}", _TEST),
    "!=": _row("0 if x == a else 1", "{x} != {a}", _TEST),
    "!": _row("1 if x == 0 else 0 * abs(x)", "!{x}", _NOT),
    "&": _row("0 if x == 0 else (0 if a == 0 else 1)", "{x} & {a}", _AND),
    "|": _row("(0 if a == 0 else 1) if x == 0 else 1", "{x} | {a}", _OR),
}
OPERATORS = tuple(
    name
    for name, each in ARITHMETIC.items()
    if each.spelling.replace(" ", "") == f"{{x}}{name}{{a}}"
)
TESTS = tuple(name for name, each in ARITHMETIC.items() if each.rank <= _TEST)
OPPOSITES = {">": "<=", "<=": ">", "<": ">=", ">=": "<", "==": "!=", "!=": "=="}

TRANSFORMS = ARITHMETIC | {
    # Clipped between a and b.
    "clip": Transform(Expression("clip(x, a, b)"), "clip({x}, {a}, {b})", bends=False),
    # Rises from 0 at a to 1 at b.
    "ramp": Transform(Expression("clip((x - a) / (b - a), 0, 1)"), "ramp({x}, {a}, {b})"),
    # Moved by whole periods b into the one that starts at a.
    "wrap": Transform(Expression("a + (x - a) % b"), "wrap({x}, {a}, {b})"),
    # How far it is round a cycle of the period b that starts at a, from 0 to 1.
    "phase": Transform(Expression("(x - a) % b / b"), "phase({x}, {a}, {b})"),
    # A ramp less a straight line, so that it is 0 at both ends of a phase.
    "bridge": Transform(Expression("clip((x - a) / (b - a), 0, 1) - x"), "bridge({x}, {a}, {b})"),
    # Counted from a, as a date's days are from the first in training.
    "since": Transform(Expression("x - a"), "since({x}, {a}, {b})", bends=False),
    # A value past a is replaced by the typical one, b.
    "after": Transform(Expression("b if x > a else x"), "after({x}, {a}, {b})", bends=False),
    # With the frequency a and the phase b.
    "wave": Transform(Expression("cos(a * x + b)"), "wave({x}, {a}, {b})"),
    # In periods of the length b, counted from a.
    "periods": Transform(Expression("(x - a) / b"), "periods({x}, {a}, {b})", bends=False),
    # The nearest of the values that lie b apart, starting from a.
    "nearest": Transform(Expression("a + b * floor((x - a) / b + 0.5)"), "nearest({x}, {a}, {b})"),
    # The correlation a to the power of the distance from b. A negative one changes sign each period.
    "decay": Transform(
        Expression(
            "exp(abs(x - b) * log(clip(abs(a), 1e-300, 1))) "
            "* (cos(3.141592653589793 * (x - b)) if 0 > a else 1)"
        ),
        "decay({x}, {a}, {b})",
    ),
    # These three multiply by zero so that a gap stays NaN. The first is a band, closed on the left.
    "within": Transform(
        Expression("(0 if a > x else 1) if b > x else 0 * abs(x)"), "within({x}, {a}, {b})"
    ),
    "equals": Transform(Expression("1 if x == a else 0 * abs(x)"), "{x}[{level}]", bends=False),
    # Other factors are 0 at a gap. One that starts with this step is 1 there.
    "gap": Transform(Expression("0 * abs(x)"), "{x} is missing", bends=False),
}
# The transforms written as f(x), and those written as f(x, a, b).
PLAIN_CALLS, CALLS_WITH_CONSTANTS = (
    tuple(name for name, each in TRANSFORMS.items() if each.spelling == name + arguments)
    for arguments in ("({x})", "({x}, {a}, {b})")
)


def is_constant(a: Any) -> bool:
    """Whether a step's `a` is a number, text or still to be learned, and not another variable."""
    return a is None or isinstance(a, float | int | str)


def outside_domain(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which of the values `before` were outside a transform's domain, given its results `after`."""
    return ~np.isfinite(after) & ~np.isnan(before)
