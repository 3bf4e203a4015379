"""`embed`'s clusters beside k-means and scikit-learn's neighbour graph, and its memory."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from common import DATA, duration, read, table, timed, times
from scaling_files import measure
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import kinlearn

SEEDS, MANY_ROWS = 3, 20_000
FILE_ROWS, FILE_COLUMNS, FILE_CLUSTERS = 250_000, 20, 5
FILE_SIZES = (500_000, 1_000_000, 2_000_000)


def rings():
    return make_circles(1000, noise=0.05, factor=0.4, random_state=0)


def mfeat(pattern):
    frame = read("mfeat.csv.gz")
    return frame.drop("digit").select(pattern).to_numpy(), frame["digit"].to_numpy()


def mnist(n_rows):
    with np.load(DATA / "mnist.npz") as file:
        X, y = (np.concatenate([file[f"{v}_train"], file[f"{v}_test"]])[:n_rows] for v in "Xy")
    return X.reshape(n_rows, -1), y


def letter():
    frame = read("letter.csv").head(5000)
    return frame.drop("letter").to_numpy(), frame["letter"].to_numpy()


TABLES = {
    "two rings": rings,
    "mfeat, pixels": lambda: mfeat("^pix_.*$"),
    "mfeat, all views": lambda: mfeat("*"),
    "letter, 5,000 rows": letter,
    "MNIST, 5,000 rows": lambda: mnist(5000),
    "MNIST, 70,000 rows": lambda: mnist(70_000),
}


def command(X, count, seed):
    return kinlearn.embed(pl.from_numpy(X), clusters=count, seed=seed).embedding["cluster"]


def estimator(X, count, seed):
    return kinlearn.RandomizedSpectralClustering(count, random_state=seed).fit_predict(X)


def k_means(X, count, seed):
    return KMeans(count, random_state=seed).fit_predict(X)


def graph(X, count, seed):
    """The default solver factors the graph, which takes far longer on many rows."""
    solver = "lobpcg" if len(X) > MANY_ROWS else None
    settings = {"affinity": "nearest_neighbors", "eigen_solver": solver, "random_state": seed}
    return SpectralClustering(count, **settings).fit_predict(X)


def run(method, X, y):
    """The mean adjusted Rand index, and the median CPU seconds."""
    seeds, count = range(1 if len(X) > MANY_ROWS else SEEDS), len(set(y))
    runs = [timed(lambda s=s: method(X, count, s), 1, clock=time.process_time) for s in seeds]
    seconds, found = zip(*runs, strict=True)
    return np.mean([adjusted_rand_score(y, each) for each in found]), np.median(seconds)


def accuracy():
    lines = []
    for name, load in TABLES.items():
        X, y = load()
        X = X.astype(float)
        forms = [("standardised", scale(X), [command, estimator])]
        if name == "MNIST, 5,000 rows":
            forms.append(("as they are", X, [None, estimator]))
        for form, rows, ours in forms:
            index, seconds = run(graph, rows, y)
            runs = [method and run(method, rows, y) for method in ours]
            cells = [f"{each[0]:.3f}, {times(seconds / each[1])}" if each else "" for each in runs]
            peers = [f"{index:.3f}, {duration(seconds)}", f"{run(k_means, rows, y)[0]:.3f}"]
            lines.append([name, form, *cells, *peers])
    titles = ["`embed`", "`RandomizedSpectralClustering`", "neighbour graph", "k-means"]
    return table(["table", "columns", *titles], lines)


def shells(seed):
    """Rings around one centre, turned into many columns with a little noise."""
    random, turn = np.random.default_rng(seed + 1), np.random.default_rng(0)
    ring, angle = random.integers(FILE_CLUSTERS, size=FILE_ROWS), random.uniform(0, 7, FILE_ROWS)
    X = (1 + ring[:, None]) * np.column_stack([np.cos(angle), np.sin(angle)])
    X = X @ turn.normal(size=(2, FILE_COLUMNS)) + random.normal(0, 0.1, (FILE_ROWS, FILE_COLUMNS))
    return pl.from_numpy(X.astype(np.float32)).with_columns(ring=ring)


def memory():
    lines = []
    line = f"embed rows --drop ring --clusters {FILE_CLUSTERS} --out-of-core -o out.parquet"
    with tempfile.TemporaryDirectory() as name:
        (rows := Path(name) / "rows").mkdir()
        for n_rows in FILE_SIZES:
            for k in range(len(list(rows.iterdir())), n_rows // FILE_ROWS):
                shells(k).write_parquet(rows / f"{k}.parquet")
            seconds, peak = measure(rows.parent, line.split())
            truth = pl.read_parquet(rows / "*.parquet", columns="ring")["ring"]
            found = pl.read_parquet(rows.parent / "out.parquet")["cluster"]
            index = adjusted_rand_score(truth, found)
            lines.append([f"{n_rows:,}", f"{peak / 1e6:.0f} MB", duration(seconds), f"{index:.3f}"])
    return table(["rows", "peak memory", "CPU time", "adjusted Rand index"], lines)


def report():
    warnings.simplefilter("ignore")
    return f"{accuracy()}\n\n{memory()}"
