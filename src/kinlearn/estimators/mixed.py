"""Mixed models from a formula and a data frame."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import polars as pl
from scipy.special import ndtri
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.docs import documented
from kinlearn._base.estimator import best_class
from kinlearn._base.notices import warn_of
from kinlearn._base.partitioned import is_partitioned, lazy, map_rows, partitioned
from kinlearn._base.validation import check_choice, check_count, check_number, check_row_weights
from kinlearn.datasets.dataset import Dataset, read_briefly
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.timeline import found_times
from kinlearn.estimators._base import TableEstimator
from kinlearn.estimators._summary import summarise
from kinlearn.estimators._tables import (
    WEIGHT,
    FormulaRows,
    is_frame,
    possible_times,
    table_of,
    target_name,
)
from kinlearn.families.family import Family
from kinlearn.families.links.probability import ProbabilityLink
from kinlearn.families.table import number_family
from kinlearn.mixed import inference
from kinlearn.mixed.fit import MixedFit, MixedVariance
from kinlearn.mixed.inference import LikelihoodRatio
from kinlearn.mixed.small_samples import CHOICES
from kinlearn.model.checks import GROUP_DRAWS, RESIDUALS, residuals_of, simulated
from kinlearn.model.likelihood_ratio import compare_likelihoods
from kinlearn.model.population import PopulationModel
from kinlearn.model.predictor import Predictor
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.split_request import Split
from kinlearn.selection.time_advice import warn_of_missing_terms
from kinlearn.tables.frames import NAME, columns_of
from kinlearn.tables.schema import gaps_in
from kinlearn.tables.table import Table
from kinlearn.terms.bands import given_bands
from kinlearn.terms.design import Design
from kinlearn.terms.directions import given_signs
from kinlearn.terms.formula import Formula, for_table, parse_formula, point_at_column
from kinlearn.terms.level_order import display_order, level_text

_documented = partial(
    documented,
    X="pandas, Polars or Dask data frame, or dict of columns\nWith every column that the formula names.",
    coverage="float between 0 and 1",
    groups="bool, default=True\nIf False, every random effect is zero, and X needs no groupings.",
)


class _FormulaEstimator(TableEstimator):
    formula: str
    inference: str
    solver: str
    tol: float
    max_iter: int
    base: Mapping[str, Any] | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def _fit(
        self, X: Any, y: Any, weights: Any, method: Mixed, has_classes: bool, positive: Any = None
    ) -> Any:
        """Fit `model_`, and return the classes, or None for a regression."""
        if not isinstance(self.base, Mapping | None):
            raise ValueError(f"base must be a dict of each column's level, not {self.base!r}.")
        solver = {"solver": self.solver, "tol": check_number("tol", self.tol, 0, above=True)}
        solver |= {"max_iter": check_count("max_iter", self.max_iter), **method.solver}
        solver |= {"inference": check_choice("inference", self.inference, CHOICES)}
        formula, like = (
            parse_formula(self.formula),
            partitioned(X)[0].like if is_partitioned(X) else X,
        )
        if not is_frame(like):
            raise ValueError(
                f"X must be a data frame with the columns that the formula names, not a "
                f"{type(like).__name__}. In a pipeline, call set_output(transform='polars') or 'pandas'."
            )
        if (left := formula.response) is None and y is None:
            raise ValueError("The formula has no left side, so fit needs y.")
        if has_classes and left and left.functions:
            problem = "Labels take no function. For shares or a test, use MixedRegressor with "
            raise point_at_column(formula.text, left.column, problem + "family='binomial'.")
        if left and y is not None and (left.columns[1:] or left.trials):
            raise ValueError(f"The target {left} is made of X's columns, so leave y out.")
        given = [left.column] if left else []  # it need not be a column, as y may stand for it
        formula = for_table(formula, NAME, list(columns_of(like)), given)
        target = left.column if left else target_name(y, formula.columns)
        rows = FormulaRows(formula, target, y is not None, weights is not None)
        rows = rows.with_classes(X, y, positive) if has_classes else rows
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
        dataset = read_briefly(
            rows.source(X, y, weights), roles, ["0", "1"] if has_classes else None
        )
        classes = np.array(rows.classes) if has_classes else None
        method = replace(method, has_formula=True, solver=solver)
        self._train(like, dataset, method, Split("random"), classes)
        if not is_partitioned(X) and (names := [*formula.times, *possible_times(X)]):
            self._check_time(X, list(dict.fromkeys(names)), dataset)
        return classes

    def _check_time(self, X: Any, names: list[str], dataset: Dataset) -> None:
        """Warn if the formula lacks a term in time that it needs. An unreadable time is ignored."""
        formula, rows = cast(Formula, dataset.roles.formula), dataset.profile.sample.row_numbers
        roles, found = replace(dataset.roles, time=next(iter(formula.times), None)), None
        with suppress(ValueError):
            found = found_times(table := table_of(columns_of(X), [*names, *roles.ids]), roles)
        if found:
            times = found[1][np.searchsorted(table.row_numbers, rows)]
            sample = replace(dataset.uniform_sample, time=times)
            warn_of_missing_terms(self.model_, sample, dataset.groupings, found[0])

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

    def _design(self, table: Table) -> Design:
        design, notices = self.model_.design(table)
        if history := self.result_.history:
            of_all = self.model_.out_of_time(design)
            notices = [each for each in notices if each not in of_all]
            notices += self.model_.out_of_time(design.take(~history.has(design)))
        warn_of(notices)
        return design

    def _by_states(
        self, function: Callable[[Predictor, Design], np.ndarray], design: Design
    ) -> np.ndarray:
        """The function of the model's predictor. A row of training's periods gets its own states."""
        predictor, history = self.model_.predictor, self.result_.history
        found = function(replace(predictor, variance=self.result_.variance), design)
        if history and (is_past := history.has(design)).any():
            fitted = replace(predictor, parts=(predictor.linear,), variance=history.variance)
            found[is_past] = function(fitted, history.placed(design.take(is_past)))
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
        target = self.model_.response.column
        columns = columns_of(X) | ({} if y is None else {target: lambda: y})
        table = table_of(
            columns, list(dict.fromkeys([*self.model_.columns, *[target] * has_target]))
        )
        return table, None if weights is None else check_row_weights(weights, table.n_rows)

    @_documented(
        "array of shape (rows,)",
        kind='{"response", "pearson", "deviance"}, default="response"\nThe first is the target less '
        "its fitted mean. The others are scaled to have a variance near 1.",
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

    @_documented(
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
        return self.classes_[((values == 1) == (self._event() == self.classes_[1])).astype(int)]

    @property
    def result_(self) -> MixedFit:
        """The solver's own result."""
        check_is_fitted(self, "model_")
        return self.model_.description.fits[0]

    @property
    def fixed_effects_(self) -> pl.DataFrame:
        """`term`, `estimate`, `std_error`, `adjusted_error`, `lower`, `upper` (95%), `p_value` and `df`.

        The interval and the p-value are Student's, from `adjusted_error` and `df`.
        A log, logit or cloglog link adds `ratio`, `ratio_lower` and `ratio_upper`, which are ratios
        of means, odds or hazards.
        """
        return inference.fixed_effects(self.result_)

    @property
    def covariance_(self) -> np.ndarray:
        """The covariance of the fixed effects, in their order. Its diagonal gives `std_error`."""
        return inference.fixed_covariance(self.result_)

    @property
    def inference_(self) -> str:
        """The name of the method behind the intervals and p-values."""
        return self.result_.inference.title

    @property
    def variance_components_(self) -> pl.DataFrame:
        """`group`, `term`, `std_dev`, `lower` and `upper` (95%). Gaussian noise is the last row."""
        return inference.variance_components(self.result_)

    @property
    def correlations_(self) -> pl.DataFrame:
        """`group`, `term`, `other_term` and `correlation`, for the effects of each `|` term."""
        return inference.correlations(self.result_)

    @property
    def variance_shares_(self) -> pl.DataFrame:
        """`group` and `share`: how the variance that the fixed effects leave divides by level."""
        return inference.variance_shares(self.result_)

    @property
    def group_effects_(self) -> pl.DataFrame:
        """`group`, `level`, `term`, `estimate` and `std_error`: each level's deviations."""
        fit, names = self.result_, [each.names for each in self.model_.groupings]
        return inference.group_effects(fit, names, list(map(display_order, names)))

    @property
    def states_(self) -> pl.DataFrame:
        """`term`, `level`, `time`, `estimate` and `std_error`: each level's last state in time."""
        return inference.last_states(self.result_, [each.names for each in self.model_.groupings])

    @documented("DataFrame")
    def paths(self) -> pl.DataFrame:
        """As `states_`, at every time that had rows. A model file does not keep them."""
        if (history := self.result_.history) is None:
            raise ValueError(
                "Only a model with ar1() or rw() has paths, and only until it is saved: fit it again."
            )
        labels = [each.names for each in self.model_.groupings]
        return inference.state_table(self.result_, history.paths, labels)

    @property
    def family_(self) -> Family:
        """The family, with any `size`, `dispersion` or `power` that was learned."""
        return self.result_.family

    @property
    def log_likelihood_(self) -> float:
        """On lme4's scale, constants included. It is the restricted one under REML."""
        return self.result_.log_likelihood

    @property
    def aic_(self) -> float:
        """Akaike's criterion. Lower is better."""
        return self.result_.aic

    @property
    def bic_(self) -> float:
        """Schwarz's criterion, which counts the rows, as lme4's does. Lower is better."""
        return self.result_.bic

    @property
    def converged_(self) -> bool:
        """Whether the optimum was reached. If not, `fit` has warned."""
        return self.result_.converged

    @property
    def n_iter_(self) -> int:
        """The number of Newton iterations."""
        return self.result_.n_iter

    @documented("str")
    def summary(self) -> str:
        """The estimates, the variances and any cautions, as text to print."""
        return summarise(self.result_, self.model_.encoding.formula, self.model_.event)

    @documented("LikelihoodRatio", other="MixedRegressor or MixedClassifier")
    def likelihood_ratio(self, other: "_FormulaEstimator") -> LikelihoodRatio:
        """The same as `kinlearn.likelihood_ratio(self, other)`."""
        for each in (self, other):
            check_is_fitted(each, "model_")
        return compare_likelihoods(self.model_, other.model_)


