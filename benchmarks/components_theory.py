"""How far random features are from the exact kernel, against features, rows and ridge."""

import numpy as np
from common import table
from components_data import save_plot
from matplotlib.figure import Figure
from scipy import linalg
from sklearn.metrics.pairwise import rbf_kernel

from kinlearn import RandomFeatures

USUAL = {"features": 500, "rows": 200, "ridge": 10}
VARIED = {
    "features": [125, 250, 500, 1000, 2000, 4000],
    "rows": [50, 100, 200, 400],
    "ridge": [1, 3, 10, 30, 100],
}
REPEATS, COLUMNS, GAMMA = 10, 10, 0.05


def errors(features, rows, ridge, seed):
    """Operator norms of the error in PCA's kernel matrix and in CCA's matrix."""
    views = np.random.default_rng(seed).normal(size=(2, rows, COLUMNS))
    exact, drawn = [rbf_kernel(view, gamma=GAMMA) for view in views], []
    for side, view in enumerate(views):
        mapping = RandomFeatures(
            features, features="fourier", gamma=GAMMA, random_state=2 * seed + side
        )
        Z = mapping.fit_transform(view)
        drawn.append(Z @ Z.T)

    def blocks(first, second):
        penalty = ridge * np.eye(rows)
        return linalg.solve(first + penalty, second), linalg.solve(second + penalty, first)

    gaps = [a - b for a, b in zip(blocks(*exact), blocks(*drawn), strict=True)]
    return linalg.norm(exact[0] - drawn[0], 2), max(linalg.norm(gap, 2) for gap in gaps)


def report():
    figure, slopes = Figure((10, 3), layout="constrained"), []
    for axes, (name, values) in zip(figure.subplots(1, 3), VARIED.items(), strict=True):
        runs = [[errors(**USUAL | {name: v}, seed=s) for s in range(REPEATS)] for v in values]
        means = np.mean(runs, axis=1)
        axes.loglog(values, means, "o-", label=["PCA", "CCA"])
        if name == "features":
            law = means[0] * np.sqrt(values[0] / np.array(values))[:, None]
            axes.loglog(values, law, "k:", label=["$m^{-1/2}$", None])
            axes.legend()
        axes.set(xlabel=name, ylabel="error", xticks=values, xticklabels=values)
        axes.set_xticks([], minor=True)
        fitted = np.polyfit(np.log(values), np.log(means), 1)[0]
        slopes.append([name, *(f"{round(slope, 2) + 0:+.2f}" for slope in fitted)])
    plot = save_plot(figure, "error", "The error of PCA and CCA against features, rows and ridge")
    return f"{plot}\n\n" + table(["slope of log error against log", "PCA", "CCA"], slopes)
