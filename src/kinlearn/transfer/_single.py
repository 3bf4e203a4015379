"""One dense least squares fit, on a growing working set. BLAS forms the products, and X is not copied.

A path repays its copy of X many times over, but a single fit does not. This also compiles far less.
"""

import numpy as np

from kinlearn._base.compile import compiled
from kinlearn.terms.design import Design
from kinlearn.transfer import _penalty
from kinlearn.transfer._columns import Columns
from kinlearn.transfer._engine import AMPLE_ROWS, MANY
from kinlearn.transfer._gram_step import Gram, empty_gram, gram_step
from kinlearn.transfer._problem import NO_ROWS, Spec, TransferPath
from kinlearn.transfer._sweep_step import DEPTH, MAX_CYCLES, Model, Sweeps, sweep_step

_MOST_MEMBERS, _FEWEST_NEWCOMERS = 2500, 32
# (each intermediate alpha as a share of the last, columns admitted per coefficient that has moved).
# With many rows, a pass over X costs more than long steps do, so the fit is bolder.
_CAUTIOUS, _BOLD = (0.6, 0.7), (0.5, 1.0)
# An unchanged coefficient may leave the working set if its gradient is below this times alpha.
_IDLE = 1.3
_FAR = 1e4  # a column whose mean is this many times its spread is inaccurate unless centred


@compiled
def _step(
    table: np.ndarray,
    alpha: float,
    slack: float,
    members: np.ndarray,
    gram: Gram,
    x: np.ndarray,
    neg_gradient: np.ndarray,
) -> None:
    gram_step(table, alpha, slack, members, gram, x, neg_gradient)


@compiled
def _sweep(
    X: Columns,
    table: np.ndarray,
    alpha: float,
    slack: float,
    reduction: float,
    members: np.ndarray,
    model: Model,
    work: Sweeps,
    x: np.ndarray,
) -> None:
    sweep_step(X, table, alpha, slack, reduction, MAX_CYCLES, members, model, work, x)


class _WorkingSet:
    """`members` are columns of X, and `columns` has them centred, weighted and as rows."""

    def __init__(self, X: np.ndarray, means: np.ndarray, roots: np.ndarray) -> None:
        self.X, self.means, self.roots = X, means, roots
        capacity = min(X.shape[1], _MOST_MEMBERS)
        self.gram, self.columns = empty_gram(capacity), np.empty((capacity, len(X)))
        self.members = np.empty(0, np.int64)

    def admit(self, new: np.ndarray, is_idle: np.ndarray) -> None:
        """Add the columns `new`. They first take the slots of idle members, which keeps the set small."""
        old, hessian = len(self.members), self.gram.hessian
        spare = np.flatnonzero(is_idle & (self.gram.is_factored[:old] == 0))[: len(new)]
        size = old + len(new) - len(spare)
        block = np.empty((len(new), len(self.X))) if len(spare) else self.columns[old:size]
        for row, j in zip(block, new, strict=True) if len(self.X) > 2000 else ():
            np.subtract(self.X[:, j], self.means[j], out=row)
        if len(self.X) <= 2000:
            np.subtract(self.X.T[new], self.means[new, None], out=block)
        block *= self.roots
        self.members = np.append(self.members, new[len(spare) :])
        self.members[spare], slots = new[: len(spare)], np.append(spare, np.arange(old, size))
        if len(spare):
            self.columns[slots] = block
        if not self.is_large:
            products = block @ self.columns[:size].T
            products[np.arange(len(new)), slots] += 1e-200
            hessian[slots, :size], hessian[:size, slots] = products, products.T

    @property
    def is_large(self) -> bool:
        return len(self.members) > MANY and len(self.X) >= AMPLE_ROWS

    def sweep(
        self,
        table: np.ndarray,
        alpha: float,
        slack: float,
        reduction: float,
        residual: np.ndarray,
        x: np.ndarray,
    ) -> None:
        size, n = len(x), len(residual)
        X = Columns(
            self.columns[:size].ravel(), NO_ROWS, n * np.arange(size + 1), np.zeros(size), True
        )
        ones, (first, second) = np.ones((1, n)), np.empty((2, 1, n))
        slots, system = np.empty((DEPTH + 3, size)), np.empty((DEPTH, DEPTH + 1))
        work = Sweeps(slots, first, second, np.empty(n), np.empty((2, 1)), system)
        model = Model(residual[None], ones, ones, ones[0])
        _sweep(X, table[self.members], alpha, slack, reduction, np.arange(size), model, work, x)


def single_fit(design: Design, spec: Spec, transfer: float, alpha: float) -> TransferPath | None:
    """Fit one dense Lasso. Return None for any other problem, or a hard one, which `Problem` solves."""
    X, source, weights = design.features, spec.source[0], design.weights / design.weights.sum()
    is_plain = spec.family.is_quadratic and spec.l1_ratio == 1 and spec.penalty_weights.all()
    if not (is_plain and isinstance(X, np.ndarray) and alpha > 0) or (
        transfer == 0.5 and source.any()
    ):
        return None
    if not X.flags.f_contiguous and len(X) > 2000:  # its columns would be slow to fetch
        return None
    with np.errstate(all="ignore"):
        path = _solve(design, spec, transfer, alpha, weights)
    return path if path is not None and path.dual_gaps[0] <= spec.tol else None


