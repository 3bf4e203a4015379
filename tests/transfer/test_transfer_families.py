"""The Transfer Lasso of counts, amounts and shares; its bounds; and other libraries' sources."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import (
    GammaRegressor,
    LogisticRegression,
    PoissonRegressor,
    TweedieRegressor,
)

import kinlearn
from kinlearn import TransferLasso, TransferLassoCV, transfer_path
from kinlearn.families.table import FAMILIES
from kinlearn.terms.design import Design
from kinlearn.transfer._task_paths import TaskPaths, TaskSpec

SOURCE = np.array([0.4, -0.3, 0.2, 0.0, 0.0])
LOSSES = {
    "gaussian": lambda y, s: cp.square(y - s) / 2,
    "poisson": lambda y, s: cp.exp(s) - cp.multiply(y, s),
    "gamma": lambda y, s: cp.multiply(y, cp.exp(-s)) + s,
    "tweedie": lambda y, s: 2 * cp.exp(s / 2) + 2 * cp.multiply(y, cp.exp(-s / 2)),
    "negative-binomial": lambda y, s: (
        cp.multiply(y + 2, cp.logistic(s - np.log(2))) - cp.multiply(y, s)
    ),
    "binomial": lambda y, s: cp.logistic(s) - cp.multiply(y, s),
}


def rows(family, n=150, seed=0):
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(0.5, 1, (n, 5)), rng.normal(0, 0.3, n)
    score = X @ [0.4, 0.3, -0.1, 0.0, 0.3] + offset
    y = rng.gamma(3, np.exp(score) / 3) if family == "gamma" else rng.poisson(np.exp(score))
    y = rng.binomial(4, expit(score)) / 4 if family == "binomial" else y
    return X, y.astype(float), rng.uniform(0.5, 2, n), offset


@pytest.mark.parametrize("to_format", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("family", LOSSES)
def test_each_family_matches_cvxpy(family, to_format):
    X, y, weights, offset = rows(family)
    coef, intercept = cp.Variable(5), cp.Variable()
    loss = weights @ LOSSES[family](y, X @ coef + intercept + offset) / weights.sum()
    problem = cp.Problem(
        cp.Minimize(loss + 0.05 * (0.25 * cp.norm1(coef) + 0.75 * cp.norm1(coef - SOURCE)))
    )
    best, optimum = problem.solve(cp.CLARABEL), coef.value
    deviance = TransferLasso(0.05, source_coef=SOURCE, family=family, size=2.0)
    for tol in (0.3, 1e-9):
        model = deviance.set_params(tol=tol).fit(to_format(X), y, weights, offset=offset)
        coef.value, intercept.value = model.coef_, model.intercept_
        # The gap is relative to an objective below 2, and must bound the distance from the best.
        assert (
            problem.objective.value - best <= 2 * model.dual_gap_ + 1e-7 and model.dual_gap_ <= tol
        )
    np.testing.assert_allclose(model.coef_, optimum, atol=1e-3)
    score = X @ model.coef_ + model.intercept_ + offset
    mean = {"gaussian": score, "binomial": expit(score)}.get(family, np.exp(score))
    np.testing.assert_allclose(model.predict(X, offset), mean)


def test_paths_and_searches_take_a_family():
    X, y, _, offset = rows("poisson", 600)
    glm = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), offset=offset).fit()
    path = transfer_path(X, y, loss="poisson", offset=offset, alphas=[10, 0], source_coef=SOURCE)
    np.testing.assert_allclose(path.coefs, [SOURCE, glm.params[1:]], atol=1e-7)
    model = TransferLassoCV(source_coef=SOURCE, family="poisson", max_changes=1).fit(
        X, y, offset=offset
    )
    assert np.flatnonzero(model.coef_ != SOURCE).tolist() == [1]
    with pytest.raises(ValueError, match="gamma family needs"):
        TransferLasso(family="gamma").fit(X, y)


@pytest.mark.parametrize("origin", [None, np.full(5, -1.0)])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_many_tasks_with_bounds_match_cvxpy(family, origin):
    X, y, weights, offset = rows(family)
    tasks, low, high = (
        np.arange(150) % 3 * 2,
        np.array([-np.inf, 0, -0.2, -1, 0]),
        np.array([1, 0.3, np.inf, 1, 0]),
    )
    X[tasks == 2, 3] = 1.0
    sources = np.tile(SOURCE, (5, 1, 1))
    spec = TaskSpec(
        FAMILIES[family],
        sources,
        np.ones(5),
        1.0,
        1e-10,
        200,
        (low + 0 * sources, high + 0 * sources),
        origin,
    )
    (solved,) = TaskPaths(Design(X, y, weights, (tasks,), offset + X @ SOURCE), spec, 2.0).paths(
        1.0, np.array([1.5])
    )
    assert solved.tasks.tolist() == [0, 2, 4] and solved.gaps.max() <= 1e-10
    for task, found in zip(solved.tasks, solved.changes[:, 0, 0], strict=True):
        own, change, level = tasks == task, cp.Variable(5), cp.Variable()
        pivot = np.average(X[own], 0, weights[own]) if origin is None else origin
        score = offset[own] + X[own] @ SOURCE + (X[own] - pivot) @ change + level
        limits = [
            change >= np.maximum(low, -9),
            change <= np.minimum(high, 9),
            *[level == 0] * (origin is not None),
        ]
        objective = weights[own] @ LOSSES[family](y[own], score) + 1.5 * cp.norm1(change) + level**2
        cp.Problem(cp.Minimize(objective), limits).solve(cp.CLARABEL)
        np.testing.assert_allclose(
            found, [*change.value, level.value - pivot @ change.value], atol=2e-3
        )
    assert np.isclose(solved.changes[:, 0, 0, 1], 0.3).any()  # so a bound was met


def peers(X, y):
    with_constant, frame = sm.add_constant(X), X.assign(y=y)
    log = sm.families.links.Log()
    yield from (
        (m.fit(X, y), X)
        for m in (PoissonRegressor(), GammaRegressor(), TweedieRegressor(power=1.3))
    )
    for family in ("normal", "poisson", "tweedie (1.2)", "negative.binomial (0.5)"):
        yield GeneralizedLinearRegressor(family=family, alpha=0.01).fit(X, y), X
    for family in (
        sm.families.Gamma(log),
        sm.families.Tweedie(var_power=1.7),
        sm.families.Binomial(),
    ):
        yield sm.GLM(y / y.max(), with_constant, family).fit(), with_constant
    yield smf.ols("y ~ a + b + c + d + e", frame).fit(), X


def test_a_source_keeps_its_link():
    values, y, *_ = rows("gamma")
    X = pd.DataFrame(values, columns=[*"abcde"])
    for source, own in peers(X, y):
        model = TransferLasso.from_model(source, alpha=1e3, fit_intercept=False).fit(X, y / y.max())
        np.testing.assert_allclose(model.predict(X), source.predict(own), rtol=1e-10)
        assert model.n_changes_ == 0


def test_a_link_that_cannot_be_kept_is_refused():
    X, y, *_ = rows("gamma")
    with pytest.raises(ValueError, match="probit link"):
        TransferLasso.from_model(
            sm.GLM(y > 1, X, sm.families.Binomial(sm.families.links.Probit())).fit()
        )
    with pytest.raises(ValueError, match="log link, so the family must be given"):
        TransferLasso.from_model(TweedieRegressor(power=0, link="log").fit(X, y))
    with pytest.raises(ValueError, match="log link"):
        TransferLasso.from_model(PoissonRegressor().fit(X, y), family="gaussian")
    with pytest.raises(ValueError, match="cannot be the source"):
        kinlearn.TransferLogisticRegression.from_model(PoissonRegressor().fit(X, y))
    logit = sm.Logit(y > 1, sm.add_constant(X)).fit(disp=0)
    model = kinlearn.TransferLogisticRegression.from_model(logit, alpha=9, fit_intercept=False).fit(
        X, y > 1
    )
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], logit.predict())


def test_shared_changes_are_the_unshrunk_fit_of_the_true_ones(tmp_path):
    rng = np.random.default_rng(1)
    X, shop = rng.normal(size=(3000, 4)), np.arange(3000) % 20
    true, offset = (
        np.column_stack([X[:, 0], X[:, 2] * (shop == 7), shop == 11]),
        rng.normal(0, 0.2, 3000),
    )
    y = rng.poisson(np.exp(1 + 0.3 * X[:, 1] + true @ [0.2, 0.5, -0.6] + offset))
    source = {"source_coef": [0, 0.3, 0, 0], "source_intercept": 1, "family": "poisson"}
    model = kinlearn.SharedChangeRegressor(0, **source).fit(
        np.column_stack([shop, X]), y, offset=offset
    )
    glm = sm.GLM(y, true, sm.families.Poisson(), offset=1 + 0.3 * X[:, 1] + offset).fit()
    found = model.shared_change_[0], model.task_changes_[7, 2], model.task_changes_[11, -1]
    np.testing.assert_allclose(found, glm.params, atol=2e-3)
    assert model.n_changes_ == 3 and (model.coef_[:, 1] == 0.3).all()
    again = kinlearn.SharedChangeRegressor.from_model(model).fit(
        np.column_stack([shop, X]), y, offset=offset
    )
    assert again.n_changes_ == 0 and np.array_equal(again.planes_, model.planes_)
    kinlearn.save(again, tmp_path / "model.npz")
    assert np.array_equal(kinlearn.load(tmp_path / "model.npz").coef_, model.coef_)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_shared_changes_of_labels(n_classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
    noise = rng.gumbel(size=(3000, n_classes))

    def labels(drift):
        return (noise + np.outer(X.a + drift * X.b, np.arange(n_classes) == 1)).argmax(axis=1)

    source = LogisticRegression().fit(X, labels(0))
    model = kinlearn.SharedChangeClassifier.from_model(source, task_column="shop")
    model.fit(X.assign(shop=np.arange(3000) % 10), labels(1.0))
    assert model.n_changes_ == 1 and model.shared_change_.max() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("transfer", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("shape", [(60, 300), (1000, 500)])
def test_a_single_fit_agrees_with_the_path(shape, transfer, monkeypatch):
    rng = np.random.default_rng(0)
    X, source = rng.normal(3, 2, shape), rng.normal(size=shape[1]) * (rng.random(shape[1]) < 0.1)
    y, weights = (
        X[:, :9].sum(axis=1) + X @ source + rng.normal(size=len(X)),
        rng.uniform(1, 2, len(X)),
    )
    options = {"source_coef": source, "transfer": transfer, "standardize": True, "tol": 1e-10}
    path = transfer_path(
        X, y, alphas=[0.005], sample_weight=weights, intercept_penalty=0.5, **options
    )
    monkeypatch.setattr("kinlearn.transfer._estimator.Problem", None)  # so it cannot take over
    model = TransferLasso(0.005, intercept_penalty=0.5, **options).fit(X, y, weights)
    np.testing.assert_allclose(
        [*model.coef_, model.intercept_], [*path.coefs[0], *path.intercepts], atol=1e-5
    )
