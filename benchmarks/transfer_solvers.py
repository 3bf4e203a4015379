"""Times one library's paths at a set accuracy. `transfer_peers` runs it, once for each library.

    python transfer_solvers.py LIBRARY FOLDER SECONDS

It imports that library alone, so that one which needs an older NumPy can have its own environment.
"""

import json
import multiprocessing
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

EXCESS = 1e-6  # over the least objective, relative to it


def kinlearn_path(X, y, loss, alphas, tol):
    from kinlearn import transfer_path

    return transfer_path(X, y, loss=loss, alphas=alphas, fit_intercept=False, tol=tol).coefs


def sklearn_path(X, y, loss, alphas, tol):
    import sklearn
    from sklearn.linear_model import LogisticRegression, lasso_path

    if loss == "squared":
        return lasso_path(X, y, alphas=alphas, tol=tol / 2, max_iter=10**5, copy_X=False)[1].T
    is_old = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 8)
    l1 = {"penalty": "l1"} if is_old else {"l1_ratio": 1}
    model = LogisticRegression(
        solver="liblinear", fit_intercept=False, tol=tol, max_iter=1000, **l1
    )
    return np.array([model.set_params(C=1 / (a * len(y))).fit(X, y).coef_[0] for a in alphas])


def celer_path(X, y, loss, alphas, tol):
    from celer import celer_path

    if loss == "squared":
        return celer_path(X, y, "lasso", alphas=alphas, tol=tol / 2, max_iter=200, prune=1)[1].T
    return celer_path(
        X, 2 * y - 1, "logreg", alphas=alphas * len(y), tol=tol, max_iter=200, prune=1
    )[1].T


def skglm_path(X, y, loss, alphas, tol):
    from skglm import Lasso, SparseLogisticRegression

    settings = {"fit_intercept": False, "tol": tol * alphas[0], "max_iter": 200}
    if loss == "squared":
        return Lasso(**settings).path(X, y, alphas)[1].T
    model = SparseLogisticRegression(warm_start=True, **settings)
    return np.array([model.set_params(alpha=a).fit(X, 2 * y - 1).coef_[0].copy() for a in alphas])


def adelie_path(X, y, loss, alphas, tol):
    import adelie

    family = adelie.glm.gaussian(y) if loss == "squared" else adelie.glm.binomial(y)
    return adelie.grpnet(
        adelie.matrix.sparse(X) if sparse.issparse(X) else X, family, lmda_path=alphas,
        intercept=False, tol=tol**2, irls_tol=tol**2, max_iters=10**7, early_exit=False,
        progress_bar=False,
    ).betas  # fmt: skip


# Each library's path, and the loosest tolerance worth trying.
LIBRARIES = {
    "kinlearn": (kinlearn_path, 1e-3),
    "scikit-learn": (sklearn_path, 1e-3),
    "celer": (celer_path, 1e-3),
    "skglm": (skglm_path, 1e-3),
    "adelie": (adelie_path, 1e-3),
}


def objectives(X, y, loss, alphas, coefs):
    coefs = coefs.toarray() if sparse.issparse(coefs) else coefs
    if len(coefs) < len(alphas):
        return np.inf
    scores, y = X @ coefs.T, y[:, None]
    losses = (y - scores) ** 2 / 2 if loss == "squared" else np.logaddexp(0, scores) - y * scores
    return losses.mean(axis=0) + alphas * abs(coefs).sum(axis=1)


def attempts(path, tol, case, best, pipe):
    """Tighten `tol` until the path is close enough, then repeat for the median. Send each finding."""
    for _ in range(9):
        seconds = []
        while len(seconds) < 15 and sum(seconds) < 1:
            pipe.send({"started": time.monotonic()})
            start = time.perf_counter()
            coefs = path(*case, tol)
            seconds.append(time.perf_counter() - start)
            pipe.send({"started": None})
            excess = float(np.max(objectives(*case, coefs) / best - 1))
            pipe.send({"seconds": float(np.median(seconds)), "excess": excess})
            if excess > EXCESS:
                break
        else:
            return
        tol /= 5


def measure(path, tol, case, best, cap):
    """Without an excess within EXCESS, `seconds` is a lower bound."""
    found, (reader, writer) = {"seconds": 0.0, "excess": np.inf}, multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(
        target=attempts, args=(path, tol, case, best, writer)
    )
    child.start()
    child.join(cap)
    stopped = time.monotonic()
    child.kill()
    child.join()
    while reader.poll():
        found |= reader.recv()
    if child.exitcode > 0:
        raise RuntimeError("The library failed.")
    if found["excess"] > EXCESS and found["started"]:
        found["seconds"] = max(found["seconds"], stopped - found["started"])
    return found


def main(library, folder, cap):
    warnings.simplefilter("ignore")
    (path, tol), results = LIBRARIES[library], {}
    for file in sorted(Path(folder).glob("*.case.npz")):
        data = np.load(file)
        X = (
            data["X"]
            if "X" in data
            else sparse.csc_matrix(sparse.load_npz(file.with_suffix(".X.npz")))
        )
        case = X, data["y"], str(data["loss"]), data["alphas"]
        path(*case[:3], case[3][:3], 1e-4)  # imports and compiling are not timed
        results[str(data["name"])] = measure(path, tol, case, data["best"], float(cap))
    (Path(folder) / f"{library}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
