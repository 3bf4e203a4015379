"""Seeded problems, and their objective written out plainly."""

import numpy as np
from scipy.special import logsumexp

LOSSES = ["squared", "binary", "multinomial"]


def problem(kind, n=60, p=12, seed=0, density=0.6):
    """X, y and a source that is right in some coefficients, wrong in some and zero in others."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + 0.5) * rng.uniform(0.5, 2, p) * (rng.random((n, p)) < density)
    truth = rng.normal(size=(3 if kind == "multinomial" else 1, p)) * (rng.random(p) < 8 / p)
    source = truth * rng.choice([0, 1, 1, 2, -1], truth.shape)
    scores = (X - X.mean(axis=0)) @ truth.T + rng.normal(size=(n, len(truth)))
    if kind == "multinomial":
        return X, scores.argmax(axis=1), source
    return X, scores[:, 0] if kind == "squared" else (scores[:, 0] > 0).astype(int), source[0]


def loss_name(kind):
    return "squared" if kind == "squared" else "logistic"


def objective(kind, X, y, coef, intercept, source, alpha, transfer, l1_ratio=1.0):
    scores = X @ coef.T + intercept
    if kind == "squared":
        loss = (y - scores) ** 2 / 2
    elif kind == "binary":
        loss = np.logaddexp(0, scores) - y * scores
    else:
        loss = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
    l1 = (1 - transfer) * abs(coef) + transfer * abs(coef - source)
    l2 = (1 - transfer) * coef**2 + transfer * (coef - source) ** 2
    return loss.mean() + alpha * np.sum(l1_ratio * l1 + (1 - l1_ratio) * l2 / 2)
