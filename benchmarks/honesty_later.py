"""What `fit` reports of a dated table, beside what its model then does on the next period."""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import polars as pl
from common import read, table
from shapes_cases import bikes, from_r, houses, target
from sklearn.metrics import log_loss

import kinlearn
from kinlearn.workflows.demonstration import flights

ORIGINS = 3


class Panel(NamedTuple):
    """The target is `y`. Each next period has `step` of the values of `order`."""

    frame: pl.DataFrame
    task: str
    order: pl.Expr
    step: int
    options: dict = {}  # noqa: RUF012
    history: int | None = None  # the steps to train on, if not all


def monthly(name, column, task, **options):
    return Panel(target(read(name), column), task, pl.col("Month"), 12, options)


def texas(**options):
    frame = target(from_r("ggplot2", "txhousing"), "sales", "volume")
    return Panel(frame, "city", pl.col("date"), 12, options)


def late_flights():
    return target(flights().with_columns(pl.col("late") == "yes"), "late")


def parkinsons():
    return target(read("parkinsons_telemonitoring.csv"), "total_UPDRS", "motor_UPDRS")


def juice(**options):
    frame = target(read("orange_juice.csv.gz"), "units", log=not options)
    return Panel(frame, "store:brand", pl.col("week"), 13, options)


BY_MONTH = pl.col("date").dt.month()
PANELS = {
    "King County, log price": lambda: Panel(houses(), "zipcode", pl.col("date"), 45),
    "bike sharing": lambda: Panel(bikes(), "hr", pl.col("dteday"), 91),
    "bike sharing, `--shape auto`": lambda: Panel(
        bikes(), "hr", pl.col("dteday"), 91, {"family": "negative-binomial", "shape": "auto"}
    ),
    "Parkinsons": lambda: Panel(parkinsons(), "subject", pl.col("test_time").clip(0, 179) // 1, 25),
    "tourism": lambda: Panel(
        target(read("tourism.csv.gz"), "Trips"), "Region:Purpose", pl.col("Quarter"), 8
    ),
    "retail": lambda: monthly("aus_retail.csv.gz", "Turnover", "State:Industry"),
    "prescriptions": lambda: monthly("prescriptions.csv.gz", "Scripts", "ATC2:Concession:Type"),
    "livestock": lambda: monthly("aus_livestock.csv.gz", "Count", "Animal:State"),
    "orange juice, log units": juice,
    "Texas housing": texas,
    "Texas housing, Poisson": lambda: texas(family="poisson"),
    "flights, by month": lambda: Panel(late_flights(), "dest", BY_MONTH, 1, history=1),
}


def periods(panel, origins):
    """The training rows and the next period's, the latest first."""
    place = panel.frame.select(panel.order.rank("dense")).to_series().to_numpy().astype(int)
    steps_back = (place.max() - place) // panel.step
    for origin in range(origins):
        is_training = (steps_back > origin) & (steps_back <= origin + (panel.history or np.inf))
        yield panel.frame.filter(is_training), panel.frame.filter(steps_back == origin)


def loss_of(result, rows):
    """The log loss or the RMSE, and the share of the rows that 90% intervals hold."""
    found, y = result.predict(rows), rows["y"].to_numpy()
    if result.model.classes:
        return log_loss(y, found["probability_1"]), np.nan
    covered = (found["lower"].to_numpy() <= y) & (y <= found["upper"].to_numpy())
    return np.sqrt(np.mean((y - found["prediction"].to_numpy()) ** 2)), covered.mean()


def measure(name):
    panel, found = PANELS[name](), []
    for train, later in periods(panel, ORIGINS):
        result = kinlearn.fit(train, "y", panel.task, **panel.options)
        assert result.comparison.split == "time"
        scores = result.comparison.entries[0].scores
        loss, coverage = loss_of(result, later)
        ratio = loss / scores.get("rmse", scores.get("log_loss"))
        found.append((ratio, coverage, result.comparison.sharing_helps))
        print(name, loss, found[-1], result.model.notes, file=sys.stderr)
    return np.array(found).T


def report():
    warnings.simplefilter("ignore")
    results, rows = {name: measure(name) for name in PANELS}, []
    for name, (ratios, coverage, helps) in results.items():
        has_intervals = not np.isnan(coverage[0])
        each = ", ".join(f"{share:.0%}" for share in coverage[::-1]) * has_intervals
        mean = f"{np.exp(np.log(ratios).mean()):.2f}"
        shares = f"{coverage.mean():.1%}" * has_intervals
        by_period = ", ".join(f"{ratio:.2f}" for ratio in ratios[::-1])
        rows.append([name, mean, by_period, shares, each, f"{helps.sum():.0f} of {len(helps)}"])
    header = ["table", "next period's loss over the reported", "by period", "coverage", "by period"]
    header.append('"Sharing helps"')
    mean = np.exp(np.mean([np.log(each[0]) for each in results.values()]))
    return f"{table(header, rows)}\n\nThe geometric mean of the ratios is {mean:.2f}."
