"""L∞ against L1, and the implicit update against the Perceptron. Nothing is timed."""

import numpy as np
from common import mean_and_error, read, table
from online_data import rcv1, rcv1_parts, reuters
from online_plots import panels, picture

from kinlearn import SharedLossClassifier

LEARNERS = {
    "implicit L1": {"norm": 1},
    "implicit L∞": {"norm": np.inf},
    "Perceptron L∞": {"norm": np.inf, "update": "perceptron"},
}
MEASURES = {"row_error": "rows with a wrong label", "label_error": "wrong labels"}
GRID = [
    {"C": 2.0**power, "intercept_scaling": constant}
    for power in range(-7, 9)
    for constant in (0, 0.25)
]
ORDERS = 5


def streams():
    """Each data set's rows for tuning, and its other rows."""
    X, Y, frame = rcv1()
    yield "RCV1", X, Y, *rcv1_parts(frame)
    X, Y, frame = reuters()
    train = (frame["split"] == "train").to_numpy()
    yield "Reuters", X, Y, np.flatnonzero(~train), np.flatnonzero(train)
    frame = read("yeast.csv.gz")
    X, Y = (frame.select(pattern).to_numpy() for pattern in ("^Att.*$", "^label_.*$"))
    train = (frame["split"] == "train").to_numpy()
    yield "yeast", X, Y, np.flatnonzero(~train), np.flatnonzero(train)


def curve(model, X, Y, rows, measure):
    parts = np.array_split(rows, 20)
    return [model.partial_fit(X[part], Y[part]).metrics_[measure] for part in parts]


def report():
    figure, axes = panels(3, 2)
    lines = []
    for (name, X, Y, tuning, rows), pair in zip(streams(), axes, strict=True):
        orders = [np.random.default_rng(seed).permutation(rows) for seed in range(ORDERS)]
        ends = {}
        for title, settings in LEARNERS.items():
            trials = [
                SharedLossClassifier(**point, **settings).fit(X[tuning], Y[tuning]).metrics_
                for point in GRID
            ]
            line = [name, title]
            for (measure, words), plot in zip(MEASURES.items(), pair, strict=True):
                best = GRID[np.argmin([trial[measure] for trial in trials])]
                errors = 100 * np.array(
                    [
                        curve(SharedLossClassifier(**best, **settings), X, Y, o, measure)
                        for o in orders
                    ]
                )
                ends[title, measure] = errors[:, -1]
                lead = ends[title, measure] - ends["implicit L1", measure]
                against = mean_and_error(lead, 3, "+") if title != "implicit L1" else ""
                chosen = f"C = {best['C']:g}" + ", intercept" * bool(best["intercept_scaling"])
                line += [f"{errors[:, -1].mean():.3f} ({chosen})", against]
                plot.plot(
                    np.arange(1, 21) * len(rows) / 20,
                    errors.mean(0),
                    "-" if title == "implicit L1" else "--",
                    label=title,
                )
                plot.set(title=f"{name}: {words}, %", xlabel="rows so far")
            lines.append(line)
    axes[0, 0].legend()
    header = [
        "stream",
        "learner",
        "rows with a wrong label, %",
        "less L1's",
        "wrong labels, %",
        "less L1's",
    ]
    return (
        table(header, lines)
        + "\n\n"
        + picture(figure, "online_norms", "Running error by norm and update")
    )
