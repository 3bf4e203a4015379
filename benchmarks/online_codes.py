"""Output-code error against r, with a 15-column Hadamard code. Nothing is timed."""

import numpy as np
from common import DATA, table
from online_data import rcv1, rcv1_parts, reuters
from online_plots import panels, picture
from scipy import sparse
from sklearn.preprocessing import normalize

from kinlearn import SharedLossCodeClassifier

RANKS = range(1, 16)
GRID = 2.0 ** np.arange(-3, 7)
ORDERS = 3


def streams():
    """A name, (X, y) for tuning, (X, y) for the stream, and three lengths."""
    X, Y, frame = rcv1()
    names = np.unique(frame["topics"].explode())
    # The second level of the hierarchy: C15 or GPOL, but neither CCAT nor C151.
    second = [len(name) == 3 or (name[1].isalpha() and name[1:] != "CAT") for name in names]
    Y = Y[:, np.argsort(-Y.sum(0) * second)[:16]]
    parts = [rows[Y[rows].sum(1) == 1] for rows in rcv1_parts(frame)]
    yield "RCV1", *((X[rows], Y[rows].argmax(1)) for rows in parts), (400, 1200, 3600)
    X, Y, frame = reuters()
    single = Y.sum(1) == 1
    kept = single & Y[:, np.argsort(-Y[single].sum(0))[:16]].any(1)
    y, train = Y.argmax(1), (frame["split"] == "train").to_numpy()
    yield (
        "Reuters",
        *((X[kept & part], y[kept & part]) for part in (~train, train)),
        (500, 2000, 6000),
    )
    digits = np.load(DATA / "mnist.npz")
    parts = [
        (normalize(sparse.csr_matrix(digits[f"X_{part}"], dtype=np.float32)), digits[f"y_{part}"])
        for part in ("test", "train")
    ]
    yield "MNIST", *parts, (1000, 10_000, 60_000)


def error(X, y, classes, r, C):
    model = SharedLossCodeClassifier(r=r, C=C, code="hadamard", n_bits=15, fit_intercept=False)
    return 100 * model.partial_fit(X, y, classes).metrics_["row_error"]


def report():
    figure, axes = panels(3, 3)
    lines = []
    for (name, (X_tune, y_tune), (X, y), lengths), plots in zip(streams(), axes, strict=True):
        classes = np.unique(y)
        for length, plot in zip(lengths, plots, strict=True):
            tuning = X_tune[:length], y_tune[:length], classes
            Cs = [GRID[np.argmin([error(*tuning, r, C) for C in GRID])] for r in RANKS]
            errors = np.zeros(len(RANKS))
            for seed in range(ORDERS):
                rows = np.random.default_rng(seed).permutation(len(y))[:length]
                part = X[rows], y[rows], classes
                errors += [error(*part, r, C) / ORDERS for r, C in zip(RANKS, Cs, strict=True)]
            plot.plot(RANKS, errors, marker="o")
            middle, reach = (errors.max() + errors.min()) / 2, max(0.6 * np.ptp(errors), 1.5)
            plot.set_ylim(
                middle - reach, middle + reach
            )  # so that noise does not look like a trend
            plot.axvline(4, color="grey", linestyle=":")
            plot.set(
                title=f"{name}, {len(rows):,} rows",
                xlabel="r",
                ylabel="wrong classes, %",
                xticks=RANKS[::2],
            )
            shown = [f"{errors[r - 1]:.2f}" for r in (1, 3, 15)]
            lines.append(
                [name, f"{len(rows):,}", *shown, f"{errors.min():.2f} (r = {errors.argmin() + 1})"]
            )
    header = [
        "stream",
        "rows",
        "r = 1 (L∞), %",
        "r = 3 (default), %",
        "r = 15 (L1), %",
        "lowest, %",
    ]
    return (
        table(header, lines)
        + "\n\n"
        + picture(figure, "online_codes", "Output-code error against r")
    )
