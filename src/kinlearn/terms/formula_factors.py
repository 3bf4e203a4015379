"""A formula's variables as factors of a table's inputs, with the levels and constants that they learn."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from kinlearn.tables.profile import TableProfile
from kinlearn.tables.table import fold, listing
from kinlearn.tables.tallies import LevelTally
from kinlearn.tables.text import MISSING, Levels
from kinlearn.tables.variables import Variable
from kinlearn.terms.bands import band_input
from kinlearn.terms.encoding import Encoding, in_user_units
from kinlearn.terms.factors import Factor
from kinlearn.terms.formula import Formula, point_at_column
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.inputs import CategoryInput, Input, Key, NumberInput
from kinlearn.terms.level_order import LevelOrders
from kinlearn.terms.polynomials import Powers
from kinlearn.terms.transforms import PLAIN_CALLS, Step
from kinlearn.terms.variable_parser import Coding


def _to_learn(variable: FormulaVariable) -> Iterator[tuple[FormulaVariable, int]]:
    """What it has under each scale() and each orthogonal poly(), and the degree that those need."""
    for each in variable.walk():
        for k, (name, a, b) in enumerate(each.calls):
            if (name == "scale" and None in (a, b)) or (name == "poly" and not b):
                yield each.first(k), int(a) if name == "poly" else 1


def columns_of(encoding: Encoding, variables: list[Variable]) -> np.ndarray:
    """A batch's features, as (features, rows)."""
    values = variables[0].values
    n_rows = len(values.codes if isinstance(values, Levels) else values)
    return encoding.encode(variables, n_rows).T[: len(encoding.features)]


def _powers(encoding: Encoding, settings: list[Any], variables: list[Variable]) -> list[Powers]:
    pairs = zip(columns_of(encoding, variables), settings, strict=True)
    return [Powers.of(values, *own) for values, own in pairs]


def _merged(first: list[Powers], second: list[Powers]) -> list[Powers]:
    return list(map(Powers.merge, first, second))


