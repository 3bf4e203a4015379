"""Every form of input gives the same model, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import related_labels

from kinlearn import (
    MultiTaskNPSVC,
    MultiTaskRidge,
    MultiTaskRidgeClassifier,
    MultiTaskSVC,
    MultiTaskTwinSVC,
    UnseenTaskWarning,
)

SVMS = [MultiTaskSVC, MultiTaskNPSVC, MultiTaskTwinSVC]
LINEAR = [
    *(svm(0, tol=1e-9) for svm in SVMS),
    MultiTaskRidge(0),
    MultiTaskRidgeClassifier(0),
    MultiTaskRidgeClassifier(0, loss="logistic"),
]
ALL = [*LINEAR, *(svm(0, kernel="rbf", tol=1e-10) for svm in SVMS)]
every_model = pytest.mark.parametrize("model", ALL, ids=repr)
NAMES = ["site", "a", "b", "c", "d"]


def scores(model, X, y, weights=None, on=None):
    model = clone(model).fit(X, y, sample_weight=weights)
    return getattr(model, "decision_function", model.predict)(X if on is None else on)


@every_model
def test_containers_agree(model):
    X, y = related_labels()
    X = X.astype(np.float32).astype(float) * (np.abs(X) > 0.3)
    expected = scores(model, X, y)
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    for form in (
        X.astype(np.float32),
        frozen,
        X.tolist(),
        sparse.csr_matrix(X),
        sparse.coo_array(X),
    ):
        np.testing.assert_allclose(scores(model, form, y), expected, atol=1e-3)
    columns = dict(zip(NAMES[1:3], X.T[1:3], strict=True))
    columns |= {"site": [f"s{task:.0f}" for task in X[:, 0]], "c": X[:, 3], "d": X[:, 4]}
    named = clone(model).set_params(task_column="site")
    for frame in (
        pd.DataFrame(columns),
        pd.DataFrame(columns).astype({"site": "category"}),
        pl.DataFrame(columns),
    ):
        np.testing.assert_allclose(scores(named, frame, y), expected, atol=1e-3)
    middle = clone(model).set_params(task_column=-3)
    for form in (np.asarray, sparse.csc_array):
        np.testing.assert_allclose(
            scores(middle, form(X[:, [1, 2, 0, 3, 4]]), y), expected, atol=1e-3
        )


@pytest.mark.parametrize("model", ALL[:-1], ids=repr)
def test_integer_weights_are_repeated_rows(model):
    X, y = related_labels()
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    weights[:4] = 1
    if "class_weight" in model.get_params():
        model = clone(model).set_params(class_weight="balanced")
    repeated = scores(model, X.repeat(weights, axis=0), y.repeat(weights), on=X)
    np.testing.assert_allclose(scores(model, X, y, weights), repeated, atol=1e-3)


@pytest.mark.parametrize("svm", SVMS)
def test_class_weights_multiply_row_weights_and_support_indexes_the_input(svm):
    X, y = related_labels()
    labels, weights = np.array(["no", "yes"])[y], np.arange(len(y)) % 3
    weights[:4] = 1
    by_class = svm(0, class_weight={"yes": 3}).fit(X, labels, weights)
    np.testing.assert_allclose(by_class.coef_, svm(0).fit(X, y, weights * (1 + 2 * y)).coef_)
    np.testing.assert_array_equal(by_class.support_vectors_, X[by_class.support_, 1:])
    with pytest.raises(ValueError, match="none for the class 'no'"):
        svm(0, class_weight={"Yes": 3}).fit(X, labels)


@pytest.mark.parametrize(
    ("estimator", "axes"),
    [(MultiTaskSVC, ()), (MultiTaskNPSVC, (2,)), (MultiTaskTwinSVC, (2,))],
)
def test_more_classes_are_one_against_the_rest(estimator, axes):
    X, y = related_labels(n_classes=3)
    model = estimator(0).fit(X, y)
    assert model.coef_.shape == (4, 3, *axes, 4) and model.intercept_.shape == (4, 3, *axes)
    for label in range(3):
        binary = estimator(0).fit(X, y == label)
        np.testing.assert_allclose(model.coef_[:, label], binary.coef_)
        np.testing.assert_allclose(
            model.decision_function(X)[:, label], binary.decision_function(X)
        )


@every_model
def test_unseen_tasks_get_one_model_and_one_warning(model):
    X, y = related_labels()
    new = np.vstack([X[:5], X[:5]])
    new[:, 0] = np.repeat([-7, 99], 5)
    with pytest.warns(UnseenTaskWarning, match="-7, 99") as caught:
        values = scores(model, X, y, on=new)
    assert len(caught) == 1
    np.testing.assert_allclose(values[:5], values[5:])


def test_an_unseen_task_gets_the_shared_plane():
    X, y = related_labels()
    new = X * [0, 1, 1, 1, 1] + [9, 0, 0, 0, 0]
    linear = MultiTaskSVC(0, tol=1e-10).fit(X, y)
    same_kernel = MultiTaskSVC(0, kernel="poly", degree=1, gamma=1.0, coef0=0, tol=1e-10).fit(X, y)
    expected = X[:, 1:] @ linear.shared_coef_ + linear.shared_intercept_
    for model in (linear, same_kernel):
        with pytest.warns(UnseenTaskWarning):
            np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-3)


@every_model
def test_tiny_one_class_tasks_and_useless_columns(model):
    X, y = related_labels(n=150, n_tasks=60)
    X = np.column_stack([X, X[:, 1], np.zeros(150), np.full(150, 5.0)])
    assert (np.bincount(X[:, 0].astype(int)) == 1).any()
    values = scores(clone(model).set_params(**{"tol": 1e-6} if hasattr(model, "tol") else {}), X, y)
    assert np.corrcoef(values, y)[0, 1] > 0.5


@pytest.mark.parametrize(
    "model", [MultiTaskNPSVC(0), MultiTaskTwinSVC(0), MultiTaskRidgeClassifier(0)], ids=repr
)
def test_thousands_of_tasks(model):
    X, y = related_labels(n=9000, n_tasks=3000)
    assert model.fit(X, y).score(X, y) > 0.75 and len(model.tasks_) == 3000


@pytest.mark.parametrize("svm", SVMS)
def test_large_features(svm):
    X, y = related_labels()
    X[:, 1] += 1e5
    assert svm(0).fit(X, y).dual_gap_ < 1e-6
    near = scores(svm(0, kernel="rbf"), X - [0, 1e5, 0, 0, 0], y)
    np.testing.assert_allclose(scores(svm(0, kernel="rbf"), X, y), near, atol=0.01)
    with pytest.raises(ValueError, match="scale the features"):
        svm(0, kernel="poly").fit(X, y)


@pytest.mark.parametrize("svm", SVMS)
@pytest.mark.parametrize("seed", range(5))
def test_unscaled_features_in_tasks_with_fewer_rows_than_features(svm, seed):
    X, y = related_labels(n=600, d=10, n_tasks=60, seed=seed)
    X[:, 1:6] += 2000
    assert svm(0, C=5, sharing=0.99).fit(X, y).dual_gap_ <= 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_separable_classes_with_a_large_C(seed):
    X, y = related_labels(n=40, d=10, n_tasks=1, seed=seed, noise=0)
    assert MultiTaskSVC(0, C=1000, solver="interior-point").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("solver", ["interior-point", "coordinate-descent", "admm"])
def test_a_task_with_no_support_vectors(kernel, solver):
    X = np.array([[0, -1.0], [0, 1.0], [1, -1.5], [1, 1.5]])
    model = MultiTaskSVC(0, C=100, sharing=1, kernel=kernel, gamma=0.05, solver=solver, tol=1e-9)
    assert model.fit(X, [0, 1, 0, 1]).support_.tolist() == [0, 1]
    assert model.predict(X).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("solver", ["auto", "interior-point", "admm"])
@pytest.mark.parametrize("svm", SVMS)
def test_an_exact_kernel_that_cannot_fit_is_refused(svm, solver):
    X = np.zeros((400_000, 2))
    with pytest.raises(ValueError, match="GB of memory"):
        svm(0, kernel="rbf", solver=solver).fit(X, np.arange(len(X)) % 2)


@pytest.mark.parametrize("solver", ["interior-point", "coordinate-descent", "admm"])
def test_stopping_short_warns(solver):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        MultiTaskNPSVC(0, solver=solver, max_iter=1).fit(*related_labels())


def test_auto_solver_follows_the_shape():
    X, y = related_labels(n=2000)
    assert MultiTaskNPSVC(0).fit(X, y).solver_ == "interior-point"
    wide = sparse.random_array((2000, 20_000), density=1e-3, rng=np.random.default_rng(0))
    assert MultiTaskNPSVC().fit(wide, y).solver_ == "coordinate-descent"


@pytest.mark.parametrize(
    "settings",
    [
        {"C": np.nan}, {"C": np.inf}, {"C": 0}, {"C": {0: 1.0}}, {"C_own": -1}, {"epsilon": np.nan},
        {"sharing": 1.5}, {"sharing": np.nan}, {"sharing": [0.5]}, {"sharing": "most"},
        {"sharing": "auto", "kernel": "rbf"}, {"gamma": -1.0}, {"degree": 1.5}, {"kernel": "tanh"},
        {"coef0": -1, "kernel": "poly"}, {"solver": "smo"}, {"tol": np.nan}, {"max_iter": 0},
        {"n_jobs": 0}, {"class_weight": {0: np.nan}}, {"task_column": 9}, {"task_column": "site"},
    ],
    ids=str,
)  # fmt: skip
def test_bad_parameters_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        MultiTaskNPSVC(0).set_params(**settings).fit(*related_labels())


@pytest.mark.parametrize("model", LINEAR, ids=repr)
def test_bad_data_is_named(model):
    X, y = related_labels()
    for column, value, message in [
        (0, np.nan, "task column"),
        (2, np.nan, "NaN"),
        (2, np.inf, "infinity"),
    ]:
        damaged = X.copy()
        damaged[3, column] = value
        with pytest.raises(ValueError, match=message):
            clone(model).fit(damaged, y)
    with pytest.raises(ValueError, match="scaler"):
        make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    frame = pd.DataFrame(X, columns=NAMES)
    fitted = clone(model).fit(frame, y)
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[["site", "b", "a", "c", "d"]])
    with pytest.raises(ValueError, match="missing:\n- c"):
        fitted.predict(frame.drop(columns="c"))


def test_inside_a_pipeline_a_search_and_a_named_scorer():
    X, y = related_labels(n=400, spread=3)
    frame = pd.DataFrame(X, columns=NAMES).astype({"site": str})
    scale = make_column_transformer(
        (StandardScaler(), NAMES[1:]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), MultiTaskNPSVC("site"))
    search = GridSearchCV(
        pipeline, {"multitasknpsvc__sharing": [0.5, 1.0]}, scoring="roc_auc", cv=3
    )
    shared, pooled = search.fit(frame, y).cv_results_["mean_test_score"]
    assert shared > 0.95 > pooled
    assert (cross_val_predict(pipeline, frame, y, cv=3) == y).mean() > 0.9
