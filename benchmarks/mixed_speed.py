"""Processor time from a data frame to a fitted mixed model, beside lme4 and glmmTMB."""

import numpy as np
import polars as pl
from common import duration, table, times
from mixed_common import Case, classics, draw, ours, theirs


def schools(n, moving, family="gaussian", slopes=False):
    """Four years of each pupil, in classes of 20 and schools of 10 classes.

    A share of the rows are `moving`: in another class of the school, or for one in five of any school.
    """
    rng = np.random.default_rng(n)
    pupil, year, x = np.arange(n) // 4, np.arange(n) % 4, rng.normal(size=n)
    home, n_classes = pupil // 20, n // 80
    near = np.minimum(home // 10 * 10 + rng.integers(10, size=n), n_classes - 1)
    away = np.where(rng.random(n) < 0.2, rng.integers(n_classes, size=n), near)
    room = np.where(rng.random(n) < moving, away, home)
    codes = {"pupil": pupil, "room": room, "school": room // 10}
    scores = 0.2 * year + 0.3 * x + sum(rng.normal(0, 0.5, n)[each] for each in codes.values())
    scores += slopes * rng.normal(0, 0.2, n)[pupil] * year
    frame = pl.DataFrame({"y": draw(rng, family, scores), "year": year, "x": x, **codes})
    formula = f"y ~ year + x + (1{' + year' * slopes} | pupil) + (1 | room) + (1 | school)"
    name = f"{'nearly ' * bool(moving)}nested{', slopes' * slopes}"
    return Case(name, frame, formula, family)


def cases():
    sizes = [schools(n, moving) for moving in (0, 0.05) for n in (2_000, 20_000, 100_000)]
    others = [schools(20_000, 0.05, slopes=True), schools(10_000, 0, "poisson")]
    return [*classics(), *sizes, *others, schools(10_000, 0.05, "binomial")]


def report():
    rows, ratios = [], []
    for case in cases():
        peers = theirs([(case, peer) for peer in case.peers], repeats=7)
        ours(case)
        found, model = ours(case, repeats=15)
        ratios.append(np.nanmin([peer.seconds for peer in peers]) / found.seconds)
        excess = found.deviance - np.nanmin([peer.deviance for peer in peers])
        seconds = [duration(each.seconds) for each in (found, *peers)]
        size = f"{case.frame.height:,}"
        rows.append(
            [
                case.name,
                case.family,
                size,
                model.n_iter_,
                *seconds,
                times(ratios[-1]),
                f"{excess:+.4f}",
            ]
        )
    header = ["design", "family", "rows", "iterations", "kinlearn", "lme4", "glmmTMB", "lead"]
    mean = times(np.exp(np.log(ratios).mean()))
    summary = f"The lead over the faster peer is {mean} in the geometric mean"
    summary += f", and {times(min(ratios))} at the least."
    return table([*header, "−2 log-likelihood, over theirs"], rows) + "\n\n" + summary
