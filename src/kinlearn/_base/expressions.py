"""Small formulas that are written once, and then computed or written out in each export's language.

An expression is Python's arithmetic, `a if test else b`, and calls of the primitives in `_NUMPY` and
`_SUBSTITUTES`. `nan` marks a value outside its domain: Python raises there, and SQL gives NULL.
Expressions are part of kinlearn's source: none is ever made from a user's text or a model file.
"""

import ast
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy

Primitives = Mapping[str, Callable[..., Any]]  # how one language computes or writes each

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Mod: "mod",
    ast.USub: "negative",
    ast.Gt: "greater",
    ast.Eq: "equal",
}
_NUMPY: Primitives = {
    name: getattr(np, name)
    for name in (
        *_OPERATORS.values(),
        *["where", "abs", "clip", "floor", "exp", "expm1", "log", "sqrt", "cos", "sin", "power"],
    )
} | {"normal_cdf": lambda x: scipy.special.ndtr(x)}


class Expression:
    """
    >>> Expression("clip(2 * x, 0, top)").compute(x=np.arange(3.0), top=3.0)
    array([0., 2., 3.])
    >>> Expression("sqrt(x + 2 * 3)").write(PYTHON, x="age")
    'math.sqrt((age + 6.0))'
    """

    def __init__(self, text: str) -> None:
        self.text, self._tree = text, ast.parse(text, mode="eval").body

    def compute(self, **values: Any) -> Any:
        """With NumPy. Both sides of a condition are computed, so neither may warn."""
        with np.errstate(all="ignore"):
            return self.write(_NUMPY, **values)

    def write(self, primitives: Primitives, **values: Any) -> Any:
        """Evaluate or write the expression with these `primitives`. Constant parts are folded."""
        return _written(self._tree, primitives, values)


def _written(node: ast.expr, primitives: Primitives, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return float(number)
        case ast.Name(id=name):
            return np.nan if name == "nan" else values[name]
        case ast.UnaryOp(op=sign, operand=operand):
            name, nodes = _OPERATORS[type(sign)], [operand]
        case ast.BinOp(left=left, op=operator, right=right):
            name, nodes = _OPERATORS[type(operator)], [left, right]
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            name, nodes = _OPERATORS[type(comparison)], [left, right]
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            name, nodes = "where", [test, body, otherwise]
        case ast.Call(func=ast.Name(id=name), args=nodes):
            pass
        case _:
            raise SyntaxError(f"An expression cannot hold {ast.unparse(node)}.")
    arguments = [_written(each, primitives, values) for each in nodes]
    is_constant = all(isinstance(each, float) for each in arguments)
    if is_constant and name in _NUMPY and name not in ("greater", "equal"):
        return float(_NUMPY[name](*arguments))
    if name in primitives:
        return primitives[name](*arguments)
    return _SUBSTITUTES[name].write(primitives, **dict(zip("xy", arguments, strict=False)))


def text_primitives(templates: Mapping[str, str], number: Callable[[float], str]) -> Primitives:
    """For a language that has the usual signs for arithmetic, and writes a float as `number` does."""

    def filled(template: str, *arguments: Any) -> str:
        return template.format(*(a if isinstance(a, str) else number(a) for a in arguments))

    signs = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "greater": ">"}
    usual = {name: f"({{}} {sign} {{}})" for name, sign in signs.items()} | {"negative": "(- {})"}
    return {name: partial(filled, template) for name, template in {**usual, **templates}.items()}


PYTHON = text_primitives(
    {name: f"math.{name}({{}})" for name in ("floor", "expm1", "log", "sqrt", "cos", "sin")}
    | {
        "mod": "({} % {})",
        "equal": "({} == {})",
        "where": "({1} if {0} else {2})",
        "abs": "abs({})",
        "power": "math.pow({}, {})",
        "clip": "min(max({}, {}), {})",
        "exp": "math.exp(min({}, 700.0))",  # Python makes an error of an overflow
        "normal_cdf": f"(math.erfc({{}} / -{2**0.5!r}) / 2)",
    },
    lambda number: "math.sqrt(-1.0)" if np.isnan(number) else repr(number),
)


def _polynomial(*coefficients: float) -> str:
    """In x, by Horner's rule, from the highest power down."""
    return reduce(lambda inner, last: f"({inner} * x + {last})", map(repr, coefficients))


# Hart's (1968) rational approximation of the normal tail, whose absolute error is below 1e-14.
_NUMERATOR = _polynomial(
    0.0352624965998911, 0.700383064443688, 6.37396220353165, 33.912866078383, 112.079291497871,
    221.213596169931, 220.206867912376,
)  # fmt: skip
_DENOMINATOR = _polynomial(
    0.0883883476483184, 1.75566716318264, 16.064177579207, 86.7807322029461, 296.564248779674,
    637.333633378831, 793.826512519948, 440.413735824752,
)  # fmt: skip
# What a language writes for a primitive that it lacks.
_SUBSTITUTES = {
    "bounded": Expression("x if 1e100 > abs(x) else nan"),  # so that nothing after it overflows
    "mod": Expression("x - y * floor(x / y)"),
    "expm1": Expression("exp(x) - 1 if abs(x) > 1e-4 else x * (1 + x * (0.5 + x / 6))"),
    "normal_cdf": Expression(
        "1 - normal_tail(clip(x, 0, 40)) if x > 0 else normal_tail(clip(-x, 0, 40))"
    ),
    "normal_tail": Expression(f"exp(-x * x / 2) * {_NUMERATOR} / {_DENOMINATOR}"),
}
