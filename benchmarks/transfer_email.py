"""The e-mail stream: fit on a batch of 50 messages, and score on the next."""

from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
from common import mean_and_error, read, table
from scipy import sparse
from sklearn.metrics import roc_auc_score
from transfer_experiments import IMAGES

from kinlearn import TransferLogisticRegressionCV

BATCH, SEEDS = 50, range(5)
RATIOS = [1, 0.3, 0.05, 0.01]


@cache
def stream():
    data = read("email_list.csv.gz")
    return sparse.csr_array(data.drop("interesting").to_numpy().astype(float)), data[
        "interesting"
    ].to_numpy()


def search(train, source, ratio, standardize, seed):
    X, y = stream()
    return TransferLogisticRegressionCV(
        source_coef=source, l1_ratio=ratio, standardize=standardize, cv=10, n_alphas=15,
        eps=1e-2 if ratio > 0.01 else 1e-3 if ratio else 1e-5, tol=1e-3, n_jobs=1, random_state=seed,
    ).fit(X[train], y[train])  # fmt: skip


@cache
def replay(seed, ratios=(1,), transfers=True, standardize=False, all_rows=False):
    """Each step's AUC on the next batch, and its coefficients. Folds choose among the `ratios`."""
    (X, y), scores, coefs = stream(), [], []
    for stop in range(BATCH, len(y), BATCH):
        train, test = slice(0 if all_rows else stop - BATCH, stop), slice(stop, stop + BATCH)
        source = coefs[-1] if transfers and coefs else None
        searches = [search(train, source, ratio, standardize, seed) for ratio in ratios]
        model = min(searches, key=lambda found: found.cv_losses_.mean(axis=2).min())
        scores.append(roc_auc_score(y[test], model.decision_function(X[test])))
        coefs.append(model.coef_)
    return np.array(scores), np.array(coefs)


def follow_the_leader(seed):
    """Keep a model for each ratio, and use the one that has scored best on the batches so far."""
    scores, coefs = map(np.array, zip(*(replay(seed, (ratio,)) for ratio in RATIOS), strict=True))
    leaders = (scores.cumsum(axis=1) - scores).argmax(axis=0)
    steps = np.arange(len(leaders))
    return scores[leaders, steps], coefs[leaders, steps]


POLICIES = {
    "Lasso, all data": partial(replay, transfers=False, all_rows=True),
    "Lasso, latest batch": partial(replay, transfers=False),
    "Transfer Lasso": replay,
    "Lasso, latest batch, standardised": partial(replay, transfers=False, standardize=True),
    "Transfer Lasso, standardised": partial(replay, standardize=True),
    "Ridge, latest batch": partial(replay, ratios=(0,), transfers=False),
    "Transfer, `l1_ratio` tuned by folds": partial(replay, ratios=(1, 0.3, 0.05)),
    "Transfer, `l1_ratio` tuned on past batches": follow_the_leader,
}


def report():
    figure, axis = plt.subplots(figsize=(10, 3.6), layout="constrained")
    rows = []
    for name, policy in POLICIES.items():
        scores, coefs = map(np.array, zip(*map(policy, SEEDS), strict=True))
        axis.plot(np.arange(scores.shape[1]) + 2, scores.mean(axis=0), label=name.replace("`", ""))
        changes = (np.diff(coefs, axis=1) != 0).sum(axis=(2, 3)).mean()
        rows.append([name, mean_and_error(scores.mean(axis=1), 3), f"{changes:.0f}"])
    for flip in range(300, 1500, 300):
        axis.axvline(flip / BATCH + 0.5, color="0.7", linestyle=":")
    axis.set(xlabel="batch scored (dotted: the label flips)", ylabel="AUC")
    figure.legend(loc="outside right center")
    figure.savefig(IMAGES / "transfer_email.png", dpi=70)
    return table(["policy", "mean AUC", "changes per refresh"], rows)
