"""One pass, and single rows, against scikit-learn and river; and what each norm costs."""

import time

import numpy as np
from common import duration, in_turns, table, timed, times
from online_data import rcv1, reuters
from river.linear_model import PAClassifier
from sklearn.linear_model import SGDClassifier

from kinlearn import SharedLossClassifier

RIVER_ROWS = 1000
NORMS = {
    "L∞": {"norm": np.inf},
    "5-max": {"norm": "r-max", "r": 5},
    "L2": {"norm": 2},
    "L1.5": {"norm": 1.5},
    "L3": {"norm": 3},
}


def ours(norm=1, **settings):
    return SharedLossClassifier(norm, fit_intercept=False, **settings)


def scikit_learn(X, columns):
    peer = SGDClassifier(
        penalty=None,
        learning_rate="pa1",
        eta0=1,
        fit_intercept=False,
        shuffle=False,
        max_iter=1,
        tol=None,
    )
    return [peer.fit(X, y).coef_[0] for y in columns]


def river_per_row(X, Y):
    """Seconds a row, with the rows already made into dicts."""
    rows = [dict(zip(x.indices.tolist(), x.data.tolist(), strict=True)) for x in X[:RIVER_ROWS]]
    labels = Y[:RIVER_ROWS].astype(bool).tolist()
    peers = [PAClassifier(C=1, mode=1, learn_intercept=False) for _ in Y.T]
    start = time.perf_counter()
    for x, y in zip(rows, labels, strict=True):
        for peer, label in zip(peers, y, strict=True):
            peer.learn_one(x, label)
    return (time.perf_counter() - start) / len(rows)


def ours_per_row(X, Y):
    rows = [(X[[t]], Y[[t]]) for t in range(RIVER_ROWS)]

    def run():
        model = ours()
        for x, y in rows:
            model.partial_fit(x, y)

    return timed(run)[0] / len(rows)


def measure(X, Y):
    first = timed(lambda: ours().fit(X, Y), repeats=1)[0]
    single, columns = X.astype(np.float32), np.ascontiguousarray(Y.T)
    ours().fit(single, Y)
    model, weights = ours().fit(X, Y), scikit_learn(X, columns)
    own, own_single, peer, peer_single, *by_norm = in_turns(
        lambda: ours().fit(X, Y),
        lambda: ours().fit(single, Y),
        lambda: scikit_learn(X, columns),
        lambda: scikit_learn(single, columns),
        *(lambda settings=settings: ours(**settings).fit(X, Y) for settings in NORMS.values()),
    )
    river, row = river_per_row(X, Y[:, :100]), ours_per_row(X, Y[:, :100])
    river_pass = river * Y.size / 100

    def against(seconds, base):
        return f"{duration(seconds)}, {times(seconds / base)}"

    figures = {
        "one pass under L1, first call": duration(first),
        "one pass under L1, float64": duration(own),
        "one pass under L1, float32": duration(own_single),
        "scikit-learn, float64": against(peer, own),
        "scikit-learn, float32": against(peer_single, own_single),
        "largest difference from its weights": f"{np.abs(model.coef_ - weights).max():.0e}",
        f"river, scaled up from {RIVER_ROWS:,} rows": against(river_pass, own),
        "a single row with 100 labels": duration(row),
        "river, a single row": against(river, row),
    }
    for name, seconds in zip(NORMS, by_norm, strict=True):
        figures[f"one pass under {name}"] = against(seconds, own)
    return figures


def report():
    columns = [measure(*load()[:2]) for load in (rcv1, reuters)]
    lines = [[key, *(column[key] for column in columns)] for key in columns[0]]
    return table(["", "RCV1", "Reuters"], lines)
