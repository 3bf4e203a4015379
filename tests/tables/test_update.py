"""`update`, `diff` and `backtest`: few changes, the right ones, and an honest account of them."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kinlearn

pytestmark = pytest.mark.usefixtures("few_folds")

SLOPES = {"a": 2.0, "b": -1.0, "c": 0.0, "d": 0.0}


def batch(seed, n=1200, stores=range(4), extra=None, labels=0, kinds=("x", "y", "z")):
    """`extra` is an expression added to the target. The column a is in units of 100."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({name: rng.standard_normal(n) for name in SLOPES}).with_columns(
        store=rng.choice([f"s{k}" for k in stores], n),
        kind=rng.choice(kinds, n),
        noise=rng.normal(0, 0.5, n),
    )
    y = sum(slope * pl.col(name) for name, slope in SLOPES.items()) + pl.col("noise")
    y = y if extra is None else y + extra
    if labels:
        y = pl.format("class {}", sum((y > cut).cast(int) for cut in [[0], [-1, 1]][labels - 2]))
    return frame.with_columns(y=y, a=100 * pl.col("a")).drop("noise")


@cache
def fitted(model="lasso", task="store", labels=0, drifted=False):
    frame = batch(0, 4000, labels=labels, extra=DRIFT if drifted else None)
    return kinlearn.fit(
        frame if task else frame.drop("store"), "y", task, model=model, compare=False
    )


DRIFT = 2 * pl.col("c") * (pl.col("store") == "s2")


@pytest.mark.parametrize("labels", [0, 2, 3])
@pytest.mark.parametrize(
    ("model", "is_shared"), [("lasso", False), ("lasso", True), ("ridge", True)]
)
def test_a_drift_in_one_task_changes_that_task(model, is_shared, labels):
    old, new_rows = (
        fitted(model, labels=labels),
        batch(1, stores=range(3), extra=DRIFT, labels=labels),
    )
    result = kinlearn.update(
        old, new_rows, shared_changes=is_shared, compare=labels != 3 and model == "ridge"
    )
    first = result.diff.changes[0]
    assert (first.task, first.feature) == ("s2", "c") and not result.kept
    assert len(result.diff.changes) <= result.diff.n_coefficients / 4
    if not labels:
        assert first.new == pytest.approx(2, abs=0.2)
    if result.comparison:
        keep, refresh, *fresh, by_task = result.comparison.policies
        assert keep.gain.low > 0 and 0 < refresh.changes <= by_task.changes
        assert refresh.changes < min(policy.changes for policy in fresh)
    idle = batch(2, stores=[3])
    if is_shared:  # an idle task gets any shared change, and no other
        assert "s3" not in {each.task for each in result.diff.changes + result.diff.intercepts}
    else:
        assert kinlearn.predict(old, idle).equals(kinlearn.predict(result, idle))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", ["lasso", "ridge"])
def test_updates_leave_the_intervals_of_other_tasks(model, tmp_path):
    """Through two updates, a new task, a new category and a model file."""
    old = fitted(model)
    noisy = 3 * pl.col("noise") + 2 * pl.col("c")
    first = kinlearn.update(old, batch(1, stores=[0], extra=noisy), compare=False)
    rows = batch(2, stores=[1, 9], extra=2 * pl.col("d"), kinds=("x", "y", "z", "new"))
    kinlearn.update(first, rows, compare=False, output=tmp_path / "model.npz")

    def widths(model, store):
        predictions = kinlearn.predict(model, batch(3, 50, stores=[store]))
        return (predictions["upper"] - predictions["lower"]).to_numpy()

    for store in (2, 3, 77):
        np.testing.assert_allclose(widths(tmp_path / "model.npz", store), widths(old, store), 1e-12)
    # A 90% interval is 3.29 standard deviations wide, and the noise was 2 and then 0.5.
    for store, noise in ((0, 2.0), (1, 0.5), (9, 0.5)):
        np.testing.assert_allclose(widths(tmp_path / "model.npz", store), 3.29 * noise, 0.1)


@pytest.mark.parametrize("labels", [0, 2])
def test_nothing_needs_to_change(labels):
    old = fitted("ridge", labels=labels)
    result = kinlearn.update(old, batch(1, labels=labels))
    assert result.kept and not result.diff.n_changes and not result.broken_down
    assert kinlearn.predict(result, batch(2, 20)).equals(kinlearn.predict(old, batch(2, 20)))
    keep, refresh, *_ = result.comparison.policies
    assert (refresh.changes, refresh.scores) == (0, keep.scores)


