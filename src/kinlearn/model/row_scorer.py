"""The runtime's `Scorer`, with the transforms and the link written as Python."""

import math
from typing import Any

from kinlearn._base.expressions import PYTHON
from kinlearn.families.links.logit import Logit
from kinlearn.families.links.probability import ProbabilityLink
from kinlearn.families.links.table import LINKS
from kinlearn.mixed.states import PROCESSES
from kinlearn.model.runtime import Scorer
from kinlearn.terms.transforms import TRANSFORMS


def python_functions(link_name: str, has_zeros: bool) -> str:
    """The source of a `Scorer`'s `transforms` and `link`, as a pair of dicts.

    It is made from kinlearn's own tables alone, so it holds nothing of a model or of its user's text.
    """
    link = LINKS[link_name]
    formulas = {"mean": link.mean_formula}
    if isinstance(link, ProbabilityLink):
        formulas["complement"] = link.complement_formula
    functions = {name: each.formula for name, each in TRANSFORMS.items()}
    for name, (carry, unseen) in PROCESSES.items():
        functions |= {name: functions[carry], f"{name} unseen": unseen}
    transforms = "".join(
        f"    {name!r}: lambda x, a, b: {each.write(PYTHON, x='x', a='a', b='b')},\n"
        for name, each in functions.items()
    )
    means = "".join(
        f"    {name!r}: lambda x: {each.write(PYTHON, x='x')},\n" for name, each in formulas.items()
    )
    marginal = link.marginal_formula.write(PYTHON, x="x", v="v")
    means += f"    'marginal': lambda x, v: {marginal},\n"
    if has_zeros:
        marginal = LINKS["logit"].marginal_formula.write(PYTHON, x="x", v="v")
        means += (
            f"    'zeros': lambda x, v: {Logit.complement_formula.write(PYTHON, x=marginal)},\n"
        )
    return f"{{\n{transforms}}}, {{\n{means}}}"


class RowScorer(Scorer):
    """It runs the same source as the Python export, so the two agree to the bit."""

    def __init__(self, card: dict[str, Any]) -> None:
        super().__init__(
            card, *eval(python_functions(card["link"], card["has_zeros"]), {"math": math})
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return RowScorer, (self.card,)  # its functions cannot be pickled
