"""Cross-validation over alpha and transfer."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from kinlearn._base.threads import Workers, blas_threads
from kinlearn._base.validation import check_count, check_random_state
from kinlearn.families.family import Family
from kinlearn.multitask._rows import TrainingSet
from kinlearn.terms.design import Design
from kinlearn.transfer._problem import Problem, Spec, TransferPath

Fold = tuple[np.ndarray, np.ndarray]
# Held-out rows are scored in blocks of about this many scores.
_BLOCK = 2**20


def make_folds(
    cv: Any,
    data: TrainingSet,
    sample_weight: Any,
    strata: np.ndarray | None,
    random_state: Any,
    groups: Any = None,
) -> list[Fold]:
    """Training and held-out positions in `data`.

    A number of folds deals shuffled rows out stratum by stratum, however small the strata are.
    A splitter, or a list of splits, counts the rows of zero `sample_weight` too, which `data` lacks.
    """
    if data.folds is not None:
        return _folds_by_number(data.folds)
    n_rows = len(data.y)
    if isinstance(cv, Integral):
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold().")
        order = check_random_state(random_state).permutation(n_rows)
        if strata is not None:
            order = order[np.argsort(strata[order], kind="stable")]
        fold = np.empty(n_rows, int)
        fold[order] = np.arange(n_rows) % check_count("cv", cv, 2)
        return _folds_by_number(fold)
    has_all = data.rows is None or sample_weight is None
    kept = np.ones(n_rows, bool) if has_all else np.asarray(sample_weight) > 0
    place, y = np.cumsum(kept) - 1, np.zeros(len(kept), data.y.dtype)
    y[kept] = data.y
    splits = cv
    if not isinstance(cv, list):
        from sklearn.model_selection import check_cv  # the commands give a list, and do without

        splits = check_cv(cv).split(np.empty((len(kept), 1)), y, groups)
    folds = [(place[a][kept[a]], place[b][kept[b]]) for a, b in splits]
    return [(train, test) for train, test in folds if len(train) and len(test)]


def plan_folds(cv: Any, random_state: Any) -> tuple[int, int]:
    """The number of folds and a seed, for partitioned rows, which a splitter cannot see."""
    if not isinstance(cv, Integral):
        raise ValueError("With a Dask collection, cv must be a number of folds.")
    return check_count("cv", cv, 2), int(check_random_state(random_state).randint(2**31 - 1))


def _folds_by_number(fold: np.ndarray) -> list[Fold]:
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    return folds if len(folds) > 1 else []


def row_errors(path: TransferPath, rows: Design, family: Family) -> np.ndarray:
    """Each solution's squared error or log loss: (rows, alphas)."""
    n_alphas, n_equations, n_features = path.coefs.shape
    coefs = np.ascontiguousarray(path.coefs.reshape(-1, n_features).T)
    scores = (rows.features @ coefs).reshape(-1, n_alphas, n_equations) + path.intercepts
    return family.error_per_loss * family.loss(rows.target, rows.add_offset(scores))


def summed_errors(path: TransferPath, rows: Design, family: Family) -> np.ndarray:
    """The weighted sum of `row_errors`, without holding them all."""
    n_rows, step = len(rows.target), max(_BLOCK // path.intercepts.size, 1)
    starts = range(0, n_rows, step)
    blocks = [rows] if n_rows <= step else (rows.take(slice(k, k + step)) for k in starts)
    return np.sum([block.weights @ row_errors(path, block, family) for block in blocks], axis=0)


def fold_losses(
    rows: Design,
    spec: Spec,
    folds: list[Fold],
    transfers: Sequence[float],
    alphas: np.ndarray,
    workers: Workers,
) -> np.ndarray:
    """The mean held-out loss, (transfers, alphas, folds). `alphas` has a row per transfer."""

    def score(fold: Fold) -> list[np.ndarray]:
        problem, held_out = Problem(rows.take(fold[0]), spec), rows.take(fold[1])
        paths = map(problem.path, transfers, alphas)
        return [summed_errors(p, held_out, spec.family) / held_out.weights.sum() for p in paths]

    if not folds:
        return np.empty((*alphas.shape, 0))
    with blas_threads(1 if workers.count > 1 else None):
        return np.moveaxis(np.array(workers.map(score, folds)), 0, -1)


def choose(
    losses: np.ndarray,
    fold_weights: np.ndarray,
    changes: np.ndarray,
    allowed: np.ndarray,
    one_se: bool,
) -> tuple[int, int]:
    """The place of the best allowed candidate, or of the one with the fewest changes that is within
    a standard error of it. With no folds there is no evidence, and the fewest changes win."""
    shares = fold_weights / fold_weights.sum() if len(fold_weights) else fold_weights
    means = np.where(allowed, losses @ shares, np.inf)
    best = np.unravel_index(means.argmin(), means.shape)
    bar = means[best] * (1 + 1e-9)
    if one_se and len(shares) > 1:
        bar += np.sqrt(shares @ (losses[best] - means[best]) ** 2 / (len(shares) - 1))
    transfer, alpha = np.nonzero(means <= bar)
    first = np.lexsort((-transfer, alpha, changes[transfer, alpha]))[0]
    return int(transfer[first]), int(alpha[first])