@pytest.mark.parametrize("cap", [0, 1, 3, 7])
@pytest.mark.parametrize(("labels", "is_shared"), [(0, False), (2, False), (0, True), (2, True)])
def test_the_cap_is_hard(cap, labels, is_shared):
    new_rows = batch(1, extra=3 + pl.col("c") - pl.col("d") + DRIFT, labels=labels)
    result = kinlearn.update(
        fitted("ridge", labels=labels),
        new_rows,
        max_changes=cap,
        shared_changes=is_shared,
        compare=False,
    )
    assert cap / 2 <= result.diff.n_changes <= cap


def test_a_new_task_and_a_new_category():
    old = fitted()
    extra = 5 * (pl.col("kind") == "new") + 3 * (pl.col("store") == "s9")
    options = {"stores": [0, 9], "extra": extra, "kinds": ("x", "y", "z", "new")}
    result = kinlearn.update(old, batch(1, **options), compare=False)
    assert (result.diff.new_tasks, result.diff.new_features) == (["s9"], ["kind[new]"])
    entered = {c.task: c.new for c in result.diff.changes if c.feature == "kind[new]"}
    assert entered == pytest.approx({"(shared)": 5}, abs=0.4)
    later = batch(2, **options)
    predictions = kinlearn.predict(result, later)
    assert (predictions["prediction"] - later["y"]).std() < 0.55 and not predictions[
        "unseen_task"
    ].any()
    assert later["y"].is_between(
        predictions["lower"], predictions["upper"]
    ).mean() == pytest.approx(0.9, abs=0.04)
    again = kinlearn.update(result, later, compare=False).diff
    assert not again.intercepts
    for change in again.changes:  # the Lasso left the true slopes a little short
        truth = {"a": 0.02, "b": -1.0}[change.feature]
        assert change.task == "(shared)" and abs(change.new - truth) < abs(change.old - truth)


def test_a_broken_model_is_reported_and_units_are_the_users():
    rows = batch(1, extra=-4 * pl.col("a"))
    with pytest.warns(UserWarning, match="broken down"):
        assert kinlearn.update(fitted(task=None), rows, freeze="a").broken_down
    result = kinlearn.update(fitted(task=None), rows)  # one change repairs it
    change = result.diff.changes[0]
    assert not result.broken_down and (change.task, change.feature, change.kind) == (
        None,
        "a",
        "changed",
    )
    assert (change.old, change.new) == pytest.approx((0.02, -0.02), abs=0.002)


@pytest.mark.parametrize("labels", [0, 2, 3])
@pytest.mark.parametrize("n", [1, 2, 5, 24])
def test_tiny_and_one_class_batches(n, labels):
    rows = batch(1, n, extra=50.0 * bool(labels), labels=labels)
    result = kinlearn.update(fitted("ridge", labels=labels), rows)
    assert np.isfinite(result.model.predictor.equations).all()


def test_lasso_shows_in_what_a_task_differs():
    result = fitted(drifted=True)
    assert "c" in kinlearn.show(result, "s2")["planes"][0]["departures"]["s2"]
    rows = batch(1, stores=[0, 7], extra=DRIFT).with_columns(c=3.0)
    with pytest.warns(kinlearn.UnseenTaskWarning):
        predictions = kinlearn.predict(result, rows)
    widths = (predictions["upper"] - predictions["lower"]).to_numpy() / 3.29
    unseen = predictions["unseen_task"].to_numpy()
    np.testing.assert_allclose(widths[~unseen], 0.5, 0.1)
    # One task in four has a slope that is 2 higher, and the shared slope is near their mean of 0.5.
    np.testing.assert_allclose(widths[unseen], np.hypot(0.5, 3 * np.std([0, 0, 2, 0])), 0.1)


def test_diff_aligns_features_and_tasks_by_name():
    old = fitted("ridge")
    rows = (
        batch(1, stores=[1, 2, 5])
        .rename({"d": "e"})
        .select("y", "e", "c", "b", "a", "kind", "store")
    )
    result = kinlearn.diff(old, kinlearn.fit(rows, "y", "store", compare=False))
    assert (result.new_features, result.lost_features) == (["e"], ["d"])
    assert (result.new_tasks, result.lost_tasks) == (["s5"], ["s0", "s3"])
    # The column `kind` has no effect, so either fit may put its coefficients at exactly zero.
    moved = {(c.feature, c.kind) for c in result.changes if not c.feature.startswith("kind[")}
    assert {each for each in moved if each[1] != "changed"} == {("e", "entered"), ("d", "left")}
    assert max(abs(c.new - c.old) for c in result.changes) < 0.1
    assert not kinlearn.diff(old, old).changes


