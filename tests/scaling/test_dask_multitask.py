"""The multi-task models on real Dask workers, against the same fits in memory."""

import itertools
import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from synthetic import related_labels, related_tasks

import kinlearn
from kinlearn import (
    MultiTaskNPSVC,
    MultiTaskRidge,
    MultiTaskRidgeClassifier,
    MultiTaskSVC,
    MultiTaskTwinSVC,
)
from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.multitask import _distributed, _interior

SVMS = [MultiTaskSVC, MultiTaskNPSVC, MultiTaskTwinSVC]
UNEVEN = (0, 1, 129, 0, 170)


def cut(sizes, *arrays):
    return [da.from_array(array, chunks=(sizes, *array.shape[1:])) for array in arrays]


def assert_same_svm(spread, local, X):
    assert spread.dual_gap_ <= spread.tol and spread.solver_ == "interior-point"
    np.testing.assert_allclose(spread.objective_, local.objective_, rtol=2 * spread.tol)
    np.testing.assert_allclose(spread.decision_function(X), local.decision_function(X), atol=1e-5)


def in_memory(model, *arrays):
    return clone(model).set_params(solver="interior-point").fit(*arrays)


@pytest.mark.parametrize("estimator", SVMS)
def test_svms_equal_those_in_memory(cluster, estimator):
    """With row and class weights, empty partitions, and one whose only row weighs nothing."""
    X, y = related_labels(n=300, n_tasks=12)
    weights = np.random.default_rng(0).uniform(-0.3, 2, 300).clip(0)
    weights[0] = 0
    model = estimator(0, C=0.7, sharing=[0, 0.3, 0.9, 1], class_weight="balanced", tol=1e-4)
    local = in_memory(model, X, y, weights)
    assert_same_svm(model.fit(*cut(UNEVEN, X, y, weights)), local, X)
    np.testing.assert_allclose(model.shared_coef_, local.shared_coef_, atol=1e-5)


@pytest.mark.parametrize("estimator", SVMS)
@pytest.mark.parametrize("order", ["random", "by task", "by class"])
@pytest.mark.slow
def test_any_partitioning_gives_the_same_svm(estimator, order):
    """With learned sharing, and in this thread, where a pass is quicker."""
    X, y = related_labels(n=300, n_tasks=12, n_classes=3 if order == "by class" else 2)
    rows = np.argsort({"random": X[:, 1], "by task": X[:, 0], "by class": y}[order])
    model = estimator(0, sharing="auto", tol=1e-3)
    with dask.config.set(scheduler="sync"):
        model.fit(*cut((90, 0, 110, 100), X[rows], y[rows]))
    assert_same_svm(model, in_memory(model, X, y), X)


def test_each_plane_keeps_its_own_parameters_on_sparse_partitions():
    X, y = related_labels(n=300)
    X[:, 1:] *= X[:, 1:] > 0
    model = MultiTaskNPSVC(0, C={0: 0.3, 1: 2}, C_own={0: 1.5, 1: 0}, sharing={0: 0.2, 1: 0.9})
    rows, labels = cut((100, 200), X, y)
    local = in_memory(model, X, y)
    assert_same_svm(model.fit(rows.map_blocks(sparse.csr_array), labels), local, X)


def test_the_gap_of_an_unfinished_fit_is_real(cluster):
    """The objective is that of the returned planes, and the dual bound is below the optimum."""
    X, y = related_labels(n=300)
    with pytest.warns(ConvergenceWarning):
        model = MultiTaskSVC(0, C=2, sharing=0.7, max_iter=4).fit(*cut(UNEVEN, X, y))
    u = np.append(model.shared_coef_, model.shared_intercept_)
    v = np.column_stack([model.coef_, model.intercept_]) - u
    hinges = np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0)
    assert model.objective_ == pytest.approx(u @ u / 1.4 + (v**2).sum() / 0.6 + 2 * hinges.sum())
    optimum = MultiTaskSVC(0, C=2, sharing=0.7, solver="coordinate-descent").fit(X, y).objective_
    assert model.objective_ * (1 - model.dual_gap_) < optimum < model.objective_
    with pytest.warns(ConvergenceWarning):
        assert model.dual_gap_ == pytest.approx(in_memory(model, X, y).dual_gap_)


@pytest.mark.parametrize("estimator", [MultiTaskSVC, MultiTaskTwinSVC])
@pytest.mark.slow
def test_nystroem_kernels_draw_the_same_landmarks(cluster, estimator):
    X, y = related_labels(n=300)
    model = estimator(0, kernel="rbf", n_features=12, random_state=0, tol=1e-4)
    local = in_memory(model, X, y)
    assert_same_svm(model.fit(*cut(UNEVEN, X, y)), local, X)
    np.testing.assert_array_equal(model.feature_map_.landmarks, local.feature_map_.landmarks)