def _solve(
    design: Design, spec: Spec, transfer: float, alpha: float, weights: np.ndarray
) -> TransferPath | None:
    X, source, roots, scales = (
        design.features,
        spec.source[0],
        np.sqrt(weights),
        spec.penalty_weights,
    )
    means, some = weights @ X, X[:: max(len(X) // 8, 1)]
    if not (np.abs(some - means).max(axis=0) * _FAR > np.abs(means)).all():
        return None
    if spec.standardize:
        scales = scales * np.sqrt(np.einsum("ij,ij,i->j", X, X, weights) - means**2)
    means, coef = means * spec.fit_intercept, source * (transfer > 0.5)
    errors = design.target - design.add_offset(spec.source_intercept + np.zeros((len(X), 1)))[:, 0]
    errors, size = errors - X @ coef if coef.any() else errors, weights @ design.target**2
    level = weights @ errors * spec.fit_intercept + means @ (coef - source)
    residual = roots * (errors - weights @ errors * spec.fit_intercept)
    if not (
        np.isfinite(scales).all() and scales.all() and 1e-12 * size < residual @ residual < np.inf
    ):
        return None
    table = _penalty.tabulate(spec.source, scales, 0 * scales, transfer, len(source))[0]
    low, high, inner = (table[:, k] for k in (_penalty.LOW, _penalty.HIGH, _penalty.INNER))
    # The penalty's slope per unit of alpha, upward and downward, at each coefficient's start.
    up, down = np.where(coef < high, inner, scales), np.where(coef > low, -inner, scales)
    working, floor, current_alpha = _WorkingSet(X, means, roots), 1e-9 * residual @ residual, np.inf
    slack, start = 0.01 * min(spec.tol, 1e-6), coef.copy()
    stride, growth = _BOLD if len(X) >= AMPLE_ROWS else _CAUTIOUS
    for n_iter in range(spec.max_iter + 1):
        neg_gradient = (roots * residual) @ X
        members, entry_alphas = working.members, np.maximum(neg_gradient / up, -neg_gradient / down)
        member_alphas = np.where(coef[members] == start[members], entry_alphas[members], np.inf)
        entry_alphas[members] = 0.0
        if not np.isfinite(entry_alphas.max()):
            return None
        if current_alpha == alpha and (working.is_large or entry_alphas.max() <= alpha):
            gap = _gap(table, alpha, coef, neg_gradient, residual @ residual / 2, floor)
            if gap <= spec.tol or not working.is_large:
                break
        # With few columns, or few that could enter, no intermediate alphas are needed.
        top = entry_alphas.max() if n_iter == 0 else current_alpha
        room = max(int(growth * np.count_nonzero(coef != start)), _FEWEST_NEWCOMERS)
        is_easy = np.count_nonzero(entry_alphas > alpha) + len(members) < len(X) / 4
        is_easy |= len(X) >= AMPLE_ROWS and MANY / 4 < len(members) < len(X) / 10
        is_easy |= working.is_large
        current_alpha = alpha if is_easy else max(alpha, stride * top)
        new = np.flatnonzero(entry_alphas > current_alpha)
        new = new[np.argsort(-entry_alphas[new], kind="stable")[: room * (1 + is_easy)]]
        if len(members) + len(new) > len(working.columns):
            return None
        working.admit(np.sort(new), member_alphas < _IDLE * current_alpha)
        members, x = working.members, coef[working.members]
        if working.is_large:
            # While many are still joining, a close solution would be wasted.
            reduction = 0.3 if 8 * len(new) > len(members) else 0.05
            working.sweep(table, current_alpha, slack, reduction, residual, x)
        else:
            _step(table, current_alpha, slack, members, working.gram, x, neg_gradient[members])
        residual -= (x - coef[members]) @ working.columns[: len(members)]
        coef[members] = x
    else:
        return None
    intercept = (
        spec.source_intercept + level / (1 + spec.intercept_penalty) - means @ (coef - source)
    )
    counts = np.array([np.count_nonzero(coef != source)]), np.array([n_iter])
    return TransferPath(
        np.array([alpha]), coef[None, None], intercept[None], np.array([gap]), *counts
    )


def _gap(
    table: np.ndarray,
    alpha: float,
    coef: np.ndarray,
    neg_gradient: np.ndarray,
    loss: float,
    floor: float,
) -> float:
    """The relative duality gap, over all the columns."""
    outer, inner = alpha * table[:, _penalty.OUTER], alpha * table[:, _penalty.INNER]
    low, high, scale = (
        table[:, _penalty.LOW],
        table[:, _penalty.HIGH],
        1 / max((abs(neg_gradient) / outer).max(), 1),
    )

    def penalty(x: np.ndarray) -> np.ndarray:
        return ((outer + inner) * abs(x - low) + (outer - inner) * abs(x - high)) / 2

    here = penalty(coef)
    gaps = np.maximum(
        *(scale * neg_gradient * (kink - coef) - penalty(kink) + here for kink in (low, high))
    )
    return float(max((1 - scale) ** 2 * loss + gaps.sum(), 0.0) / (loss + here.sum() + floor))
