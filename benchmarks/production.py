"""Scoring a small file, one row, and a million rows."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from common import duration, first_and_later, in_turns, table

import kinlearn


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    X, task, kind = rng.normal(size=(n, 20)), rng.integers(1000, size=n), rng.integers(5, size=n)
    slopes = 1 + np.random.default_rng(0).normal(0, 0.3, (1000, 20))
    y = (X * slopes[task]).sum(axis=1) + kind + rng.normal(size=n)
    return pl.DataFrame(X).with_columns(kind=pl.Series([*"abcde"]).gather(kind), task=task, y=y)


def run(*command):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    return partial(
        subprocess.run, [*map(str, command)], env=environment, check=True, capture_output=True
    )


def report():
    compileall.compile_dir(Path(kinlearn.__file__).parent, quiet=1)
    command, train, found = Path(sys.executable).with_name("kinlearn"), rows(50_000), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, small, large, out = (
            folder / n for n in ("m.npz", "s.csv", "l.parquet", "o.parquet")
        )
        fitted = kinlearn.fit(train, "y", "task", compare=False, output=model).model
        counts = train.with_columns(y=(pl.col("y").abs() // 3))
        kinlearn.fit(
            counts[:5000], "y", "task", family="poisson", compare=False, output=folder / "p.npz"
        )
        counts[:100].write_csv(small)
        bare = run(sys.executable, "-c", "import numpy, polars")
        for title, path in (("", model), (", Poisson", folder / "p.npz")):
            times = first_and_later(run(command, "predict", path, small), bare, turns=9)
            found.append(
                [
                    f"`kinlearn predict`, 100 rows{title}",
                    "importing NumPy and Polars",
                    *(t.later for t in times),
                ]
            )

        X = train.with_columns(pl.col("kind").rank("dense")).drop("y").to_numpy()
        peer = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(X, train["y"].to_numpy()))
        dicts = train[:200].to_dicts()
        times = in_turns(
            lambda: [fitted.predict_one(row) for row in dicts],
            lambda: [peer.predict(X[k : k + 1], num_threads=1) for k in range(200)],
        )
        found.append(["`predict_one`", "LightGBM's `predict` of one row", *times / 200])

        rows(1_000_000, 1).drop("y").write_parquet(large)
        times = first_and_later(
            partial(kinlearn.write_predictions, model, large, out),
            lambda: pl.read_parquet(large).write_parquet(folder / "copy.parquet"),
            turns=3,
        )
        found.append(
            [
                "a million rows, Parquet to Parquet, with intervals",
                "Polars reading and writing",
                *(t.later for t in times),
            ]
        )
    lines = [
        [job, duration(ours), other, duration(theirs), f"{ours / theirs:.2f}"]
        for job, other, ours, theirs in found
    ]
    return table(["job", "time", "beside", "its time", "ratio"], lines)
