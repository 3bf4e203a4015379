"""Mixed models from a formula and a data frame."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np
from scipy.special import ndtri
from sklearn.base import ClassifierMixin, RegressorMixin

from kinlearn._base.estimator import best_class
from kinlearn._base.partitioned import is_partitioned, lazy, map_rows
from kinlearn._base.validation import check_choice, check_number
from kinlearn.estimators._formula_estimator import FormulaEstimator, formula_documented
from kinlearn.families.links.probability import ProbabilityLink
from kinlearn.families.table import SEVERAL_LABELS, number_family
from kinlearn.mixed.fit import MixedVariance
from kinlearn.model.predictor import Predictor
from kinlearn.selection.mixed import Mixed
from kinlearn.terms.design import Design
from kinlearn.terms.formula import with_other_equations


@dataclass(eq=False, repr=False)
class MixedRegressor(RegressorMixin, FormulaEstimator):
    """A linear or generalised linear mixed model, with nested and crossed random effects.

    A row's score is its offset, plus the fixed effects, plus an effect for each group that it is in.
    Each grouping's effects are normal, with a covariance that is learned.

    Parameters
    ----------
    formula : str
        In lme4's notation, such as ``"y ~ x + (1 + x | school/class)"``. It may use ``+ - : * / ^``,
        0, 1 and ``.``; ``(… | g)``, ``(… || g)``, ``ar1(t | g)`` and ``rw(t | g)``; and I, log, exp,
        poly, scale, factor, relevel, C, s, offset and the like. Backticks quote a name.
    family : {"gaussian", "poisson", "negative-binomial", "gamma", "tweedie", "binomial", "beta"}
        A binomial target is a share, with the numbers of trials as weights; or the formula's
        left side is ``cbind(successes, failures)``.
    link : str, optional
        By default the identity for "gaussian", the logit for "binomial" and "beta", and otherwise
        the log. Those two also take "probit" and "cloglog".
    power : float or "auto", default=1.5
        The Tweedie variance's power of the mean, between 1 and 2.
    residual : str, optional
        For "gaussian": noise that is correlated within each level of g. ``"us(visit | g)"`` has a
        variance for each visit and a correlation for each two, ``"cs(visit | g)"`` has one of each,
        and ``"ar1(t | g)"`` has a correlation that fades with time.
    zero_inflation : str, optional
        An equation such as ``"~ x + (1 | g)"`` for the log odds of an extra zero, under a log link.
        Its terms are named ``zero:x``.
    dispersion : str, optional
        An equation for the log of the Gaussian standard deviation, or of the family's `size`,
        `dispersion` or `precision`. Its terms are named ``dispersion:x``. It is never fitted by REML.
    reml : bool, default=True
        Restricted maximum likelihood, for "gaussian". The other families maximise the likelihood.
    inference : {"auto", "kenward-roger", "satterthwaite", "wald"}, default="auto"
        The method behind intervals and p-values. For a Gaussian model by REML, "auto" is
        Kenward-Roger where that is affordable. `inference_` and `summary` name the one that was used.
    quadrature : "auto" or int, default="auto"
        For families other than "gaussian": the number of points of adaptive quadrature, for each
        effect of a level. It needs one grouping with up to 3 effects. 1 is Laplace's approximation.
        "auto" takes as many as accuracy needs; for other models it takes 1, and warns if that is poor.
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
    n_iter_, quadrature_ : int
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
    residual: str | None = None
    zero_inflation: str | None = None
    dispersion: str | None = None
    reml: bool = True
    inference: str = "auto"
    quadrature: int | str = "auto"
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 200
    keep_case: bool = False
    base: Mapping[str, Any] | None = None
    bands: Mapping[str, Sequence[float]] | None = None
    increasing: Any = None
    decreasing: Any = None

    @formula_documented(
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
        text = with_other_equations(self.formula, self.zero_inflation, self.dispersion)
        self._fit(X, y, sample_weight, method, text, residual=self.residual)
        return self

    @formula_documented("array of shape (rows,)")
    @lazy(lambda self: np.empty(0))
    def predict(self, X: Any, groups: bool = True) -> np.ndarray:
        """Each row's mean, offset included. For a new level, it is the mean over all levels."""
        return self._with_groups(groups)._predict(X)

    @formula_documented(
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
class MixedClassifier(ClassifierMixin, FormulaEstimator):
    """Binomial, multinomial or ordinal regression with random effects.

    Parameters
    ----------
    formula, inference, quadrature, solver, tol, max_iter, keep_case, base, bands, increasing, decreasing
        As in `MixedRegressor`.
    family : {"binomial", "multinomial", "ordinal"}, optional
        By default binomial for two labels, and multinomial for more.
    link : {"logit", "probit", "cloglog"}, default="logit"
        The multinomial family takes only the logit.
    order : list, optional
        The labels from least to most. The ordinal family needs it, unless they are numbers, an Enum or
        an ordered Categorical. The first is the multinomial family's base.
    positive : label, optional
        The event. By default it is the later label: in the order of a pandas Categorical or a Polars
        Enum, or else in sorted order.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        Sorted, whichever is the event.
    event_ : label
        Under the logit link, coefficients are its log odds. With more than two labels it is None.
    fixed_effects_, variance_components_, correlations_, variance_shares_, group_effects_ : DataFrame
    states_ : DataFrame
    covariance_, inference_, log_likelihood_, aic_, bic_, converged_, n_iter_, quadrature_, model_
        As in `MixedRegressor`.

    Examples
    --------
    >>> from kinlearn import MixedClassifier
    >>> pupils = {"school": [*"aaaaaabbbbbb"], "passed": [*"nnnnnyyyyyyn"]}
    >>> MixedClassifier("passed ~ (1 | school)").fit(pupils).predict({"school": ["a", "b"]})
    array(['n', 'y'], dtype='<U1')
    """

    formula: str
    family: str | None = None
    _: KW_ONLY
    link: str = "logit"
    order: Sequence[Any] | None = None
    positive: Any = None
    inference: str = "auto"
    quadrature: int | str = "auto"
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 200
    keep_case: bool = False
    base: Mapping[str, Any] | None = None
    bands: Mapping[str, Sequence[float]] | None = None
    increasing: Any = None
    decreasing: Any = None

    @formula_documented(
        y="array of shape (rows,), optional\nLabels, in place of the left side's column."
    )
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """As `MixedRegressor.fit`. The target holds labels, and a weight repeats its row."""
        family = "binomial" if self.family is None else self.family
        check_choice("family", family, ["binomial", *SEVERAL_LABELS])
        if not (self.order is None or np.ndim(self.order) == 1):
            raise ValueError(f"order must be a list of the labels, not {self.order!r}.")
        method, labels = Mixed(family, self.link), (self.positive, self.order, self.family)
        self.classes_ = np.sort(self._fit(X, y, sample_weight, method, self.formula, labels))
        return self

    @property
    def event_(self) -> Any:
        """The label that the coefficients are for."""
        return self._event()

    @formula_documented("array of shape (rows,), or (rows, classes)")
    @lazy(lambda self: np.empty((0, len(self.classes_)) if len(self.classes_) > 2 else 0))
    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`, whatever the link, so it is positive for the likelier class.

        With more than two classes, it is the log of each one's probability.
        """
        if self.event_ is None:
            return np.log(np.maximum(self.predict_proba(X), 1e-300))
        design, link = self._rows(X), cast(ProbabilityLink, self.family_.link)
        log_odds = link.log_odds(self._by_states(Predictor.family_scores, design)[:, 0])
        return log_odds if self.event_ == self.classes_[1] else -log_odds

    @formula_documented("array of shape (rows, classes)")
    @lazy(lambda self: np.empty((0, len(self.classes_))))
    def predict_proba(self, X: Any, groups: bool = True) -> np.ndarray:
        """The probability of each class."""
        return self._in_class_order(self._with_groups(groups)._predict(X))

    @formula_documented("array of shape (rows,)")
    @lazy(lambda self: self.classes_[:0])
    def predict(self, X: Any, groups: bool = True) -> np.ndarray:
        """The likeliest class."""
        return best_class(self._with_groups(groups).decision_function(X), self.classes_)

    @formula_documented("array of shape (rows, 2)")
    @lazy(lambda self: np.empty((0, 2)))
    def predict_interval(self, X: Any, coverage: float = 0.9, groups: bool = True) -> np.ndarray:
        """The ends that hold the probability of `classes_[1]`, with probability `coverage`."""
        coverage = check_number("coverage", coverage, 0, 1 - 1e-12, above=True)
        if self.event_ is None:
            raise ValueError("Only two labels have one probability to give an interval for.")

        def scores(predictor: Predictor, rows: Design) -> np.ndarray:
            spread = np.sqrt(cast(MixedVariance, predictor.variance).of_scores(rows))
            margins = ndtri(0.5 + coverage / 2) * spread[:, None] * [-1, 1]
            return rows.add_offset(predictor.scores(rows)) + margins

        if groups:
            ends = self.family_.link.mean(self._by_states(scores, self._rows(X)))
        else:
            ends = self._mean_interval(X, coverage)
        return ends if self.event_ == self.classes_[1] else 1 - ends[:, ::-1]
