"""Each solver on each shape of data, and how far "auto" is from the fastest."""

import warnings

from common import duration, table, timed, times
from sklearn.exceptions import ConvergenceWarning
from svm_data import dense_tasks, landmine, sparse_tasks

from kinlearn import MultiTaskNPSVC

SOLVERS = ["interior-point", "coordinate-descent", "admm"]
CAP = 1000


def report():
    warnings.simplefilter("ignore", ConvergenceWarning)
    for solver in SOLVERS:  # compile, or load from the cache
        for kernel in ("linear", "rbf"):
            MultiTaskNPSVC(0, solver=solver, kernel=kernel).fit(*dense_tasks(200, 5, 2))
    rows = []
    for name, (X, y), settings in [
        ("Landmine", landmine(), {"C": 2, "class_weight": "balanced"}),
        ("20,000 x 50, 20 tasks", dense_tasks(20_000, 50, 20), {"C": 0.1}),
        ("10,000 x 300, 10 tasks", dense_tasks(10_000, 300, 10), {"C": 0.01}),
        ("5,000 x 100, 500 tasks", dense_tasks(5000, 100, 500), {"C": 0.1}),
        ("500 x 3,000, 5 tasks", dense_tasks(500, 3000, 5), {}),
        ("sparse 2,000 x 20,000", sparse_tasks(2000, 20_000, 10), {}),
        ("RBF, 2,000 rows", dense_tasks(2000, 10, 5), {"kernel": "rbf"}),
        ("RBF, 2,000 rows, C = 100", dense_tasks(2000, 5, 5), {"kernel": "rbf", "C": 100}),
    ]:
        cells, best = [], float("inf")
        for solver in [*SOLVERS, "auto"]:
            model = MultiTaskNPSVC(0, solver=solver, tol=1e-4, max_iter=CAP, **settings)
            seconds, _ = timed(lambda model=model, X=X, y=y: model.fit(X, y), 5, 1.5)
            reached = model.dual_gap_ <= 1e-4
            cells.append(duration(seconds) + ("" if reached else " (cap)"))
            best = min(best, seconds) if reached and solver != "auto" else best
        rows.append([name, *cells, model.solver_, times(seconds / best)])
    return table(["data", *SOLVERS, "auto", "auto ends with", "auto / fastest"], rows)
