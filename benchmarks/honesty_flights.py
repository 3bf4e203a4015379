"""On flights: what the date costs on the next month, and whether the demo's verdicts hold on February."""

import warnings
from unittest.mock import patch

import numpy as np
from common import table
from honesty_later import PANELS, loss_of, periods

import kinlearn
from kinlearn.report.models import gain_text
from kinlearn.selection.splits import Fold


def cost_of_date(shape):
    ratios = []
    for train, later in periods(PANELS["flights, by month"](), 11):
        dated, undated = (
            loss_of(kinlearn.fit(train, "y", "dest", shape=shape, drop=drop, compare=False), later)
            for drop in ((), "date")
        )
        ratios.append(dated[0] / undated[0] - 1)
    return [f"`{shape}`", f"{np.mean(ratios):+z.2%}", f"{max(ratios):+z.2%}"]


def verdicts():
    january, february = list(periods(PANELS["flights, by month"](), 11))[-1]

    def by_month(splitter):
        train, test = np.split(np.arange(len(splitter.data.y)), [len(january)])
        return [Fold(splitter.data, train, test, splitter.encoding, splitter.left_out)]

    reported = kinlearn.fit(january, "y", "dest", shape="auto").to_dict()
    with patch("kinlearn.evaluation.comparison.plan_folds", by_month):
        actual = kinlearn.fit(january.vstack(february), "y", "dest", shape="auto").to_dict()
    for pair in zip(*(each["comparison"]["entries"] for each in (reported, actual)), strict=True):
        cells = [(f"{each['scores']['log_loss']:.4f}", gain_text(each["gain"])) for each in pair]
        yield [pair[0]["name"], *cells[0], *cells[1]]


def report():
    warnings.simplefilter("ignore")
    costs = map(cost_of_date, ["linear", "auto"])
    header = ["model", "reported log loss", "gain over it", "February's", "gain over it"]
    return "\n\n".join(
        [
            table(["shape", "the date's mean cost", "in its worst month"], costs),
            table(header, verdicts()),
        ]
    )
