"""`likelihood_ratio`: a test of one mixed model against another."""

from typing import Any

from kinlearn.mixed.inference import LikelihoodRatio
from kinlearn.model.likelihood_ratio import compare_likelihoods
from kinlearn.workflows.predicting import open_fitted


def likelihood_ratio(a: Any, b: Any) -> LikelihoodRatio:
    """Test a mixed model against a larger one that contains it, as lme4's `anova` does.

    The test is conservative for a variance, since zero is at the edge of its range: the p-value for
    one variance is about twice too large.

    Parameters
    ----------
    a, b : fitted `Mixed…` estimator, result of `fit`, TableModel, or path of a model file
        Fitted to the same rows, and given in either order. Gaussian models whose fixed effects
        differ need ``reml=False``.

    Returns
    -------
    LikelihoodRatio
        A named tuple of `statistic`, `df` and `p_value`.
    """
    return compare_likelihoods(open_fitted(a, "tested"), open_fitted(b, "tested"))
