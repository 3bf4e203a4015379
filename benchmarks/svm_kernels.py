"""`fit --model npsvm --kernel rbf` beside scikit-learn's SVC, tuned by a grid search.

Both are tuned within the same training rows, and scored on the same test rows.
"""

import time
import warnings

import numpy as np
from common import duration, read, table, timed, times
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import kinlearn


def shuffled(frame):
    return frame[np.random.default_rng(0).permutation(len(frame))]


# Each table's rows, its target, its sizes for training, and how many of its last rows are the test.
TABLES = {
    "letter": (lambda: read("letter.csv"), "letter", [3000, 6000, 16_000], 4000),
    "electricity": (lambda: shuffled(read("electricity.csv.gz")), "class", [10_000], 10_000),
    "Isolet": (lambda: shuffled(read("isolet_a_to_n.csv.gz").drop("task")), "letter", [3100], 1097),
}


def tuned_svc(train, test, target):
    """Processor seconds and test accuracy."""
    X, y = train.drop(target).to_numpy(), train[target].to_numpy()
    grid = {"svc__C": [1, 10, 100], "svc__gamma": np.array([0.25, 1, 4, 16]) / X.shape[1]}
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC(cache_size=1000)), grid, cv=folds)
    seconds, _ = timed(lambda: search.fit(X, y), 1, clock=time.process_time)
    return seconds, search.score(test.drop(target).to_numpy(), test[target].to_numpy())


def tuned_npsvm(train, test, target):
    """The same. The comparison is left out, as the grid search has none."""
    options = {"model": "npsvm", "kernel": "rbf", "split": "random", "compare": False}
    seconds, result = timed(
        lambda: kinlearn.fit(train, target, **options), 1, clock=time.process_time
    )
    predicted = result.predict(test.drop(target))["prediction"]
    return seconds, (predicted.cast(str) == test[target].cast(str)).mean()


def rows():
    for name, (load, target, sizes, n_test) in TABLES.items():
        frame = load()
        for size in sizes:
            split = frame.head(size), frame.tail(n_test), target
            (seconds, accuracy), (svc_seconds, svc_accuracy) = (
                tuned_npsvm(*split),
                tuned_svc(*split),
            )
            yield [
                f"{name}, {size:,} x {frame.width - 1}, {frame[target].n_unique()} labels",
                f"{accuracy:.1%}",
                f"{svc_accuracy:.1%}",
                duration(seconds),
                duration(svc_seconds),
                times(svc_seconds / seconds),
            ]


def report():
    warnings.simplefilter("ignore")
    few = read("monks.csv").drop("split")[::2]
    tuned_npsvm(few, few, "label")  # compile first
    header = ["training rows", "accuracy", "`SVC`'s", "processor time", "`SVC`'s", "ratio"]
    return table(header, rows())
