"""A large table is fitted in runs of rows, which changes no result."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse

import kinlearn
from kinlearn.mixed import time_evidence
from kinlearn.mixed._columns import SharedColumns
from kinlearn.tables.text import read_levels
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, Basis


def table(n=3000):
    rng = np.random.default_rng(0)
    x, (g, h, c) = rng.normal(size=n), rng.integers([[6], [4], [40]], size=(3, n))
    y = rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.4, 6)[g] + rng.normal(0, 0.3, 40)[c]))
    return pl.DataFrame({"x": x, "g": g, "h": h, "c": c, "y": y})


@pytest.mark.filterwarnings("ignore:The counts vary", "ignore:There are too many zeros")
@pytest.mark.parametrize(
    ("formula", "family", "order"),
    [
        ("y ~ x + (x | g)", "gaussian", "x"),
        ("y ~ x + (1 | g) + (1 | h)", "poisson", "g"),
        ("y ~ x + C(c)", "poisson", "x"),
        ("y ~ x + C(c)", "tweedie", "c"),  # no one run has all the levels
    ],
)
def test_runs_on_threads_give_the_fit_of_the_whole(formula, family, order, monkeypatch):
    rows, model = table().sort(order), kinlearn.MixedRegressor(formula, family)
    whole = model.fit(rows).fixed_effects_.select("term", "estimate", "std_error")
    monkeypatch.setattr("kinlearn.mixed.solver._RUN_ROWS", 700)
    monkeypatch.setattr("kinlearn.terms.encoding._FEWEST_SPARSE_ROWS", 0)
    found = []
    for count in (1, 2):
        with kinlearn.threads(count):
            found.append(model.fit(rows).fixed_effects_.select(whole.columns))
    assert_frame_equal(*found, rel_tol=1e-9)
    assert_frame_equal(found[0], whole, rel_tol=2e-3, abs_tol=1e-4)


@pytest.mark.parametrize("rows", [slice(0), slice(3, 17), slice(25, 99)])
def test_a_run_of_a_sparse_design(rows):
    X = sparse.random_array((30, 7), density=0.3, format="csc", random_state=0)
    found = Design.of(X, np.zeros(30, int)).take(rows).features
    np.testing.assert_array_equal(found.toarray(), X.toarray()[rows])


@pytest.mark.parametrize("low", [-700, 0, 95])
def test_many_whole_ids_are_in_the_order_of_their_texts(low):
    ids = low + np.random.default_rng(0).integers(12_000, size=5000)
    found = read_levels(pl.Series(ids), False)
    assert found.keys == sorted(set(map(str, ids)))
    assert np.array(found.keys)[found.codes].tolist() == list(map(str, ids))


def test_numbers_in_an_enum_are_read_as_numbers_and_a_stray_one_is_located():
    rows = table(300).with_columns(pl.when(pl.col("c") > 0).then("c"))
    levels = pl.Enum([*map(str, range(45)), "many"])
    with pytest.warns(UserWarning, match="left out"):
        model = kinlearn.MixedRegressor("y ~ c").fit(rows)
    text = rows.drop_nulls().with_columns(pl.col("c").cast(pl.String).cast(levels))
    np.testing.assert_array_equal(model.predict(text), model.predict(rows.drop_nulls()))
    with pytest.raises(ValueError, match=r"row 201.*'many'"):
        model.predict(text.with_columns(text["c"].scatter(200, "many")))


@pytest.mark.parametrize("step", [0.0, 0.6])
def test_some_levels_are_enough_to_find_a_drift_and_find_none_in_noise(step, monkeypatch):
    monkeypatch.setattr(time_evidence, "_AMPLE_ROWS", 0)
    monkeypatch.setattr(time_evidence, "_AMPLE_LEVELS", 60)
    rng, (g, week) = np.random.default_rng(0), np.indices((200, 20)).reshape(2, -1)
    y = rng.normal(0, step, (200, 20)).cumsum(axis=1).ravel() + rng.normal(size=4000)
    model = kinlearn.MixedRegressor("y ~ (1 | g)").fit(pl.DataFrame({"g": g, "y": y}))
    rows = Design.of(np.ones((4000, 1)), np.array([model.model_.tasks.index(str(k)) for k in g]), y)
    (z,) = time_evidence.time_evidence(model.result_, rows, 1.0 * week, rows.groupings).drift
    assert (z > 3.2) == bool(step)


@pytest.mark.parametrize("n_columns", [1, 2, 5, 8, 33])
def test_the_cross_products_of_dense_and_packed_columns_are_the_plain_ones(n_columns):
    rng = np.random.default_rng(n_columns)
    levels = [np.eye(12)[rng.integers(12, size=700), 1:] * rng.normal(size=(700, 1)) for _ in "ab"]
    X, weights = np.hstack([rng.normal(size=(700, n_columns)), *levels]), rng.normal(size=700)
    for features, whole in (X[:, :n_columns], X[:, :n_columns]), (sparse.csc_array(X), X):
        columns = np.append(np.arange(whole.shape[1]), INTERCEPT)
        basis = Basis(columns, np.zeros(len(columns)), rng.uniform(1, 2, len(columns)))
        shared = SharedColumns(basis, features)
        plain = np.column_stack([whole, np.ones(700)]) * basis.mixing
        assert len(shared.slots) == 2 * sparse.issparse(features)
        np.testing.assert_allclose(shared.gram(weights), plain.T * weights @ plain, atol=1e-9)
