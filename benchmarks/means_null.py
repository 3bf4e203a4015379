"""How often tests reject, and cautions appear, when there is nothing to find and only 10 groups."""

import warnings

import numpy as np
import polars as pl
from common import table
from mixed_common import draw

import kinlearn

SPREAD = 0.6
DESIGNS = [
    ("gaussian", "(1 | g)"),
    ("gaussian", "(1 + x | g)"),
    ("gaussian", "(1 | g/h)"),
    ("poisson", "(1 | g)"),
    ("binomial", "(1 | g)"),
    ("negative-binomial", "(1 | g)"),
]


def one_run(family, terms, seed):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(10), rng.integers(5, 26, 10))
    x, (b, h) = rng.normal(size=len(g)), rng.integers(3, size=(2, len(g)))
    scores = 0.3 + rng.normal(0, SPREAD, 10)[g] + ("x" in terms) * rng.normal(0, 0.3, 10)[g] * x
    scores += ("h" in terms) * rng.normal(0, 0.4, (10, 3))[g, h]
    trials = 3 if family == "binomial" else 1
    frame = {"y": draw(rng, family, scores, trials), "x": x, "a": g % 3, "b": b, "g": g, "h": h}
    frame = pl.DataFrame(frame).cast({"a": pl.String, "b": pl.String})
    frame = frame.with_columns(pl.format("L{}", name).alias(name) for name in "ab")
    model = kinlearn.MixedRegressor(f"y ~ a + b + x + {terms}", family)
    model.fit(frame, sample_weight=np.full(len(g), trials))
    families = (kinlearn.contrasts(model, "a", against=each)["p_value"] for each in (None, "L0"))
    p_values = [*kinlearn.anova(model)["p_value"], *(each.min() for each in families)]
    estimate, error = model.fixed_effects_.select("estimate", "std_error").row(1)
    lower, upper = model.variance_components_.select("lower", "upper").row(0)
    is_cautioned = any("counts" in each for each in model.result_.cautions)
    return (
        *np.less(p_values, 0.05),
        abs(estimate) > 1.96 * error,
        lower <= SPREAD <= upper,
        is_cautioned,
    )


def report(n_runs=1000):
    warnings.simplefilter("ignore")
    rows = []
    for family, terms in DESIGNS:
        shares = np.mean([one_run(family, terms, seed) for seed in range(n_runs)], axis=0)
        cells = [f"{each:.1%}" for each in shares]
        cells[-1] *= family != "gaussian"
        rows.append([family, terms.replace("|", "&#124;"), *cells])
    header = [
        "family",
        "terms",
        "F of a",
        "F of b",
        "slope",
        "any pair of a",
        "any against a control",
    ]
    shares = table(
        [*header, "Wald", "the groups' spread is in its interval", "counts get a caution"], rows
    )
    error = (0.05 * 0.95 / n_runs) ** 0.5
    return f"{shares}\n\nEach row is {n_runs:,} simulations, so 5% has a standard error of {error:.1%}."
