from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, lasso_path
from transfer_cases import LOSSES, loss_name, objective, problem

from kinlearn import TransferLasso, TransferLogisticRegression, transfer_path
from kinlearn.transfer import _stack


@pytest.fixture(params=["exact", "descent"])
def step(request, monkeypatch):
    if request.param == "descent":
        monkeypatch.setattr(_stack, "_capacity", lambda *_: 0)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("seed", range(10))
def test_both_steps_match_cvxpy(kind, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, y, source = problem(kind, *[(60, 12), (25, 30), (220, 8)][seed % 3], seed)
    source, (n, p) = np.atleast_2d(source), X.shape
    t, ratio, alpha = [0, 0.25, 0.5, 0.75, 1][seed % 5], [1, 1, 0.4, 0][seed % 4], 0.03
    rows, weights = rng.uniform(0.5, 2, n), rng.uniform(0.5, 2, p)
    weights[0] *= seed % 2
    standardize, held, shrink = seed > 4, seed in (1, 8), 0.3 * (seed in (2, 3, 9))
    old_intercept = rng.normal(size=len(source))
    solve = partial(
        transfer_path,
        sparse.csr_array(X) if seed in (0, 3, 4, 7, 8) else X, y, loss=loss_name(kind),
        source_coef=source, source_intercept=old_intercept, transfer=t, alphas=[alpha],
        l1_ratio=ratio, penalty_weights=weights, standardize=standardize, fit_intercept=not held,
        intercept_penalty=shrink, sample_weight=rows, tol=1e-9,
    )  # fmt: skip
    paths = [solve()]
    monkeypatch.setattr(_stack, "_capacity", lambda *_: 0)
    paths.append(solve())  # by coordinate descent

    rows /= rows.sum()
    mean = rows @ X
    sd = np.sqrt(rows @ (X - mean) ** 2) if standardize else np.ones(p)
    coef, intercept = cp.Variable(source.shape), cp.Variable(len(source))
    scores = X @ coef.T + cp.outer(np.ones(n), intercept)
    if kind == "squared":
        loss = cp.square(y - scores[:, 0]) / 2
    elif kind == "binary":
        loss = cp.logistic(cp.multiply(1 - 2 * y, scores[:, 0]))
    else:
        loss = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(np.eye(3)[y], scores), axis=1)
    l1 = ((1 - t) * cp.abs(coef) + t * cp.abs(coef - source)) @ (weights * sd)
    l2 = ((1 - t) * cp.square(coef) + t * cp.square(coef - source)) @ (weights * sd**2)
    level = cp.sum_squares((coef - source) @ mean + intercept - old_intercept)
    goal = rows @ loss + alpha * cp.sum(ratio * l1 + (1 - ratio) * l2 / 2) + shrink * level / 2
    best = cp.Problem(cp.Minimize(goal), [intercept == old_intercept] * held).solve("CLARABEL")
    for path in paths:
        coef.value, intercept.value = np.atleast_2d(path.coefs[0]), np.ravel(path.intercepts[0])
        assert goal.value == pytest.approx(best, rel=1e-6)
        assert not held or np.array_equal(intercept.value, old_intercept)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("transfer", [0.25, 0.5, 1])
