from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.svm import SVC
from transfer_cases import LOSSES, problem

import kinlearn
from kinlearn import (
    MultiTaskTransferLasso,
    MultiTaskTransferLogisticRegression,
    TransferLasso,
    TransferLassoCV,
    TransferLogisticRegression,
    TransferLogisticRegressionCV,
)
from kinlearn.transfer import LostFeatureWarning

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1" / "transfer"
NAMES = [name for name in kinlearn.__all__ if "Transfer" in name]


def test_without_a_source_the_search_is_scikit_learns():
    X, y, _ = problem("squared")
    ours = TransferLassoCV(cv=KFold(5), tol=1e-10).fit(X, y)
    theirs = LassoCV(cv=KFold(5), tol=1e-12, max_iter=10**5).fit(X, y)
    assert ours.alpha_ == pytest.approx(theirs.alpha_)
    np.testing.assert_allclose(ours.cv_losses_[0], theirs.mse_path_, rtol=1e-6)


@pytest.mark.parametrize("kind", LOSSES[1:])
def test_fold_losses_are_those_of_separate_fits(kind):
    X, y, source = problem(kind)
    shared, groups = {"source_coef": source, "tol": 1e-10}, np.arange(len(y)) % 7
    search = TransferLogisticRegressionCV(
        alphas=[0.02], transfers=[0.75], cv=GroupKFold(3), **shared
    )
    single = TransferLogisticRegression(0.02, **shared)
    scores = cross_val_score(single, X, y, groups=groups, cv=GroupKFold(3), scoring="neg_log_loss")
    np.testing.assert_allclose(search.fit(X, y, groups=groups).cv_losses_[0, 0], -scores, rtol=1e-6)


