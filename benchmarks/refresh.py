"""The refresh with shared changes: on a simulated drift, in backtests of real tables, and at scale."""

import time
import warnings

import numpy as np
import polars as pl
from common import duration, table
from shapes_cases import bikes, houses

import kinlearn
from kinlearn.workflows.demonstration import flights

TRUE = {("(shared)", "x0"), ("3", "x1"), ("17", "x2")}


def groups(seed, n, family, has_drift, n_groups=40):
    """Six features. Their slopes differ by group, and in a drift one moves in all and two in one each."""
    own, rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, n, has_drift])
    size = 1.0 if family == "gaussian" else 0.35
    planes = size * (own.normal(0, 0.7, 7) + own.normal(0, 0.3, (n_groups, 7)))
    if has_drift:
        planes[:, 0] += 0.9 * size
        planes[[3, 17], [1, 2]] += 1.2 * size, -1.2 * size
    X, group = rng.normal(size=(n, 6)), rng.integers(n_groups, size=n)
    score = (X * planes[group, :-1]).sum(axis=1) + planes[group, -1]
    y = score + rng.normal(size=n) if family == "gaussian" else rng.poisson(np.exp(1 + score))
    return pl.DataFrame(X, [f"x{j}" for j in range(6)]).with_columns(group=group, y=y)


def simulation(family, seeds=50):
    options, found = {"family": None if family == "gaussian" else family, "compare": False}, []
    for seed in range(100, 100 + seeds):  # the method was developed on the first 50
        old = kinlearn.fit(groups(seed, 8000, family, False), "y", "group", **options)
        new, test = groups(seed, 2000, family, True), groups(seed, 10_000, family, True)
        result = kinlearn.update(old, new, shared_changes=True, compare=False)
        still = kinlearn.update(
            old, groups(seed, 2000, family, False), shared_changes=True, compare=False
        )
        changes = result.diff.changes + result.diff.intercepts
        errors = [
            old.model.predictor.family.error(
                test["y"].to_numpy(), each.predict(test)["prediction"].to_numpy()
            )
            for each in (old, result, kinlearn.fit(new, "y", "group", **options))
        ]
        is_found = {(each.task, each.feature) for each in changes} >= TRUE
        found.append([len(changes), is_found, still.kept, *np.mean(errors, axis=1)])
    changes, is_found, kept, *errors = np.mean(found, axis=0)
    return [
        family,
        f"{changes:.1f}",
        f"{is_found:.0%}",
        f"{kept:.0%}",
        *(f"{e:.3f}" for e in errors),
    ]


def backtests():
    late = flights().gather_every(6)
    tables = {
        "flights, a sixth of 2013": (late, "late", "dest", "date"),
        "bike sharing, log count": (bikes().with_columns(pl.col("y").log()), "y", "hr", "dteday"),
        "King County, log price": (houses(), "y", "zipcode", "date"),
    }
    for name, (frame, target, task, when) in tables.items():
        result = kinlearn.backtest(frame, target, task, time=when, shared_changes=True)
        found = {
            p.name: (p.scores.get("log_loss") or p.scores["rmse"] ** 2, p.changes)
            for p in result.comparison.policies
        }
        refit = min("fresh Lasso", "fresh ridge", key=found.get)
        names = "keep the old model", "refresh", "refresh by task", refit, "Lasso on all data"
        yield [name, *(f"{found[n][0]:.4g} ({found[n][1]:,.0f})" for n in names)]


def at_scale(n_groups):
    old = kinlearn.fit(
        groups(0, 12 * n_groups, "gaussian", False, n_groups), "y", "group", compare=False
    )
    new, row = groups(0, 10 * n_groups, "gaussian", True, n_groups), [f"{n_groups:,}"]
    for options in ({}, {"compare": False}, {"compare": False, "shared_changes": True}):
        start = time.process_time()
        kinlearn.update(old, new, **options)
        row.append(duration(time.process_time() - start))
    return row


def report():
    warnings.simplefilter("ignore")
    header = ["family", "changes", "all 3 found", "no drift: no change", "keep", "refresh", "refit"]
    policies = [
        "table",
        "keep",
        "shared refresh",
        "refresh by task",
        "refit, last batch",
        "refit, all",
    ]
    tables = [
        table(header, map(simulation, ["gaussian", "poisson"])),
        table(policies, backtests()),
        table(
            ["tasks", "update", "with --no-compare", "and --shared-changes"],
            map(at_scale, [5000, 50_000]),
        ),
    ]
    return "\n\n".join(tables)
