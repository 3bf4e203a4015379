"""Fitted components of a raw table: what `embed` and `relate` save, and `predict` applies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.arrays import to_numpy
from kinlearn._base.notices import Notice
from kinlearn.model.row_model import RowModel
from kinlearn.tables.column_type import Kinds
from kinlearn.tables.schema import Schema
from kinlearn.tables.table import Table, fold, listing
from kinlearn.terms.recipe import Recipe


@dataclass(repr=False, eq=False)
class EmbeddingModel(RowModel):
    """`estimator` gives components of the recipe's features, and `clustering`, if any, clusters."""

    recipe: Recipe
    keep_case: bool
    estimator: Any
    clustering: Any
    notes: list[str]
    schema: Schema

    def kinds(self, table: Table | None = None) -> Kinds:
        return self.recipe.kinds()

    def outputs(self, table: Table, coverage: float) -> tuple[pl.DataFrame, list[Notice]]:
        X, notices = _new_features(self.recipe, table, self.keep_case)
        return self.describe_rows(X), notices

    def describe_rows(self, X: Any) -> pl.DataFrame:
        """`component_1` and so on, then `cluster`, counted from 1."""
        columns = _numbered("component", self.estimator.transform(X))
        if self.clustering is not None:
            columns["cluster"] = to_numpy(self.clustering.predict(X)) + 1
        return pl.DataFrame(columns)


@dataclass(repr=False, eq=False)
class RelationModel(RowModel):
    """`estimator` is the CCA of the two recipes' features."""

    x_recipe: Recipe
    y_recipe: Recipe
    keep_case: bool
    estimator: Any
    notes: list[str]
    schema: Schema

    def kinds(self, table: Table | None = None) -> Kinds:
        """The first view's. The second view is optional."""
        kinds = self.x_recipe.kinds()
        if table is not None:
            present = set(map(fold, table.frame.columns))
            kinds |= {k: v for k, v in self.y_recipe.kinds().items() if fold(k) in present}
        return kinds

    def outputs(self, table: Table, coverage: float) -> tuple[pl.DataFrame, list[Notice]]:
        """`x_component_1` and so on; then `y_component_1` and so on, if the table has that view."""
        X, notices = _new_features(self.x_recipe, table, self.keep_case)
        wanted, present = self.y_recipe.kinds(), self.kinds(table)
        if absent := [name for name in wanted if name not in present]:
            if len(absent) < len(wanted):
                before = f"{table.name} lacks {listing(absent)}, so its "
                notices.append(Notice(("view",), before, len(X), " get no y components."))
            return pl.DataFrame(_numbered("x_component", self.estimator.transform(X))), notices
        Y, more = _new_features(self.y_recipe, table, self.keep_case)
        return self.describe_rows(X, Y), notices + more

    def describe_rows(self, X: Any, Y: Any) -> pl.DataFrame:
        first, second = self.estimator.transform(X, Y)
        return pl.DataFrame(_numbered("x_component", first) | _numbered("y_component", second))


def _new_features(recipe: Recipe, table: Table, keep_case: bool) -> tuple[np.ndarray, list[Notice]]:
    variables = recipe.read(table, keep_case)
    return recipe.apply(variables, len(table.frame))


def _numbered(title: str, values: Any) -> dict[str, np.ndarray]:
    return {f"{title}_{number}": column for number, column in enumerate(to_numpy(values).T, 1)}
