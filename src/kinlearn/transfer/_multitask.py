"""A pooled Lasso, and a sparse departure from it for each task."""

from dataclasses import dataclass

import numpy as np

from kinlearn._base.estimator import ScoreRegressor
from kinlearn.multitask._estimator import MultiTaskClassifier, MultiTaskEstimator
from kinlearn.transfer._estimator import LogisticClassifier
from kinlearn.transfer._lasso_learners import LassoLabelLearner, LassoLearner


class _Departing(MultiTaskEstimator):
    @property
    def n_changes_(self) -> np.ndarray:
        """For each task, in how many coefficients it departs from the shared model."""
        return (self.coef_ != self.shared_coef_).reshape(len(self.tasks_), -1).sum(axis=1)


@dataclass(eq=False, repr=False)
class MultiTaskTransferLasso(ScoreRegressor, _Departing, LassoLearner):
    """A Lasso on all rows, then for each task a `TransferLasso` from it with `transfer=1`.

    With shared coefficients b, and m rows in the average task, each task minimises

        Σ_rows (y − xβ − β₀)² / (2m) + task_alpha ‖β − b‖₁ + intercept_penalty d² / 2

    where d is the change in the prediction for the task's mean row. So a small task departs less
    readily than a large one. A coefficient that does not depart equals the shared one to the bit.
    With one task this is a Lasso. The method is Takada and Fujisawa's Transfer Lasso.

    Parameters
    ----------
    task_column : str, int or None
        The column of X that holds the task. None means one task.
    alpha, task_alpha : float or "auto"
        The penalties of the pooled Lasso and of the departures. "auto" cross-validates them in turn.
    intercept_penalty : float or "auto"
        "auto" takes it from how much the tasks' levels vary, beyond what noise explains.
    standardize : bool
        Weigh both penalties by each column's standard deviation over all rows.
    cv, tol, max_iter, n_jobs, random_state
        As in `TransferLassoCV`. A number of folds splits the rows of each task.

    Attributes
    ----------
    tasks_, coef_, intercept_, shared_coef_, shared_intercept_
    alpha_, task_alpha_, intercept_penalty_ : float
        The values used.
    n_changes_ : array, (tasks,)
    dual_gap_, n_iter_
        The largest of any fit.

    Examples
    --------
    >>> import numpy as np
    >>> x, task = np.random.default_rng(0).normal(size=(1000, 2)), np.arange(1000) % 20
    >>> y = x[:, 0] + 2 * x[:, 1] * (task == 3)
    >>> model = MultiTaskTransferLasso(0, task_alpha=0.3).fit(np.column_stack([task, x]), y)
    >>> np.argwhere(model.coef_ != model.shared_coef_).tolist()
    [[3, 1]]
    """


@dataclass(eq=False, repr=False)
class MultiTaskTransferLogisticRegression(
    LogisticClassifier, MultiTaskClassifier, _Departing, LassoLabelLearner
):
    """`MultiTaskTransferLasso` with the log loss: binomial for two classes, multinomial for more.

    It also takes `class_weight`: None, "balanced", or a dict keyed by class.

    Examples
    --------
    >>> import numpy as np
    >>> x, task = np.random.default_rng(0).normal(size=(1000, 1)), np.arange(1000) % 5
    >>> y = (x[:, 0] > 0) != (task == 3)
    >>> model = MultiTaskTransferLogisticRegression(0).fit(np.column_stack([task, x]), y)
    >>> np.sign(model.coef_[:, 0]).tolist()
    [1.0, 1.0, 1.0, -1.0, 1.0]
    """
