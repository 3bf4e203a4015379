"""Gaussian mixed models from a pandas frame, beside the two Rust libraries: mixedlm and mixedlm-rs."""

import re
import time
import warnings
from functools import partial

import mixedlm
import mixedlm_rs
import numpy as np
import pandas as pd
from common import duration, table, timed, times
from mixed_common import classics
from mixed_speed import schools

import kinlearn


def simulated(n, n_groups, terms, n_columns=2, n_items=0, as_text=False):
    """Groups of uneven sizes. `terms` vary by group, and any items cross the groups."""
    rng = np.random.default_rng(n + n_groups)
    frame = pd.DataFrame(rng.normal(size=(n, n_columns))).add_prefix("x")
    formula = f"y ~ {' + '.join(frame)} + ({terms} | g)"
    y, g = frame.to_numpy() @ rng.normal(size=n_columns), rng.integers(n_groups, size=n)
    for term in terms.split(" + "):
        y += rng.normal(0, 0.6, n_groups)[g] * (1 if term == "1" else frame[term].to_numpy())
    if n_items:
        frame["item"] = rng.integers(n_items, size=n)
        y, formula = y + rng.normal(0, 0.5, n_items)[frame["item"]], formula + " + (1 | item)"
    frame["y"], frame["g"] = y + rng.normal(size=n), [f"g{k}" for k in g] if as_text else g
    name = f"{n_groups:,} groups" + f" × {n_items:,} items" * bool(n_items)
    return name + ", as text" * as_text + f", {n_columns} columns" * (n_columns > 2), frame, formula


def visits(n_patients, n_weeks):
    """A longitudinal study. kinlearn also tests whether its residuals run in time."""
    rng, (patient, week) = (
        np.random.default_rng(0),
        np.indices((n_patients, n_weeks)).reshape(2, -1),
    )
    level, slope = rng.normal(0, [[1.0], [0.2]], (2, n_patients))[:, patient]
    y = level + slope * week + rng.normal(size=len(week))
    frame = pd.DataFrame({"y": y, "week": week, "arm": patient % 2, "patient": patient})
    return f"{n_patients:,} patients by week", frame, "y ~ week * arm + (1 + week | patient)"


def cases():
    real = [case for case in classics() if case.family == "gaussian" and len(case.frame) > 100]
    for case in [*real, schools(20_000, 0)]:
        yield case.name, case.frame.to_pandas(), case.formula
    yield simulated(100, 10, "1")
    yield simulated(1_000, 50, "1 + x0", as_text=True)
    yield simulated(10_000, 1_000, "1")
    yield simulated(10_000, 500, "1 + x0 + x1", n_columns=5)
    yield simulated(10_000, 200, "1 + x0", n_items=50)
    yield simulated(100_000, 100, "1", n_columns=20)
    yield simulated(100_000, 20_000, "1 + x0", as_text=True)
    yield visits(2_000, 10)
    yield visits(50_000, 10)
    yield simulated(1_000_000, 1_000, "1 + x0")
    yield simulated(1_000_000, 200_000, "1")
    yield simulated(1_000_000, 125_000, "1 + x0")


def ours(frame, formula):
    return -2 * kinlearn.MixedRegressor(formula).fit(frame).log_likelihood_


def by_mixedlm(frame, formula):
    return mixedlm.lmer(formula, frame).deviance


def by_mixedlm_rs(frame, formula):
    """It takes one grouping."""
    fixed, terms, group = re.fullmatch(r"(.*) \+ \((.*) \| (\w+)\)", formula).groups()
    slopes = None if terms == "1" else f"~ {terms}"
    return -2 * mixedlm_rs.mixedlm(fixed, frame, groups=group, re_formula=slopes).fit().llf


def measure(frame, formula):
    """Each library's median seconds, taken in turns after a first fit, and its −2 log-likelihood."""
    fits = [ours, by_mixedlm] + [by_mixedlm_rs] * (formula.count("|") == 1)
    runs = [partial(fit, frame, formula) for fit in fits]
    first = [timed(run, 1, clock=time.process_time) for run in runs]
    turns = [
        [once if once > 5 else timed(run, 9, 0.1, time.process_time)[0] for run, (once, _) in both]
        for both in [list(zip(runs, first, strict=True))] * 5
    ]
    return np.median(turns, axis=0), [deviance for _, deviance in first]


def report():
    warnings.simplefilter("ignore")
    rows, leads = [], []
    ours(*simulated(1_000, 50, "1 + x0", n_items=5)[1:])  # it loads the compiled loops
    for name, frame, formula in cases():
        seconds, deviances = measure(frame, formula)
        leads.append(seconds[1:].min() / seconds[0])
        terms = " + ".join(re.findall(r"\(.*?\)", formula)).replace("|", "&#124;")
        cells = [*map(duration, seconds), "cannot"][:3]
        excess = f"{deviances[0] - min(deviances[1:]):+.4f}"
        rows.append([name, f"{len(frame):,}", terms, *cells, times(leads[-1]), excess])
    header = ["data", "rows", "random effects", "kinlearn", "mixedlm", "mixedlm-rs", "lead"]
    mean = times(np.exp(np.log(leads).mean()))
    summary = f"The lead over the faster peer is {mean} in the geometric mean"
    summary += f", and {times(min(leads))} at the least."
    return table([*header, "−2 log-likelihood, over theirs"], rows) + "\n\n" + summary
