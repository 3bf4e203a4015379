"""One meaning of `n_jobs`, and no oversubscription between our threads, BLAS's and other pools."""

import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np
import pytest
from synthetic import related_labels
from threadpoolctl import ThreadpoolController

import kinlearn
from kinlearn import MultiTaskNPSVC, MultiTaskSVC
from kinlearn._base.threads import Workers, blas_threads
from kinlearn.multitask import _arrow

BLAS = ThreadpoolController().select(user_api="blas")


def blas_counts():
    """CVXPY's solvers may have loaded a BLAS that has no threads."""
    return {
        each["num_threads"] for each in BLAS.info() if each.get("threading_layer") != "disabled"
    }


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 8)
    monkeypatch.setattr("kinlearn._base.threads.usable_cpus", lambda: 8)
    with BLAS.limit(limits=4):
        yield
        assert blas_counts() == {4}


def test_counts():
    assert [Workers(n).count for n in (None, -1, -2, -20, 1, 3, 12)] == [8, 8, 7, 1, 1, 3, 12]


def test_a_block_caps_everything_within_it():
    with kinlearn.threads(3):
        assert [Workers(n).count for n in (None, -2, 2, 6)] == [3, 2, 2, 3]
        assert blas_counts() == {3}
        with kinlearn.threads(6), kinlearn.threads(None):
            assert Workers(None).count == 3 and blas_counts() == {3}
    assert Workers(None).count == 8


def test_our_threads_start_no_more_threads():
    with Workers(3) as workers:
        found = workers.map(lambda n: (Workers(n).count, blas_counts()), [None, 5, -2])
    assert found == [(1, {1})] * 3


def test_items_run_side_by_side_and_come_back_in_order():
    together = threading.Barrier(3, timeout=60)
    with Workers(3) as workers:
        assert workers.map(lambda k: (together.wait(), k)[1], range(30)) == list(range(30))
        with pytest.raises(ZeroDivisionError):
            workers.map(lambda k: 1 / k, range(-5, 5))


@pytest.mark.parametrize(("n_jobs", "expected"), [(1, 8), (2, 1)])
def test_a_joblib_task_has_one_thread(n_jobs, expected):
    tasks = (joblib.delayed(lambda: Workers(None).count)() for _ in range(4))
    assert joblib.Parallel(n_jobs, backend="threading")(tasks) == [expected] * 4


def test_a_users_dask_task_has_one_thread(cluster):
    assert cluster.submit(lambda: Workers(None).count, pure=False).result() == 1


def test_blas_caps_may_end_in_any_order():
    first, second = blas_threads(1), blas_threads(2)
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        assert blas_counts() == {1}
        first.__exit__(None, None, None)
        assert blas_counts() == {2}
        other.submit(second.__exit__, None, None, None).result()
    assert blas_counts() == {4}


def test_fits_in_several_threads_leave_blas_as_it_was():
    X, y = related_labels()
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda n: MultiTaskSVC(0, n_jobs=n).fit(X, y), [1, 2, 3, None] * 3))
    assert blas_counts() == {4}
    np.testing.assert_allclose([model.objective_ for model in models], models[0].objective_)


@pytest.mark.parametrize("solver", ["interior-point", "admm"])
@pytest.mark.parametrize("n_tasks", [1, 3, 150])
def test_batches_may_cut_tasks_anywhere(monkeypatch, shared_work, n_tasks, solver):
    """One task in many batches, and batches of both tall tasks and ones with too few rows."""
    X, y = related_labels(n=1500, d=6, n_tasks=n_tasks)
    model = MultiTaskNPSVC(0, C=0.1, solver=solver, tol=1e-4, n_jobs=3)
    whole = model.fit(X, y).coef_, model.support_, model.dual_coef_
    monkeypatch.setattr(_arrow, "_BATCH_VALUES", 1)
    np.testing.assert_allclose(model.fit(X, y).coef_, whole[0], atol=1e-7)
    np.testing.assert_array_equal(model.support_, whole[1])
    np.testing.assert_allclose(model.dual_coef_, whole[2], atol=1e-6)
    assert max(shared_work) >= 8
