"""The SVMs beside liblinear, Clarabel and the paper's ADMM, each within 1e-4 of the optimum."""

import time
import warnings

import cvxpy as cp
import numpy as np
from common import duration, table, timed, times
from scipy import linalg
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight
from svm_data import dense_tasks, expanded, landmine, rcv1, sparse_tasks

from kinlearn import MultiTaskNPSVC, MultiTaskSVC

CLOSE = 1 + 1e-4
LIBLINEAR_CAP, ADMM_CAP = 100_000, 2000
SHARING, EPSILON = 0.5, 0.1


def loosest(solve, optimum, tolerances):
    """Time `solve` at the loosest tolerance whose objectives are all close enough.

    `solve` returns its objectives and its own seconds. The result says if none was.
    """
    for tol in tolerances:
        objectives, seconds = solve(tol)
        if reached := bool(np.all(objectives <= CLOSE * optimum)):
            break
    more = min(int(5 / seconds), 14)
    return float(np.median([seconds] + [solve(tol)[1] for _ in range(more)])), reached


def ours(model, X, y):
    """Seconds for a whole `fit`, input checks included, and the optimal objectives."""

    def solve(tol):
        seconds, fitted = timed(lambda: clone(model).set_params(tol=tol).fit(X, y), 1)
        return fitted.objective_.ravel(), seconds

    optimum = solve(1e-9)[0]
    seconds, reached = loosest(solve, optimum, [1e-3, 5e-4, 3e-4, 2e-4, 1e-4])
    assert reached
    return seconds, optimum


def liblinear(X, y, C, weights, optimum):
    design, signs = expanded(X, SHARING), 2 * y - 1

    def solve(tol):
        model = LinearSVC(
            C=C, loss="hinge", fit_intercept=False, tol=tol, max_iter=LIBLINEAR_CAP, random_state=0
        )
        seconds, _ = timed(lambda: model.fit(design, y, weights), 1)
        w = model.coef_[0]
        return w @ w / 2 + C * weights @ np.maximum(1 - signs * (design @ w), 0), seconds

    return loosest(solve, optimum, [1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4])


def planes(design, y, costs):
    """Each plane as the paper's 2p + q one-sided constraints: rows·w ≥ offsets, or pay `costs`."""
    for label in (0, 1):
        own, side = np.flatnonzero(y == label), 1 - 2 * label
        other = np.flatnonzero(y != label)
        picks = np.concatenate([own, own, other])
        signs = np.repeat([1.0, -1.0, side], [len(own), len(own), len(other)])
        offsets = np.repeat([-EPSILON, 1.0], [2 * len(own), len(other)])
        yield design[picks].multiply(signs[:, None]).tocsr(), offsets, costs[picks]


def clarabel(problems, optimum):
    """The sparse primal, counting the solver's own time and not CVXPY's."""

    def solve(tol):
        objectives, seconds = [], 0.0
        for rows, offsets, costs in problems:
            w = cp.Variable(rows.shape[1])
            objective = cp.sum_squares(w) / 2 + costs @ cp.pos(offsets - rows @ w)
            problem = cp.Problem(cp.Minimize(objective))
            problem.solve("CLARABEL", tol_gap_rel=tol, tol_gap_abs=tol, tol_feas=tol, max_threads=1)
            objectives.append(objective.value)
            seconds += problem.solver_stats.solve_time
        return np.array(objectives), seconds

    return loosest(solve, optimum, [1e-2, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6])


def admm_iterates(solve, offsets, costs, mu):
    boxed, owed = np.zeros(len(costs)), np.zeros(len(costs))
    while True:
        free = solve(offsets + mu * (boxed - owed))
        boxed = np.clip(free + owed, 0, costs)
        owed += free - boxed
        yield free, boxed


def admm_steps(rows, offsets, costs, mu, optimum):
    """How many steps reach the optimum, found by a low-rank solve with the same iterates."""
    factor = linalg.cho_factor((rows.T @ rows).toarray() + mu * np.eye(rows.shape[1]))
    iterates = admm_iterates(
        lambda b: (b - rows @ linalg.cho_solve(factor, rows.T @ b)) / mu, offsets, costs, mu
    )
    for step in range(1, ADMM_CAP + 1):
        for w in (rows.T @ multipliers for multipliers in next(iterates)):
            if w @ w / 2 + costs @ np.maximum(offsets - rows @ w, 0) <= CLOSE * optimum:
                return step
    return ADMM_CAP + 1


def dense_admm(problems, optimum):
    """The paper's solver, given its best step size and stopped at the first good iterate."""
    seconds, reached = 0.0, True
    for (rows, offsets, costs), best in zip(problems, optimum, strict=True):
        steps, mu = min(
            (admm_steps(rows, offsets, costs, mu, best), mu) for mu in np.logspace(-2, 2, 9)
        )
        reached &= steps <= ADMM_CAP
        rows = rows.toarray()
        start = time.perf_counter()
        matrix = rows @ rows.T
        matrix.flat[:: len(matrix) + 1] += mu
        factor = linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)

        def solve(side, factor=factor):
            return linalg.blas.dtrsv(factor, linalg.blas.dtrsv(factor, side, trans=1))

        iterates = admm_iterates(solve, offsets, costs, mu)
        for _ in range(min(steps, ADMM_CAP)):
            next(iterates)
        seconds += time.perf_counter() - start
    return seconds, reached


def row(problem, seconds, peer, result):
    theirs, reached = result
    mark = "" if reached else " (at its cap, not there)"
    return [
        problem,
        duration(seconds),
        peer,
        duration(theirs) + mark,
        times(theirs / seconds),
    ]


def report():
    warnings.simplefilter("ignore", ConvergenceWarning)
    rows = []
    for name, (X, y), C, class_weight in [
        ("RMTL, all of Landmine, C = 2, balanced", landmine(), 2.0, "balanced"),
        ("RMTL, RCV1, 18,000 x 47,236, 3 tasks", rcv1(), 1.0, None),
        (
            "RMTL, sparse 20,000 x 50,000, 20 tasks",
            sparse_tasks(20_000, 50_000, 20),
            1.0,
            None,
        ),
    ]:
        seconds, optimum = ours(MultiTaskSVC(0, C=C, class_weight=class_weight), X, y)
        result = liblinear(X, y, C, compute_sample_weight(class_weight, y), optimum)
        rows.append(row(name, seconds, "liblinear", result))
    picked = np.random.default_rng(0).permutation(14_820)[:4000]
    for name, (X, y), class_weight in [
        (
            "MTNPSVM, 4,000 Landmine rows, balanced",
            (part[picked] for part in landmine()),
            "balanced",
        ),
        ("MTNPSVM, dense 4,000 x 20, 10 tasks", dense_tasks(4000, 20, 10), None),
    ]:
        seconds, optimum = ours(MultiTaskNPSVC(0, class_weight=class_weight), X, y)
        problems = list(planes(expanded(X, SHARING), y, compute_sample_weight(class_weight, y)))
        rows.append(row(name, seconds, "dense ADMM", dense_admm(problems, optimum)))
        rows.append(row(name, seconds, "Clarabel", clarabel(problems, optimum)))
    return table(["problem", "kinlearn", "peer", "its time", "ratio"], rows)
