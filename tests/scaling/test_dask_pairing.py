"""Row i of X stays with row i of y, whatever Dask did to the frame that they come from."""

import tracemalloc

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import kinlearn
from kinlearn._base.batches import Batches
from kinlearn._base.dask_inputs import is_shuffled
from kinlearn._base.partitioned import PartitionedArray

random = np.random.default_rng(0)
LEFT = pd.DataFrame(
    {"id": np.arange(600), "a": random.normal(size=600), "task": np.arange(600) % 3}
)
LEFT = LEFT.assign(y=3 * LEFT.a, weight=np.arange(600) % 2)
LEFT["half_right"] = LEFT.y.where(LEFT.weight > 0, 100.0)
RIGHT = pd.DataFrame({"id": random.permutation(600), "b": random.normal(size=600)})


def merged(**options):
    return dd.from_pandas(LEFT, 3).merge(dd.from_pandas(RIGHT, 3), on="id", **options)


def reordered(frame):
    """As after a shuffle, the order differs in each computation: here always, not by chance."""
    return frame.map_partitions(lambda rows: rows.sample(frac=1), meta=frame.head(0))


def assert_paired(frame):
    model = kinlearn.MultiTaskRidge("task", sharing=0.5, alpha=1e-6)
    model.fit(frame[["task", "a"]], frame["half_right"], frame["weight"])
    np.testing.assert_allclose(model.coef_, 3, atol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: reordered(dd.from_pandas(LEFT, 3)),
        merged,
        lambda: reordered(merged()),
        lambda: merged(shuffle_method="tasks"),
        lambda: dd.from_pandas(LEFT, 3).shuffle("task"),
        lambda: dd.from_pandas(LEFT, 3).sort_values("weight"),
    ],
)
def test_features_tasks_targets_and_weights_stay_together(make):
    assert_paired(make())


def test_on_workers(cluster):
    for frame in merged(), dd.from_pandas(LEFT, 3).shuffle("id"):
        assert is_shuffled(frame)
        assert_paired(frame)


def test_the_other_families():
    frame = reordered(merged())
    X, y = frame[["a", "b"]], frame["y"]
    lasso = kinlearn.TransferLassoCV(n_alphas=5, eps=1e-6).fit(X, y)
    np.testing.assert_allclose(lasso.coef_, [3, 0], atol=1e-3)
    with dask.config.set(scheduler="sync"):
        svm = kinlearn.MultiTaskSVC(tol=1e-2).fit(X, y > 0)
    assert svm.score(LEFT[["a"]].assign(b=0.0), LEFT.y > 0) > 0.97


def test_several_passes_see_the_same_rows():
    """CCA samples rows by position in one pass, and leaves those positions out of the next."""
    frame, whole = reordered(merged()), LEFT.merge(RIGHT)
    model = kinlearn.RandomizedKernelCCA(1, features="linear", random_state=0)
    model.fit(frame[["a", "b"]], frame[["y"]])
    np.testing.assert_allclose(model.predict(whole[["a", "b"]]), whole[["y"]], atol=1e-3)
    variates = model.transform(whole[["a", "b"]])
    assert (variates.mean(), variates.std()) == pytest.approx((0, 1), abs=1e-9)


def test_slices_of_one_array_stay_together():
    table = reordered(merged())[["a", "y"]].to_dask_array(lengths=True)
    for y in table[:, 1], table[:, 1].rechunk(250):
        model = kinlearn.MultiTaskRidge().fit(table[:, :1], y)
        assert model.coef_[0, 0] == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize(
    "split",
    [
        lambda frame: (frame[["a"]].values, frame["y"].values),
        lambda frame: (frame[["a"]], frame["y"].values),
        lambda frame: (frame[["a"]], frame["y"].compute()),
        lambda frame: (frame[["a"]], frame["y"].repartition(npartitions=2)),
    ],
)
@pytest.mark.parametrize(
    "model", [kinlearn.MultiTaskRidge(), kinlearn.RandomFeatureRidge(n_features=30, random_state=0)]
)
def test_what_cannot_be_paired_is_refused_until_it_is_persisted(split, model):
    frame = dd.from_pandas(LEFT, 3).shuffle("id")
    with pytest.raises(ValueError, match=r"cannot be paired.*persist"):
        model.fit(*split(frame))
    rows = (
        LEFT[["a"]]
        if hasattr(model.fit(*split(frame.persist())), "feature_names_in_")
        else LEFT[["a"]].to_numpy()
    )
    assert model.score(rows, LEFT.y) > 0.99


def test_columns_of_different_shuffles_are_refused():
    frame = dd.from_pandas(LEFT, 3)
    with pytest.raises(ValueError, match="cannot be paired"):
        kinlearn.MultiTaskRidge().fit(frame.shuffle("id")[["a"]], frame.shuffle("task")["y"])


def test_results_for_rows_in_no_fixed_order_are_refused():
    model, frame = kinlearn.MultiTaskRidge().fit(LEFT[["a"]], LEFT.y), merged()
    for call in model.predict, lambda X: model.score(X, frame["y"]):
        with pytest.raises(ValueError, match="could not be matched"):
            call(frame[["a"]])
    for fixed in frame.persist(), merged(shuffle_method="tasks"):
        np.testing.assert_allclose(
            model.predict(fixed[["a"]]).compute(), fixed["y"].compute(), atol=1e-6
        )


def test_only_the_columns_in_use_are_read(tmp_path, monkeypatch):
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

    dd.from_pandas(LEFT, 3).to_parquet(tmp_path)
    frame, read, columns = dd.read_parquet(tmp_path), ArrowDatasetEngine.read_partition, set()

    def watched(*arguments, **options):
        columns.update(rows := read(*arguments, **options))
        return rows

    monkeypatch.setattr(ArrowDatasetEngine, "read_partition", watched)
    assert_paired(frame)
    assert columns == {"task", "a", "half_right", "weight"}


def test_batches_of_many_small_tasks_need_no_more_memory_than_the_whole():
    rows = np.random.default_rng(0).normal(size=(2000, 42))
    rows[:, 0] = np.arange(2000) % 500
    X, y = rows[:, :-1], rows[:, 1] + rows[:, -1]

    def fit(wrap):
        model = kinlearn.MultiTaskRidge(0, sharing=0.5, alpha=1.0)
        tracemalloc.start()
        model.fit(wrap(X), wrap(y))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return model.coef_, peak

    whole, whole_peak = fit(np.copy)
    found, peak = fit(lambda a: PartitionedArray(Batches.of(np.split(a, 8)), a[:0]))
    np.testing.assert_allclose(found, whole, atol=1e-9)
    assert peak < 1.05 * whole_peak
