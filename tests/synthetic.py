"""Seeded data with related tasks. The task is column 0 of X."""

import numpy as np


def related_tasks(n=120, d=4, n_tasks=4, seed=0, spread=0.7, noise=0.5):
    """X and a numeric target; some tasks are far smaller than others."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(n_tasks, 1.5))
    tasks = np.concatenate([np.arange(n_tasks), rng.choice(n_tasks, n - n_tasks, p=shares)])
    features = rng.standard_normal((n, d))
    planes = (rng.standard_normal(d + 1) + spread * rng.standard_normal((n_tasks, d + 1)))[tasks]
    y = (features * planes[:, :-1]).sum(axis=1) + planes[:, -1] + noise * rng.standard_normal(n)
    return np.column_stack([tasks, features]), y


def related_labels(*args, n_classes=2, **kwargs):
    X, y = related_tasks(*args, **kwargs)
    return X, np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