@pytest.mark.slow
def test_an_svm_from_a_data_frame_predicts_lazily_and_saves(cluster, tmp_path):
    frame, y = awkward_table()
    # Near 1e4, the tasks of one and two rows lose digits in memory, where they have a cheaper form.
    # The two solvers then stop at different points within `tol`, and their scores differ by 0.05.
    frame["b"] -= 1e4
    labels = pd.Series(np.where(y > np.median(y), "high", "low"))
    rows = dd.from_pandas(frame, npartitions=3)
    model = MultiTaskSVC("task", tol=1e-4).fit(rows, dd.from_pandas(labels, npartitions=3))
    assert_same_svm(model, in_memory(model, frame, labels), frame)
    assert model.support_vectors_.shape == (0, 5)
    assert model.support_.shape == model.support_tasks_.shape == model.dual_coef_.shape == (0,)
    kinlearn.save(model, tmp_path / "model")
    loaded = kinlearn.load(tmp_path / "model")
    predicted, scores = loaded.predict(rows), loaded.decision_function(rows)
    assert isinstance(predicted, da.Array) and isinstance(scores, da.Array)
    np.testing.assert_array_equal(predicted.compute(), model.predict(frame))
    np.testing.assert_allclose(scores.compute(), model.decision_function(frame))


def unreadable(on_dask):
    return PartitionedArray(Batches.of([0], on_dask).map(lambda zero: 1 / zero), np.empty((0, 3)))


def test_prediction_reads_nothing_until_asked():
    model = MultiTaskNPSVC(0).fit(*related_labels(d=2))
    scores = model.decision_function(unreadable(True))
    with pytest.raises(ZeroDivisionError):
        scores.batches.collect()


@pytest.mark.parametrize("estimator", SVMS)
@pytest.mark.parametrize(
    ("settings", "on_dask", "message"),
    [
        ({"kernel": "rbf"}, True, "exact kernel.*n_features"),
        ({"solver": "coordinate-descent"}, True, "cannot work on Dask"),
        ({"solver": "admm"}, True, "cannot work on Dask"),
        ({}, False, "cannot stream a file"),
    ],
)
def test_refusals_come_before_any_pass(estimator, settings, on_dask, message):
    with pytest.raises(ValueError, match=message):
        estimator(0, **settings).fit(unreadable(on_dask), unreadable(on_dask))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e30, "scale the features")])
def test_a_bad_value_in_one_partition_is_named(cluster, value, message):
    X, y = related_labels(n=300)
    X[200, 2] = value
    with pytest.raises(ValueError, match=message):
        MultiTaskSVC(0).fit(*cut(UNEVEN, X, y))


def made_on_a_worker(place, n):
    """Tasks `place` and `place` + 1, with the label in the last column."""
    X, y = related_labels(n=n, d=6, n_tasks=2, seed=place)
    X[:, 0] += place
    return np.column_stack([X, y])


def generated(sizes):
    parts = [dask.delayed(made_on_a_worker)(place, n) for place, n in enumerate(sizes)]
    return da.concatenate(
        [da.from_delayed(part, (n, 8), float) for part, n in zip(parts, sizes, strict=True)]
    )


@pytest.mark.slow
def test_rows_stay_where_they_are_and_do_not_pile_up(cluster, monkeypatch):
    """All on one worker, so that the idle one would steal them if it could."""
    sizes, n_tasks = [40_000] * 5, 6
    busy = next(iter(cluster.nthreads()))
    prepare, received, stored, tasks_sent = _distributed.held, [], [], set()

    def on_one_worker(parts):
        futures = cluster.compute(parts.calls, workers=[busy])
        return prepare(Batches(futures, True))

    def gather(*arguments, gather=cluster.gather, **options):
        result = gather(*arguments, **options)
        received.append(len(pickle.dumps(result)))
        return result

    def direction(*arguments, direction=_interior._direction):
        stored.append(cluster.run(lambda dask_worker: dask_worker.state.nbytes))
        return direction(*arguments)

    def map_each(functions, *parts, map_each=_distributed.map_each):
        functions = list(functions)
        tasks_sent.update(len(f.args[-1]) for f in functions if f.args[-1] is not None)
        return map_each(functions, *parts)

    monkeypatch.setattr(_distributed, "held", on_one_worker)
    monkeypatch.setattr(_distributed, "map_each", map_each)
    monkeypatch.setattr(_interior, "_direction", direction)
    monkeypatch.setattr(cluster, "gather", gather)
    table = generated(sizes)
    model = MultiTaskSVC(0, tol=1e-3).fit(table[:, :-1], table[:, -1])
    assert len(model.tasks_) == n_tasks and tasks_sent == {2}
    assert len(received) > 3 * model.n_iter_ and max(received) < min(sizes) / 4
    assert max(held for each in stored for worker, held in each.items() if worker != busy) < 10**5
    rows_and_hinges = 8 * sum(sizes) * (9 + 8.2)
    assert all(rows_and_hinges / 2 < each[busy] < 2.5 * rows_and_hinges for each in stored)


