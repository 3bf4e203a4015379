"""Correlated noise beside nlme's gls and lme."""

import numpy as np
import polars as pl
from common import table
from repeated_common import GAPS, Pair, compared, overall, real, tally

STRUCTURES = {
    "us": "correlation = corSymm(form = ~ t | {0}), weights = varIdent(form = ~ 1 | t)",
    "cs": "correlation = corCompSymm(form = ~ 1 | {0})",
    "ar1": "correlation = corAR1(form = ~ t | {0})",
    "car1": "correlation = corCAR1(form = ~ t | {0})",
}
KINDS = [
    ("us", ""),
    ("cs", ""),
    ("ar1", ""),
    ("us", "1 | site"),
    ("cs", "1 | site"),
    ("ar1", "1 | g"),
    ("ar1", "t | g"),
]


def pair(name, frame, fixed, kind, random="", reml=True):
    """The series are the levels of g, and t is the time, or counts the visits from 1."""
    noise = STRUCTURES[kind].format("site/g" if "site" in random else "g")
    method = f"method = '{'REML' if reml else 'ML'}'"
    call = f"lme({fixed}, d, ~ {random}," if random else f"gls({fixed}, d,"
    formula, residual = fixed + f" + ({random})" * bool(random), f"{kind[-3:]}(t | g)"
    options = {"formula": formula, "residual": residual, "reml": reml}
    return Pair(name, frame.sort("g", "t"), options, f"{call} {noise}, {method})")


def series(frame, g, t, by_rank=True):
    time = pl.col(t).rank("dense") if by_rank else pl.col(t)
    return frame.with_columns(g=pl.format("L{}", g), t=time, visit=pl.format("L{}", t))


def blues():
    wide = real("HSAUR", "BtheB").with_row_index("patient").rename({"bdi.pre": "before"})
    kept = ["patient", "drug", "treatment", "before"]
    long = wide.unpivot(pl.selectors.starts_with("bdi."), index=kept, variable_name="month")
    return series(long.drop_nulls(), "patient", "month")


def real_pairs():
    teeth = series(real("nlme", "Orthodont"), "Subject", "age").drop("visit")
    milk = series(real("nlme", "Milk"), "Cow", "Time")
    rats = series(real("nlme", "BodyWeight", "Diet"), "Rat", "Time", by_rank=False)
    ovary = series(real("nlme", "Ovary"), "Mare", "Time", by_rank=False)
    chicks = series(
        real("datasets", "ChickWeight", "Diet").filter(pl.col("Time") % 4 == 0), "Chick", "Time"
    )
    sleep = series(real("lme4", "sleepstudy"), "Subject", "Days")
    cycle = "follicles ~ sin(2 * pi * t) + cos(2 * pi * t)"
    return [
        pair("BtheB", blues(), "value ~ before + treatment * visit", "us"),
        pair("Orthodont", teeth, "distance ~ Sex * age", "us"),
        pair("ChickWeight", chicks, "log(weight) ~ Diet * Time", "us"),
        pair("Orthodont", teeth, "distance ~ Sex * age", "cs"),
        pair("Milk", milk, "protein ~ Diet + Time", "ar1"),
        pair("sleepstudy", sleep, "Reaction ~ Days", "ar1", "1 | g"),
        pair("Ovary", ovary, cycle, "car1", "1 | g"),
        pair("BodyWeight", rats, "weight ~ Time * Diet", "car1", "Time | g"),
    ]


def trial(rng, n_subjects, n_visits, kind, random="", effect=0.3):
    """Patients whose last value was high drop out more often, and a twentieth of visits are missed."""
    g, k = np.divmod(np.arange(n_subjects * n_visits), n_visits)
    gaps, rho = np.abs(np.subtract.outer(*[np.arange(n_visits)] * 2)), rng.uniform(0.1, 0.8)
    covariance = rho ** (gaps > 0 if kind == "cs" else gaps)
    if kind == "us":
        spreads = np.sqrt(np.linspace(1, 3, n_visits))
        covariance = (0.3 + 0.7 * covariance) * np.outer(spreads, spreads)
    y = rng.normal(size=(n_subjects, n_visits)) @ np.linalg.cholesky(covariance).T
    leaves = rng.random(y.shape) < 0.04 + 0.08 * (y > 0.5)
    is_seen = (np.cumsum(leaves, axis=1) == leaves).ravel() & (rng.random(len(g)) > 0.05)
    before, (own, slopes, sites) = rng.normal(size=n_subjects)[g], rng.normal(size=(3, n_subjects))
    y = y.ravel() + 0.5 * before + effect * (g % 2) * k + ("site" in random) * sites[g // 2 % 8]
    y += random.endswith("g") * own[g] + random.startswith("t") * 0.4 * slopes[g] * k
    named = {"arm": g % 2, "visit": k, "g": g, "site": g // 2 % 8}
    labels = {name: [f"L{each:03}" for each in codes] for name, codes in named.items()}
    return pl.DataFrame({"y": y, "before": before, "t": k + 1} | labels).filter(is_seen)


def random_pair(seed):
    """20 to 300 patients at 3 to 6 visits, or at 6 to 12 for ar1. A third are by maximum likelihood."""
    rng, (kind, random) = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    n_visits = rng.integers(6, 13) if kind == "ar1" else rng.integers(3, 7)
    frame = trial(rng, int(20 * 15 ** rng.random()), n_visits, kind, random)
    return pair(f"seed {seed}", frame, "y ~ before + arm * visit", kind, random, bool(seed % 3))


def described(kind, random):
    return f"{kind}, with ({random})" if random else kind


def report(n_designs=42):
    pairs = real_pairs()
    found, seeded = (
        compared(pairs, 5),
        compared([random_pair(seed) for seed in range(n_designs)], 1),
    )
    rows = []
    for each, ours in zip(pairs, found, strict=True):
        random = each.options["formula"].rpartition(" + (")[2][:-1] if "lme" in each.call else ""
        about = described(each.options["residual"].partition("(")[0], random).replace("|", "&#124;")
        rows.append([each.name, about, f"{len(each.frame):,}", *ours.cells])
    first = table(["data", "noise", "rows", *GAPS, "kinlearn", "nlme", "lead"], rows)
    kinds = {described(*each): seeded[k :: len(KINDS)] for k, each in enumerate(KINDS)}
    return "\n\n".join([first, tally(kinds), overall(found + seeded)])
