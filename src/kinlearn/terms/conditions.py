"""A formula's conditions, such as I(x > 5), as categories of false and true.

An encoding computes a condition from its columns. Means and type III tests need to set it freely.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from kinlearn.terms.encoding import Encoding
from kinlearn.terms.factors import Factor
from kinlearn.terms.formula import parse_formula
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.inputs import CategoryInput

_LEVELS = ("false", "true")


@lru_cache(8)
def fixed_variables(formula: str) -> tuple[FormulaVariable, ...]:
    return tuple(dict.fromkeys(v for term in parse_formula(formula).terms for v in term))


def lone_conditions(encoding: Encoding) -> list[FormulaVariable]:
    """The conditions on numbers that the fixed effects use in no other way."""
    variables = fixed_variables(encoding.formula)
    uses = Counter(name for each in variables for name in each.columns)
    uses.update(each.column for each in encoding.categories)
    return [v for v in variables if v.is_test and all(uses[name] == 1 for name in v.columns)]


def with_categories(encoding: Encoding, conditions: Collection[FormulaVariable]) -> Encoding:
    """The same features, with each of these conditions read from a column of its own name."""
    if not conditions:
        return encoding
    levels = {str(v.opposite()): Factor(str(v), "category", 0) for v in conditions}
    levels |= {str(v): Factor(str(v), "category", 1) for v in conditions}
    # The factor of g == "a" is the same as that of g's own level.
    plain = {each.column for each in fixed_variables(encoding.formula) if each.outer in ("", "C")}

    def swapped(factor: Factor) -> Factor:
        if not factor.label and factor.column in plain:
            return factor
        return levels.get(factor.label or encoding.in_formula(factor), factor)

    features = tuple(tuple(map(swapped, each)) for each in encoding.features)
    inputs = (
        CategoryInput(str(each), "category", [*_LEVELS], [0, 1], [*_LEVELS], 2, 0)
        for each in conditions
    )
    return replace(encoding, inputs=(*encoding.inputs, *inputs), features=features)
