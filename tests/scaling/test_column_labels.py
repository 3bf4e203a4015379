"""A column's label is data: it is never an attribute or a pattern, and it need not be text."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from synthetic import related_tasks

import kinlearn

X, y = related_tasks(n=60, d=5)
ATTRIBUTES = ["chunks", "shape", "columns", "dtype", "to_delayed", "sparse"]
PATTERNS = ["*", "^.*$", "^a$", "", "a", "a b"]
MIXED = ["task", 3, 1.5, (0, 1), None, "x"]
FRAMES = {
    "attributes": lambda: pd.DataFrame(X, columns=ATTRIBUTES),
    "patterns": lambda: pl.DataFrame(dict(zip(PATTERNS, X.T, strict=True))),
    "numbers": lambda: pd.DataFrame(X, columns=[5, 4, 3, 2, 1, 0]),
    "mixed": lambda: pd.DataFrame(X, columns=MIXED),
    "dask attributes": lambda: dd.from_pandas(pd.DataFrame(X, columns=ATTRIBUTES), 2),
    "dask mixed": lambda: dd.from_pandas(pd.DataFrame(X).rename(columns={0: "task"}), 2),
}
MODELS = [
    kinlearn.MultiTaskRidge(0),
    kinlearn.TransferLasso(tol=1e-12),
    kinlearn.RandomFeatureRidge(1.0, n_features=20, random_state=0),
    kinlearn.SharedLossRegressor(),
]


@pytest.mark.parametrize("name", FRAMES)
def test_labels_change_nothing(name):
    for model in MODELS[:-1] if "dask" in name else MODELS:
        frame, expected = FRAMES[name](), clone(model).fit(X, y).predict(X)
        found = np.asarray(clone(model).fit(frame, y).predict(frame))
        np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=repr(model))


def test_columns_are_named_by_labels_of_any_type():
    frame = FRAMES["mixed"]()
    assert kinlearn.MultiTaskRidge("task").fit(frame, y).tasks_.tolist() == [0, 1, 2, 3]
    for rows, place in (frame, 1), (FRAMES["numbers"](), 2):
        coef = kinlearn.TransferLasso(1e3, source_coef={3: 2.0}).fit(rows, y).coef_
        assert coef.tolist() == (2.0 * np.eye(6)[place]).tolist()


def test_a_row_labelled_columns_is_not_a_list_of_columns():
    second = pd.Series(y, index=["columns", *range(1, 60)])
    assert kinlearn.RandomizedKernelCCA(1, features="linear").fit(X, second).y_names_ is None
