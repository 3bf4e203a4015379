"""100-point paths against scikit-learn, celer, skglm and adelie, and a transfer against our own.

ADELIE_PYTHON names the interpreter of an environment that has adelie, which needs NumPy 1.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import DATA, duration, table, timed, times
from scipy import sparse
from scipy.signal import lfilter
from transfer_solvers import EXCESS, LIBRARIES, objectives

from kinlearn import transfer_path

SECONDS = 10  # for each library on each problem
N_ALPHAS = 100


def synthetic(n, p, loss):
    """Two batches, with neighbouring columns correlated at 0.5 and a fifth of the truth redrawn."""
    rng = np.random.default_rng(0)
    truth, batches = np.zeros(p), []
    active = rng.choice(p, min(p // 10, 50), replace=False)
    for redrawn in (active, active[::5]):
        truth[redrawn] = rng.normal(size=len(redrawn))
        X = lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(n, p)))
        X = np.asfortranarray(X - X.mean(axis=0))
        y = X @ truth
        y += y.std() / 3 * rng.normal(size=n)
        batches.append((X, y - y.mean() if loss == "squared" else 1.0 * (y > 0)))
    return batches


def rcv1(loss):
    """The two halves of RCV1's first subset, labelled by the corporate topic."""
    data = pl.read_parquet(DATA / "rcv1v2_subsets.parquet").filter(subset=1)
    starts = np.append(0, data["indices"].list.len().cum_sum()).astype(np.int32)
    values, columns = (data[name].explode().to_numpy() for name in ("values", "indices"))
    X = sparse.csr_array((values.astype(float), columns, starts), shape=(len(data), 47236))
    y = data["topics"].list.contains("CCAT").to_numpy() * 1.0
    y -= y.mean() * (loss == "squared")
    return [(X[rows].tocsc(), y[rows]) for rows in (slice(3000, None), slice(3000))]


def problems():
    """Name, loss, and an earlier and a present batch."""
    yield "wide, 500 x 5,000", "squared", synthetic(500, 5000, "squared")
    yield "sparse, 3,000 x 47,236", "squared", rcv1("squared")
    yield "tall, 20,000 x 300", "squared", synthetic(20_000, 300, "squared")
    yield "tiny, 50 x 100", "squared", synthetic(50, 100, "squared")
    yield "logistic, wide", "logistic", synthetic(500, 5000, "logistic")
    yield "logistic, sparse", "logistic", rcv1("logistic")


def transfer_row(name, loss, earlier, present, alphas):
    """The source is the point of the earlier batch's path that best predicts the present one."""
    settings = {"loss": loss, "alphas": alphas, "fit_intercept": False}
    coefs = transfer_path(*earlier, **settings).coefs
    scores, y = present[0] @ coefs.T, present[1][:, None]
    losses = (y - scores) ** 2 if loss == "squared" else np.logaddexp(0, scores) - y * scores
    source = coefs[losses.mean(axis=0).argmin()]
    plain, own = timed(lambda: transfer_path(*present, **settings), budget=1.5)
    seconds, path = timed(
        lambda: transfer_path(*present, source_coef=source, **settings), budget=1.5
    )
    sizes = f"{own.n_changes[-1]:,} / {path.n_changes[-1]:,}"
    return [name, duration(plain), duration(seconds), times(seconds / plain), sizes]


def run_library(library, folder):
    python = os.environ.get("ADELIE_PYTHON") if library == "adelie" else sys.executable
    if python is None:
        return {}
    script = Path(__file__).with_name("transfer_solvers.py")
    subprocess.run([python, script, library, folder, str(SECONDS)], check=True)
    return json.loads((folder / f"{library}.json").read_text())


def cell(found):
    if found is None:
        return "not run"
    return ("" if found["excess"] <= EXCESS else "over ") + duration(found["seconds"])


def report():
    names, transfers = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, (name, loss, (earlier, (X, y))) in enumerate(problems()):
            # No library can be more than its gap below this, which is far less than the excess allowed.
            path = transfer_path(X, y, loss=loss, n_alphas=N_ALPHAS, fit_intercept=False, tol=1e-10)
            alphas = path.alphas
            arrays = {} if sparse.issparse(X) else {"X": X}
            arrays["best"] = objectives(X, y, loss, alphas, path.coefs)
            np.savez(
                folder / f"{index}.case.npz", name=name, loss=loss, y=y, alphas=alphas, **arrays
            )
            if sparse.issparse(X):
                sparse.save_npz(folder / f"{index}.case.X.npz", X)
            names.append(name)
            transfers.append(transfer_row(name, loss, earlier, (X, y), alphas))
        results = [run_library(library, folder) for library in LIBRARIES]
    rows = []
    for name in names:
        ours, *peers = found = [result.get(name) for result in results]
        best = min(filter(None, peers), key=lambda peer: peer["seconds"])
        lead = ("" if best["excess"] <= EXCESS else "over ") + times(
            best["seconds"] / ours["seconds"]
        )
        rows.append([name, *map(cell, found), lead if ours["excess"] <= EXCESS else "unknown"])
    return "\n\n".join(
        [
            table(["path", *LIBRARIES, "lead over the fastest"], rows),
            table(
                ["path", "ordinary", "transfer", "cost", "changes at the last alpha"],
                transfers,
            ),
        ]
    )