@dataclass(eq=False, repr=False)
class MixedRegressor(RegressorMixin, _FormulaEstimator):
    """A linear or generalised linear mixed model, with nested and crossed random effects.

    A row's score is its offset, plus the fixed effects, plus an effect for each group that it is in.
    Each grouping's effects are normal, with a covariance that is learned.

    Parameters
    ----------
    formula : str
        In lme4's notation, such as ``"y ~ x + (1 + x | school/class)"``. It may use ``+ - : * / ^``,
        0, 1 and ``.``; ``(… | g)``, ``(… || g)``, ``ar1(t | g)`` and ``rw(t | g)``; and I, log, exp,
        poly, scale, factor, relevel, C, s, offset and the like. Backticks quote a name.
    family : {"gaussian", "poisson", "negative-binomial", "gamma", "tweedie", "binomial"}
        A binomial target is a share, with the numbers of trials as weights; or the formula's
        left side is ``cbind(successes, failures)``.
    link : str, optional
        By default the identity for "gaussian", the logit for "binomial", and otherwise the log.
        "binomial" also takes "probit" and "cloglog".
    power : float or "auto", default=1.5
        The Tweedie variance's power of the mean, between 1 and 2.
    reml : bool, default=True
        Restricted maximum likelihood, for "gaussian". The other families maximise Laplace's
        approximation to the likelihood.
    inference : {"auto", "kenward-roger", "satterthwaite", "wald"}, default="auto"
        The method behind intervals and p-values. For a Gaussian model by REML, "auto" is
        Kenward-Roger where that is affordable. `inference_` and `summary` name the one that was used.
    solver : {"auto", "exact", "iterative"}, default="auto"
        "auto" factorises exactly, unless groupings cross so widely that more than about 6,000
        effects fill in. "iterative" estimates the likelihood, with seeded random probes.
    tol : float, default=1e-6
        Stop when a step promises to lower −2 log-likelihood by less than this.
    max_iter : int, default=200
    keep_case : bool, default=False
        Whether levels that differ only by letter case are kept apart.
    base : dict, optional
        A category's base level, as in ``{"arm": "placebo"}``. By default it is the first: in the order
        of a pandas Categorical or a Polars Enum, or else in sorted order.
    bands : dict, optional
        The edges at which to cut numbers, as in ``{"age": [25, 35, 50]}``. A band holds its low edge.
    increasing, decreasing : str or list of str, optional
        Columns with which the score must never fall, or never rise, in any group.

    Attributes
    ----------
    fixed_effects_, variance_components_, correlations_, variance_shares_, group_effects_ : DataFrame
    states_ : DataFrame
    family_ : Family
    covariance_ : array of shape (fixed effects, fixed effects)
    inference_ : str
    log_likelihood_, aic_, bic_ : float
    converged_ : bool
    n_iter_ : int
    model_ : TableModel
        What `kinlearn.show`, `explain`, `export` and `update` use of the estimator.

    Examples
    --------
    >>> from kinlearn import MixedRegressor
    >>> shops = {"shop": [*"aaabbbccc"], "x": [0, 1, 2] * 3, "y": [0, 1.2, 2, 5, 5.9, 7, 2, 3, 4.1]}
    >>> model = MixedRegressor("y ~ x + (1 | shop)").fit(shops)
    >>> model.fixed_effects_["estimate"].round(1).to_list()
    [2.3, 1.0]
    >>> model.predict({"shop": ["a", "b"], "x": [3, 3]}).round()
    array([3., 8.])
    """

    formula: str
    family: str = "gaussian"
    _: KW_ONLY
    link: str | None = None
    power: float | str = 1.5
    reml: bool = True
    inference: str = "auto"
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 200
    keep_case: bool = False
    base: Mapping[str, Any] | None = None
    bands: Mapping[str, Sequence[float]] | None = None
    increasing: Any = None
    decreasing: Any = None

    @_documented(
        y="array of shape (rows,), optional\nIn place of the left side's column, under its functions.",
        sample_weight="array of shape (rows,), optional\nPrecisions, as in lme4: a row's variance is "
        'divided by its weight. They are trials for "binomial", and repeats for counts.',
    )
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the model. Rows with missing values are left out, with a warning."""
        if not isinstance(self.reml, bool | np.bool_):
            raise ValueError(f"reml must be True or False, not {self.reml!r}.")
        number_family(self.family, self.power, self.link)  # it refuses what it does not know
        method = Mixed(self.family, self.link, self.power, solver={"reml": bool(self.reml)})
        self._fit(X, y, sample_weight, method, has_classes=False)
        return self

    @_documented("array of shape (rows,)")
    @lazy(lambda self: np.empty(0))
    def predict(self, X: Any, groups: bool = True) -> np.ndarray:
        """Each row's mean, offset included. For a new level, it is the mean over all levels."""
        return self._with_groups(groups)._predict(X)

    @_documented(
        "array of shape (rows, 2)",
        sample_weight="array of shape (rows,) or float, optional\nThe new rows' precisions or trials.",
    )
    def predict_interval(
        self, X: Any, coverage: float = 0.9, sample_weight: Any = None, groups: bool = True
    ) -> Any:
        """The ends that hold a new observation with probability `coverage`.

        They allow for what is unknown of the effects, so a new level's are wider. With `groups=False`
        they hold the mean, and not an observation.
        """
        coverage = check_number("coverage", coverage, 0, 1 - 1e-12, above=True)
        if not is_partitioned(X):
            if not groups:
                return self._mean_interval(X, coverage)

            def ends(predictor: Predictor, rows: Design) -> np.ndarray:
                return np.column_stack(predictor.interval(rows, predictor.scores(rows), coverage))

            return self._by_states(ends, self._rows(X, sample_weight))
        if np.ndim(sample_weight):
            raise ValueError("With a Dask frame, sample_weight must be one number for all rows.")
        each = partial(
            copy(self).predict_interval,
            coverage=coverage,
            sample_weight=sample_weight,
            groups=groups,
        )
        return map_rows(each, X, np.empty((0, 2)))


