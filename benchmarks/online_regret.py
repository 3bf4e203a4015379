"""A stream on which independent Perceptrons keep a linear L∞ regret. Nothing is timed."""

import numpy as np
from common import table
from online_plots import panels, picture

from kinlearn import SharedLossClassifier

TASKS = 4
HORIZONS = (100, 1000, 10_000, 100_000)
LEARNERS = {"independent Perceptrons": 1, "shared L∞ Perceptron": np.inf}


def regret(norm, T):
    """Every x is 1, and the tasks take turns at being the only negative one.

    Fixed weights w lose at least 1 + w_j in task j's turn and 1 − w_j in the next, so w = 0 is best,
    at 1 a round. Both learners get the step 1/√T that their bound asks for.
    """
    model = SharedLossClassifier(norm, update="perceptron", C=T**-0.5, fit_intercept=False)
    labels, weights, total = 1 - np.eye(TASKS), np.zeros(TASKS), 0.0
    for t in range(T):
        y = labels[t % TASKS]
        total += np.maximum(1 - (2 * y - 1) * weights, 0).max()
        weights = model.partial_fit(np.ones((1, 1)), y[None]).coef_[:, 0]
    return total - T


def report():
    figure, ((plot,),) = panels(1, 1)
    lines = []
    for title, norm in LEARNERS.items():
        regrets = [regret(norm, T) for T in HORIZONS]
        plot.loglog(HORIZONS, regrets, marker="o", label=title)
        lines.append([title, *(f"{value:,.0f}" for value in regrets)])
    plot.set(xlabel="rounds T", ylabel="L∞ regret")
    plot.legend()
    header = ["L∞ regret", *(f"T = {T:,}" for T in HORIZONS)]
    return table(header, lines) + "\n\n" + picture(figure, "online_regret", "Regret against rounds")
