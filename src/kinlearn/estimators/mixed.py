"""Mixed models from a formula and a data frame."""

import warnings
from copy import copy
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np
import polars as pl
from scipy.special import ndtri
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.docs import documented
from kinlearn._base.estimator import best_class
from kinlearn._base.notices import warn_of
from kinlearn._base.partitioned import is_partitioned, lazy, map_rows
from kinlearn._base.validation import check_count, check_number, check_row_weights
from kinlearn.estimators._frames import column_names, named_columns
from kinlearn.estimators._summary import summarise
from kinlearn.estimators._training import read_training
from kinlearn.families.family import Family
from kinlearn.families.links.probability import ProbabilityLink
from kinlearn.families.table import BINOMIAL, number_family
from kinlearn.mixed import inference
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.inference import LikelihoodRatio
from kinlearn.mixed.solver import fit_mixed
from kinlearn.terms.design import Design
from kinlearn.terms.encoding import FormulaEncoding, complete_rows
from kinlearn.terms.formula import parse_formula

_documented = partial(
    documented,
    X="pandas, Polars or Dask data frame, or dict of columns\nWith every column that the formula names.",
    coverage="float between 0 and 1",
)


class _MixedModel(BaseEstimator):
    formula: str
    solver: str
    tol: float
    max_iter: int
    encoding_: FormulaEncoding
    result_: MixedFit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        tags.target_tags.required = False
        return tags

    def _fit(self, X: Any, y: Any, weights: Any, family: Family, reml: bool) -> np.ndarray | None:
        """Returns the classes, if the family has them."""
        tol = check_number("tol", self.tol, 0, above=True)
        max_iter = check_count("max_iter", self.max_iter)
        data = read_training(parse_formula(self.formula), family, X, y, weights)
        result = fit_mixed(
            data.rows,
            data.encoding.terms,
            family,
            reml=reml,
            solver=self.solver,
            tol=tol,
            max_iter=max_iter,
        )
        self.encoding_, self.result_ = data.encoding, result
        self.feature_names_in_ = np.array([str(name) for name in column_names(data.like)], object)
        self.n_features_in_ = len(self.feature_names_in_)
        warn_of(data.notices)
        for caution in result.cautions[not result.converged :]:
            warnings.warn(caution, UserWarning, stacklevel=3)
        return data.classes

    def _design(self, X: Any, weights: Any = None) -> Design:
        check_is_fitted(self, "result_")
        encoding = self.encoding_
        frame = named_columns(X, parse_formula(encoding.formula), encoding.columns)
        for column in encoding.value_columns:
            if not complete_rows(frame, [column]).all():
                raise ValueError(f"The column {column!r} has missing values: fill or drop them.")
        weights = None if weights is None else check_row_weights(weights, frame.height)
        design, notices = encoding.design(frame, weights=weights)
        warn_of(notices)
        return design

    @property
    def _fitted(self) -> MixedFit:
        check_is_fitted(self, "result_")
        return self.result_

    @property
    def fixed_effects_(self) -> pl.DataFrame:
        """`term`, `estimate`, `std_error`, `lower`, `upper` (95%), `p_value` and Satterthwaite's `df`.

        A log, logit or cloglog link adds `ratio`, `ratio_lower` and `ratio_upper`, which are ratios
        of means, odds or hazards.
        """
        return inference.fixed_effects(self._fitted)

    @property
    def variance_components_(self) -> pl.DataFrame:
        """`group`, `term` and `std_dev`, with a last row for a Gaussian model's `residual`."""
        return inference.variance_components(self._fitted)

    @property
    def correlations_(self) -> pl.DataFrame:
        """`group`, `term`, `other_term` and `correlation`, for the effects of each `|` term."""
        return inference.correlations(self._fitted)

    @property
    def variance_shares_(self) -> pl.DataFrame:
        """`group` and `share`: how the variance that the fixed effects leave divides by level."""
        return inference.variance_shares(self._fitted)

    @property
    def group_effects_(self) -> pl.DataFrame:
        """`group`, `level`, `term`, `estimate` and `std_error`: each level's deviations."""
        return inference.group_effects(self._fitted, [g.labels() for g in self.encoding_.groupings])

    @property
    def family_(self) -> Family:
        """With what was learned of it: `size`, `dispersion` or `power`."""
        return self._fitted.family

    @property
    def log_likelihood_(self) -> float:
        """On lme4's scale, constants included. It is the restricted one under REML."""
        return self._fitted.log_likelihood

    @property
    def aic_(self) -> float:
        """Akaike's criterion. Lower is better."""
        return self._fitted.aic

    @property
    def converged_(self) -> bool:
        """Whether the optimum was reached. If not, `fit` has warned."""
        return self._fitted.converged

    @property
    def n_iter_(self) -> int:
        """The number of Newton iterations."""
        return self._fitted.n_iter

    @documented("str")
    def summary(self) -> str:
        """The estimates, the variances and any cautions, as text to print."""
        return summarise(self._fitted, self.encoding_.formula)

    @documented("LikelihoodRatio", other="MixedRegressor or MixedClassifier")
    def likelihood_ratio(self, other: "_MixedModel") -> LikelihoodRatio:
        """The same as `kinlearn.likelihood_ratio(self, other)`."""
        return likelihood_ratio(self, other)


