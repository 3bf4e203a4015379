"""What the single-task estimators share."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.docs import documented
from kinlearn._base.estimator import Estimator, ScoreClassifier
from kinlearn._base.partitioned import is_partitioned, lazy, refuse_partitioned
from kinlearn._base.screening import warn_of_wild_features
from kinlearn._base.threads import Workers
from kinlearn._base.validation import (
    check_choice,
    check_count,
    check_data,
    check_features,
    check_number,
    column_names,
)
from kinlearn.families.table import usual_family
from kinlearn.multitask._rows import TrainingSet
from kinlearn.transfer import _inputs, _search
from kinlearn.transfer._convergence import warn_if_short
from kinlearn.transfer._problem import Problem, Spec, TransferPath
from kinlearn.transfer._single import single_fit
from kinlearn.transfer.sources import source_parameters

_MOST_KEPT = 2**22


class LogisticClassifier(ScoreClassifier):
    """For a classifier whose scores are log odds."""

    @documented("array of shape (rows, classes)")
    @lazy(lambda self: np.empty((0, len(self.classes_))))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, in the order of `classes_`."""
        scores = self._scores(X)
        return usual_family(len(self.classes_)).mean(scores)

    @documented("array of shape (rows, classes)")
    @lazy(lambda self: np.empty((0, len(self.classes_))))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays accurate for tiny probabilities."""
        scores = self.decision_function(X)
        return log_softmax(np.outer(scores, [0, 1]) if scores.ndim == 1 else scores, axis=1)


class FamilyRegressor(RegressorMixin):
    """For a regressor with a `family`."""

    @documented("array of shape (rows,)")
    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Each row's predicted mean. A Dask collection gives a lazy Dask array."""
        if offset is None:
            return self._mean(X)
        refuse_partitioned("An offset", "compute the rows first", X)
        scores = self._scores(X)
        return _inputs.family_of(vars(self)).mean(
            scores + _inputs.check_offset(offset, len(scores))
        )

    @lazy(lambda self: np.empty(0))
    def _mean(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return _inputs.family_of(vars(self)).mean(scores)


class TransferEstimator(Estimator):
    """A linear model that is fitted near a source."""

    @classmethod
    def from_model(cls, model: Any, **parameters: Any) -> Self:
        """An unfitted estimator whose source is `model`.

        Parameters
        ----------
        model : fitted linear model, or dict or series from feature name to coefficient
            One of scikit-learn's, glum's or statsmodels' also gives its family and its link.
            It may be a pipeline of scalers and a linear model; `fit` then takes unscaled features.
            If it has names, `fit` matches features by name: a new one starts at zero, and those
            that are gone are named in a warning and in `lost_features_`.
        **parameters
            Any others of the estimator.

        Returns
        -------
        estimator of this class
        """
        return cls(**source_parameters(cls, model, parameters) | parameters)

    def _encode(self, y: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """The classes, if any, and y as the solver takes it."""
        return None, _inputs.as_numbers("y", y)

    def _problem(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, folds: tuple[int, int] | None = None
    ) -> tuple[TrainingSet, Spec]:
        """The rows of positive weight, or pseudo-rows for partitioned ones, and what to solve."""
        if getattr(self, "family", None) != "gaussian":
            _inputs.refuse_logistic(X)
        header, data = _inputs.training_rows(X, y, sample_weight, folds, offset)
        check_data(self, header, skip_check_array=True)
        classes, y = self._encode(data.y)
        names, width = column_names(header), data.features.shape[1]
        spec, self.lost_features_ = _inputs.check_spec(vars(self), width, names, classes)
        if classes is None:
            spec.family.check(y, "y")
        return data._replace(y=y), spec

    def _keep_last(self, path: TransferPath, spec: Spec) -> Self:
        equation = slice(None) if spec.family.has_classes else 0
        self.coef_, self.intercept_ = path.coefs[-1, equation].copy(), path.intercepts[-1, equation]
        self.source_coef_ = spec.source[equation].copy()
        self.n_changes_, self.dual_gap_ = int(path.n_changes[-1]), float(path.dual_gaps[-1])
        self.n_iter_, self.solver_ = max(int(path.n_iter[-1]), 1), "working-set"
        warn_if_short(self.dual_gap_, spec.tol)
        return self

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit near the source, at the given `alpha` and `transfer`."""
        alpha = check_number("alpha", self.alpha, 0)
        transfer = check_number("transfer", self.transfer, 0, 1)
        data, spec = self._problem(X, y, sample_weight, offset)
        path = single_fit(data.design, spec, transfer, alpha)
        return self._keep_last(
            path or Problem(data.design, spec).path(transfer, np.array([alpha])), spec
        )

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        features = check_features(X, ("csr", "csc"))
        check_data(self, X, reset=False, skip_check_array=True)
        return features @ np.atleast_2d(self.coef_).T + self.intercept_


class Regressor(FamilyRegressor, TransferEstimator):
    pass


class Classifier(LogisticClassifier, TransferEstimator):
    def _encode(self, y: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        self.classes_, labels = _inputs.number_classes(y, self.classes)
        return self.classes_, labels


class Searching(TransferEstimator):
    """Chooses alpha and transfer by cross-validation."""

    def _grid(self, problem: Problem) -> tuple[list[float], np.ndarray]:
        """The transfers to try, and a row of alphas for each."""
        transfers = {check_number("Each transfer", t, 0, 1) for t in np.ravel(self.transfers)}
        if not transfers:
            raise ValueError("transfers is empty.")
        if not problem.has_source:  # shrinking towards the source is then shrinking towards zero
            transfers = {min(transfers)}
        elif self.max_changes is not None:  # its path starts at no change
            transfers.add(1.0)
        ordered = sorted(transfers)
        if self.alphas is not None:
            return ordered, np.tile(_inputs.check_alphas(self.alphas), (len(ordered), 1))
        shares = problem.shares(check_count("n_alphas", self.n_alphas), _inputs.check_eps(self.eps))
        return ordered, np.outer([problem.top(transfer) for transfer in ordered], shares)

    @documented(groups="array of shape (rows,), optional\nIt goes to the splitter in `cv`.")
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Choose `alpha` and `transfer` by cross-validation, and fit on all the rows."""
        one_se = check_choice("rule", self.rule, ["best", "one-se"]) == "one-se"
        cap = self.max_changes
        cap = np.inf if cap is None else check_count("max_changes", cap, 0)
        cv = self.cv if groups is None else None
        plan = _search.plan_folds(cv, self.random_state) if is_partitioned(X) else None
        data, spec = self._problem(X, y, sample_weight, offset, plan)
        if not is_partitioned(X):  # a single fit skips this, as it would show in its time
            warn_of_wild_features(data.features, column_names(X))
        rows, strata = data.design, data.y if spec.family.has_classes else None
        folds = _search.make_folds(self.cv, data, sample_weight, strata, self.random_state, groups)
        problem = Problem(rows, spec)
        transfers, alphas = self._grid(problem)
        with Workers(self.n_jobs) as workers:
            grids = list(zip(transfers, alphas, strict=True))
            paths = workers.map(lambda grid: _compact(problem.path(*grid)), grids)
            changes = np.array([path.n_changes for path in paths])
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
        if not len((path := paths[row]).coefs):  # the same path again gives the same solutions
            path = problem.path(self.transfer_, alphas[row, : place + 1])
        return self._keep_last(TransferPath(*(each[: place + 1] for each in path)), spec)


def _compact(path: TransferPath) -> TransferPath:
    """The path, without its coefficients if they are too many to keep for every transfer."""
    return path if path.coefs.size <= _MOST_KEPT else path._replace(coefs=path.coefs[:0].copy())