def stream(labels=0):
    drifts = [None] * 3 + [2 * pl.col("c")] * 3
    parts = [
        batch(k, 200, extra=extra, labels=labels).with_columns(week=k)
        for k, extra in enumerate(drifts)
    ]
    return pl.concat(parts)


@pytest.mark.parametrize("labels", [0, 2])
def test_backtest_rewards_following_a_drift(labels):
    frame = stream(labels)
    result = kinlearn.backtest(frame.drop("store", "week"), "y", batch_size=200)
    keep, refresh, lasso, ridge, everything, *_ = result.comparison.policies
    assert (
        keep.changes == 0 < refresh.changes < min(lasso.changes, ridge.changes, everything.changes)
    )
    assert keep.gain.mean > everything.gain.mean > 0
    # No policy may know of the drift in the batch that brings it.
    scores = result.steps.filter(batch=4)["log_loss" if labels else "rmse"]
    assert scores.min() > (0.5 if labels else 1.8)
    backward = frame.sort("week", descending=True, maintain_order=True).drop("store")
    assert_frame_equal(kinlearn.backtest(backward, "y", time="week").steps, result.steps)


def test_commands(command):
    batch(0, 4000).write_csv("old.csv")
    batch(1, extra=DRIFT).write_csv("new.csv")
    stream().write_csv("stream.csv")
    fit = ["fit", "old.csv", "--target", "y", "--task", "store", "--no-compare"]
    assert command(*fit, "--model", "lasso", "-o", "old.npz").status == 0
    assert "differ from the shared model" in command("show", "old.npz").out
    status, out, _ = command("update", "old.npz", "new.csv", "--max-changes", 2, "-o", "new.npz")
    assert status == 0 and all(
        part in out for part in ("s2", "fresh Lasso", "fresh ridge", "Stability")
    )
    report = json.loads(command("diff", "old.npz", "new.npz", "--json").out)
    assert 1 <= report["n_changes"] <= 2 and report["changes"][0]["feature"] == "c"
    assert command("show", "new.npz").status == command("predict", "new.npz", "new.csv").status == 0
    assert (
        "has seen these rows"
        in command("update", "old.npz", "old.csv", "--no-compare", "-o", "same.npz").out
    )
    assert (
        "Lasso on all data"
        in command(
            "backtest", "stream.csv", "--target", "y", "--task", "store", "--time", "week"
        ).out
    )

    batch(0, 100, labels=2).write_csv("old.csv")
    batch(1, 100, labels=3).write_csv("new.csv")
    command(*fit, "--model", "svm", "-o", "svm.npz")
    command(*fit, "--model", "ridge", "-o", "ridge.npz")
    for arguments, cause in [
        (["update", "svm.npz", "old.csv", "-o", "x.npz"], "--model lasso"),
        (["update", "ridge.npz", "new.csv", "-o", "x.npz"], "a new label needs"),
        (["update", "ridge.npz", "old.csv", "-o", "ridge.npz"], "also an input"),
        (["update", "ridge.npz", "old.csv", "--max-changes", -1, "-o", "x.npz"], "--max-changes"),
        (["diff", "old.npz", "svm.npz"], "cannot be compared"),
        (["backtest", "old.csv", "--target", "y"], "--batch-size"),
        (["backtest", "old.csv", "--target", "y", "--batch-size", 50], "2 batch"),
    ]:
        status, _, err = command(*arguments)
        assert status == 1 and cause in err and not Path("x.npz").exists()


def test_a_backtest_takes_the_labels_order(command):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    grades = np.array(["poor", "fair", "good"])[np.digitize(x + rng.logistic(size=200), [-1, 1])]
    pl.DataFrame({"x": x, "y": grades}).write_csv("grades.csv")
    options = "--formula y~x --family ordinal --order poor,fair,good --batch-size 50 --json"
    status, out, _ = command("backtest", "grades.csv", *options.split())
    assert not status and json.loads(out)["n_batches"] == 4
