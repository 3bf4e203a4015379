"""How often 95% intervals hold the true effects, over 1,000 simulations of each design."""

import warnings

import numpy as np
import polars as pl
from common import table
from mixed_common import draw

import kinlearn

TRUTH = np.array([0.3, 0.4, -0.3])
DESIGNS = [
    ("gaussian", 10, "(1 | g)"),
    ("gaussian", 10, "(1 + x | g)"),
    ("gaussian", 50, "(1 | g/h)"),
    ("poisson", 10, "(1 | g)"),
    ("binomial", 10, "(1 | g)"),
    ("poisson", 50, "(1 | g)"),
]


def one_run(family, n_groups, terms, seed):
    """Groups have 5 to 25 rows. x varies within them, and half of them are treated."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), rng.integers(5, 26, n_groups))
    x, h, treated = rng.normal(size=len(g)), rng.integers(3, size=len(g)), g % 2
    scores = TRUTH[0] + TRUTH[1] * x + TRUTH[2] * treated + rng.normal(0, 0.6, n_groups)[g]
    scores += ("x" in terms) * rng.normal(0, 0.3, n_groups)[g] * x
    scores += ("h" in terms) * rng.normal(0, 0.4, (n_groups, 3))[g, h]
    frame = pl.DataFrame(
        {"y": draw(rng, family, scores), "x": x, "treated": treated, "g": g, "h": h}
    )
    model = kinlearn.MixedRegressor(f"y ~ x + treated + {terms}", family).fit(frame)
    lower, upper = model.fixed_effects_.select("lower", "upper").to_numpy().T
    return *((lower < TRUTH) & (upper > TRUTH)), model.converged_


def report(n_runs=1000):
    warnings.simplefilter("ignore")
    rows = []
    for family, n_groups, terms in DESIGNS:
        shares = np.mean([one_run(family, n_groups, terms, seed) for seed in range(n_runs)], axis=0)
        rows.append([family, n_groups, terms.replace("|", "&#124;"), *(f"{s:.1%}" for s in shares)])
    header = [
        "family",
        "groups",
        "terms",
        "intercept",
        "slope within groups",
        "treatment of groups",
    ]
    return table([*header, "converged"], rows)
