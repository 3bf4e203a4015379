"""Tables with awkward names, gaps and every kind of column, and a model of each kind."""

import warnings
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl

import kinlearn

SIZE, KIND, SHOP, AISLE = 'size "m²" -- /*', "kind'); DROP TABLE data; --", "shop\\", "ai`sle *"
KINDS = ["O'Neil", 'say "hi"', "Été", "=1+1", "a  b", "%s{}", "'''", "7", None]
SHOPS = ["007", "NA", "*/ x", "d'Or", "12", "ÅS", "back\\", "?1 $1"]


def shops(n, seed, is_new=False):
    """New rows have unseen levels, later dates, gaps where training had none, and values in between."""
    rng = np.random.default_rng(seed)
    size, steps, hour = rng.gamma(4, 1, n), 2.0 * rng.integers(0, 6, n), rng.integers(0, 24, n)
    kinds, names = KINDS + ["unseen"] * is_new, SHOPS + ["elsewhere"] * is_new
    kind, shop, aisle = (rng.integers(count, size=n) for count in (len(kinds), len(names), 3))
    minutes = rng.integers(0, (900 + 300 * is_new) * 1440, n)
    score = np.sin(size) + 0.1 * steps * (kind % 2) + 0.3 * np.cos(hour / 3.8) + 0.3 * (shop % 3)
    score += 0.1 * aisle + 0.05 * size * (shop % 2) + 0.4 * (minutes // 1440 % 7 == 0) - 1
    score += 0.8 * (abs(minutes / 1440 - 850) < 50)  # the last dates are not typical
    years = rng.uniform(0.5, 2, n)
    count = rng.poisson(3 * years * np.exp(score))
    frame = pl.DataFrame(
        {
            SIZE: pl.Series(size).scatter(np.arange(0, n, 11), None),
            "steps": pl.Series(steps + is_new * (hour % 2)).scatter([3] * is_new, None),
            "hour": hour,
            KIND: [kinds[k] for k in kind],
            "once": [f"r{k}" if k % 15 == 0 else "ab"[k % 2] for k in range(n)],
            "open": aisle == 1,
            "when": [datetime(2022, 1, 1) + timedelta(minutes=int(m)) for m in minutes],
            SHOP: [names[k] for k in shop],
            AISLE: aisle,
            "years": years,
        }
    )
    noisy = score + 0.2 * rng.normal(size=n)
    targets = {
        "number": noisy,
        "count": count,
        "cost": count * rng.gamma(3, 1, n),
        "share": rng.binomial(10, 1 / (1 + np.exp(-score))) / 10,
        "label": np.where(noisy > -0.5, "it's", '"no"'),
        "grade": np.array([*"CBA"])[np.digitize(noisy, [-1, 0])],
    }
    return frame, targets


FORMULA = (
    f"y ~ s(`{SIZE}`) + log(years) * `{KIND}` + C(steps) + s(hour, years) + when"
    f" + offset(log(years)) + (1 + years | `{SHOP}`)"
)
CODES = {"steps": -1, KIND: "Not asked", "when": "1900-01-01"}
CASES = {
    "ridge": ("number", {"task": SHOP}),
    "in time": ("number", {"task": SHOP, "shape": "smooth", "time": "when"}),
    "no task": ("number", {}),
    "lasso": ("label", {"task": SHOP, "model": "lasso"}),
    "grades": ("grade", {"task": SHOP, "model": "ridge"}),
    "two planes": ("grade", {"task": SHOP, "model": "npsvm", "drop": "when"}),
    "kernel": ("label", {"task": SHOP, "model": "svm", "kernel": "rbf"}),
    "poisson": ("count", {"task": f"{SHOP}/{AISLE}", "family": "poisson", "exposure": "years"}),
    "formula": ("count", {"formula": FORMULA, "family": "negative-binomial"}),
    "share": (
        "share",
        {"task": [SHOP, AISLE], "family": "binomial", "shape": "smooth", "weight": "trials"},
    ),
    "trees": ("cost", {"task": SHOP, "family": "tweedie", "power": 1.4, "shape": "trees"}),
    "coded": ("number", {"task": SHOP, "shape": "smooth", "missing": CODES}),
    "coded trees": ("number", {"task": SHOP, "shape": "trees", "missing": CODES}),
    "graded trees": ("grade", {"task": SHOP, "shape": "trees", "drop": "when"}),
}
MODELS = [*CASES, "refreshed trees", "refreshed ridge"]


def table(case, n, seed, is_new=False):
    frame, targets = shops(n, seed, is_new)
    if case.startswith("coded"):  # with a run of nines and another wild value, which need no option
        frame[[4, 20], "steps"], frame[[5, 21], KIND] = -1.0, "not asked"
        frame[[6, 23], "when"] = datetime(1900, 1, 1)
        frame[[8, 24], "years"], frame[9, SIZE] = 9999.0, 54321.0
    frame = frame.with_columns(trials=10) if case == "share" else frame
    return frame.with_columns(y=targets[CASES[case.removeprefix("refreshed ")][0]])


@cache
def fitted(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        if case in CASES:
            options = {"time": "none"} | CASES[case][1]  # so that a date keeps all its features
            return kinlearn.fit(table(case, 500, 0), "y", compare=False, **options).model
        drifted = table(case, 500, 5, True).with_columns(
            pl.col("y") + (pl.col("y").abs() + 1) * 2 * pl.col("open")
        )
        old = fitted(case.removeprefix("refreshed "))
        result = kinlearn.update(old, drifted, shared_changes=True, compare=False)
        assert not result.kept
        return result.model
