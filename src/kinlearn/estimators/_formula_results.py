"""What a formula's estimator reports of its fit."""

from collections.abc import Callable

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.docs import documented
from kinlearn.estimators._base import TableEstimator
from kinlearn.estimators._summary import summarise
from kinlearn.families.family import Family
from kinlearn.mixed import inference
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.inference import LikelihoodRatio
from kinlearn.model.likelihood_ratio import compare_likelihoods
from kinlearn.terms.level_order import display_order


class FormulaResults(TableEstimator):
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
        return inference.fixed_effects(self.result_.whole)

    @property
    def covariance_(self) -> np.ndarray:
        """The covariance of the fixed effects, in their order. Its diagonal gives `std_error`."""
        return inference.fixed_covariance(self.result_.whole)

    @property
    def inference_(self) -> str:
        """The name of the method behind the intervals and p-values."""
        return self.result_.inference.title

    @property
    def variance_components_(self) -> pl.DataFrame:
        """`group`, `term`, `std_dev`, `lower` and `upper` (95%). Gaussian noise is the last row."""
        return inference.variance_components(self.result_.whole)

    @property
    def correlations_(self) -> pl.DataFrame:
        """`group`, `term`, `other_term` and `correlation`, for the effects of each `|` term."""
        return inference.correlations(self.result_.whole)

    @property
    def variance_shares_(self) -> pl.DataFrame:
        """`group` and `share`: how the variance that the fixed effects leave divides by level."""
        return inference.variance_shares(self.result_)

    @property
    def group_effects_(self) -> pl.DataFrame:
        """`group`, `level`, `term`, `estimate` and `std_error`: each level's deviations."""
        fit, names = self.result_.whole, [each.names for each in self.model_.groupings]
        return inference.group_effects(fit, names, list(map(display_order, names)))

    @property
    def states_(self) -> pl.DataFrame:
        """`term`, `level`, `time`, `estimate` and `std_error`: each level's last state in time."""
        labels = [each.names for each in self.model_.groupings]
        return self._by_label(lambda fit: inference.last_states(fit, labels))

    def _by_label(self, table_of: Callable[[MixedFit], pl.DataFrame]) -> pl.DataFrame:
        """Under the multinomial family, each label's table, with the label before each term."""
        first, *others = fits = self.model_.description.fits
        if not others:
            return table_of(first)
        pairs = zip(self.model_.classes or (), fits, strict=True)
        return pl.concat(
            table_of(fit).with_columns(term=f"{k}:" + pl.col("term")) for k, fit in pairs
        )

    @documented("DataFrame")
    def paths(self) -> pl.DataFrame:
        """As `states_`, at every time that had rows. A model file does not keep them."""
        if self.result_.history is None:
            raise ValueError(
                "Only a model with ar1() or rw() has paths, and only until it is saved: fit it again."
            )
        labels = [each.names for each in self.model_.groupings]
        return self._by_label(
            lambda fit: inference.state_table(fit, fit.history.paths if fit.history else (), labels)
        )

    @property
    def family_(self) -> Family:
        """The family, with any `size`, `dispersion` or `power` that was learned."""
        return self.result_.family

    @property
    def quadrature_(self) -> int:
        """The number of points for each effect of a level. It is 1 if the fit used no quadrature."""
        return self.result_.quadrature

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
    def likelihood_ratio(self, other: "FormulaResults") -> LikelihoodRatio:
        """The same as `kinlearn.likelihood_ratio(self, other)`."""
        for each in (self, other):
            check_is_fitted(each, "model_")
        return compare_likelihoods(self.model_, other.model_)
