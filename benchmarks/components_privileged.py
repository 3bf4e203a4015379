"""Privileged information on mfeat: one view at test time, and a second in training only."""

import numpy as np
from common import mean_and_error, read, table
from components_data import save_plot
from matplotlib.figure import Figure
from scipy import stats
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kinlearn import PrivilegedFeatures, RandomFeatures

ORDINARY, PRIVILEGED, SPLITS = ("fou", "zer", "mor"), "pix", 14
METHODS = ("columns", "random features", "privileged")


def accuracies(X, hidden, y, train, test, seed):
    def score(steps, fitting, testing):
        classifier = RidgeClassifierCV(np.logspace(-4, 4, 17))
        pipeline = make_pipeline(StandardScaler(), *steps, classifier)
        return pipeline.fit(fitting[train], y[train]).score(testing[test], y[test])

    columns = list(range(X.shape[1], X.shape[1] + hidden.shape[1]))
    taught = PrivilegedFeatures(columns, n_components=50, n_features=500, random_state=seed)
    return [
        score([], X, X),
        score([RandomFeatures(500, random_state=seed)], X, X),
        score([taught], np.hstack([X, hidden]), np.hstack([X, np.full(hidden.shape, np.nan)])),
    ]


def report():
    frame = read("mfeat.csv.gz")
    y, hidden = frame["digit"].to_numpy(), frame.select(f"^{PRIVILEGED}_.*$").to_numpy()
    splits = list(StratifiedShuffleSplit(SPLITS, train_size=0.5, random_state=0).split(y, y))
    figure, rows = Figure((10, 3), layout="constrained"), []
    for axes, view in zip(figure.subplots(1, 3), ORDINARY, strict=True):
        X = frame.select(f"^{view}_.*$").to_numpy()
        scores = np.array([accuracies(X, hidden, y, *s, seed) for seed, s in enumerate(splits)])
        gains = [scores[:, 2] - scores[:, rival] for rival in (0, 1)]
        tests = [f"{gain.mean():+.3f} (p = {stats.wilcoxon(gain).pvalue:.1g})" for gain in gains]
        rows.append([f"`{view}`", *(mean_and_error(column, 3) for column in scores.T), *tests])
        axes.plot(METHODS, scores.T, "o-", color="tab:blue", alpha=0.4, markersize=3)
        axes.set(title=view, ylabel="test accuracy")
    plot = save_plot(figure, "privileged", "Test accuracy in each split")
    header = ["view", *METHODS, "gain over columns", "gain over random features"]
    return f"{plot}\n\n{table(header, rows)}"
