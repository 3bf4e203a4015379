"""What the single-task estimators share."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from kinlearn._base.partitioned import is_partitioned, lazy
from kinlearn._base.threads import Workers
from kinlearn._base.validation import check_choice, check_count, check_number, dense
from kinlearn.glm.design import Design
from kinlearn.glm.families import usual_family
from kinlearn.transfer import _inputs, _search
from kinlearn.transfer._problem import Problem, Spec, TransferPath


def probabilities(scores: np.ndarray) -> np.ndarray:
    """From a classifier's `decision_function`."""
    scores = scores.reshape(len(scores), -1)
    return usual_family(max(scores.shape[1], 2)).mean(scores)


def per_class(classifier: Any) -> np.ndarray:
    return np.empty((0, len(classifier.classes_)))


class TransferEstimator(BaseEstimator):
    """A linear model that is fitted near a source."""

    alpha: float
    transfer: float
    coef_: np.ndarray
    intercept_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @classmethod
    def from_model(cls, model: Any, **parameters: Any) -> Self:
        """An unfitted estimator whose source is `model`.

        `model` is a fitted linear model, or a dict from feature name to coefficient. If it has names,
        `fit` matches features by name: a new one starts at zero, and those that are gone are named in
        a warning and in `lost_features_`.
        """
        if isinstance(model, Mapping):
            return cls(source_coef=dict(model), **parameters)
        model = getattr(model, "best_estimator_", model)
        if not hasattr(model, "coef_") or hasattr(model, "tasks_"):
            raise ValueError(
                f"from_model needs one fitted linear model with coef_; this {type(model).__name__} "
                "is unfitted, not linear, a pipeline or a model of several tasks."
            )
        if is_classifier(model) != issubclass(cls, ClassifierMixin):
            raise ValueError(f"A {type(model).__name__} cannot be the source of a {cls.__name__}.")
        if hasattr(model, "decision_function_shape") and len(model.classes_) > 2:
            raise ValueError("The source has coefficients per pair of classes, not per class.")
        coef = np.array(dense(model.coef_), dtype=np.float64)
        coef = coef[0] if coef.ndim == 2 and len(coef) == 1 else coef
        source = {
            "source_coef": coef,
            "source_intercept": np.squeeze(getattr(model, "intercept_", 0.0)).tolist(),
            "fit_intercept": getattr(model, "fit_intercept", True),
        }
        if hasattr(model, "feature_names_in_"):
            source["source_coef"] = dict(zip(model.feature_names_in_, coef.T.tolist(), strict=True))
        if is_classifier(model):
            source["classes"] = model.classes_.tolist()
        return cls(**source | parameters)

    def _encode(self, y: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """The classes, if any, and y as the solver takes it."""
        return None, _inputs.as_numbers("y", y)

    def _problem(
        self, X: Any, y: Any, sample_weight: Any, folds: tuple[int, int] | None = None
    ) -> tuple[Design, Spec, Any]:
        """The rows of positive weight, what to solve on them, and all rows' weights.

        For partitioned rows these are stand-ins, and the last result is the fold of each.
        """
        if is_partitioned(X):
            if is_classifier(self):
                _inputs.refuse_logistic(X)
            X, data = _inputs.condensed(X, y, sample_weight, folds)
            features, y, all_weights, extra = data.features, data.y, data.weights, data.folds
        else:
            features, y, all_weights = _inputs.check_rows(X, y, sample_weight)
            extra = all_weights
        validate_data(self, X, skip_check_array=True)
        features, y, weights = _inputs.weighted_rows(features, y, all_weights)
        classes, y = self._encode(y)
        names = getattr(self, "feature_names_in_", None)
        spec, self.lost_features_ = _inputs.check_spec(
            vars(self), features.shape[1], names, classes
        )
        return Design(features, y, weights), spec, extra

    def _keep_last(self, path: TransferPath, spec: Spec) -> Self:
        plane = slice(None) if spec.family.has_classes else 0
        self.coef_, self.intercept_ = path.coefs[-1, plane].copy(), path.intercepts[-1, plane]
        self.source_coef_ = spec.source[plane].copy()
        self.n_changes_, self.dual_gap_ = int(path.n_changes[-1]), float(path.dual_gaps[-1])
        self.n_iter_, self.solver_ = max(int(path.n_iter[-1]), 1), "working-set"
        _inputs.warn_if_short(self.dual_gap_, spec.tol)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        alpha = check_number("alpha", self.alpha, 0)
        transfer = check_number("transfer", self.transfer, 0, 1)
        rows, spec, _ = self._problem(X, y, sample_weight)
        return self._keep_last(Problem(rows, spec).path(transfer, np.array([alpha])), spec)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        features = _inputs.check_features(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return features @ self.coef_.T + self.intercept_


class Regressor(RegressorMixin, TransferEstimator):
    @lazy(lambda self: np.empty(0))
    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)


class Classifier(ClassifierMixin, TransferEstimator):
    classes: Any

    def _encode(self, y: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        self.classes_, labels = _inputs.number_classes(y, self.classes)
        return self.classes_, labels

    @lazy(lambda self: per_class(self) if len(self.classes_) > 2 else np.empty(0))
    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`; with more classes, a score per class."""
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    @lazy(per_class)
    def predict_proba(self, X: Any) -> np.ndarray:
        return probabilities(self.decision_function(X))

    @lazy(per_class)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return log_softmax(np.outer(scores, [0, 1]) if scores.ndim == 1 else scores, axis=1)

    @lazy(lambda self: self.classes_[:0])
    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]


class Searching(TransferEstimator):
    """Chooses alpha and transfer by cross-validation."""

    alphas: Any
    n_alphas: int
    eps: float | None
    transfers: Any
    cv: Any
    rule: str
    max_changes: int | None
    n_jobs: int | None
    random_state: Any

    def _grid(self, problem: Problem) -> tuple[list[float], np.ndarray]:
        """The transfers to try, and a row of alphas for each."""
        transfers = {check_number("Each transfer", t, 0, 1) for t in np.ravel(self.transfers)}
        if not transfers:
            raise ValueError("transfers is empty.")
        if not problem.has_source:  # both anchors are zero
            transfers = {min(transfers)}
        elif self.max_changes is not None:  # its path starts at no change
            transfers.add(1.0)
        ordered = sorted(transfers)
        if self.alphas is not None:
            return ordered, np.tile(_inputs.check_alphas(self.alphas), (len(ordered), 1))
        shares = problem.shares(check_count("n_alphas", self.n_alphas), _inputs.check_eps(self.eps))
        return ordered, np.outer([problem.top(transfer) for transfer in ordered], shares)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` goes to the splitter in `cv`."""
        one_se = check_choice("rule", self.rule, ["best", "one-se"]) == "one-se"
        cap = (
            np.inf if self.max_changes is None else check_count("max_changes", self.max_changes, 0)
        )
        if is_partitioned(X):
            plan = _search.plan_folds(self.cv if groups is None else None, self.random_state)
            rows, spec, numbers = self._problem(X, y, sample_weight, plan)
            folds = _search.folds_by_number(numbers)
        else:
            rows, spec, given = self._problem(X, y, sample_weight)
            strata = rows.target if spec.family.has_classes else None
            folds = _search.make_folds(self.cv, rows, given, strata, self.random_state, groups)
        problem = Problem(rows, spec)
        transfers, alphas = self._grid(problem)
        with Workers(self.n_jobs) as workers:
            places = range(len(transfers))
            changes = np.array(
                workers.map(lambda i: problem.path(transfers[i], alphas[i]).n_changes, places)
            )
            if changes.min() > cap:
                raise ValueError(
                    f"No candidate has at most {cap} changes (the fewest is {changes.min()}): "
                    "leave alphas unset, and keep l1_ratio and the penalty weights above zero."
                )
            losses = _search.fold_losses(rows, spec, folds, transfers, alphas, workers)
        fold_weights = np.array([rows.weights[test].sum() for _, test in folds])
        row, place = _search.choose(losses, fold_weights, changes, changes <= cap, one_se)
        self.transfers_, self.alphas_ = np.array(transfers), alphas
        self.cv_losses_, self.cv_changes_ = losses, changes
        self.transfer_, self.alpha_ = transfers[row], float(alphas[row, place])
        # The same steps as before give the same solution, and so keep the cap.
        return self._keep_last(problem.path(self.transfer_, alphas[row, : place + 1]), spec)