class FormulaFactors:
    """It makes one pass over the rows for scale() and poly(), and another for each that holds one."""

    def __init__(self, formula: Formula, profile: TableProfile, orders: LevelOrders) -> None:
        self.formula, self.profile, self.orders = formula, profile, orders
        self.tallies = {(t.column, t.part): t for t in profile.tallies if isinstance(t, LevelTally)}
        self.inputs: dict[Key, Input] = {}
        self.powers: dict[FormulaVariable, Powers] = {}
        degrees: dict[FormulaVariable, int] = {}
        for inner, degree in (pair for each in formula.variables for pair in _to_learn(each)):
            degrees[inner] = max(degree, degrees.get(inner, 0))
        while waiting := [each for each in degrees if each not in self.powers]:
            ready = (v for v in waiting if all(inner in self.powers for inner, _ in _to_learn(v)))
            self._learn({each: degrees[each] for each in ready})

    def _learn(self, degrees: dict[FormulaVariable, int]) -> None:
        encoding = self.encoding_of(list(map(self.number, degrees)))
        sampled = zip(degrees.values(), columns_of(encoding, self.profile.variables), strict=True)
        settings = [(degree, float(v.mean()), float(v.std()) or 1.0) for degree, v in sampled]
        found = self.profile.map_variables(partial(_powers, encoding, settings)).reduce(_merged)
        self.powers |= dict(zip(degrees, found, strict=True))

    def refuse(self, column: str, problem: str) -> NoReturn:
        raise point_at_column(self.formula.text, column, problem) from None

    def encoding_of(self, factors: list[Factor]) -> Encoding:
        """An encoding with a feature for each of these numbers."""
        inputs = self.inputs_of(factors).values()
        return in_user_units([*inputs], [(f,) for f in factors], formula=self.formula.text)

    def inputs_of(self, factors: Iterable[Factor]) -> dict[Key, Input]:
        return {key: self.input(key) for factor in factors for key in factor.keys}

    def input(self, key: Key) -> Input:
        """The tally of a number under C() must be among the `tallies` by now."""
        if key not in self.inputs:
            is_number = key[1] in ("number", "days")
            self.inputs[key] = NumberInput(*key) if is_number else self._category(self.tallies[key])
        return self.inputs[key]

    def _category(self, tally: LevelTally) -> CategoryInput:
        keys, names = tally.keys, tally.names
        if tally.part == "band":
            base = band_input(tally, self.orders).base or 0
            order = [base, *(k for k in range(len(keys) - 1) if k != base)]
        else:
            order = self.orders.order(tally.column, keys, names)
        order = self._coded(tally, order)
        keys, labels, count = [keys[k] for k in order], [names[k] for k in order], len(order)
        levels = list(range(count))
        return CategoryInput(
            tally.column, tally.part, keys, levels, labels, count, 0, is_required=True
        )

    def _coded(self, tally: LevelTally, usual: list[int]) -> list[int]:
        """The order of the levels that the formula asks for."""
        column, order = tally.column, usual
        coding, labels = self.formula.codings.get(column, Coding()), [tally.names[k] for k in usual]
        if tally.part == "band" and (coding.levels or coding.base is not None):
            self.refuse(column, f"{column!r} is cut into bands, so give its base in --base.")
        if coding.levels:
            places = self.orders.places(tally.keys, coding.levels).tolist()
            order = [k for k in dict.fromkeys(places) if k >= 0]
            if others := [tally.names[k] for k in usual if k not in order]:
                self.refuse(column, f"{column!r} also has {listing(others)}: list all its levels.")
        if coding.base is not None:
            first = usual[self._level(column, [tally.keys[k] for k in usual], labels, coding.base)]
            order = list(dict.fromkeys([first, *order]))
        if fold(column) in self.orders.bases and order[0] != usual[0]:
            self.refuse(column, f"The formula and --base give {column!r} two bases: leave one out.")
        return order

    def _level(self, column: str, keys: list[str], labels: list[str], text: str) -> int:
        if (place := int(self.orders.places(keys, [text])[0])) < 0:
            self.refuse(column, f"{column!r} has no level {text!r}; it has {listing(labels)}.")
        return place

    def key(self, variable: FormulaVariable) -> Key:
        """The input that it starts from."""
        if (variable.column, "band") in self.tallies:
            return variable.column, "band"
        if (kind := self.profile.schema.columns[variable.column].kind) == "category":
            return variable.column, "category"
        part = "value" if variable.outer == "C" else "days" if kind == "date" else "number"
        return variable.column, part

    def has_levels(self, variable: FormulaVariable) -> bool:
        """As in R, a test is a category of false and true."""
        is_plain = variable.outer in ("", "C") and self.key(variable)[1] not in ("number", "days")
        return is_plain or variable.is_test

    def number(self, variable: FormulaVariable) -> Factor:
        """The factor that has the variable's value. A test, or a Boolean column, is 0 or 1."""
        key, level = self.key(variable), None
        if key[1] == "band":
            self.refuse(key[0], f"{key[0]!r} is cut into bands, so it takes no function.")
        if isinstance(own := self.input(key), CategoryInput):
            is_boolean = {each.lower() for each in own.keys} <= {"true", "false", MISSING}
            if not (test := variable.level_test() or (is_boolean and ("true", variable.steps))):
                self._refuse_category(variable)
            level, steps = self._level(own.column, own.keys, own.labels, test[0]), test[1]
            if any(isinstance(a, str) for _, a, _ in steps):
                self._refuse_category(variable)
        else:
            try:
                steps = variable.number_steps(key[1] == "days")
            except ValueError as error:
                self.refuse(variable.column, str(error))
        skipped = len(variable.steps) - len(steps)
        steps = tuple(self._step(variable.first(k), *s) for k, s in enumerate(steps, skipped))
        is_plain = all(name in PLAIN_CALLS for name, *_ in steps)
        return Factor(*key, level, steps, "" if is_plain else variable.spelled())

    def _refuse_category(self, variable: FormulaVariable) -> NoReturn:
        problem = f"The column {variable.column!r} must hold numbers here, and it is a category."
        self.refuse(variable.column, f'{problem} A test for one level is written g == "a".')

    def _step(self, inner: FormulaVariable, name: str, a: Any, b: Any) -> Step:
        if isinstance(a, FormulaVariable):
            return name, self.number(a), b
        if name == "scale" and None in (a, b):
            powers = self.powers[inner]
            if b is None and not powers.has_degree(1):
                self.refuse(inner.column, f"{inner} is constant, so it has no scale: leave it out.")
            a = powers.mean if a is None else a
            return name, a, powers.spread(a) if b is None else b
        return name, a, b

    def indicators(self, variable: FormulaVariable) -> list[Factor]:
        """A factor for each level."""
        if variable.is_test:
            return [self.number(variable.opposite()), self.number(variable)]
        own: Any = self.input(self.key(variable))
        return [Factor(own.column, own.part, level) for level in range(len(own.labels))]

    def contrasts(self, variable: FormulaVariable) -> list[Factor]:
        """One factor fewer than it has levels: against the first, or with effects that sum to zero."""
        indicators = self.indicators(variable)
        if variable.is_test or not self.formula.codings.get(variable.column, Coding()).is_sum:
            return indicators[1:]
        own: Any = self.input(self.key(variable))
        return [
            replace(each, steps=(("-", indicators[-1], 0.0),), label=f"{own.column}[S.{label}]")
            for each, label in zip(indicators[:-1], own.labels, strict=False)
        ]

    def numbers(self, variable: FormulaVariable) -> list[Factor]:
        """The factors of a variable that has no levels: one, or for poly() one of each degree."""
        if variable.outer != "poly":
            return [self.number(variable)]
        (_, degree, is_raw), inner = variable.calls[-1], variable.inner
        if is_raw:
            powers = (inner.then(("^", float(k), 0.0)) for k in range(2, int(degree) + 1))
            return list(map(self.number, [inner, *powers]))
        if not self.powers[inner].has_degree(int(degree)):
            problem = f"{inner} has too few distinct values for {variable}: lower the degree."
            self.refuse(inner.column, problem)
        line, found = self.number(inner), []
        for k in range(1, int(degree) + 1):
            roots, scale = self.powers[inner].polynomial(k)
            first, *others = (line.then(("scale", root, scale)) for root in roots)
            product = first.then(*(("*", other, 0.0) for other in others))
            found.append(replace(product, label=f"{variable}[{k}]"))
        return found