def test_dask_still_counts_the_name_of_tasks_that_stay_in_place_as_instant():
    from distributed.stealing import fast_tasks

    assert dask.utils.key_split(f"{_distributed._InPlace(len).__name__}-{'0a' * 16}") in fast_tasks


def test_a_pass_can_be_run_again():
    """Dask may, so no pass changes what it is given."""
    visit, n_passes = _distributed._visit, itertools.count()

    def twice(*arguments):
        before = pickle.dumps(arguments)
        result = visit(*arguments)
        assert pickle.dumps(arguments) == before
        next(n_passes)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_distributed, "_visit", twice)
        model = MultiTaskNPSVC(0).fit(*cut((300,), *related_labels(n=300)))
    assert next(n_passes) > 3 * model.n_iter_


@pytest.mark.slow
def test_killing_a_worker_mid_fit_changes_nothing(restarting_cluster, monkeypatch):
    table, iterations, killed = generated([200] * 4), itertools.count(), []
    client = restarting_cluster
    pids = client.run(os.getpid)

    def direction(rows, *arguments, direction=_interior._direction):
        if next(iterations) == 3:
            holders = client.who_has(client.futures_of(rows._latest[0].calls))
            killed.append(pids[next(iter(holders.values()))[0]])
            os.kill(killed[0], signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        return direction(rows, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(_interior, "_direction", direction)
        model = MultiTaskSVC(0).fit(table[:, :-1], table[:, -1])
    assert killed[0] not in client.run(os.getpid, on_error="ignore").values()
    rows = table.compute(scheduler="sync")
    local = in_memory(model, rows[:, :-1], rows[:, -1])
    assert_same_svm(model, local, rows[:, :-1])
    assert model.n_iter_ == local.n_iter_ > 4


def awkward_table():
    """Text ids, tasks of one and two rows, a constant column, and one constant within tasks."""
    X, y = related_tasks(n=300, d=3, n_tasks=8)
    X[:3, 0] = [8, 9, 9]
    frame = pd.DataFrame({"a": X[:, 1], "task": [f"{task:03.0f}" for task in X[:, 0]]})
    return frame.assign(b=X[:, 2] + 1e4, c=X[:, 3], fixed=7.1, by_task=X[:, 0] % 3), y


def split_frame(*columns):
    """Into three partitions and an empty one."""
    cuts = [(0, 2), (2, 2), (2, 170), (170, 300)]
    return [
        dd.from_delayed([dask.delayed(each.iloc[a:b]) for a, b in cuts], meta=each.iloc[:0])
        for each in columns
    ]


@pytest.mark.parametrize("settings", [{}, {"sharing": 0.7, "alpha": 2.0}, {"sharing": 0.2}])
@pytest.mark.parametrize("weight", [None, 0.1, 3.0])
def test_ridge_equals_that_in_memory(cluster, settings, weight):
    frame, y = awkward_table()
    columns = [frame, pd.Series(y)]
    if weight is not None:
        columns.append(pd.Series(weight * np.random.default_rng(0).integers(4, size=300)))
        columns[-1][:3] = weight
    local = MultiTaskRidge("task", **settings).fit(*columns)
    rows, *others = split_frame(*columns)
    model = MultiTaskRidge("task", **settings).fit(rows, *others)
    np.testing.assert_array_equal(model.tasks_, local.tasks_)
    np.testing.assert_allclose(model.coef_, local.coef_, atol=1e-5)  # one column is near 1e4
    intervals = model.predict_interval(rows)
    assert isinstance(intervals, da.Array)
    np.testing.assert_allclose(intervals.compute(), local.predict_interval(frame), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.slow
def test_ridge_classifier_equals_that_in_memory(cluster, loss, n_classes):
    frame, y = awkward_table()
    labels = pd.Series(np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1][: n_classes - 1])])
    columns = [frame, labels, pd.Series(np.random.default_rng(0).uniform(0.5, 3, 300))]
    model = MultiTaskRidgeClassifier("task", loss=loss, class_weight="balanced")
    local = clone(model).fit(*columns)
    rows, *others = split_frame(*columns)
    scores = model.fit(rows, *others).decision_function(rows).compute()
    np.testing.assert_allclose(scores, local.decision_function(frame), atol=1e-3)
    np.testing.assert_array_equal(model.predict(rows).compute(), local.predict(frame))
