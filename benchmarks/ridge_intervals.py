"""How often `predict`'s 90% intervals hold the truth, for tasks seen and unseen."""

import warnings

import numpy as np
import polars as pl
from common import read, split_within, table

import kinlearn


def one_split(frame, target, task, seed):
    tasks, y = frame[task].to_numpy(), frame[target].to_numpy()
    ids = np.random.default_rng(seed).permutation(np.unique(tasks))
    unseen = np.isin(tasks, ids[: len(ids) // 5])
    train = split_within(tasks, 0.75, seed) & ~unseen
    model = kinlearn.fit(frame.filter(train), target, task, compare=False)
    lower, upper = kinlearn.predict(model, frame).select("lower", "upper").to_numpy().T
    covered, width = (lower <= y) & (y <= upper), upper - lower
    return [
        values[rows].mean() for rows in (~train & ~unseen, unseen) for values in (covered, width)
    ]


def report():
    warnings.simplefilter("ignore", kinlearn.UnseenTaskWarning)
    houses = read("king_county_houses.csv.gz").drop("id").with_columns(pl.col("price").log())
    rows = []
    for name, *data in [
        ("School", read("school.csv"), "score", "school"),
        ("King County, log price", houses, "price", "zipcode"),
        (
            "Parkinsons",
            read("parkinsons_telemonitoring.csv").drop("motor_UPDRS"),
            "total_UPDRS",
            "subject",
        ),
    ]:
        seen, width, unseen, unseen_width = np.mean(
            [one_split(*data, seed) for seed in range(10)], 0
        )
        rows.append([name, f"{seen:.1%}", f"{unseen:.1%}", f"{unseen_width / width:.2f}x"])
    return table(
        ["data", "coverage, seen tasks", "coverage, unseen tasks", "width, unseen / seen"], rows
    )
