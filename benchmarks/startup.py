"""What a user waits for before any work is done. Each side is a whole process, imports included."""

import os
import subprocess
import sys
import tempfile

from common import duration, table, timed

ROWS = "import numpy as np; X = np.random.default_rng(0).normal(size=(300, 50)); y = X[:, 0] ** 3"
CALLS = {
    "`TransferLasso`, dense": "import kinlearn; kinlearn.TransferLasso(0.01).fit(X, y)",
    "skglm's `Lasso`": "import skglm; skglm.Lasso(0.01).fit(X, y)",
    "`transfer_path`, whose solver also serves sparse rows and other families": (
        "import kinlearn; kinlearn.transfer_path(X, y)"
    ),
    "`MultiTaskNPSVC`": "import kinlearn; kinlearn.MultiTaskNPSVC().fit(X[:, :5], y > 0)",
    "scikit-learn's `Lasso`, which compiles nothing": (
        "from sklearn.linear_model import Lasso; Lasso(0.01).fit(X, y)"
    ),
}


def cold_and_warm(call):
    """Seconds with an empty compile cache, and the median of later processes."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}

        def run():
            subprocess.run([sys.executable, "-c", f"{ROWS}; {call}"], env=environment, check=True)

        return timed(run, 1)[0], timed(run, 3)[0]


def report():
    subprocess.run([sys.executable, "-c", "import skglm; from kinlearn import *"], check=True)
    rows = [[name, *map(duration, cold_and_warm(call))] for name, call in CALLS.items()]
    return table(["a small fit in a new process", "first ever", "later"], rows)
