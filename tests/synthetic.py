"""Seeded data with related tasks. The task is column 0 of X."""

import numpy as np
import polars as pl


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


def shops(n=240, n_shops=6, seed=0, spread=1.0):
    """A raw table. Sales fall by about 10 per unit of price, and rise by 50 on promotion."""
    rng = np.random.default_rng(seed)
    shop, price = np.arange(n) % n_shops, rng.uniform(1, 30, n).round(2)
    promo = rng.random(n) < 0.4
    slopes = -10 + 3 * spread * rng.standard_normal(n_shops)
    sales = 2000 + slopes[shop] * price + 50 * promo + rng.normal(0, 20, n)
    names = np.array(["007", "NA", "Café", *(f"shop {k}" for k in range(3, n_shops))])
    return pl.DataFrame(
        {
            "shop": names[shop],
            "day": np.datetime64("2024-01-01") + np.arange(n) // n_shops,
            "price": price,
            "promo": promo,
            "aisle": rng.choice(["Bakery", "Fish, fresh", "Fruit"], n),
            "visitors": rng.integers(500, 9000, n),
            "sales": sales.round(2),
        }
    )
