"""The default model of many labels beside scikit-learn's multinomial regression."""

import time
import warnings

import numpy as np
import polars as pl
from common import DATA, duration, read, table, times
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kinlearn


def tables():
    """Each one's name, features, labels, and number of splits."""
    for name in ("iris", "wine", "digits"):
        yield (
            name,
            *getattr(datasets, f"load_{name}")(return_X_y=True),
            2 if name == "digits" else 50,
        )
    for name, target in [
        ("letter.csv", "letter"),
        ("mfeat.csv.gz", "digit"),
        ("isolet_a_to_n.csv.gz", "letter"),
    ]:
        frame = read(name).drop("task", strict=False)
        yield name.split(".")[0], frame.drop(target).to_numpy(), frame[target].to_numpy(), 1
    mnist = np.load(DATA / "mnist.npz")
    yield "mnist, a sample", mnist["X_train"][:4000].reshape(4000, -1), mnist["y_train"][:4000], 1


def ours(X, y, test):
    model = kinlearn.fit(pl.DataFrame(X).with_columns(y=y), "y", compare=False).model
    return lambda: (
        model.predict(pl.DataFrame(test))
        .select(f"probability_{k}" for k in np.unique(y))
        .to_numpy()
    )


def peer(model):
    def fit(X, y, test):
        fitted = make_pipeline(StandardScaler(), model).fit(X, y)
        return lambda: fitted.predict_proba(test)

    return fit


FITS = [
    ours,
    peer(LogisticRegression(max_iter=1000)),
    peer(
        LogisticRegressionCV(Cs=np.logspace(-2, 2, 5), cv=3, scoring="neg_log_loss", max_iter=1000)
    ),
]


def measure(X, y, seed):
    """For each fit to 70% of the rows: its accuracy and log loss on the rest, and its seconds."""
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [int(0.7 * len(y))])
    for fit in FITS:
        start = time.process_time()
        predict = fit(X[train], y[train], X[test])
        seconds, found = time.process_time() - start, predict()
        yield (
            (np.unique(y)[found.argmax(axis=1)] == y[test]).mean(),
            log_loss(y[test], found),
            seconds,
        )


def report():
    rows = []
    warnings.simplefilter("ignore")
    for name, X, y, n_splits in tables():
        X, y = X.astype(float), np.char.add("c", y.astype(str))
        if not rows:  # the first fit also loads code
            list(measure(X, y, 0))
        found = np.mean([list(measure(X, y, 1 + seed)) for seed in range(n_splits)], axis=0)
        scores = (f"{accuracy:.1%}, {loss:.3f}" for accuracy, loss, _ in found)
        speed = duration(found[0, 2]), *map(times, found[1:, 2] / found[0, 2])
        rows.append([name, f"{len(y):,} × {X.shape[1]}", len(set(y)), n_splits, *scores, *speed])
    scores = ["kinlearn", "scikit-learn's default", "its penalty tuned"]
    speed = ["kinlearn's time", "lead on the default", "lead on the tuned"]
    return table(["data", "size", "labels", "splits", *scores, *speed], rows)
