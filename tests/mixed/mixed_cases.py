"""Seeded designs, and the slow, obvious forms of what the engine computes."""

import numpy as np
import polars as pl
from scipy import linalg
from scipy.special import expit

from kinlearn.terms.design import Design
from kinlearn.terms.terms import take_columns


def draw(rng, family, scores, trials=1):
    mean = np.exp(scores)
    return {
        "gaussian": lambda: scores + rng.normal(size=len(scores)) / np.sqrt(trials),
        "binomial": lambda: rng.binomial(np.int64(trials), expit(scores)) / trials,
        "poisson": lambda: rng.poisson(mean) * 1.0,
        "negative-binomial": lambda: rng.poisson(rng.gamma(2, mean / 2)) * 1.0,
        "gamma": lambda: rng.gamma(3, mean / 3),
        "beta": lambda: rng.beta(1 + 8 * expit(scores), 1 + 8 * expit(-scores)),
        "tweedie": lambda: rng.gamma(rng.poisson(mean**0.5 / 0.75), 0.75 * mean**0.5),
    }[family]()


def design(family="gaussian", n=240, seed=0):
    """Four features. The second grouping is nested in the first, and the third crosses both."""
    rng = np.random.default_rng(seed)
    features, a = rng.normal([0, 2, 0, 0], [1, 0.5, 1, 1], (n, 4)), np.arange(n) % 12
    b, c = 3 * a + rng.integers(3, size=n), rng.integers(7, size=n)
    scores = 0.3 + features @ [0.4, -0.2, 0.2, -0.2] + rng.normal(0, 0.4, 12)[a] * features[:, 0]
    scores += sum(rng.normal(0, 0.5, codes.max() + 1)[codes] for codes in (a, b, c))
    weights, offset = rng.integers(1, 4, n) * 1.0, rng.normal(0, 0.3, n)
    return Design(features, draw(rng, family, scores + offset, weights), weights, (a, b, c), offset)


def frame(family="gaussian", n=240, seed=0):
    rows = design(family, n, seed)
    columns = dict(zip("xzvw", rows.features.T, strict=True))
    labels = {
        name: [f"{name}{k:02}" for k in codes]
        for name, codes in zip("abc", rows.groupings, strict=True)
    }
    return pl.DataFrame(
        {"y": rows.target, **columns, **labels, "t": np.exp(rows.offset), "n": rows.weights}
    )


def matrices(fit, rows, covariances=None):
    """X, and ZΛ with the shrunk columns last. An unseen level gets the last, spare, effects."""
    blocks = [np.empty((len(rows.target), 0))]
    for k, group in enumerate(fit.effects.groups):
        sizes, axes = np.linalg.eigh(group.covariance if covariances is None else covariances[k])
        columns = take_columns(rows.features, group.columns) @ (axes * np.sqrt(np.abs(sizes)))
        levels = np.eye(len(group.values) + 1)[rows.groupings[group.grouping]]
        blocks.append(linalg.khatri_rao(levels.T, columns.T).T)
    for block, variance in zip(fit.terms.shrunk, fit.shrunk_variances, strict=True):
        centre = fit.variance.basis.origin[np.isin(fit.variance.basis.columns, block)]
        blocks.append((rows.features[:, block] - centre) * np.sqrt(variance))
    return take_columns(rows.features, np.array(fit.terms.fixed, int)), np.hstack(blocks)


def gaussian_deviance(fit, rows, covariances=None, noise=None):
    """−2 log-likelihood, the fixed effects and their covariance, from the rows' full covariance."""
    X, Z = matrices(fit, rows, covariances)
    y = rows.target - (0 if rows.offset is None else rows.offset)
    covariance = Z @ Z.T + np.diag((noise or fit.variance.noise) / rows.weights)
    precision = np.linalg.inv(covariance)
    information = X.T @ precision @ X
    coef = np.linalg.solve(information, X.T @ precision @ y)
    deviance = np.linalg.slogdet(2 * np.pi * covariance)[1] + (y - X @ coef) @ precision @ (
        y - X @ coef
    )
    deviance += fit.reml * np.linalg.slogdet(information / (2 * np.pi))[1]
    return deviance, coef, np.linalg.inv(information)