@dataclass(eq=False, repr=False)
class MixedRegressor(RegressorMixin, _MixedModel):
    """A linear or generalised linear mixed model, with nested and crossed random effects.

    A row's score is its offset, plus the fixed effects, plus an effect for each group that it is in.
    Each grouping's effects are normal, with a covariance that is learned.

    Parameters
    ----------
    formula : str
        In lme4's notation, such as ``"y ~ x + (1 + x | school/class)"``. It may use ``+ - : * /``,
        0 and 1, ``(… | g)``, ``(… || g)``, and log, sqrt, C, s and offset. Backticks quote a name.
    family : {"gaussian", "poisson", "negative-binomial", "gamma", "tweedie", "binomial"}
        A binomial target is a share, with the numbers of trials as weights.
    link : str, optional
        By default the identity for "gaussian", the logit for "binomial", and otherwise the log.
        "binomial" also takes "probit" and "cloglog".
    power : float or "auto", default=1.5
        The Tweedie variance's power of the mean, between 1 and 2.
    reml : bool, default=True
        Restricted maximum likelihood, for "gaussian". The other families maximise Laplace's
        approximation to the likelihood.
    solver : {"auto", "exact", "iterative"}, default="auto"
        "auto" factorises exactly, unless groupings cross so widely that more than about 6,000
        effects fill in. "iterative" estimates the likelihood, with seeded random probes.
    tol : float, default=1e-6
        Stop when a step promises to lower −2 log-likelihood by less than this.
    max_iter : int, default=200

    Attributes
    ----------
    fixed_effects_, variance_components_, correlations_, variance_shares_, group_effects_ : DataFrame
    family_ : Family
    log_likelihood_, aic_ : float
    converged_ : bool
    n_iter_ : int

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
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 200

    @_documented(
        y="array of shape (rows,), optional\nIn place of the left side's column, under its log or sqrt.",
        sample_weight="array of shape (rows,), optional\nPrecisions, as in lme4: a row's variance is "
        'divided by its weight. They are trials for "binomial", and repeats for counts.',
    )
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the model. Rows with missing values are left out, with a warning."""
        if not isinstance(self.reml, bool | np.bool_):
            raise ValueError(f"reml must be True or False, not {self.reml!r}.")
        family = number_family(self.family, self.power, self.link)
        self._fit(X, y, sample_weight, family, bool(self.reml))
        return self

    @_documented("array of shape (rows,)")
    @lazy(lambda self: np.empty(0))
    def predict(self, X: Any) -> np.ndarray:
        """Each row's mean, offset included. A level that is new adds no effect."""
        return self._fitted.predict(self._design(X))

    @_documented(
        "array of shape (rows, 2)",
        sample_weight="array of shape (rows,) or float, optional\nThe new rows' precisions or trials.",
    )
    def predict_interval(self, X: Any, coverage: float = 0.9, sample_weight: Any = None) -> Any:
        """The ends that hold a new observation with probability `coverage`.

        They allow for what is unknown of the effects, so a new level's are wider.
        """
        coverage = check_number("coverage", coverage, 0, 1 - 1e-12, above=True)
        if not is_partitioned(X):
            return self._fitted.interval(self._design(X, sample_weight), coverage)
        if np.ndim(sample_weight):
            raise ValueError("With a Dask frame, sample_weight must be one number for all rows.")
        each = partial(copy(self).predict_interval, coverage=coverage, sample_weight=sample_weight)
        return map_rows(each, X, np.empty((0, 2)))


