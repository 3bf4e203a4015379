"""Problems of one width, solved in one compiled call. A single problem is a stack of one."""

from typing import NamedTuple

import numpy as np

from kinlearn._base.compile import compiled
from kinlearn._base.vectors import fill
from kinlearn.transfer._columns import Columns
from kinlearn.transfer._engine import Output, Settings, State, trace
from kinlearn.transfer._gram_step import Gram, drop_hessian, empty_gram
from kinlearn.transfer._losses import GAUSSIAN, Fit
from kinlearn.transfer._narrow import trace_narrow
from kinlearn.transfer._sweep_step import DEPTH, Sweeps

# Working sets up to these sizes are solved exactly, larger ones by coordinate descent.
_GRAM_ALWAYS, _GRAM_SPARSE, _GRAM_RIDGE, _GRAM_DENSE = 400, 200, 100, 2500
_NARROW = 40  # columns


class Stack(NamedTuple):
    """Problem k has the rows from `row_starts[k]`, and entry k of the arrays that follow that.

    Those arrays are as in `Columns`, `Fit`, `State` and `Settings`. `scores` has each problem's
    (equations, rows) in turn. It and `coef` are where the solver starts, and are overwritten.
    """

    family: int
    power: float
    spline: np.ndarray
    values: np.ndarray
    rows: np.ndarray
    dense: bool
    target: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    row_starts: np.ndarray
    starts: np.ndarray
    shift: np.ndarray
    least: np.ndarray
    floor: np.ndarray
    table: np.ndarray
    coef: np.ndarray


@compiled
def _trace_each(
    stack: Stack,
    state: State,
    gram: Gram,
    unpenalised_gram: Gram,
    sweeps: Sweeps,
    settings: Settings,
    out: Output,
    by_row: np.ndarray,
    by_equation: np.ndarray,
    tops: np.ndarray,
) -> None:
    """Solve each problem's path. `state` and `sweeps` lend only the arrays that have no row axis."""
    n_equations = len(by_equation) - 3
    for k in range(len(tops)):
        first, stop = stack.row_starts[k], stack.row_starts[k + 1]
        fill(by_row[: (9 * n_equations + 5) * (stop - first)], 0.0)
        by_both = by_row[: 9 * n_equations * (stop - first)].reshape(9, n_equations, stop - first)
        vectors = by_row[by_both.size : by_both.size + 5 * (stop - first)].reshape(5, stop - first)
        for c in range(len(state.is_member)):
            state.earlier_coef[c], state.is_member[c] = stack.coef[k, c], False
        state.size[0], by_equation[n_equations + 2] = 0, stack.least[k]
        drop_hessian(gram)
        drop_hessian(unpenalised_gram)
        scores = stack.scores[n_equations * first : n_equations * stop].reshape(
            n_equations, stop - first
        )
        X = Columns(stack.values, stack.rows, stack.starts[k], stack.shift[k], stack.dense)
        fit = Fit(
            stack.family, stack.power, stack.spline, stack.target[first:stop],
            stack.weights[first:stop], scores, by_both[0], by_both[1], by_both[2],
            by_equation[:n_equations], by_equation[n_equations:],
        )  # fmt: skip
        own = State(
            stack.table[k], stack.coef[k], state.earlier_coef, state.neg_gradient, state.trial,
            state.spare, state.members, state.is_member, state.size, state.unpenalised,
            by_both[3:5], by_both[5:7], vectors[:4],
        )  # fmt: skip
        work = Sweeps(
            sweeps.slots, by_both[7], by_both[8], vectors[4], sweeps.equations, sweeps.system
        )
        found = Output(
            out.alphas[k], out.coefs[k], out.intercepts[k], out.records[k], out.places, out.means[k]
        )
        tops[k] = trace(X, fit, own, gram, unpenalised_gram, work, settings, stack.floor[k], found)


def _capacity(stack: Stack, height: int, has_ridge: bool) -> int:
    size = stack.coef.shape[1]
    if has_ridge:  # the factor changes with alpha
        return min(size, _GRAM_RIDGE if height < size else _GRAM_ALWAYS)
    return min(size, _GRAM_DENSE) if stack.dense or size <= _GRAM_ALWAYS else _GRAM_SPARSE


def _solve_narrow(stack: Stack, settings: Settings, out: Output, tops: np.ndarray) -> bool:
    """Whether every gap was reached. If one was not, `out` is left as it came."""
    size, own = stack.coef.shape[1], Output(*(each.copy() for each in out))
    trace_narrow(
        stack.values, stack.starts, stack.target - stack.scores, stack.weights, stack.row_starts,
        stack.floor, stack.table, stack.coef, np.arange(size), empty_gram(size),
        np.empty((3, size)), settings.tol, settings.relative, own, tops,
    )  # fmt: skip
    if is_solved := bool((own.records[:, 0] <= settings.tol).all()):
        for whole, found in zip(out[:4], own, strict=False):
            whole[:] = found
    return is_solved


def solve(stack: Stack, unpenalised: np.ndarray, settings: Settings, out: Output) -> np.ndarray:
    """Solve the stack into `out`, and return each problem's alpha_max.

    Each array of `out` but `places` has a first axis for the problem.
    """
    size, n_equations, none = stack.coef.shape[1], out.intercepts.shape[2], np.empty(0)
    height, tops = int(np.diff(stack.row_starts).max()), np.empty(len(stack.coef))
    is_plain = not (len(unpenalised) or settings.boxed or settings.has_ridge)
    is_narrow = is_plain and stack.family == GAUSSIAN and stack.dense and 0 < size <= _NARROW
    if is_narrow and _solve_narrow(stack, settings, out, tops):
        return tops
    earlier, neg_gradient, trial, spare = np.zeros((4, size))
    state = State(
        none, none, earlier, neg_gradient, trial, spare, np.empty(size, np.int64),
        np.zeros(size, bool), np.zeros(1, np.int64), unpenalised, none, none, none,
    )  # fmt: skip
    grams = empty_gram(_capacity(stack, height, settings.has_ridge)), empty_gram(len(unpenalised))
    slots, system = np.empty((DEPTH + 3, size)), np.empty((DEPTH, DEPTH + 1))
    sweeps = Sweeps(slots, none, none, none, np.empty((2, n_equations)), system)
    by_row, by_equation = np.empty((9 * n_equations + 5) * height), np.empty(n_equations + 3)
    _trace_each(stack, state, *grams, sweeps, settings, out, by_row, by_equation, tops)
    return tops
