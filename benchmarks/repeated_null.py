"""With only 10 groups: how often tests reject when there is nothing to find, and intervals hold."""

import warnings

import numpy as np
import polars as pl
from common import table
from mixed_common import draw
from repeated_noise import described, trial

import kinlearn

NOISES = [("us", ""), ("cs", ""), ("ar1", ""), ("ar1", "1 | g")]
SPREAD = 1.5


def with_noise(kind, random, seed):
    """Ten patients, and the next visit of each, or for us and cs a new patient's visits."""
    n_visits = 7 if kind == "ar1" else 3
    rows = trial(np.random.default_rng(seed), 20, n_visits, kind, random, effect=0)
    is_fitted = (pl.col("g") < "L010") & (pl.col("t") <= 6)
    is_new = (pl.col("g") < "L010") & (pl.col("t") == 7) if kind == "ar1" else pl.col("g") >= "L010"
    formula = f"y ~ arm * {'t' if kind == 'ar1' else 'visit'}" + f" + ({random})" * bool(random)
    model = kinlearn.MixedRegressor(formula, residual=f"{kind}(t | g)").fit(rows.filter(is_fitted))
    new = rows.filter(is_new)
    lower, upper = model.predict_interval(new).T if len(new) else np.full((2, 1), np.nan)
    held = (
        np.mean((lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper))
        if len(new)
        else np.nan
    )
    between, _, within = kinlearn.anova(model)["p_value"].to_numpy()
    return model, between, within, held


def with_quadrature(family, n_rows, seed):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(10), n_rows)
    rows = {"y": draw(rng, family, rng.normal(0, SPREAD, 10)[g]), "x": rng.normal(size=len(g))}
    model = kinlearn.MixedRegressor("y ~ arm + x + (1 | g)", family).fit(
        rows | {"g": g, "arm": g % 2}
    )
    return model, *model.fixed_effects_["p_value"][1:], np.nan


def row(name, run, arguments, n_runs):
    found = []
    for seed in range(n_runs):
        try:
            model, *p_values, held = run(*arguments, seed)
        except ValueError:  # dropout has left a visit with one row
            continue
        if model.converged_ and np.isfinite(p_values).all():
            found.append([*np.less(p_values, 0.05), held])
    between, within, held = np.nanmean(found, axis=0)
    shares = f"{len(found) / n_runs:.1%}", f"{between:.1%}", f"{within:.1%}"
    return [name.replace("|", "&#124;"), *shares, "" if np.isnan(held) else f"{held:.1%}"]


def report(n_runs=1000):
    warnings.simplefilter("ignore")
    rows = [row(described(*each), with_noise, each, n_runs) for each in NOISES]
    rows += [
        row(f"{family}, {n_rows} rows in each", with_quadrature, (family, n_rows), n_runs)
        for family, n_rows in [("binomial", 12), ("poisson", 4)]
    ]
    header = ["model", "fitted", "between groups", "within groups", "90% prediction intervals"]
    error = (0.05 * 0.95 / n_runs) ** 0.5
    note = f"Each row is {n_runs:,} simulations, so 5% has a standard error of {error:.1%}."
    return f"{table(header, rows)}\n\n{note}"