def test_the_cap_and_the_one_standard_error_rule():
    X, y, source = problem("squared", 100, 20)
    model = TransferLassoCV(source_coef=source, transfers=[0, 0.5], n_jobs=1)
    best = clone(model).fit(X, y)
    threaded = clone(model).set_params(n_jobs=2).fit(X, y)
    np.testing.assert_allclose(threaded.cv_losses_, best.cv_losses_)
    assert clone(model).set_params(rule="one-se").fit(X, y).n_changes_ < best.n_changes_
    for cap in range(4):
        coef = model.set_params(max_changes=cap).fit(X, y).coef_
        assert min(cap, 1) <= np.sum(coef != source) <= cap
    with pytest.raises(ValueError, match="No candidate"):
        model.set_params(max_changes=0, l1_ratio=0).fit(X, y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_features_align_by_name(frame):
    X, y, _ = problem("squared", p=4)
    a, b, c, d = X.T
    old = Ridge().fit(frame({"a": a, "b": b, "c": c}), y)
    with pytest.warns(LostFeatureWarning, match="'b'"):
        new = clone(TransferLasso.from_model(old, alpha=1e3)).fit(
            frame({"d": d, "c": c, "a": a}), y
        )
    assert new.coef_.tolist() == [0, old.coef_[2], old.coef_[0]]
    assert new.lost_features_ == ["b"]
    named = TransferLasso.from_model({"c": 2.0}, alpha=1e3).fit(frame({"a": a, "c": c}), y)
    assert named.coef_.tolist() == [0, 2]


@pytest.mark.parametrize("kind", LOSSES[1:])
def test_a_source_without_an_intercept_is_kept_whole(kind):
    X, y, _ = problem(kind)
    X, y = pd.DataFrame(X).add_prefix("x"), np.array(["p", "q", "r"])[y]
    old = LogisticRegression(fit_intercept=False).fit(X, y)
    new = TransferLogisticRegression.from_model(old, alpha=1e3).fit(X[:2], y[:2])
    np.testing.assert_allclose(new.predict_proba(X), old.predict_proba(X))
    with pytest.raises(ValueError, match="cannot be the source"):
        TransferLasso.from_model(old)
    with pytest.raises(ValueError, match="per pair"):
        TransferLogisticRegression.from_model(SVC(kernel="linear").fit(X, np.arange(len(y)) % 3))
    with pytest.raises(ValueError, match="unfitted"):
        TransferLasso.from_model(Ridge())


def tasks_with_one_odd(n=3000, n_tasks=15):
    rng = np.random.default_rng(0)
    x, task = rng.normal(size=(n, 5)), np.arange(n) % n_tasks
    y = x[:, 0] - x[:, 1] + 3 * x[:, 2] * (task == 3) + (task % 2) + 0.5 * rng.normal(size=n)
    return np.column_stack([task, x]), y


@pytest.mark.parametrize("kind", LOSSES)
def test_the_odd_task_departs_most_and_the_pooled_model_is_beaten(kind):
    X, y = tasks_with_one_odd()
    y = {"squared": y, "binary": y > 0, "multinomial": np.digitize(y, [0, 1])}[kind]
    cls = MultiTaskTransferLasso if kind == "squared" else MultiTaskTransferLogisticRegression
    model, pooled = cls(0).fit(X[:2000], y[:2000]), cls().fit(X[:2000, 1:], y[:2000])
    departures = abs(model.coef_ - model.shared_coef_).reshape(15, -1, 5).max(axis=1)
    assert np.unravel_index(departures.argmax(), departures.shape) == (3, 2)
    assert np.mean(model.coef_ == model.shared_coef_) > 0.15
    assert model.score(X[2000:], y[2000:]) > pooled.score(X[2000:, 1:], y[2000:]) + 0.02
    fixed = {
        name: getattr(model, name + "_") for name in ("alpha", "task_alpha", "intercept_penalty")
    }
    again = cls(0, **fixed).fit(sparse.csr_array(X[:2000]), y[:2000])
    np.testing.assert_allclose(again.planes_, model.planes_, atol=1e-4)


def test_a_task_is_a_transfer_lasso_from_the_pooled_one():
    X, y = tasks_with_one_odd(200, 7)
    settings = {"alpha": 0.02, "task_alpha": 0.1, "intercept_penalty": 0.5, "standardize": True}
    model = MultiTaskTransferLasso(0, **settings).fit(X, y)
    pooled, rows = TransferLasso(0.02, standardize=True).fit(X[:, 1:], y), X[:, 0] == 3
    factor = 200 / 7 / rows.sum()
    own = TransferLasso.from_model(
        pooled, alpha=0.1 * factor, transfer=1, intercept_penalty=0.5 * factor,
        penalty_weights=X[:, 1:].std(axis=0),
    ).fit(X[rows, 1:], y[rows])  # fmt: skip
    np.testing.assert_allclose(model.predict(X[rows]), own.predict(X[rows, 1:]))
    assert model.n_changes_[3] == own.n_changes_ > 0


def test_one_task_is_a_lasso():
    X, y, _ = problem("squared")
    model = MultiTaskTransferLasso().fit(X, y)
    np.testing.assert_allclose(model.coef_[0], TransferLasso(model.alpha_).fit(X, y).coef_)


@pytest.mark.parametrize("cls", [MultiTaskTransferLasso, MultiTaskTransferLogisticRegression])
def test_hundreds_of_tasks_with_one_row_or_one_class(cls):
    X, y = tasks_with_one_odd(500, 400)
    model = cls(0, cv=2).fit(X, y > 0)
    assert model.planes_.shape == (401, 1, 6) and np.isfinite(model.planes_).all()
    assert not model.n_changes_[100:].any()


def fitted(name):
    X, y = tasks_with_one_odd(60, 4)
    frame, model = pd.DataFrame(X).add_prefix("x"), getattr(kinlearn, name)()
    if name.startswith("MultiTask"):
        model.set_params(task_column="x0")
    else:
        model.set_params(source_coef={"x1": 1.0, "x2": -0.5})
    if name.endswith("CV"):
        model.set_params(n_alphas=4, cv=2)
    return model.fit(frame, np.where(y > 0, "yes", "no") if "Logistic" in name else y), frame


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("name", NAMES)
def test_saving_and_loading(name, tmp_path):
    model, X = fitted(name)
    kinlearn.save(model, tmp_path / "model.npz")
    loaded = kinlearn.load(tmp_path / "model.npz")
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.get_params() == model.get_params()
    assert np.array_equal(scores(loaded, X), scores(model, X))


PINNED = {
    "TransferLasso": 2.38509466,
    "TransferLassoCV": 2.09473384,
    "TransferLogisticRegression": 4.57471809,
    "TransferLogisticRegressionCV": 2.10311612,
    "MultiTaskTransferLasso": 3.13119752,
    "MultiTaskTransferLogisticRegression": 4.6159564,
}


@pytest.mark.parametrize("name", NAMES)
def test_files_of_format_1_still_load(name):
    X = pd.DataFrame([[3, 1.0, -1.0, 0.5, 2.0, 0.0]]).add_prefix("x")
    assert scores(kinlearn.load(FIXTURES / f"{name}.npz"), X)[0] == pytest.approx(PINNED[name])
