"""Writing a column and its steps as a term's name, which a formula and `import` can read again."""

from collections.abc import Callable
from typing import Any

from kinlearn.terms.tokens import in_formula, in_quotes
from kinlearn.terms.transforms import CALL, NEGATIVE, OPPOSITES, TRANSFORMS, Step, is_constant

Unpack = Callable[[Any], tuple[str, tuple[Step, ...]]]  # an operand's column and steps
_Spelled = tuple[str, int]  # some text, and the rank of its last operator


def constant_text(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def spelled_out(
    name: str, steps: tuple[Step, ...], unpack: Unpack | None = None, is_argument: bool = False
) -> str:
    """Wrap `name` in each of the steps. Arithmetic gets an I(), unless it `is_argument` of a function.

    >>> spelled_out("a b", (("-", 5.0, 0.0), ("^", 2.0, 0.0)))
    'I((`a b` - 5)^2)'
    >>> spelled_out("a b", (("log", 0.0, 0.0),))
    'log(a b)'
    """
    transforms = [TRANSFORMS[step[0]] for step in steps]
    is_arithmetic = any(each.has_operand or each.rank < CALL for each in transforms)
    text, rank = _spelled(name, steps, unpack, is_arithmetic)
    return text if rank == CALL or is_argument else f"I({text})"


def _spelled(name: str, steps: tuple[Step, ...], unpack: Any, is_arithmetic: bool) -> _Spelled:
    text, rank = in_formula(name) if is_arithmetic else name, CALL
    for step, a, b in steps:
        step = "==" if step == "equals" and is_arithmetic else step
        own = TRANSFORMS[step]
        # Of two operators of one rank, the left comes first. Powers and tests always get brackets.
        is_left = own.spelling.startswith("{x}") and step not in ("^", *OPPOSITES)
        text = _bracketed((text, rank), own.rank, is_left)
        if own.has_operand:
            text = own.spelling.format(x=text, a=_bracketed(_operand(a, unpack), own.rank))
        elif step == "scale" and None in (a, b):
            text = f"scale({text}{_option('center', a, 0.0)}{_option('scale', b, 1.0)})"
        else:
            text = own.spelled(text, a, b)
        rank = own.rank
    return text, rank


def _operand(a: Any, unpack: Unpack) -> _Spelled:
    if isinstance(a, str):
        return in_quotes(a), CALL
    if is_constant(a):
        return constant_text(a), NEGATIVE if a < 0 else CALL
    return _spelled(*unpack(a), unpack, True)


def _bracketed(part: _Spelled, around: int, takes_equal: bool = False) -> str:
    text, rank = part
    return text if around == CALL or rank + takes_equal > around else f"({text})"


def _option(name: str, value: float | None, neutral: float) -> str:
    """One of scale()'s, which is left out if training learns it."""
    if value is None:
        return ""
    return f", {name} = {'FALSE' if value == neutral else constant_text(value)}"
