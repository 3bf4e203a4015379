"""Adaptive quadrature beside lme4's glmer with 25 points."""

import numpy as np
import polars as pl
from common import table
from mixed_common import draw
from repeated_common import GAPS, Pair, compared, overall, real, tally


def pair(name, frame, formula, family="binomial"):
    call = f"glmer({formula}, d, {family}, nAGQ = 25)"
    return Pair(name, frame, {"formula": formula, "family": family}, call)


def real_pairs():
    def event(frame, column, label):
        return frame.with_columns(y=(pl.col(column) == label).cast(int))

    bacteria = event(real("MASS", "bacteria"), "y", "y")
    women = event(real("mlmRev", "Contraception", "livch"), "use", "Y")
    verbal = event(real("lme4", "VerbAgg"), "r2", "Y")
    return [
        pair(
            "cbpp",
            real("lme4", "cbpp", "period"),
            "cbind(incidence, size - incidence) ~ period + (1 | herd)",
        ),
        pair("bacteria", bacteria, "y ~ trt + week + (1 | ID)"),
        pair("ohio", real("geepack", "ohio"), "resp ~ age * smoke + (1 | id)"),
        pair(
            "respiratory",
            real("geepack", "respiratory"),
            "outcome ~ treat + sex + baseline + (1 | center:id)",
        ),
        pair("Contraception", women, "y ~ age + urban + livch + (1 | district)"),
        pair("VerbAgg", verbal, "y ~ Gender + btype + situ + (1 | id)"),
        pair(
            "epil", real("MASS", "epil"), "y ~ lbase + trt + lage + V4 + (1 | subject)", "poisson"
        ),
        pair(
            "grouseticks",
            real("lme4", "grouseticks", "YEAR"),
            "TICKS ~ YEAR + (1 | BROOD)",
            "poisson",
        ),
    ]


def random_pair(seed):
    """10 to 300 groups of 1 to 12 rows, whose spread is 0.5 to 2.5. Events may be rare."""
    rng, family = np.random.default_rng(seed), ("binomial", "binomial", "poisson")[seed % 3]
    levels, most = int(10 * 30 ** rng.random()), rng.choice([3, 6, 12])
    g = np.repeat(np.arange(levels), rng.integers(1 + (levels < 50), most + 1, levels))
    x, w, spread = rng.normal(size=len(g)), g % 2, rng.uniform(0.5, 2.5 - (family == "poisson"))
    scores = rng.uniform(-2, 0.5) + 0.5 * x + 0.4 * w + rng.normal(0, spread, levels)[g]
    frame = pl.DataFrame({"y": draw(rng, family, scores), "x": x, "w": w, "g": g})
    return pair(f"seed {seed}", frame, "y ~ x + w + (1 | g)", family)


def report(n_designs=60):
    pairs, seeded = real_pairs(), [random_pair(seed) for seed in range(n_designs)]
    default, laplace = compared(pairs, 3), compared(pairs, 3, quadrature=1)
    rows = [
        [
            each.name,
            f"{len(each.frame):,}",
            ours.model.quadrature_,
            *ours.cells,
            f"{plain.gaps[1]:.0%}",
            f"{ours.seconds / plain.seconds:.1f}x",
        ]
        for each, ours, plain in zip(pairs, default, laplace, strict=True)
    ]
    header = ["data", "rows", "points", *GAPS, "kinlearn", "glmer", "lead"]
    first = table([*header, "Laplace's estimates, in errors", "time, over Laplace's"], rows)
    kinds = {"the default": compared(seeded, 1), "25 points": compared(seeded, 1, quadrature=25)}
    return "\n\n".join([first, tally(kinds), overall(default + kinds["the default"])])
