"""Rows of a dataset that are in memory, as tuning and comparisons need them."""

from dataclasses import dataclass, replace

import numpy as np

from kinlearn.glm.design import Design
from kinlearn.glm.families import usual_family
from kinlearn.glm.family import Family
from kinlearn.tables.recipe import Recipe
from kinlearn.tables.text import Levels
from kinlearn.tables.variables import Variable


@dataclass(frozen=True)
class Sample:
    """`y` holds numbers, or positions in `classes`."""

    target: str
    task: str | None
    y: np.ndarray
    classes: list[str] | None
    tasks: Levels
    time: np.ndarray | None
    variables: list[Variable]

    @property
    def n_classes(self) -> int:
        return len(self.classes or ())

    @property
    def family(self) -> Family:
        return usual_family(self.n_classes)

    def design(self, recipe: Recipe, rows: np.ndarray | None = None) -> Design:
        if rows is None:
            return Design.of(
                recipe.features_of(self.variables, len(self.y)), self.tasks.codes, self.y
            )
        return Design.of(
            recipe.features_of(self.variables, rows), self.tasks.codes[rows], self.y[rows]
        )

    def with_own_tasks(self) -> "Sample":
        """Without the tasks that it has no rows of, for which a baseline would need room."""
        present, codes = np.unique(self.tasks.codes, return_inverse=True)
        keys, names = ([values[k] for k in present] for values in self.tasks[1:3])
        return replace(self, tasks=Levels(codes, keys, names, []))


def whole_tasks(sizes: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Random tasks with about `limit` rows in all, but not too few tasks.

    Samples keep tasks whole if they can, since what sharing is worth depends on a task's size.
    """
    shuffled = rng.permutation(np.flatnonzero(sizes))
    return shuffled[: max(int(np.searchsorted(np.cumsum(sizes[shuffled]), limit)), 20)]
