import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from transfer_cases import LOSSES, loss_name, problem

import kinlearn
from kinlearn import TransferLasso, TransferLogisticRegression, transfer_path


def estimator(kind, search=False, **parameters):
    name = "TransferLasso" if kind == "squared" else "TransferLogisticRegression"
    return getattr(kinlearn, name + "CV" * search)(**parameters)


def outputs(model, X):
    """Multinomial coefficients need not be unique, but the probabilities are."""
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("seed", range(150))
def test_small_degenerate_batches_converge(seed):
    rng, kind = np.random.default_rng(seed), LOSSES[seed % 3]
    X, y, source = problem(kind, rng.choice([1, 2, 3, 8, 20, 250]), 15, seed)
    X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 7.0, 0.0, X[:, 4], X[:, 5] > 0
    X[:, 6] = 1 - X[:, 3]
    X[:, 7] += rng.choice([0, 2000])
    weights = np.where(np.arange(15) == 8, rng.choice([0, 1, 1]), 1)
    path = transfer_path(
        sparse.csr_array(X) if seed % 4 == 0 else X, y, loss=loss_name(kind),
        classes=range(3 if kind == "multinomial" else 2), source_coef=source * (np.arange(15) != 7),
        transfer=rng.choice([0, 0.25, 0.5, 0.75, 1]), l1_ratio=rng.choice([1, 1, 0.5]),
        standardize=seed % 2, intercept_penalty=rng.choice([0, 0.1]), penalty_weights=weights,
        n_alphas=20,
    )  # fmt: skip
    assert np.isfinite(path.coefs).all() and np.isfinite(path.intercepts).all()
    assert path.dual_gaps.max() <= 1e-6
    assert np.all(path.coefs[..., :2] == source[..., :2])


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("n", [60, 400])
def test_the_form_of_the_data_does_not_matter(kind, n):
    X, y, source = problem(kind, n)
    X = X.astype(np.float32).astype(float)
    counts = np.arange(n) % 3
    model = estimator(kind, source_coef=source, standardize=True, tol=1e-11)
    expected = outputs(model.fit(X.repeat(counts, axis=0), y.repeat(counts)), X)
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    for form in (
        X.astype(np.float32),
        frozen,
        sparse.coo_array(X),
        sparse.csc_matrix(X),
        X.tolist(),
    ):
        np.testing.assert_allclose(outputs(model.fit(form, y, counts), X), expected, atol=1e-6)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("n", [60, 400])
def test_standardising_makes_units_and_origins_irrelevant(kind, n):
    X, y, source = problem(kind, n)
    units = np.geomspace(1e-6, 1e6, X.shape[1])
    plain = estimator(kind, source_coef=source, standardize=True).fit(X, y)
    moved = estimator(kind, source_coef=source / units, standardize=True).fit((X + 1e5) * units, y)
    np.testing.assert_allclose(outputs(moved, (X + 1e5) * units), outputs(plain, X), atol=1e-4)


def test_one_row_and_a_constant_target():
    X, _, source = problem("squared")
    for search in (False, True):
        one = estimator("squared", search, source_coef=source).fit(X[:1], [3.0])
        assert one.n_changes_ == 0 and one.predict(X[:1]) == pytest.approx(3.0)
        flat = estimator("squared", search).fit(X, np.full(len(X), 0.1))
        assert not flat.coef_.any() and flat.intercept_ == pytest.approx(0.1)


@pytest.mark.parametrize("search", [False, True])
def test_batches_that_lack_classes(search):
    X, y, source = problem("multinomial")
    labels, classes = np.array(["c", "a", "b"])[y], ["c", "a", "b"]
    model = estimator("multinomial", search, source_coef=source, source_intercept=[0.1, 0.2, 0.3])
    with pytest.raises(ValueError, match="one class"):
        model.fit(X[y == 0], labels[y == 0])
    model.set_params(classes=classes).fit(X[y == 0], labels[y == 0])
    assert model.intercept_.tolist() == [0.1, 0.2, 0.3]
    model.fit(X[y > 0], labels[y > 0])
    assert model.classes_.tolist() == classes
    assert 0 < model.predict_proba(X[y > 0])[:, 0].mean() < 0.1
    with pytest.raises(ValueError, match="label 'd'"):
        model.fit(X[:2], ["a", "d"])


@pytest.mark.parametrize("weights", [[1, 1], [0, 1]])
@pytest.mark.parametrize("alpha", [0, 1e-6])
def test_separable_classes_give_a_finite_fit(alpha, weights):
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = TransferLogisticRegression(alpha, penalty_weights=weights).fit(X, X[:, 0] > 0)
    assert np.isfinite(model.coef_).all() and model.score(X, X[:, 0] > 0) == 1


@pytest.mark.parametrize("kind", LOSSES)
def test_a_column_that_is_all_zero_in_few_folds(kind):
    X, y, source = problem(kind)
    X[1:, 0] = 0
    X[0, 0], folds = 1.5, [(np.arange(20, 60), np.arange(20)), (np.arange(40), np.arange(40, 60))]
    source[..., 0] = 0  # so that in the first fold, the column might as well be absent
    model = estimator(kind, True, standardize=True, alphas=[0.1, 0.02], cv=folds, tol=1e-10)
    without = model.set_params(source_coef=source[..., 1:]).fit(X[:, 1:], y).cv_losses_
    losses = model.set_params(source_coef=source).fit(X, y).cv_losses_
    assert np.isfinite(losses).all()
    np.testing.assert_allclose(losses[..., 0], without[..., 0], rtol=1e-6)


def test_sparse_data_stays_sparse():
    rng = np.random.default_rng(0)
    X = sparse.random_array((5000, 20_000), density=5e-4, rng=rng, format="csr")
    y = X[:, :200].sum(axis=1)
    TransferLasso().fit(X[:5], y[:5])  # loading the solver is not the fit's memory
    tracemalloc.start()
    model = TransferLasso(0.01, standardize=True).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_changes_ > 50 and peak < 20e6  # dense, X alone is 800 MB


@pytest.mark.parametrize(
    "parameters",
    [
        {"alpha": np.nan}, {"alpha": -1}, {"transfer": 2}, {"l1_ratio": np.inf}, {"tol": 0},
        {"source_coef": [1.0]}, {"source_coef": [np.nan] * 12}, {"source_coef": {"a": 1}},
        {"source_intercept": np.inf}, {"penalty_weights": [-1] * 12}, {"intercept_penalty": -1},
    ],
)  # fmt: skip
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        TransferLasso(**parameters).fit(*problem("squared")[:2])


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (np.inf, "inf"), (1e200, "large")])
def test_bad_values_are_refused(value, words):
    X, y, _ = problem("squared")
    with pytest.raises(ValueError, match=words):
        transfer_path(X, np.append(y[1:], value))
    X[0, 0] = value
    with pytest.raises(ValueError, match=words):
        transfer_path(X, y)


def test_other_columns_at_prediction_are_refused():
    X, y, _ = problem("squared", p=3)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = TransferLasso().fit(frame, y)
    for columns in ("cba", "ab"):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(frame[list(columns)])
