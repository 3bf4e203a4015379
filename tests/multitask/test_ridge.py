"""The ridge models against scikit-learn, a dense Gaussian process, and their own promises."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge, RidgeClassifier
from synthetic import related_labels, related_tasks

from kinlearn import MultiTaskNPSVC, MultiTaskRidge, MultiTaskRidgeClassifier, UnseenTaskWarning


def expanded(X, sharing, n_tasks):
    """The design in which the objective is an ordinary ridge's, with a free intercept."""
    Z = np.column_stack([X[:, 1:], np.ones(len(X))])
    own = [(X[:, :1] == task) * Z * np.sqrt(1 - sharing) for task in range(n_tasks)]
    return np.hstack([(Z * np.sqrt(sharing))[:, :-1], *own])


@pytest.mark.parametrize("sharing", [0.0, 0.3, 1.0, np.array([0, 0.2, 1, 0.9, 0.5])])
@pytest.mark.parametrize("weight_scale", [0.01, 3])
def test_fixed_settings_solve_the_stated_objective(sharing, weight_scale):
    X, y = related_tasks(n_tasks=20)
    X[:, 1] = 30 * X[:, 1] + 100
    weights = weight_scale * np.random.default_rng(0).random(len(y))
    design = expanded(X, sharing, 20)
    expected = Ridge(alpha=2.0).fit(design, y, weights).predict(design)
    model = MultiTaskRidge(0, sharing=sharing, alpha=2.0).fit(X, y, weights)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-7)
    np.testing.assert_allclose(model.alpha_, 2.0)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_pooled_classifier_is_scikit_learns(n_classes):
    X, y = related_labels(n_classes=n_classes)
    ours = MultiTaskRidgeClassifier(0, sharing=1, alpha=3.0).fit(X, y)
    theirs = RidgeClassifier(alpha=3.0).fit(X[:, 1:], y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X[:, 1:]))


@pytest.mark.parametrize("alpha", [0.01, 5.0])
def test_logistic_loss_solves_the_stated_objective(alpha):
    X, y = related_labels(n=200)
    design = expanded(X, 0.6, 4)
    theirs = LogisticRegression(C=1 / alpha, solver="newton-cholesky", tol=1e-12).fit(design, y)
    ours = MultiTaskRidgeClassifier(0, sharing=0.6, alpha=alpha, loss="logistic").fit(X, y)
    expected = theirs.predict_proba(design)[:, 1]
    np.testing.assert_allclose(expit(ours.decision_function(X)), expected, atol=1e-5)


def test_logistic_loss_stays_finite_on_separable_classes():
    X, _ = related_labels()
    model = MultiTaskRidgeClassifier(0, loss="logistic").fit(X, X[:, 1] > 0)
    assert np.isfinite(model.coef_).all()
    assert model.score(X, X[:, 1] > 0) > 0.98


def test_one_task_is_bayesian_ridge():
    X, y = related_tasks(n=300, n_tasks=1, noise=3)
    X = (X[:, 1:] - X[:, 1:].mean(axis=0)) / X[:, 1:].std(axis=0)
    ours, theirs = MultiTaskRidge().fit(X, y), BayesianRidge().fit(X, y)
    np.testing.assert_allclose(ours.coef_[0], theirs.coef_, atol=2e-3)
    assert ours.noise_variance_ == pytest.approx(1 / theirs.alpha_, rel=0.01)


def one_feature_varies(n_tasks, rows, d, seed=0):
    rng = np.random.default_rng(seed)
    tasks = np.repeat(np.arange(n_tasks), rows)
    features = rng.standard_normal((len(tasks), d))
    slopes = 3 + rng.standard_normal(n_tasks)
    y = slopes[tasks] * features[:, 0] + 0.5 * rng.standard_normal(len(tasks))
    return np.column_stack([tasks, features]), y, slopes


def test_learns_which_feature_varies_by_task():
    X, y, _ = one_feature_varies(100, 15, 3)
    y = y - 2 * X[:, 1] + X[:, 2]
    model = MultiTaskRidge(0).fit(X, y)
    assert model.sharing_[0] < 0.6 and model.sharing_[1:].min() > 0.98
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.1)
    svm = MultiTaskNPSVC(0, sharing="auto").fit(X, y > 0)
    learned = MultiTaskRidgeClassifier(0).fit(X, y > 0).sharing_
    np.testing.assert_allclose(svm.sharing_[:, :-1], [learned, learned])


def test_an_effect_that_few_tasks_all_have_is_shared_despite_useless_features():
    X, y, slopes = one_feature_varies(4, 60, 25)
    assert MultiTaskRidge(0).fit(X, y).shared_coef_[0] > 0.7 * slopes.mean()


def test_learned_model_ignores_units_origins_and_collinear_columns():
    X, y = related_tasks(n=400, n_tasks=10)
    expected = MultiTaskRidge(0).fit(X, y).predict(X)
    moved = X * [1, 1e6, 1e-5, 1, 1] + [0, 1e9, 0, 2013, 0]
    np.testing.assert_allclose(MultiTaskRidge(0).fit(moved, y).predict(moved), expected, atol=1e-6)
    padded = np.column_stack([X, X[:, 1], np.full(len(X), 0.1)])
    np.testing.assert_allclose(
        MultiTaskRidge(0).fit(padded, y).predict(padded), expected, atol=0.05
    )


def test_predictive_deviation_is_the_gaussian_process_one():
    X, y = related_tasks(n=50, n_tasks=8)
    new = related_tasks(n=30, n_tasks=9, seed=1)[0]
    model = MultiTaskRidge(0, sharing=0.7, alpha=2.0).fit(X, y)

    def covariance(A, B):
        products = A[:, 1:] @ B[:, 1:].T
        return (0.7 * products + 0.3 * (products + 1) * (A[:, :1] == B[:, 0])) / 2.0 + 1e7

    cross = covariance(new, X)
    explained = cross @ np.linalg.solve(covariance(X, X) + np.eye(50), cross.T)
    variance = model.noise_variance_ * (1 + np.diag(covariance(new, new) - explained))
    with pytest.warns(UnseenTaskWarning):
        np.testing.assert_allclose(model.predict(new, return_std=True)[1] ** 2, variance, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::kinlearn.UnseenTaskWarning")
def test_intervals_cover_and_are_wider_for_unseen_tasks():
    X, y = related_tasks(n=12_000, n_tasks=600)
    seen = X[:, 0] < 400
    train = seen & (np.arange(len(y)) % 2 == 0)
    lower, upper = MultiTaskRidge(0).fit(X[train], y[train]).predict_interval(X, 0.9).T
    covered = (lower < y) & (y < upper)
    assert covered[seen & ~train].mean() == pytest.approx(0.9, abs=0.02)
    assert covered[~seen].mean() == pytest.approx(0.9, abs=0.03)
    assert (upper - lower)[~seen].mean() > 2 * (upper - lower)[seen].mean()


def test_degenerate_targets():
    X, _ = related_tasks()
    np.testing.assert_allclose(MultiTaskRidge(0).fit(X, np.full(len(X), 0.3)).predict(X), 0.3)
    np.testing.assert_allclose(MultiTaskRidge(0).fit(X[:1], [4.0]).predict(X[:1]), 4.0)
    exact = 2 * X[:, 1] + X[:, 0]
    np.testing.assert_allclose(MultiTaskRidge(0).fit(X, exact).predict(X), exact, atol=1e-4)
