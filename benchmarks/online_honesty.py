"""Whether what `stream` reports holds on fresh rows, and finds nothing in noise. Nothing is timed."""

import numpy as np
import polars as pl
from common import read, table
from online_accuracy import as_matrix, reuters

import kinlearn

RUNS = 50


def classes(seed, is_sorted, signal=1.0):
    """1,500 rows of five classes in ten dimensions, and 2,000 fresh ones."""
    random = np.random.default_rng(seed)
    centres = signal * random.normal(size=(5, 10)) + 0.5

    def rows(n):
        kinds = random.integers(5, size=n)
        kinds = np.sort(kinds) if is_sorted else kinds
        frame = pl.from_numpy(centres[kinds] + random.normal(size=(n, 10)))
        return frame.with_columns(topics=pl.Series([f"t{kind}" for kind in kinds]))

    return rows(1500), rows(2000)


def labels(seed, signal):
    """The same with four labels that are independent given the features, and of unlike frequency."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(3500, 10))
    scores = signal * X @ random.normal(size=(10, 4)) + [-3, -1, 0, 1]
    Y = scores + random.logistic(size=scores.shape) > 0
    topics = pl.Series([",".join(np.array(list("abcd"))[row]) for row in Y])
    frame = pl.from_numpy(X).with_columns(topics=topics)
    return frame[:1500], frame[1500:]


def stories(seed, is_sorted):
    """A random three quarters of Reuters' training stories, and the rest."""
    stream = reuters(True)
    frame = stream.frame[: stream.n_train].with_columns(pl.col("topics").list.join(","))
    frame, n = frame.sample(fraction=1, shuffle=True, seed=seed), 3 * len(frame) // 4
    return frame[:n].sort("topics", maintain_order=True) if is_sorted else frame[:n], frame[n:]


def prices(_):
    frame = read("electricity.csv.gz").rename({"class": "topics"})
    frame = frame.with_columns(pl.col("topics").replace_strict({0: "down", 1: "up"}))
    return frame[:36_000], frame[36_000:]


CASES = {
    "five classes, shuffled": (lambda seed: classes(seed, False), RUNS),
    "five classes, sorted": (lambda seed: classes(seed, True), RUNS),
    "four labels": (lambda seed: labels(seed, 0.5), RUNS),
    "noise: five classes, shuffled": (lambda seed: classes(seed, False, 0), RUNS),
    "noise: five classes, sorted": (lambda seed: classes(seed, True, 0), RUNS),
    "noise: four labels": (lambda seed: labels(seed, 0), RUNS),
    "Reuters, shuffled": (lambda seed: stories(seed, False), 4),
    "Reuters, sorted by topic": (lambda seed: stories(seed, True), 4),
    "electricity, then its later rows": (prices, 1),
}


def measure(train, fresh):
    result = kinlearn.stream(train, "topics")
    summary, predicted, known = result.to_dict(), result.predict(fresh), result.model.labels
    names = list(dict.fromkeys([*known, *fresh["topics"].str.split(",").explode().drop_nulls()]))
    Y = as_matrix(fresh["topics"], names)
    error = (as_matrix(predicted["prediction"], names) != Y).any(axis=1).mean()
    usual = np.array([*result.model.majority.lead, *[-np.inf] * (len(names) - len(known))])
    usual = (usual > 0) | (
        (np.arange(len(usual)) == usual.argmax()) & (summary["label_range"][0] > 0)
    )
    chances = predicted.select("^probability_.*$").to_numpy()
    held, likeliest = summary["held_out"], (np.arange(len(fresh)), chances.argmax(axis=1))
    return [
        summary["norms"]["2"]["row_error"],
        summary["last_labels"]["row_error"],
        held["row_error"],
        error,
        (usual != Y).any(axis=1).mean(),
        chances[likeliest].mean(),
        Y[likeliest].mean(),
        held["row_error_interval"][0] <= error <= held["row_error_interval"][1],
        summary["verdict"][0].startswith("This model beats"),
        "shuffle" in summary["verdict"][-1],
    ]


def report():
    lines = []
    for name, (make, runs) in CASES.items():
        found = np.array([measure(*make(seed)) for seed in range(runs)])
        means = [f"{mean:.1%}" for mean in found[:, :7].mean(axis=0)]
        counts = [f"{count:.0f}" for count in found[:, 7:].sum(axis=0)]
        lines.append([name, runs, *means[:5], ", ".join(means[5:]), *counts])
    header = [
        "stream",
        "runs",
        "running",
        "last labels",
        "held out",
        "fresh rows",
        "the majority, on them",
        "likeliest label: stated, right",
        "interval holds",
        "good verdicts",
        "told to shuffle",
    ]
    return table(header, lines)
