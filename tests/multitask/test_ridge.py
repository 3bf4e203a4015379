"""The ridge models against scikit-learn, a dense Gaussian process, and their own promises."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge, RidgeClassifier
from synthetic import related_labels, related_tasks

from kinlearn import MultiTaskNPSVC, MultiTaskRidge, MultiTaskRidgeClassifier, UnseenTaskWarning
from kinlearn.mixed import reweighting
from kinlearn.mixed.shared_posterior import ByFeatures, ByRows
from kinlearn.mixed.solver import fit_mixed
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms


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


def test_the_pooled_logistic_loss_is_multinomial():
    X, y = related_labels(n_classes=4)
    ours = MultiTaskRidgeClassifier(0, sharing=1, alpha=3.0, loss="logistic").fit(X, y)
    theirs = LogisticRegression(C=1 / 3, tol=1e-9).fit(X[:, 1:], y)
    found = softmax(ours.decision_function(X), axis=1)
    np.testing.assert_allclose(found, theirs.predict_proba(X[:, 1:]), atol=1e-3)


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


@pytest.mark.parametrize("value", [0.1, 0.3, 1 / 3, 1e9 + 0.1])
@pytest.mark.parametrize("n", [37, 101, 240])
def test_a_constant_target_leaves_no_rounding_to_fit(value, n):
    """Whether the mean of such a target is exact depends on the processor, so it must not be used."""
    X, _ = related_tasks(n=n)
    weights = np.random.default_rng(0).uniform(0.5, 2, n)
    model = MultiTaskRidge(0).fit(X, np.full(n, value), weights)
    assert model.converged_ and not model.coef_.any() and (model.predict(X) == value).all()


@pytest.mark.parametrize(("between", "levels"), [(10, 20), (10, 0), (0, 1e3), (0, 1e5)])
@pytest.mark.parametrize("rows", [3, 10])
def test_the_slope_within_tasks_survives_large_task_levels(between, levels, rows):
    rng, tasks = np.random.default_rng(0), np.arange(500) % (500 // rows)
    level, within = rng.normal(size=500)[tasks], rng.normal(size=500)
    y = levels * level + rng.normal(size=500)[tasks] - 2 * within + rng.normal(0, 0.5, 500)
    model = MultiTaskRidge(0).fit(np.column_stack([tasks, between * level + within]), y)
    assert model.converged_ and model.shared_coef_[0] == pytest.approx(-2, abs=0.15)


def test_a_small_slope_survives_beside_slopes_that_dwarf_the_noise():
    X, _, slopes = one_feature_varies(30, 20, 2)
    y = 1e4 * (slopes - 3)[X[:, 0].astype(int)] * X[:, 1] + X[:, 2]
    y += np.random.default_rng(1).normal(size=len(y))
    assert MultiTaskRidge(0).fit(X, y).shared_coef_[1] == pytest.approx(1, abs=0.15)


def test_the_ridge_reaches_the_mixed_models_optimum():
    X, y = related_tasks(n=600, n_tasks=30)
    X[:, 1:] = (X[:, 1:] - X[:, 1:].mean(axis=0)) / X[:, 1:].std(axis=0)
    rows, columns = Design.of(X[:, 1:], X[:, 0].astype(int), y), (0, 1, 2, 3)
    terms = Terms(shrunk=(columns,), groups=(GroupTerm(0, (*columns, INTERCEPT), False),))
    fit, ridge = fit_mixed(rows, terms, solver="exact"), MultiTaskRidge(0).fit(X, y)
    assert ridge.noise_variance_ == pytest.approx(fit.variance.noise, rel=0.01)
    np.testing.assert_allclose(ridge.predict(X), fit.predict(rows), atol=0.05)


def test_logistic_variances_do_not_run_away_with_a_rare_class_and_ramps():
    rng = np.random.default_rng(0)
    x, tasks = rng.normal(size=(4000, 3)), np.arange(4000) % 10
    scores = -4 + 3 * (x[:, 0] > 1.5) + 2 * (x[:, 1] > 1) * (tasks < 3) + rng.normal(size=10)[tasks]
    ramps = np.clip(x[..., None] * 2 - np.arange(-4, 5), 0, 1).reshape(4000, -1)
    X, y = np.column_stack([tasks, ramps]), rng.random(4000) < expit(scores)
    model = MultiTaskRidgeClassifier(0, loss="logistic").fit(X[:2000], y[:2000])
    found, signs = model.decision_function(X[2000:]), 1 - 2 * y[2000:]
    assert model.converged_ and np.abs(found).max() < 15
    assert (
        np.logaddexp(0, signs * found).mean() < 1.2 * np.logaddexp(0, signs * scores[2000:]).mean()
    )


def test_a_logistic_fit_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr(reweighting, "_MAX_NEWTON_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not MultiTaskRidgeClassifier(0, loss="logistic").fit(*related_labels()).converged_


def test_intervals_follow_noise_that_differs_by_task():
    rng, tasks = np.random.default_rng(0), np.arange(4000) % 10
    X = np.column_stack([tasks, rng.normal(size=4000)])
    y = X[:, 1] + rng.normal(size=4000) * np.where(tasks < 2, 5, 1)
    lower, upper = MultiTaskRidge(0).fit(X[:2000], y[:2000]).predict_interval(X).T
    covered = np.bincount(tasks[2000:], ((lower < y) & (y < upper))[2000:]) / 200
    assert covered.min() > 0.8 and covered.max() < 0.97


@pytest.mark.filterwarnings("ignore::kinlearn.UnseenTaskWarning")
def test_slopes_that_cancel_within_a_task_do_not_widen_an_unseen_ones_interval():
    rng, tasks = np.random.default_rng(0), np.arange(6000) % 150
    centres, (slopes, levels) = rng.normal(0, 5, 150), rng.normal(size=(2, 150))
    within, seen = rng.normal(size=6000), tasks < 90
    X = np.column_stack([tasks, centres[tasks] + within])
    y = levels[tasks] + slopes[tasks] * within + rng.normal(0, 0.5, 6000)
    terms = Terms((INTERCEPT, 0), (), (GroupTerm(0, (INTERCEPT, 0), False),))
    rows = Design.of(X[:, 1:], np.where(seen, tasks, -1), y)
    for lower, upper in (
        MultiTaskRidge(0).fit(X[seen], y[seen]).predict_interval(X).T,
        fit_mixed(rows.take(seen), terms).interval(rows, 0.9).T,
    ):
        assert 0.82 < ((lower < y) & (y < upper))[~seen].mean() < 0.96


def test_the_shared_posterior_is_the_same_through_rows_and_through_features():
    rng = np.random.default_rng(0)
    whitened, scale = rng.normal(size=(12, 33)), np.append(rng.uniform(0, 2, 30), 1.0)
    first, second = (kind(whitened, scale) for kind in (ByFeatures, ByRows))
    for name in ("unit", "log_det", "covariance"):
        np.testing.assert_allclose(getattr(second, name), getattr(first, name), atol=1e-10)
    np.testing.assert_allclose(second.variances(), first.variances(), atol=1e-10)
    np.testing.assert_allclose(
        second.times(whitened[:, :31]), first.times(whitened[:, :31]), atol=1e-10
    )
