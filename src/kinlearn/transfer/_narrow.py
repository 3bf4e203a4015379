"""Least squares paths of a few dense columns, which need no working set: all fit in one Gram matrix.

Most refreshes of a number are such, and this compiles in a quarter of the general engine's time.
"""

import numpy as np

from kinlearn._base.compile import compiled
from kinlearn.transfer._engine import Output, relative_gap, top_of, write
from kinlearn.transfer._gram_step import Gram, drop_factor, gram_step

Array = np.ndarray

_MOST_STEPS = 3  # the first is exact, but for the damping of collinear columns


@compiled
def trace_narrow(
    values: Array, starts: Array, errors: Array, weights: Array, row_starts: Array, floors: Array,
    tables: Array, coefs: Array, members: Array, gram: Gram, work: Array, tol: float,
    relative: bool, out: Output, tops: Array,
) -> None:  # fmt: skip
    """The arrays are those of a `Stack`. `errors` are the target's, at the starting `coefs`."""
    x, neg_gradient, first_gradient = work[0], work[1], work[2]
    for k in range(len(tops)):
        table, first, loss = tables[k], row_starts[k], 0.0
        for i in range(first, row_starts[k + 1]):
            loss += weights[i] * errors[i] * errors[i] / 2
        for a in range(len(x)):
            for b in range(-1, a + 1):
                other = errors[first:] if b < 0 else values[starts[k, b] :]
                own, w, total = values[starts[k, a] :], weights[first : row_starts[k + 1]], 0.0
                for i in range(len(w)):
                    total += w[i] * own[i] * other[i]
                if b < 0:
                    x[a], neg_gradient[a], first_gradient[a] = coefs[k, a], total, total
                else:
                    gram.hessian[a, b] = gram.hessian[b, a] = total + 1e-200 * (a == b)
        drop_factor(gram)
        tops[k] = top = max(top_of(table, x, neg_gradient), 1e-100)
        for index in range(out.alphas.shape[1]):
            alpha = out.alphas[k, index] = out.alphas[k, index] * (top if relative else 1.0)
            gap, steps = 1e300 if alpha < top else 0.0, 0
            while gap > tol and steps < _MOST_STEPS:
                gram_step(table, alpha, 0.01 * min(tol, 1e-6), members, gram, x, neg_gradient)
                left, steps = loss, steps + 1
                for a in range(len(x)):
                    left -= (first_gradient[a] + neg_gradient[a]) * (x[a] - coefs[k, a]) / 2
                left = max(left, 0.0)
                gap = relative_gap(table, members, x, neg_gradient, alpha, left, left, floors[k])[0]
            changes = write(
                table, x, out.places, out.means[k], out.coefs[k, index], out.intercepts[k, index]
            )
            out.records[k, 0, index], out.records[k, 1, index] = gap, steps
            out.records[k, 2, index] = changes
