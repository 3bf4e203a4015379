"""Problems for the SVM benchmarks. The task is column 0 of X."""

import numpy as np
from common import DATA, read
from scipy import sparse
from sklearn.preprocessing import normalize


def landmine():
    frame = read("landmine.csv")
    return frame.drop("label").to_numpy(order="c"), frame["label"].to_numpy()


def dense_tasks(n, d, n_tasks, seed=0):
    """Noisy labels from related planes. Rows are in no order, and nothing large is left behind."""
    rng = np.random.default_rng(seed)
    X, tasks = rng.standard_normal((n, d + 1)), rng.integers(n_tasks, size=n)
    planes = (rng.standard_normal(d) + 0.5 * rng.standard_normal((n_tasks, d))) * 2 / d**0.5
    scores = rng.standard_normal(n)
    for j in range(d):
        scores += X[:, j + 1] * planes[tasks, j]
    X[:, 0] = tasks
    return X, (scores > 0).astype(int)


def sparse_tasks(n, d, n_tasks, per_row=50, seed=0):
    """Rows like documents: unit length, with a few common columns and many rare ones."""
    rng = np.random.default_rng(seed)
    columns = (d * rng.random(n * per_row) ** 3).astype(np.int32)
    X = sparse.csr_array((rng.random(n * per_row), columns, np.arange(n + 1) * per_row), (n, d))
    X.sum_duplicates()
    X, tasks = normalize(X), rng.integers(n_tasks, size=n)
    scores = X @ rng.standard_normal(d) + 0.3 * (
        rng.standard_normal(n) + rng.standard_normal(n_tasks)[tasks]
    )
    return _with_tasks(X, tasks), (scores > np.median(scores)).astype(int)


def rcv1():
    """Is a story about companies (CCAT)? The three subsets are the tasks."""
    import polars as pl

    frame = pl.read_parquet(DATA / "rcv1v2_subsets.parquet")
    pointers = np.append(0, frame["indices"].list.len().cum_sum())
    values, columns = (frame[name].explode().to_numpy() for name in ("values", "indices"))
    X = sparse.csr_array(
        (values.astype(float), columns, pointers.astype(np.int32)), (len(frame), 47236)
    )
    y = frame["topics"].list.contains("CCAT").to_numpy().astype(int)
    return _with_tasks(X, frame["subset"].to_numpy()), y


def _with_tasks(X, tasks):
    return sparse.hstack([sparse.csr_array(tasks[:, None].astype(float)), X], format="csr")


def expanded(X, sharing):
    """The design in which a multi-task SVM is an ordinary one: a shared block, and one per task."""
    X = sparse.csr_array(X)
    tasks = np.unique(X[:, [0]].toarray(), return_inverse=True)[1].ravel()
    Z = sparse.hstack([X[:, 1:], np.ones((X.shape[0], 1))], format="csr")
    n, d = Z.shape
    columns = Z.indices + d * np.repeat(tasks, np.diff(Z.indptr))
    own = sparse.csr_array((Z.data, columns, Z.indptr), (n, d * (tasks.max() + 1)))
    design = sparse.csr_matrix(sparse.hstack([sharing**0.5 * Z, (1 - sharing) ** 0.5 * own]))
    design.indices, design.indptr = design.indices.astype(np.int32), design.indptr.astype(np.int32)
    return design
