"""How a formula's estimator fits a data frame, reads new rows and checks them."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.docs import documented
from kinlearn._base.partitioned import is_partitioned, partitioned
from kinlearn._base.validation import check_choice, check_count, check_number, check_row_weights
from kinlearn.datasets.dataset import Dataset, read_briefly
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.timeline import find_time
from kinlearn.estimators._formula_results import FormulaResults
from kinlearn.estimators._tables import (
    WEIGHT,
    FormulaRows,
    is_frame,
    label_texts,
    possible_times,
    table_of,
    target_name,
)
from kinlearn.mixed.inference import check_quadrature
from kinlearn.mixed.small_samples import CHOICES
from kinlearn.model.checks import GROUP_DRAWS, RESIDUALS, residuals_of, simulated
from kinlearn.model.equations import at_own_states
from kinlearn.model.population import PopulationModel
from kinlearn.model.predictor import Predictor
from kinlearn.model.series import without_series
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.split_request import Split
from kinlearn.selection.time_advice import warn_of_missing_terms
from kinlearn.tables.frames import NAME, columns_of
from kinlearn.tables.schema import gaps_in
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import Table, fold
from kinlearn.terms.bands import given_bands
from kinlearn.terms.design import Design
from kinlearn.terms.directions import given_signs
from kinlearn.terms.formula import Formula, for_table, parse_formula, point_at_column, with_residual
from kinlearn.terms.level_order import level_text

formula_documented = partial(
    documented,
    X="pandas, Polars or Dask data frame, or dict of columns\nWith every column that the formula names.",
    coverage="float between 0 and 1",
    groups="bool, default=True\nIf False, every random effect is zero, and X needs no groupings.",
)


class FormulaEstimator(FormulaResults):
    formula: str
    inference: str
    quadrature: int | str
    solver: str
    tol: float
    max_iter: int
    base: Mapping[str, Any] | None
    _uses_history = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def _fit(
        self,
        X: Any,
        y: Any,
        weights: Any,
        method: Mixed,
        text: str,
        labels: tuple[Any, ...] = (),
        residual: str | None = None,
    ) -> Any:
        """Fit `model_` to the formula `text`, and return the classes, or None for a regression.

        A classifier's `labels` are its event, its order and its family.
        """
        if not isinstance(self.base, Mapping | None):
            raise ValueError(f"base must be a dict of each column's level, not {self.base!r}.")
        solver = {"solver": self.solver, "tol": check_number("tol", self.tol, 0, above=True)}
        solver |= {"max_iter": check_count("max_iter", self.max_iter), **method.solver}
        solver |= {"inference": check_choice("inference", self.inference, CHOICES)}
        solver |= {"quadrature": check_quadrature("quadrature", self.quadrature)}
        formula, like = (
            with_residual(parse_formula(text), residual),
            partitioned(X)[0].like if is_partitioned(X) else X,
        )
        if not is_frame(like):
            raise ValueError(
                f"X must be a data frame with the columns that the formula names, not a "
                f"{type(like).__name__}. In a pipeline, call set_output(transform='polars') or 'pandas'."
            )
        if (left := formula.response) is None and y is None:
            raise ValueError("The formula has no left side, so fit needs y.")
        if (has_classes := bool(labels)) and formula.others:
            raise ValueError("Labels take no equation for zeros or for a dispersion.")
        if has_classes and left and left.functions:
            problem = "Labels take no function. For shares or a test, use MixedRegressor with "
            raise point_at_column(formula.text, left.column, problem + "family='binomial'.")
        if left and y is not None and (left.columns[1:] or left.trials):
            raise ValueError(f"The target {left} is made of X's columns, so leave y out.")
        given = [left.column] if left else []  # it need not be a column, as y may stand for it
        formula = for_table(formula, NAME, list(columns_of(like)), given)
        target = left.column if left else target_name(y, formula.columns)
        rows = FormulaRows(formula, target, y is not None, weights is not None)
        rows = rows.with_classes(X, y, *labels) if has_classes else rows
        roles = Roles(
            target,
            target_type="label" if has_classes else "number",
            keep_case=bool(self.keep_case),
            weight=None if weights is None else WEIGHT,
            offsets=formula.offsets,
            formula=formula,
            bases={str(name): level_text(level) for name, level in (self.base or {}).items()},
            bands=given_bands(self.bands),
            signs=given_signs(self.increasing, self.decreasing),
        )
        classes = np.array(rows.classes) if has_classes else None
        names = [] if classes is None else label_texts(classes)
        positions = list(map(str, range(len(names))))
        dataset = read_briefly(
            rows.source(X, y, weights), replace(roles, order=positions), positions or None
        )
        method = replace(method, has_formula=True, solver=solver, labels=tuple(names))
        self._train(like, dataset, method, Split("random"), classes)
        self.model_ = without_series(self.model_)
        if not (is_partitioned(X) or residual) and (names := [*formula.times, *possible_times(X)]):
            self._check_time(X, list(dict.fromkeys(names)), dataset)
        return classes

    def _check_time(self, X: Any, names: list[str], dataset: Dataset) -> None:
        """Warn if the formula lacks a term in time that it needs. An unreadable time is ignored."""
        formula, rows = cast(Formula, dataset.roles.formula), dataset.profile.sample.row_numbers
        roles = replace(dataset.roles, time=next(iter(formula.times), None))
        table, wanted = dataset.profile.source.preview, [*names, *roles.ids]
        try:
            if set(wanted) <= set(table.frame.columns):  # the fit has read them
                table = replace(table, frame=table.frame[list(dict.fromkeys(wanted))])
            else:
                table = table_of(columns_of(X), wanted)
            found = find_time(TableSource(table, table.n_rows), roles)
        except ValueError:
            return
        if found.times is not None:
            is_all = len(rows) == table.n_rows
            times = found.times if is_all else found.times[np.searchsorted(table.row_numbers, rows)]
            sample = replace(dataset.uniform_sample, time=times)
            warn_of_missing_terms(self.model_, sample, dataset.groupings, list(found.columns))

    def _rows(self, X: Any, weights: Any = None) -> Design:
        table = self._table(X)
        design = self._design(table)
        if np.isnan(design.features.sum() + (0 if design.offset is None else design.offset.sum())):
            needed = [
                *self.model_.encoding.required,
                *(name for each in self.model_.offsets for name in each.columns),
            ]
            name = next(name for name in needed if gaps_in(table.column(name), "category").any())
            raise ValueError(f"The column {name!r} has missing values: fill or drop them.")
        if weights is None and self.model_.response.trials:
            return design
        weights = check_row_weights(weights, table.n_rows)
        return replace(design, weights=np.where(weights > 0, weights, 1.0))

    def _by_states(
        self, function: Callable[[Predictor, Design], np.ndarray], design: Design
    ) -> np.ndarray:
        """The function of the model's predictor. A row of training's periods gets its own states."""
        predictor, history = self.model_.predictor, self.result_.history
        found = function(replace(predictor, variance=self.result_.variance), design)
        if history and (is_past := history.has(design)).any():
            found[is_past] = function(*at_own_states(self.model_, design.take(is_past)))
        return found

    def _predict(self, X: Any) -> np.ndarray:
        return self._by_states(Predictor.predict, self._rows(X))

    def _with_groups(self, groups: bool) -> Self:
        """The estimator itself, or else a copy whose random effects are all zero."""
        if groups:
            return self
        check_is_fitted(self, "model_")
        (other := copy(self)).model_ = PopulationModel.without_groups(self.model_)
        return other

    def _mean_interval(self, X: Any, coverage: float) -> np.ndarray:
        other = self._with_groups(False)
        return cast(PopulationModel, other.model_).mean_interval(other._rows(X), coverage).T

    def _whole_table(self, X: Any, y: Any, weights: Any, has_target: bool) -> tuple[Table, Any]:
        """X as a table that is yet to be typed, and the weights if there are any."""
        check_is_fitted(self, "model_")
        if is_partitioned(X) or not is_frame(X):
            raise ValueError("X must be a data frame in memory: of a Dask frame, take some rows.")
        model = self.model_
        columns = columns_of(X) | ({} if y is None else {model.response.column: lambda: y})
        optional = [name for name in model.optional_kinds if fold(name) in map(fold, columns)]
        names = [*model.columns, *optional, *model.response.columns * has_target]
        table = table_of(columns, list(dict.fromkeys(names)))
        return table, None if weights is None else check_row_weights(weights, table.n_rows)

    @formula_documented(
        "array of shape (rows,)",
        kind='{"response", "pearson", "deviance", "normalized"}, default="response"\nThe first is the '
        "target less its fitted mean. The others are scaled to have a variance near 1, and the last "
        "also undoes any correlation of the noise.",
        y="array of shape (rows,), optional\nIn place of the left side's column, as in `fit`.",
        sample_weight="array of shape (rows,), optional\nAs in `fit`.",
    )
    def residuals(
        self, X: Any, kind: str = "response", y: Any = None, sample_weight: Any = None
    ) -> np.ndarray:
        """Each row's residual, given its groups' effects. It is NaN if the row lacks a value."""
        check_choice("kind", kind, RESIDUALS)
        table, weights = self._whole_table(X, y, sample_weight, has_target=True)
        return residuals_of(self.model_, table, kind, weights)["residual"].to_numpy(writable=True)

    @formula_documented(
        "array of shape (rows, draws)",
        draws="int, default=1",
        groups='{"new", "fitted"}, default="new"\nWhether each level in X gets new random effects in '
        "each draw, as in lme4, or keeps its estimated ones.",
        sample_weight="array of shape (rows,), optional\nThe rows' precisions or trials.",
    )
    def simulate(
        self,
        X: Any,
        draws: int = 1,
        *,
        groups: str = "new",
        sample_weight: Any = None,
        random_state: Any = None,
    ) -> np.ndarray:
        """Targets drawn from the fitted model, on the scale of the formula's left side."""
        check_choice("groups", groups, GROUP_DRAWS)
        draws, random = check_count("draws", draws), np.random.default_rng(random_state)
        table, weights = self._whole_table(X, None, sample_weight, has_target=False)
        values = simulated(self.model_, table, draws, groups, random, weights)
        if self.model_.classes is None:
            return values
        if np.isnan(values).any():
            raise ValueError(
                "X has missing values, so not every row has a label: fill or drop them."
            )
        places = map(label_texts(self.classes_).index, self.model_.classes)
        return self.classes_[list(places)][values.astype(int)]
