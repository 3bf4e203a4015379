"""Features as products of simple functions of the inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kinlearn.terms.transforms import ARITHMETIC, TRANSFORMS, Step, is_constant

_HOLDS = ("after", "clip")  # the steps that only clip a number to its range
GAP = -1  # the level of a number's flag, which is on where it is missing


@dataclass(frozen=True)
class Factor:
    """An input's value, or the indicator of one `level` of it, after each of the `steps`.

    A step's operand may be another factor. `label` is a formula's name for its `variable`, which
    leaves out what training learned, as scale(x) does.
    """

    column: str
    part: str
    level: int | None = None
    steps: tuple[Step, ...] = ()
    label: str = field(default="", compare=False)

    @property
    def key(self) -> tuple[str, str]:
        return self.column, self.part

    def walk(self) -> Iterator["Factor"]:
        """The factor, and those that it has as operands at any depth."""
        yield self
        for _, operand, _ in self.steps:
            if isinstance(operand, Factor):
                yield from operand.walk()

    @property
    def keys(self) -> list[tuple[str, str]]:
        """All the inputs that it reads."""
        return list(dict.fromkeys(each.key for each in self.walk()))

    @property
    def is_sum_contrast(self) -> bool:
        """Whether it is one level's indicator less another's."""
        name, other, _ = self.steps[0] if len(self.steps) == 1 else ("", None, 0.0)
        is_level = isinstance(other, Factor) and other.key == self.key and not other.steps
        return name == "-" and self.level is not None and is_level

    @property
    def bends(self) -> bool:
        """Whether it is part of a curve."""
        return any(TRANSFORMS[name].bends for name, *_ in self.steps)

    @property
    def variable(self) -> "Factor":
        """The number that it is a function of, as a formula would name it, such as log(x)."""
        return replace(self, steps=tuple(step for step in self.steps if step[0] in ARITHMETIC))

    @property
    def unheld(self) -> "Factor":
        return replace(self, steps=tuple(step for step in self.steps if step[0] not in _HOLDS))

    def then(self, *steps: Step) -> "Factor":
        return Factor(self.column, self.part, self.level, (*self.steps, *steps), self.label)


Feature = tuple[Factor, ...]  # a product


def with_operands(steps: tuple[Step, ...], function: Callable[[Any], Any]) -> tuple[Step, ...]:
    """The steps, with `function` of each operand that is not a constant."""
    return tuple((name, a if is_constant(a) else function(a), b) for name, a, b in steps)


def stepped(values: np.ndarray, steps: tuple[Step, ...]) -> np.ndarray:
    """Each operand must be a number or an array."""
    for name, *constants in steps:
        values = TRANSFORMS[name].compute(values, *constants)
    return values
