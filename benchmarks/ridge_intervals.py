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
    covered, width, seen = (lower <= y) & (y <= upper), upper - lower, ~train & ~unseen
    means = [values[rows].mean() for rows in (seen, unseen) for values in (covered, width)]
    return means, pl.DataFrame({"task": tasks[seen], "covered": covered[seen]})


def uneven_noise():
    """Thirty shops of 400 rows, whose noise varies by a factor of about two either way."""
    rng, shop = np.random.default_rng(0), np.arange(12_000) % 30
    x, noise = rng.normal(size=12_000), rng.normal(size=12_000) * rng.lognormal(0, 0.7, 30)[shop]
    return pl.DataFrame({"shop": shop, "x": x, "y": x + 2 * rng.normal(size=30)[shop] + noise})


def report():
    warnings.simplefilter("ignore", kinlearn.UnseenTaskWarning)
    houses = read("king_county_houses.csv.gz").drop("id").with_columns(pl.col("price").log())
    voices, rows = read("parkinsons_telemonitoring.csv").drop("motor_UPDRS"), []
    for name, *data in [
        ("School", read("school.csv"), "score", "school"),
        ("King County, log price", houses, "price", "zipcode"),
        ("Parkinsons", voices, "total_UPDRS", "subject"),
        ("simulated, noise that differs by task", uneven_noise(), "y", "shop"),
    ]:
        means, tested = zip(*(one_split(*data, seed) for seed in range(10)), strict=True)
        seen, width, unseen, unseen_width = np.mean(means, axis=0)
        tasks = pl.concat(tested).group_by("task").agg(pl.col("covered").mean(), pl.len())
        worst = tasks.filter(pl.col("len") >= 200)["covered"].min()
        shares = [f"{share:.1%}" for share in (seen, worst, unseen)]
        rows.append([name, *shares, f"{unseen_width / width:.2f}x"])
    header = ["data", "coverage, seen tasks", "worst large task", "coverage, unseen tasks"]
    return table([*header, "width, unseen / seen"], rows)
