"""A pooled Lasso, and a sparse departure from it for each task. `_multitask.py` states the problem."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from kinlearn._base.docs import documented
from kinlearn._base.memory import require_memory
from kinlearn._base.partitioned import is_partitioned
from kinlearn._base.threads import Workers
from kinlearn._base.validation import check_count, check_number, check_penalty
from kinlearn.families.table import count_equations, usual_family
from kinlearn.multitask._learner import TaskClassifier, TaskLearner
from kinlearn.multitask._rows import TrainingSet
from kinlearn.terms.design import Design
from kinlearn.transfer import _inputs, _search
from kinlearn.transfer._convergence import warn_if_short
from kinlearn.transfer._departures import TUNING_TOL, Departures
from kinlearn.transfer._problem import Problem, Spec
from kinlearn.transfer._search import Fold

_N_ALPHAS, _MANY_FEATURES = 40, 100
_STAGES = (16, 25, _N_ALPHAS)


@dataclass(eq=False, repr=False)
class _PooledThenTransferred(TaskLearner):
    task_column: str | int | None = None
    _: KW_ONLY
    alpha: float | str = "auto"
    task_alpha: float | str = "auto"
    intercept_penalty: float | str = "auto"
    standardize: bool = False
    cv: Any = 5
    tol: float = 1e-6
    max_iter: int = 200
    n_jobs: int | None = None
    random_state: Any = 0

    def _pooled_alpha(self, problem: Problem, rows: Design, folds: list[Fold]) -> float:
        if (alpha := check_penalty("alpha", self.alpha)) is not None:
            return alpha
        alphas = problem.top(0.0) * problem.shares(_N_ALPHAS, None)
        spec = problem.spec._replace(tol=max(problem.spec.tol, TUNING_TOL))
        masses = [rows.weights[test].sum() for _, test in folds]
        # With many features, nearly all the time goes to the least alphas, which mostly overfit.
        for count in _STAGES if rows.shape[1] > _MANY_FEATURES else _STAGES[-1:]:
            with Workers(self.n_jobs) as workers:
                grid = alphas[None, :count]
                losses = _search.fold_losses(rows, spec, folds, [0.0], grid, workers)[0] @ masses
            if losses.argmin() < count - 3 and losses[-1] > 1.02 * losses.min():
                break
        return float(alphas[losses.argmin()])

    def _fit(self, data: TrainingSet, n_classes: int, sample_weight: Any) -> Self:
        """`n_classes` is zero for a regression."""
        rows, n_features = data.design, data.features.shape[1]
        n_equations = count_equations(n_classes)
        shape = (data.n_tasks + 1, n_equations, n_features + 1)
        require_memory(np.prod(shape, dtype=float), "A model for each task", "use fewer features")
        spec = Spec(
            usual_family(n_classes),
            np.zeros((n_equations, n_features)),
            np.zeros(n_equations),
            np.ones(n_features),
            standardize=bool(self.standardize),
            tol=check_number("tol", self.tol, 0, above=True),
            max_iter=check_count("max_iter", self.max_iter),
        )
        # Stratifying by label within a task would tie its held-out rate to its training rate.
        strata = data.y if n_classes and data.n_tasks == 1 else data.tasks
        folds = _search.make_folds(self.cv, data, sample_weight, strata, self.random_state)
        problem = Problem(rows, spec)
        self.alpha_ = self._pooled_alpha(problem, rows, folds)
        departures = Departures(problem, rows, self.alpha_)
        if (penalty := check_penalty("intercept_penalty", self.intercept_penalty)) is None:
            penalty = departures.estimate_intercept_penalty(data.n_rows or len(data.y))
        if (task_alpha := check_penalty("task_alpha", self.task_alpha)) is None:
            task_alpha = departures.tune(penalty, folds, self.random_state)
        self.task_alpha_, self.intercept_penalty_ = task_alpha, penalty
        self.planes_, self.dual_gap_, self.n_iter_ = departures.fit(task_alpha, penalty)
        self.solver_ = "working-set"
        warn_if_short(self.dual_gap_, spec.tol)
        return self

    def _summary(self) -> dict[str, Any]:
        settings = {"alpha": self.alpha_, "task_alpha": self.task_alpha_}
        return {"settings": settings, "solver": self.solver_, "dual_gap": self.dual_gap_}


@dataclass(eq=False, repr=False)
class LassoLearner(_PooledThenTransferred):
    _estimator_name = "MultiTaskTransferLasso"

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the pooled model, and then each task's departures from it."""
        folds = _search.plan_folds(self.cv, self.random_state) if is_partitioned(X) else None
        data = self._training_set(X, y, sample_weight, folds)
        return self._fit(data._replace(y=_inputs.as_numbers("y", data.y)), 0, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)[:, 0]


@dataclass(eq=False, repr=False)
class LassoLabelLearner(TaskClassifier, _PooledThenTransferred):
    _estimator_name = "MultiTaskTransferLogisticRegression"

    _: KW_ONLY
    class_weight: Any = None

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the pooled model, and then each task's departures from it."""
        _inputs.refuse_logistic(X)
        data = self._labelled_set(X, y, sample_weight)
        return self._fit(data, len(self.classes_), sample_weight)