@dataclass(eq=False, repr=False)
class MixedClassifier(ClassifierMixin, _FormulaEstimator):
    """Binary regression with random effects, for two classes, by Laplace's approximation.

    Parameters
    ----------
    formula, inference, solver, tol, max_iter, keep_case, base, bands, increasing, decreasing
        As in `MixedRegressor`.
    link : {"logit", "probit", "cloglog"}, default="logit"
    positive : label, optional
        The event. By default it is the later label: in the order of a pandas Categorical or a Polars
        Enum, or else in sorted order.

    Attributes
    ----------
    classes_ : array of shape (2,)
        Sorted, whichever is the event.
    event_ : label
        Under the logit link, coefficients are its log odds.
    fixed_effects_, variance_components_, correlations_, variance_shares_, group_effects_ : DataFrame
    states_ : DataFrame
    covariance_, inference_, log_likelihood_, aic_, bic_, converged_, n_iter_, model_
        As in `MixedRegressor`.

    Examples
    --------
    >>> from kinlearn import MixedClassifier
    >>> pupils = {"school": [*"aaaaaabbbbbb"], "passed": [*"nnnnnyyyyyyn"]}
    >>> MixedClassifier("passed ~ (1 | school)").fit(pupils).predict({"school": ["a", "b"]})
    array(['n', 'y'], dtype='<U1')
    """

    formula: str
    _: KW_ONLY
    link: str = "logit"
    positive: Any = None
    inference: str = "auto"
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 200
    keep_case: bool = False
    base: Mapping[str, Any] | None = None
    bands: Mapping[str, Sequence[float]] | None = None
    increasing: Any = None
    decreasing: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    @_documented(y="array of shape (rows,), optional\nLabels, in place of the left side's column.")
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """As `MixedRegressor.fit`. The target holds two labels, and a weight repeats its row."""
        method = Mixed(link=self.link)
        self.classes_ = np.sort(self._fit(X, y, sample_weight, method, True, self.positive))
        return self

    @property
    def event_(self) -> Any:
        """The label that the coefficients are for."""
        return self._event()

    @_documented("array of shape (rows,)")
    @lazy(lambda self: np.empty(0))
    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`, whatever the link, so it is positive for the likelier class."""
        design, link = self._rows(X), cast(ProbabilityLink, self.family_.link)
        log_odds = link.log_odds(self._by_states(Predictor.family_scores, design)[:, 0])
        return log_odds if self.event_ == self.classes_[1] else -log_odds

    @_documented("array of shape (rows, 2)")
    @lazy(lambda self: np.empty((0, 2)))
    def predict_proba(self, X: Any, groups: bool = True) -> np.ndarray:
        """The probability of each class."""
        return self._in_class_order(self._with_groups(groups)._predict(X))

    @_documented("array of shape (rows,)")
    @lazy(lambda self: self.classes_[:0])
    def predict(self, X: Any, groups: bool = True) -> np.ndarray:
        """The likelier class."""
        return best_class(self._with_groups(groups).decision_function(X), self.classes_)

    @_documented("array of shape (rows, 2)")
    @lazy(lambda self: np.empty((0, 2)))
    def predict_interval(self, X: Any, coverage: float = 0.9, groups: bool = True) -> np.ndarray:
        """The ends that hold the probability of `classes_[1]`, with probability `coverage`."""
        coverage = check_number("coverage", coverage, 0, 1 - 1e-12, above=True)

        def scores(predictor: Predictor, rows: Design) -> np.ndarray:
            spread = np.sqrt(cast(MixedVariance, predictor.variance).of_scores(rows))
            margins = ndtri(0.5 + coverage / 2) * spread[:, None] * [-1, 1]
            return rows.add_offset(predictor.scores(rows)) + margins

        if groups:
            ends = self.family_.link.mean(self._by_states(scores, self._rows(X)))
        else:
            ends = self._mean_interval(X, coverage)
        return ends if self.event_ == self.classes_[1] else 1 - ends[:, ::-1]
