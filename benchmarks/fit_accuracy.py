"""`fit` with its defaults beside GPBoost with random slopes, on the same ten splits."""

import sys

import gpboost
import numpy as np
import polars as pl
from common import duration, mean_and_error, read, split_within, table, timed
from scipy import linalg
from sklearn.metrics import r2_score, roc_auc_score

import kinlearn
from kinlearn.tables.table import Table

SEEDS = range(10)


def datasets():
    houses = read("king_county_houses.csv.gz").drop("id").with_columns(pl.col("price").log())
    yield "School, R²", read("school.csv"), "score", "school", 0.75
    yield "King County, R²", houses, "price", "zipcode", 0.75
    yield "Landmine, mean task AUC", read("landmine.csv"), "label", "task", 160


def encoded(model, frame):
    """The features that kinlearn made of this table, so that GPBoost gets the same."""
    _, typed = model.schema.read(Table("", frame, np.arange(len(frame))))
    return model.design(typed)[0].features


def independent(X):
    """GPBoost needs collinear columns removed. The features are centred already."""
    triangle, pivots = linalg.qr(X, mode="r", pivoting=True)
    size = np.abs(triangle.diagonal())
    return np.sort(pivots[size > 1e-8 * size[0]])


def mixed_model(X, tasks, y, train, is_label):
    X = X[:, independent(X[train])]
    X = X / X[train].std(axis=0)
    fixed = np.column_stack([np.ones(len(X)), X])
    model = gpboost.GPModel(
        group_data=tasks[train],
        group_rand_coef_data=X[train],
        ind_effect_group_rand_coef=[1] * X.shape[1],
        likelihood="bernoulli_logit" if is_label else "gaussian",
        matrix_inversion_method="cholesky",
        num_parallel_threads=1,
    )
    seconds, _ = timed(lambda: model.fit(y[train], fixed[train]), 1)
    held_out = {"group_data_pred": tasks[~train], "group_rand_coef_data_pred": X[~train]}
    return model.predict(X_pred=fixed[~train], predict_response=False, **held_out)["mu"], seconds


def task_auc(y, scores, tasks):
    groups = [tasks == task for task in np.unique(tasks)]
    return np.mean([roc_auc_score(y[rows], scores[rows]) for rows in groups if np.ptp(y[rows])])


def one_split(frame, target, task, size, seed):
    tasks, y = frame[task].to_numpy(), frame[target].to_numpy().astype(float)
    train = split_within(tasks, size, seed)
    seconds, result = timed(
        lambda: kinlearn.fit(frame.filter(train), target, task, compare=False), 1
    )
    is_label = result.model.classes is not None
    ours = kinlearn.predict(result, frame.filter(~train))["score" if is_label else "prediction"]
    theirs, their_seconds = mixed_model(encoded(result.model, frame), tasks, y, train, is_label)
    scores = [
        task_auc(y[~train], values, tasks[~train]) if is_label else r2_score(y[~train], values)
        for values in (ours.to_numpy(), theirs)
    ]
    print(
        target,
        seed,
        result.model.description.name,
        scores,
        seconds,
        their_seconds,
        file=sys.stderr,
    )
    return *scores, seconds, their_seconds


def report():
    rows = []
    for name, frame, target, task, size in datasets():
        results = np.array([one_split(frame, target, task, size, seed) for seed in SEEDS]).T
        ours, theirs, seconds, their_seconds = results
        scores = [
            f"{ours.mean():.4f}",
            f"{theirs.mean():.4f}",
            mean_and_error(ours - theirs, sign="+"),
        ]
        spent = [duration(np.median(seconds)), duration(np.median(their_seconds))]
        rows.append([name, *scores, *spent])
    header = ["data and score", "kinlearn", "GPBoost", "paired difference"]
    return table([*header, "kinlearn's fit", "GPBoost's fit"], rows)