@dataclass(eq=False, repr=False)
class MixedClassifier(ClassifierMixin, _MixedModel):
    """Binary regression with random effects, for two classes, by Laplace's approximation.

    Parameters
    ----------
    formula, solver, tol, max_iter
        As in `MixedRegressor`.
    link : {"logit", "probit", "cloglog"}, default="logit"

    Attributes
    ----------
    classes_ : array of shape (2,)
        The second is the event: under the logit link, coefficients are its log odds.
    fixed_effects_, variance_components_, correlations_, variance_shares_, group_effects_ : DataFrame
    log_likelihood_, aic_, converged_, n_iter_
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
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 200

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    @_documented(y="array of shape (rows,), optional\nLabels, in place of the left side's column.")
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """As `MixedRegressor.fit`. The target holds two labels, and a weight repeats its row."""
        classes = self._fit(X, y, sample_weight, BINOMIAL.with_link(self.link), False)
        assert classes is not None
        self.classes_ = classes
        return self

    @_documented("array of shape (rows,)")
    @lazy(lambda self: np.empty(0))
    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`, whatever the link, so it is positive for the likelier class."""
        design = self._design(X)
        link = cast(ProbabilityLink, self.family_.link)
        return link.log_odds(design.add_offset(self.result_.effects.scores(design))[:, 0])

    @_documented("array of shape (rows, 2)")
    @lazy(lambda self: np.empty((0, 2)))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class."""
        return self._fitted.predict(self._design(X))

    @_documented("array of shape (rows,)")
    @lazy(lambda self: self.classes_[:0])
    def predict(self, X: Any) -> np.ndarray:
        """The likelier class."""
        return best_class(self.decision_function(X), self.classes_)

    @_documented("array of shape (rows, 2)")
    @lazy(lambda self: np.empty((0, 2)))
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The ends that hold the probability of `classes_[1]`, with probability `coverage`."""
        coverage = check_number("coverage", coverage, 0, 1 - 1e-12, above=True)
        design = self._design(X)
        scores = design.add_offset(self.result_.effects.scores(design))
        margin = ndtri(0.5 + coverage / 2) * np.sqrt(self.result_.variance.of_scores(design))
        return self.family_.link.mean(scores + margin[:, None] * [-1, 1])


def likelihood_ratio(a: _MixedModel, b: _MixedModel) -> LikelihoodRatio:
    """Test a mixed model against a larger one that contains it, as lme4's `anova` does.

    The test is conservative for a variance, since zero is at the edge of its range: the p-value for
    one variance is about twice too large.

    Parameters
    ----------
    a, b : MixedRegressor or MixedClassifier
        Fitted to the same rows, and given in either order. Gaussian models whose fixed effects
        differ need ``reml=False``.

    Returns
    -------
    LikelihoodRatio
        A named tuple of `statistic`, `df` and `p_value`.
    """
    if not (isinstance(a, _MixedModel) and isinstance(b, _MixedModel)):
        raise ValueError("likelihood_ratio compares two fitted mixed models.")
    if len({model.encoding_.response for model in (a, b) if model._fitted} - {None}) > 1:
        raise ValueError("The models have different targets, so they cannot be compared.")
    return inference.compare(a.result_, b.result_)