def test_the_gap_bounds_the_distance_from_the_optimum(kind, transfer, l1_ratio, step):
    X, y, source = problem(kind, 50, 40)
    settings = {"source_coef": source, "transfer": transfer, "l1_ratio": l1_ratio}
    rough = transfer_path(X, y, loss=loss_name(kind), n_alphas=12, tol=0.03, **settings)
    exact = transfer_path(X, y, loss=loss_name(kind), alphas=rough.alphas, tol=1e-9, **settings)
    found, best = (
        np.array([
            objective(kind, X, y, coef, intercept, source, alpha, transfer, l1_ratio)
            for alpha, coef, intercept in zip(*path[:3], strict=True)
        ])
        for path in (rough, exact)
    )  # fmt: skip
    assert rough.dual_gaps.max() <= 0.03
    assert np.all(found - best <= (rough.dual_gaps + 1e-8) * found)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize(
    ("transfer", "l1_ratio"), [(0, 1), (0.25, 1), (0.5, 1), (0.75, 1), (1, 1), (0, 0.3), (1, 0.3)]
)
def test_the_path_starts_where_the_first_coefficient_moves(kind, transfer, l1_ratio):
    X, y, source = problem(kind, 80)
    settings = {"source_coef": source, "transfer": transfer, "l1_ratio": l1_ratio, "tol": 1e-10}
    top = transfer_path(X, y, loss=loss_name(kind), n_alphas=1, **settings).alphas[0]
    alphas = top * np.array([100, 1, 0.999])
    far, at, below = transfer_path(X, y, loss=loss_name(kind), alphas=alphas, **settings).coefs
    assert np.array_equal(far, at)
    assert abs(below - at).max() > 1e-6
    if transfer != 0.5:
        assert np.array_equal(at, source * (transfer > 0.5))


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("standardize", [False, True])
def test_a_coefficient_is_the_source_to_the_bit_or_clearly_not(kind, standardize, step):
    X, y, source = problem(kind, 300)
    X = np.column_stack([X, X[:, 0]])  # a tie must not turn rounding into a change
    source = np.concatenate([source, source[..., :1]], axis=-1)
    path = transfer_path(X, y, loss=loss_name(kind), source_coef=source, standardize=standardize)
    moves = abs(path.coefs - source).reshape(100, -1)
    assert np.array_equal(path.n_changes, np.count_nonzero(moves, axis=1))
    assert moves[moves > 0].min() > 1e-10
    assert path.n_changes[0] == 0 < path.n_changes[30] < path.n_changes[-1]


@pytest.mark.parametrize("shape", [(40, 90), (500, 20)])
def test_without_a_source_the_path_is_scikit_learns(shape):
    X, y, _ = problem("squared", *shape)
    alphas, coefs, _ = lasso_path(X, y, eps=0.01, tol=1e-12, max_iter=10**5)
    path = transfer_path(X, y, eps=0.01, fit_intercept=False, tol=1e-10)
    np.testing.assert_allclose(path.alphas, alphas)
    np.testing.assert_allclose(path.coefs, coefs.T, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_without_a_source_it_is_the_elastic_net(l1_ratio):
    X, y, _ = problem("squared")
    ours = TransferLasso(0.05, l1_ratio=l1_ratio, tol=1e-12).fit(X, y)
    theirs = ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7)


@pytest.mark.parametrize("kind", LOSSES[1:])
def test_without_a_source_or_l1_it_is_logistic_regression(kind):
    X, y, _ = problem(kind)
    ours = TransferLogisticRegression(0.05, l1_ratio=0, tol=1e-12).fit(X, y)
    theirs = LogisticRegression(C=1 / (0.05 * len(y)), tol=1e-10).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_alpha_zero_is_least_squares():
    X, y, source = problem("squared")
    ours = TransferLasso(0, source_coef=source).fit(X, y)
    np.testing.assert_allclose(ours.coef_, LinearRegression().fit(X, y).coef_, atol=1e-8)


@pytest.mark.parametrize("kind", LOSSES)
def test_a_working_set_that_outgrows_the_gram_matrix(kind, monkeypatch):
    monkeypatch.setattr(_stack, "_GRAM_SPARSE", 50)
    X, y, source = problem(kind, 300, 1500, density=0.03)
    settings = {"loss": loss_name(kind), "source_coef": source, "n_alphas": 15, "tol": 1e-8}
    dense, thin = (transfer_path(Z, y, **settings) for Z in (X, sparse.csc_array(X)))
    np.testing.assert_allclose(X @ thin.coefs[-1].T, X @ dense.coefs[-1].T, atol=2e-3)
    assert thin.n_changes[1] < 50 < thin.n_changes[-1]


@pytest.mark.parametrize("transfer", [0.25, 0.5, 1])
def test_a_shrunk_intercept_is_fitted_at_the_top_of_the_path(transfer):
    X, y, source = problem("binary")
    model = TransferLogisticRegression(100, source_coef=source, source_intercept=2.0)
    model.set_params(transfer=transfer, intercept_penalty=0.2).fit(X, y)
    level = model.intercept_[0] - 2 + X.mean(axis=0) @ (model.coef_[0] - source)
    assert abs(level) > 0.1
    assert np.mean(y - model.predict_proba(X)[:, 1]) == pytest.approx(0.2 * level)


def test_stopping_short_warns():
    X, y, _ = problem("binary")
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        assert TransferLogisticRegression(1e-3, max_iter=1).fit(X, y).dual_gap_ > 1e-6
