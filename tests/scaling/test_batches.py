"""Batches give the same results here, on Dask's threads and on its workers."""

import operator
import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from kinlearn._base.batches import Batches, watching
from kinlearn._base.partitioned import map_rows, partitioned
from kinlearn._base.threads import Workers


@pytest.fixture(params=["here", "threads", "workers"])
def on_dask(request):
    if request.param == "workers":
        request.getfixturevalue("cluster")
    return request.param != "here"


def test_reduction_keeps_the_order_and_skips_none(on_dask):
    parts = Batches.of(range(23), on_dask).map(lambda k: [k] if k % 3 else None)
    assert parts.reduce(operator.add) == [k for k in range(23) if k % 3]
    assert Batches.of([None, None], on_dask).reduce(operator.add) is None


def test_parts_come_in_order_with_progress(on_dask):
    shares = []
    with watching(shares.append):
        assert list(Batches.of(range(20), on_dask).map(pow, [2] * 20).persist()) == [
            k * k for k in range(20)
        ]
    assert shares == sorted(shares) and shares[-1] == 1


def test_an_error_in_a_part_reaches_the_caller(on_dask):
    with watching(lambda share: None), pytest.raises(ValueError, match="invalid literal"):
        Batches.of(["1", "x"], on_dask).map(int).reduce(operator.add)


def test_two_views_of_a_part_read_it_once():
    reads = []
    source = Batches.of([1, 2]).map(lambda k: reads.append(k) or k)
    assert list(source.map(str).map(operator.mul, source)) == ["1", "22"]
    assert reads == [1, 2]


def test_work_runs_on_the_workers_with_one_thread_each(cluster):
    seen = Batches.of(range(8), True).map(lambda _: (os.getpid(), Workers(None).count)).collect()
    assert all(pid != os.getpid() and count == 1 for pid, count in seen)


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        list,
        pd.Series,
        lambda y: da.from_array(y, chunks=4),
        lambda y: dd.from_pandas(pd.Series(y), npartitions=2),
    ],
)
def test_inputs_are_cut_at_the_same_rows(wrap):
    X = np.arange(20.0).reshape(10, 2)
    rows, y = partitioned(da.from_array(X, chunks=((3, 0, 7), 1)), wrap(X[:, 0]))
    gaps = rows.map(lambda X, y: X[:, 0] - np.asarray(y), np.empty(0), y)
    assert gaps.shape == (10,) and not gaps[np.arange(10)].any()
    np.testing.assert_array_equal(rows[np.array([2, 3, 9])], X[[2, 3, 9]])


def test_misaligned_inputs_are_refused():
    X = dd.from_pandas(pd.DataFrame({"x": range(10)}), npartitions=2)
    with pytest.raises(ValueError, match="different numbers of rows"):
        partitioned(X, np.zeros(9))
    rows, y = partitioned(X, da.zeros(10, chunks=((3, 7),)))
    with pytest.raises(ValueError, match="partitioned differently"):
        rows.map(lambda X, y: y, np.empty(0), y).batches.collect()


def test_mapped_rows_stay_lazy():
    calls = []
    X = dd.from_pandas(pd.DataFrame({"x": range(10)}), npartitions=3)
    result = map_rows(
        lambda part: calls.append(1) or part.to_numpy(), X[X.x > 4], np.empty((0, 1), int)
    )
    assert not calls
    assert result.compute().ravel().tolist() == [5, 6, 7, 8, 9]
