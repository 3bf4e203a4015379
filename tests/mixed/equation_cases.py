"""Seeded tables for the models that have several equations, and their likelihoods from SciPy."""

from functools import cache
from itertools import product

import numpy as np
import polars as pl
from scipy import stats
from scipy.special import expit, log_softmax

from kinlearn import MixedClassifier, MixedRegressor

FORMULA, N_SHOPS, GRADES = "y ~ x + a + (1 | shop)", 12, ["1 poor", "2 fair", "3 good", "4 best"]
OPTIONS = {
    "zeros": {"family": "poisson", "zero_inflation": "~ x + (1 | shop)"},
    "size": {"family": "negative-binomial", "zero_inflation": "~ 1", "dispersion": "~ x"},
    "hurdle": {"family": "gamma", "zero_inflation": "~ x"},
    "noise": {"family": "gaussian", "dispersion": "~ x"},
    "beta": {"family": "beta"},
    "precision": {"family": "beta", "dispersion": "~ x"},
    "ordinal": {"family": "ordinal"},
    "multinomial": {"family": "multinomial"},
}


def table(kind, seed=0, n=360):
    """The shops' effects are the same for every seed."""
    rng, effects = (
        np.random.default_rng(seed),
        np.random.default_rng(3).normal(0, 0.7, (3, N_SHOPS)),
    )
    x, a, shop = rng.normal(size=n).round(2), rng.integers(3, size=n), rng.integers(N_SHOPS, size=n)
    score, spread, own = 0.5 * x + 0.3 * a + effects[0, shop], np.exp(0.5 * x), effects[:, shop]
    mean, is_kept = np.exp(score + 1), rng.random(n) > expit(x - 1 + own[1] * (kind == "zeros"))
    y = {
        "zeros": lambda: rng.poisson(mean) * is_kept,
        "size": lambda: (
            rng.poisson(rng.gamma(3 * spread, mean / spread / 3)) * (rng.random(n) > 0.2)
        ),
        "hurdle": lambda: rng.gamma(3, mean / 3) * is_kept,
        "noise": lambda: 100 + 10 * (score + spread * rng.normal(size=n)),
        "beta": lambda: rng.beta(15 * expit(score), 15 * expit(-score)),
        "precision": lambda: rng.beta(25 * spread * expit(score), 25 * spread * expit(-score)),
        "ordinal": lambda: np.take(GRADES, np.digitize(score + rng.logistic(size=n), [-1, 0, 1.5])),
        "multinomial": lambda: np.take(
            [*"kmn"], (np.array([score, own[1], own[2] - x]) + rng.gumbel(size=(3, n))).argmax(0)
        ),
    }[kind]()
    return pl.DataFrame(
        {"y": y, "x": x, "a": np.take([*"pqr"], a), "shop": np.take([*"abcdefghijkl"], shop)}
    )


def estimator(kind, formula=FORMULA, **options):
    has_labels = kind in ("ordinal", "multinomial")
    return (MixedClassifier if has_labels else MixedRegressor)(formula, **OPTIONS[kind] | options)


@cache
def fitted(kind):
    return estimator(kind, quadrature=1).fit(frame := table(kind)), frame


def parameters(model):
    """By name: the fixed effects, the standard deviations, and the log of any dispersion."""
    found = dict(model.fixed_effects_.select("term", "estimate").rows())
    for group, term, deviation, *_ in model.variance_components_.rows():
        found |= {f"{term} by {group}": deviation} if group != "residual" else {}
    if model.family in ("gamma", "beta") and "dispersion:x" not in found:
        own = model.family_.precision if model.family == "beta" else model.family_.dispersion
        found["dispersion:Intercept"] = np.log(own)
    return found


def row_likelihoods(kind, frame, values, scores):
    """`scores` has one array for each equation, by its prefix."""
    y, mean = frame["y"].to_numpy(), np.exp(score := scores.get("", 0.0))
    own = np.exp(scores.get("dispersion:", 0.0))
    if kind == "multinomial":
        logs = log_softmax(np.array([scores[f"{label}:"] for label in "kmn"]), axis=0)
        return sum(each * (y == label) for each, label in zip(logs, "kmn", strict=True))
    if kind == "ordinal":
        cuts = np.array([-np.inf, *(each for name, each in values.items() if "|" in name), np.inf])
        places = np.searchsorted(GRADES, y)
        return np.log(expit(cuts[places + 1] - score) - expit(cuts[places] - score))
    if kind == "noise":
        return stats.norm.logpdf(y, score, own)
    if kind in ("beta", "precision"):
        return stats.beta.logpdf(y, own * expit(score), own * expit(-score))
    chance = {
        "zeros": lambda: stats.poisson.pmf(y, mean),
        "size": lambda: stats.nbinom.pmf(y, own, own / (own + mean)),
        "hurdle": lambda: stats.gamma.pdf(y + (y == 0), 1 / own, scale=mean * own) * (y > 0),
    }[kind]()
    return np.log(expit(scores["zero:"]) * (y == 0) + expit(-scores["zero:"]) * chance)


def shop_likelihoods(kind, frame, values):
    """A function of standard normal effects (points, effects, shops), and the number of effects."""
    columns = {"Intercept": 1.0, "x": frame["x"].to_numpy()}
    columns |= {f"a[{level}]": (frame["a"] == level).to_numpy() for level in "qr"}
    shop = frame["shop"].rank("dense").to_numpy() - 1
    prefixes = {name[: name.rfind(":") + 1] for name in values}
    varying = sorted(each for each in prefixes if f"{each}Intercept by shop" in values)

    def likelihoods(effects):
        start = np.zeros((len(effects), len(shop)))
        scores = {
            p: sum((values.get(p + k, 0) * x for k, x in columns.items()), start) for p in prefixes
        }
        for k, prefix in enumerate(varying):
            scores[prefix] += values[f"{prefix}Intercept by shop"] * effects[:, k, shop]
        return row_likelihoods(kind, frame, values, scores) @ np.eye(N_SHOPS)[shop]

    return likelihoods, len(varying)


def dense_laplace(kind, frame, values):
    """Laplace's log-likelihood, by Newton's method on central differences in each shop's effects."""
    likelihoods, size = shop_likelihoods(kind, frame, values)
    axes, signs, mode = 1e-3 * np.eye(size), [1, -1], np.zeros((size, N_SHOPS))
    steps = np.array([s * a + t * b for a, b, s, t in product(axes, axes, signs, signs)])
    while True:
        points = mode + steps[..., None]
        logs = (likelihoods(points) - (points**2).sum(axis=1) / 2).reshape(size, size, 4, -1)
        hessian = np.einsum("abkg,k->gab", logs, [-1, 1, 1, -1]) / 4e-6
        gradient = np.einsum("aakg,k->ga", logs, [1, 0, 0, -1]) / 4e-3
        mode += (step := np.linalg.solve(hessian, gradient[..., None])[..., 0].T).clip(-0.7, 0.7)
        if np.abs(step).max() < 1e-6:
            return logs[0, 0, 1].sum() - np.linalg.slogdet(hessian)[1].sum() / 2
