"""The simulations of Takada and Fujisawa: two kinds of drift, and a sweep over how much switches."""

import matplotlib.pyplot as plt
import numpy as np
from common import ROOT, mean_and_error, table
from sklearn.metrics import f1_score

from kinlearn import TransferLassoCV

IMAGES = ROOT / "docs" / "benchmarks" / "images"
METHODS = ["Lasso, all data", "Lasso, latest batch", "Transfer Lasso"]
RUNS, ROWS, FEATURES, ACTIVE, STEPS = 100, 50, 100, 10, 10
SHARES = np.linspace(0, 1, 6)


def tuned(X, y, source=None):
    model = TransferLassoCV(source_coef=source, cv=10, eps=1e-4, standardize=True, n_jobs=1)
    return model.fit(X, y).coef_


def first_truth(rng):
    truth = np.zeros(FEATURES)
    truth[rng.choice(FEATURES, ACTIVE, replace=False)] = rng.uniform(-1, 1, ACTIVE)
    return truth


def switched(truth, count, rng):
    new = truth.copy()
    new[rng.choice(np.flatnonzero(truth), count, replace=False)] = 0
    new[rng.choice(np.flatnonzero(truth == 0), count, replace=False)] = rng.uniform(-1, 1, count)
    return new


def draw(truth, n, rng):
    X = rng.normal(size=(n, FEATURES))
    return X, X @ truth + rng.normal(size=n)


def three_fits(batches, source):
    pooled = map(np.concatenate, zip(*batches, strict=True))
    return np.array([tuned(*pooled), tuned(*batches[-1]), tuned(*batches[-1], source)])


def drift_run(abrupt, seed):
    """Errors and changes, (2, steps, methods)."""
    rng = np.random.default_rng([seed, abrupt])
    truth = first_truth(rng)
    batches = [draw(truth, ROWS, rng)]
    coefs, truths = [np.tile(tuned(*batches[0]), (3, 1))], [truth]
    for step in range(2, STEPS + 1):
        truths.append(switched(truths[-1], 5 * (step == 6) if abrupt else 1, rng))
        batches.append(draw(truths[-1], ROWS, rng))
        coefs.append(three_fits(batches, coefs[-1][2]))
    errors = np.linalg.norm(np.array(coefs) - np.array(truths)[:, None], axis=2)
    return errors, np.count_nonzero(np.diff(coefs, axis=0, prepend=0), axis=2)


def sweep_run(seed):
    """Errors and F1 scores of the support, (2, shares, methods)."""
    rng = np.random.default_rng([seed, 2])
    old = first_truth(rng)
    source_rows = draw(old, 500, rng)
    source, errors, screening = tuned(*source_rows), [], []
    for share in SHARES:
        truth = switched(old, rng.binomial(ACTIVE, share), rng)
        coefs = three_fits([source_rows, draw(truth, ROWS, rng)], source)
        errors.append(np.linalg.norm(coefs - truth, axis=1))
        screening.append([f1_score(truth != 0, coef != 0) for coef in coefs])
    return errors, screening


def plot(name, x, x_label, panels):
    """Means and standard errors of `panels`, which maps a title to (runs, x, methods)."""
    figure, axes = plt.subplots(1, len(panels), figsize=(9, 3.3), layout="constrained")
    for axis, (title, runs) in zip(axes, panels.items(), strict=True):
        errors = runs.std(axis=0, ddof=1) / len(runs) ** 0.5
        for method, mean, error in zip(METHODS, runs.mean(axis=0).T, errors.T, strict=True):
            axis.errorbar(x, mean, error, label=method, capsize=2)
        axis.set(title=title, xlabel=x_label)
    axes[0].legend()
    IMAGES.mkdir(exist_ok=True)
    figure.savefig(IMAGES / f"transfer_{name}.png", dpi=90)


def report():
    rows, panels = [], {}
    for name in ("abrupt", "gradual"):
        runs = np.array([drift_run(name == "abrupt", seed) for seed in range(RUNS)])
        panels[f"ℓ₂ error, {name} drift"] = runs[:, 0]
        errors, changes = runs[:, :, 1:].mean(axis=2).swapaxes(0, 1)
        lead = min(errors[:, :2].mean(axis=0)) - errors[:, 2].mean()
        fewer = 1 - changes[:, 2].mean() / min(changes[:, :2].mean(axis=0))
        rows += [
            [
                f"{name}: ℓ₂ error",
                *(mean_and_error(e, 3) for e in errors.T),
                f"{lead:.3f}",
            ],
            [
                f"{name}: changes per step",
                *(mean_and_error(c, 1) for c in changes.T),
                f"{fewer:.1%} fewer",
            ],
        ]
    plot("drift", range(1, STEPS + 1), "step", panels)
    runs = np.array([sweep_run(seed) for seed in range(RUNS)])
    panels = {"ℓ₂ error": runs[:, 0], "Feature screening (F1)": runs[:, 1]}
    plot("sweep", SHARES, "share of features that switch", panels)
    sweep = [
        [f"{share:.1f}", *(f"{error:.2f} ({f1:.2f})" for error, f1 in means.T)]
        for share, means in zip(SHARES, runs.mean(axis=0).swapaxes(0, 1), strict=True)
    ]
    return "\n\n".join(
        [
            table(["mean of steps 2-10", *METHODS, "lead over the better Lasso"], rows),
            table(["share that switches: ℓ₂ error (F1)", *METHODS], sweep),
        ]
    )
