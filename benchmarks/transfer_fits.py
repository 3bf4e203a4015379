"""Single Lasso fits, paths and cross-validation over a grid, each judged by its objective alone."""

import time
import warnings
from functools import partial

import celer
import numpy as np
import skglm
from common import duration, table, timed, times
from scipy.signal import lfilter
from sklearn import linear_model
from sklearn.model_selection import KFold

import kinlearn

EXCESS = 1e-6  # over the least objective that any library found, relative to it
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
SECONDS = 4  # past this, a library is not asked for more
SHAPES = [(400, 8000), (100, 1000), (2000, 2000), (20_000, 300), (200_000, 30)]


def problem(n, p, correlation):
    rng = np.random.default_rng(0)
    X = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=(n, p)))
    truth, count = np.zeros(p), min(p // 5, 50)
    truth[rng.choice(p, count, replace=False)] = rng.normal(size=count)
    y = X @ truth
    y += y.std() / 3 * rng.normal(size=n)
    X, y = np.asfortranarray(X - X.mean(axis=0)), y - y.mean()
    return X, y, np.abs(X.T @ y).max() / n


def fits(X, y, alphas):
    (alpha,) = alphas
    return {
        "kinlearn": lambda tol: kinlearn.TransferLasso(alpha, tol=tol).fit(X, y).coef_,
        "scikit-learn": lambda tol: (
            linear_model.Lasso(alpha, tol=tol, max_iter=5000).fit(X, y).coef_
        ),
        "celer": lambda tol: celer.Lasso(alpha, tol=tol).fit(X, y).coef_,
        "skglm": lambda tol: skglm.Lasso(alpha, tol=tol).fit(X, y).coef_,
    }


def paths(X, y, alphas):
    return {
        "kinlearn": lambda tol: (
            kinlearn.transfer_path(X, y, alphas=alphas, fit_intercept=False, tol=tol).coefs
        ),
        "scikit-learn": lambda tol: (
            linear_model.lasso_path(X, y, alphas=alphas, tol=tol, copy_X=False)[1].T
        ),
        "celer": lambda tol: celer.celer_path(X, y, "lasso", alphas=alphas, tol=tol, prune=1)[1].T,
        "skglm": lambda tol: skglm.Lasso(fit_intercept=False, tol=tol).path(X, y, alphas)[1].T,
    }


def race(X, y, alphas, runs):
    """Each library's loosest tolerance that is close enough, its time, and whether it got there."""

    def objectives(coefs):
        coefs = np.atleast_2d(coefs)
        return ((y - coefs @ X.T) ** 2).mean(axis=1) / 2 + alphas * np.abs(coefs).sum(axis=1)

    # No library can be more than its gap below this, which is far less than the excess allowed.
    best, found = objectives(runs["kinlearn"](1e-10)), {}
    for name, run in runs.items():
        for tol in TOLERANCES:
            seconds, coefs = timed(lambda run=run, tol=tol: run(tol), 1, clock=time.process_time)
            best = np.minimum(best, values := objectives(coefs))
            if (is_close := (values <= best * (1 + EXCESS)).all()) or seconds > SECONDS:
                break
        if seconds < 0.5:
            seconds = timed(lambda run=run, tol=tol: run(tol), 7, 0.5, time.process_time)[0]
        found[name] = tol, seconds, is_close
    return found


def searches(X, y, alphas, tolerances):
    """Five folds, each library at the tolerance that its path needed.

    celer's LassoCV does not run on this scikit-learn, so its path is run on each fold.
    """
    given = {"alphas": alphas, "cv": KFold(5)}

    def by_celer(tol):
        for train, test in given["cv"].split(X):
            coefs = paths(np.asfortranarray(X[train]), y[train], alphas)["celer"](tol)
            yield ((y[test] - coefs @ X[test].T) ** 2).mean(axis=1)

    def celer_search(tol):
        best = np.argmin(np.mean(list(by_celer(tol)), axis=0))
        return fits(X, y, alphas[[best]])["celer"](tol)

    runs = {
        "kinlearn": lambda tol: kinlearn.TransferLassoCV(n_jobs=1, tol=tol, **given).fit(X, y),
        "scikit-learn": lambda tol: linear_model.LassoCV(tol=tol, **given).fit(X, y),
        "celer": celer_search,
    }
    found, quickest = {}, min(tolerances[name][1] for name in ("scikit-learn", "celer"))
    for name, run in runs.items():
        tol, path_seconds, is_close = tolerances[name]
        if name == "kinlearn" or path_seconds < 2 * quickest:
            seconds, _ = timed(partial(run, tol), 3, 0.5, time.process_time)
            found[name] = tol, seconds, is_close
    return found


def cell(found):
    _, ours, is_close = found.pop("kinlearn")
    name = min(found, key=lambda key: found[key][1])
    lead = ("" if found[name][2] else "over ") + times(found[name][1] / ours)
    return f"{duration(ours)}, {lead} {name}" if is_close else "not reached"


def report(shapes=SHAPES, has_paths=True):
    warnings.simplefilter("ignore")
    X, y, top = problem(50, 100, 0.5)
    for run in (*fits(X, y, [top / 9]).values(), *paths(X, y, np.array([top / 9])).values()):
        run(1e-4)
    rows = []
    for (n, p), correlation in ((shape, c) for shape in shapes for c in (0.0, 0.8)):
        X, y, top = problem(n, p, correlation)
        row = [f"{n:,} x {p:,}", correlation]
        for alphas in (np.array([top * share]) for share in (0.1, 0.01)):
            row.append(cell(race(X, y, alphas, fits(X, y, alphas))))
        if has_paths:
            alphas = top * np.geomspace(1, 0.01, 30)
            found = race(X, y, alphas, paths(X, y, alphas))
            row += [cell(dict(found)), cell(searches(X, y, alphas, found))]
        rows.append(row)
    header = ["shape", "correlation", "one fit at 0.1", "at 0.01", "a path", "cross-validation"]
    return table(header[: len(rows[0])], rows)
