"""What `fit` reports of groups that are pure noise."""

import warnings

import numpy as np
import polars as pl
from common import table

import kinlearn

SEEDS = 100


def noise_groups(seed, n_rows, as_labels):
    """Three features, of which two matter, and groups of about ten rows that do not."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    score = 0.5 * X[:, 0] - 0.3 * X[:, 1] - 1
    y = score + rng.logistic(size=n_rows)
    groups = rng.integers(n_rows // 10, size=n_rows)
    return pl.DataFrame(X).with_columns(group=groups, y=y > 0 if as_labels else y)


def row(title, n_rows, as_labels, **options):
    helps, aucs = 0, []
    for seed in range(SEEDS):
        frame = noise_groups(seed, n_rows, as_labels)
        comparison = kinlearn.fit(frame, "y", "group", seed=seed, **options).comparison
        helps += comparison.sharing_helps
        aucs += [each.scores.get("auc") for each in comparison.entries if each.name == "task mean"]
    return [title, f"{n_rows:,}", helps, f"{np.mean(aucs):.3f}" if as_labels else ""]


def report():
    warnings.simplefilter("ignore")
    rows = [
        row("numbers", 300, False),
        row("numbers", 2000, False),
        row("labels", 2000, True),
        row("labels, `--family binomial`", 2000, True, family="binomial"),
    ]
    return table(["target", "rows", f'"Sharing helps", of {SEEDS}', "a task mean's AUC"], rows)
