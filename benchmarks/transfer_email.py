"""The e-mail stream: fit on a batch of 50 messages, and score on the next."""

import matplotlib.pyplot as plt
import numpy as np
from common import read, table
from scipy import sparse
from sklearn.metrics import roc_auc_score
from transfer_experiments import IMAGES

from kinlearn import TransferLogisticRegressionCV

BATCH = 50
# Name: which rows it learns from, whether it starts from its last fit, and the l1_ratios it tries.
POLICIES = {
    "Lasso, all data": ("all", False, [1]),
    "Lasso, latest batch": ("latest", False, [1]),
    "Ridge, latest batch": ("latest", False, [0]),
    "Transfer Lasso": ("latest", True, [1]),
    "Transfer, `l1_ratio` tuned": ("latest", True, [1, 0.3, 0.05]),
}
TARGETS = {"Transfer Lasso": "0.74", "Transfer, `l1_ratio` tuned": "above ridge"}


def tuned(X, y, source, ratios):
    """The best of one search per l1_ratio, by cross-validated loss on the training rows."""
    searches = [
        TransferLogisticRegressionCV(
            source_coef=source, l1_ratio=ratio, cv=10, n_alphas=30, eps=1e-2 if ratio else 1e-5,
            tol=1e-4, n_jobs=1,
        ).fit(X, y)
        for ratio in ratios
    ]  # fmt: skip
    return min(searches, key=lambda search: search.cv_losses_.mean(axis=2).min())


def replay(X, y, rows, transfers, ratios):
    coef, scores, changes = None, [], []
    for stop in range(BATCH, len(y), BATCH):
        train, test = slice(0 if rows == "all" else stop - BATCH, stop), slice(stop, stop + BATCH)
        model = tuned(X[train], y[train], coef if transfers else None, ratios)
        scores.append(roc_auc_score(y[test], model.decision_function(X[test])))
        if coef is not None:
            changes.append(np.sum(model.coef_ != coef))
        coef = model.coef_
    return scores, changes


def report():
    data = read("email_list.csv.gz")
    X = sparse.csr_array(data.drop("interesting").to_numpy().astype(float))
    y = data["interesting"].to_numpy()
    figure, axis = plt.subplots(figsize=(9, 3.6), layout="constrained")
    rows = []
    for name, policy in POLICIES.items():
        scores, changes = replay(X, y, *policy)
        axis.plot(np.arange(len(scores)) + 2, scores, label=name.replace("`", ""))
        rows.append(
            [name, f"{np.mean(scores):.3f}", TARGETS.get(name, ""), f"{np.mean(changes):.0f}"]
        )
    for flip in range(300, len(y), 300):
        axis.axvline(flip / BATCH + 0.5, color="0.7", linestyle=":")
    axis.set(xlabel="batch scored (dotted: the label flips)", ylabel="AUC")
    figure.legend(loc="outside right center")
    figure.savefig(IMAGES / "transfer_email.png", dpi=80)
    return table(["policy", "mean AUC", "target", "changes per refresh"], rows)
