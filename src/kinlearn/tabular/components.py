"""Fitted components of a raw table: what `embed` and `relate` save, and `predict` applies."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Table, fold, listing
from kinlearn.tabular.variables import Variable


@dataclass(repr=False, eq=False)
class EmbeddingModel:
    """`estimator` gives components of the recipe's features, and `clustering`, if any, clusters."""

    recipe: Recipe
    keep_case: bool
    estimator: Any
    clustering: Any
    notes: list[str]

    @property
    def columns(self) -> list[str]:
        return list(self.recipe.kinds())

    def apply(self, table: Table, coverage: float) -> pl.DataFrame:
        return self.describe_rows(_new_features(self.recipe, table, self.keep_case))

    def describe_rows(self, X: np.ndarray) -> pl.DataFrame:
        """`component_1` and so on, then `cluster`, counted from 1."""
        columns = _numbered("component", self.estimator.transform(X))
        if self.clustering is not None:
            columns["cluster"] = self.clustering.predict(X) + 1
        return pl.DataFrame(columns)


@dataclass(repr=False, eq=False)
class RelationModel:
    """`estimator` is the CCA of the two recipes' features."""

    x_recipe: Recipe
    y_recipe: Recipe
    keep_case: bool
    estimator: Any
    notes: list[str]

    @property
    def columns(self) -> list[str]:
        """The first view's. The second view is optional."""
        return list(self.x_recipe.kinds())

    def apply(self, table: Table, coverage: float) -> pl.DataFrame:
        """`x_component_1` and so on; then `y_component_1` and so on, if the table has that view."""
        X = _new_features(self.x_recipe, table, self.keep_case)
        wanted, present = list(self.y_recipe.kinds()), set(map(fold, table.frame.columns))
        if absent := [name for name in wanted if fold(name) not in present]:
            if len(absent) < len(wanted):
                warnings.warn(
                    f"{table.name} lacks {listing(absent)}, so it gets no y components.",
                    stacklevel=3,
                )
            return pl.DataFrame(_numbered("x_component", self.estimator.transform(X)))
        Y = _new_features(self.y_recipe, table, self.keep_case)
        first, second = self.estimator.transform(X, Y)
        return pl.DataFrame(_numbered("x_component", first) | _numbered("y_component", second))


def features_of(recipe: Recipe, variables: list[Variable], n_rows: int) -> np.ndarray:
    return recipe.design(variables, np.arange(n_rows), np.zeros(n_rows))[:, 1:]


def _new_features(recipe: Recipe, table: Table, keep_case: bool) -> np.ndarray:
    variables = recipe.read(table, keep_case)
    for surprise in recipe.surprises(variables):
        warnings.warn(surprise, stacklevel=4)
    return features_of(recipe, variables, table.frame.height)


def _numbered(title: str, values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{title}_{number}": column for number, column in enumerate(values.T, 1)}
