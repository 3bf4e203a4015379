"""Inner loops of the arrow solve. Some handle only the tasks from `first` up to `last`.

`columns` is features × rows with the rows sorted by task, so that every long loop is contiguous.
Task t owns rows starts[t]:starts[t+1] and k lines (at most d, the features) of `factors`, from
lines[t]. Those lines hold [U | W]: U is a k × k Cholesky factor ending at column d, and W is k × d.
With H = ZᵀDZ and O the diagonal scale of the deviations:

    k = d    UᵀU = I + OHO          W = U⁻ᵀOH      Schur share H − WᵀW
    k < d    UᵀU = I + √D ZO²Zᵀ √D  W = U⁻ᵀ√D Z    Schur share WᵀW
"""

import math
from typing import Any

from numpy import int64, ndarray

from kinlearn._base.compile import compiled, helper
from kinlearn._base.vectors import add, dot, fill
from kinlearn.multitask._interior_loops import CURVATURE, GRADIENT, SCORES, visit_block

# Diagonals grow by this share, which keeps collinear columns' rounding errors from turning a
# pivot negative. It damps the step and leaves the optimum where it is.
_DAMPING = 1e-14
# Rows at a time: the block stays in cache while all its tiles are summed.
BLOCK = 1024
# A plain 0 would compile its callee a second time, for that literal.
_TOP: Any = int64(0)


@helper
def _add_lines(out: ndarray, matrix: ndarray, scales: ndarray, top: int, left: int) -> None:
    """out += Σ_j scales[j] · matrix[top + j, left:], four lines at a time."""
    last = len(scales) - 1
    for j in range(0, last + 1, 4):
        j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        s0 = scales[j]
        s1 = scales[j1] if j1 > j else 0.0
        s2 = scales[j2] if j2 > j1 else 0.0
        s3 = scales[j3] if j3 > j2 else 0.0
        m0, m1 = matrix[top + j, left:], matrix[top + j1, left:]
        m2, m3 = matrix[top + j2, left:], matrix[top + j3, left:]
        for i in range(len(out)):
            out[i] += s0 * m0[i] + s1 * m1[i] + s2 * m2[i] + s3 * m3[i]


@helper
def _add_four(line: ndarray, at: int, s0: float, s1: float, s2: float, s3: float) -> None:
    line[at] += s0
    line[at + 1] += s1
    line[at + 2] += s2
    line[at + 3] += s3


@helper
def _add_gram(gram: ndarray, columns: ndarray, curvature: ndarray, start: int) -> None:
    """Add the upper triangle of ZᵀDZ in 4 × 4 tiles, whose sums stay in registers.

    `gram` is padded to a multiple of four. Edge tiles repeat the last feature into the padding.
    """
    last = len(columns) - 1
    for a in range(0, last + 1, 4):
        a0, a1 = columns[a, start:], columns[min(a + 1, last), start:]
        a2, a3 = columns[min(a + 2, last), start:], columns[min(a + 3, last), start:]
        for b in range(a, last + 1, 4):
            b0, b1 = columns[b, start:], columns[min(b + 1, last), start:]
            b2, b3 = columns[min(b + 2, last), start:], columns[min(b + 3, last), start:]
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
            s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
            for i in range(len(curvature)):
                c, y0, y1, y2, y3 = curvature[i], b0[i], b1[i], b2[i], b3[i]
                x0, x1, x2, x3 = c * a0[i], c * a1[i], c * a2[i], c * a3[i]
                s00, s01, s02, s03 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2, s03 + x0 * y3
                s10, s11, s12, s13 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2, s13 + x1 * y3
                s20, s21, s22, s23 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2, s23 + x2 * y3
                s30, s31, s32, s33 = s30 + x3 * y0, s31 + x3 * y1, s32 + x3 * y2, s33 + x3 * y3
            _add_four(gram[a], b, s00, s01, s02, s03)
            _add_four(gram[a + 1], b, s10, s11, s12, s13)
            _add_four(gram[a + 2], b, s20, s21, s22, s23)
            _add_four(gram[a + 3], b, s30, s31, s32, s33)


@helper
def _add_dots(out: ndarray, columns: ndarray, scales: ndarray, start: int) -> None:
    """out += Zᵀ·scales, four features at a time, which keeps more of memory's channels busy."""
    last = len(out) - 1
    for j in range(0, last + 1, 4):
        m0, m1 = columns[j, start:], columns[min(j + 1, last), start:]
        m2, m3 = columns[min(j + 2, last), start:], columns[min(j + 3, last), start:]
        s0 = s1 = s2 = s3 = 0.0
        for i in range(len(scales)):
            x = scales[i]
            s0, s1, s2, s3 = s0 + x * m0[i], s1 + x * m1[i], s2 + x * m2[i], s3 + x * m3[i]
        found = s0, s1, s2, s3
        for k in range(min(4, last + 1 - j)):
            out[j + k] += found[k]


@helper
def _flush(gram: ndarray, d: int, block: ndarray) -> None:
    """Move the upper triangle to `block`, line after line."""
    at = 0
    for a in range(d):
        for b in range(a, d):
            block[at], gram[a, b] = gram[a, b], 0.0
            at += 1


@compiled
def project(columns: ndarray, starts: ndarray, planes: ndarray, scores: ndarray) -> None:
    """Add z_i · planes[t] to each row's score."""
    for t in range(len(starts) - 1):
        _add_lines(scores[starts[t] : starts[t + 1]], columns, planes[t], _TOP, starts[t])


@compiled
def sum_rows(columns: ndarray, starts: ndarray, scales: ndarray, sums: ndarray) -> None:
    """sums[t] += Σ scales[i] · z_i over the task's rows."""
    for t in range(len(sums)):
        _add_dots(sums[t], columns, scales[starts[t] : starts[t + 1]], starts[t])


@compiled
def sum_blocks(
    columns: ndarray,
    starts: ndarray,
    lines: ndarray,
    curvature: ndarray,
    blocks: ndarray,
    gram: ndarray,
) -> None:
    """Write the upper triangle of H for each of the tasks with k = d."""
    d, slot = len(columns), 0
    for t in range(len(starts) - 1):
        if lines[t + 1] - lines[t] < d:
            continue
        for block in range(starts[t], starts[t + 1], BLOCK):
            _add_gram(gram, columns, curvature[block : min(block + BLOCK, starts[t + 1])], block)
        _flush(gram, d, blocks[slot])
        slot += 1


@compiled
def sweep(
    kind: int, aim: float, length: float, fixed: ndarray, point: ndarray, headings: ndarray,
    first: ndarray, second: ndarray, columns: ndarray, starts: ndarray, lines: ndarray,
    planes: ndarray, sums: ndarray, blocks: ndarray, curvature: ndarray, gram: ndarray,
    terms: ndarray, totals: ndarray,
) -> None:  # fmt: skip
    """`project`, a pass of the interior point method, `sum_rows` and `sum_blocks`, a block at a time.

    The block stays in cache from the first to the last. An empty array turns its part off.
    `curvature` receives each row's, which the tasks with k < d need.
    """
    (d, n), opening, slot = columns.shape, 0, 0
    for low in range(0, n, terms.shape[1]):
        high = min(low + terms.shape[1], n)
        while starts[opening + 1] <= low:
            opening += 1
        closing = opening
        while starts[closing] < high:
            closing += 1
        fill(terms[SCORES], 0.0)
        for t in range(opening, closing if len(planes) else 0):
            start, stop = max(starts[t], low), min(starts[t + 1], high)
            _add_lines(terms[SCORES, start - low : stop - low], columns, planes[t], _TOP, start)
        visit_block(
            kind, aim, length, fixed, point, headings, first, second, low, high, terms, totals
        )
        for i in range(high - low if len(curvature) else 0):
            curvature[low + i] = terms[CURVATURE, i]
        for t in range(opening, closing):
            start, stop = max(starts[t], low), min(starts[t + 1], high)
            for g in range(len(sums)):
                _add_dots(sums[g, t], columns, terms[GRADIENT + g, start - low : stop - low], start)
            if len(blocks) and lines[t + 1] - lines[t] == d:
                _add_gram(gram, columns, terms[CURVATURE, start - low : stop - low], start)
                if stop == starts[t + 1]:
                    _flush(gram, d, blocks[slot])
                    slot += 1


@compiled
def eliminate(first: int, last: int, lines: ndarray, factors: ndarray, scales: ndarray) -> None:
    """Turn each task's lines [A | B] into [U | U⁻ᵀB], where UᵀU = I + A."""
    for t in range(first, last):
        top, k = lines[t], lines[t + 1] - lines[t]
        left = len(scales) - k
        for i in range(k):
            line = factors[top + i, left + i :]
            for j in range(i):
                scales[j] = -factors[top + j, left + i]
            floor = 1.0 + _DAMPING * line[0]
            line[0] += floor
            _add_lines(line, factors, scales[:i], top, left + i)
            line[0] = max(line[0], floor)
            shrink = 1.0 / math.sqrt(line[0])
            for j in range(len(line)):
                line[j] *= shrink


@compiled
def fill_tall_tasks(
    first: int,
    last: int,
    lines: ndarray,
    own: ndarray,
    blocks: ndarray,
    factors: ndarray,
    schur: ndarray,
) -> None:
    """Write [OHO | OH] for the tasks with k = d, and add their H, from `blocks`, to `schur`."""
    d, slot = len(own), 0
    for t in range(first, last):
        if lines[t + 1] - lines[t] < d:
            continue
        top, at = lines[t], 0
        for a in range(d):
            schur[a, a] += _DAMPING * blocks[slot, at]
            for b in range(a, d):
                h = blocks[slot, at]
                schur[a, b] += h
                factors[top + a, b] = own[a] * h * own[b]
                factors[top + a, d + b] = own[a] * h
                factors[top + b, d + a] = own[b] * h
                at += 1
        slot += 1


@compiled
def fill_short_tasks(
    columns: ndarray,
    starts: ndarray,
    lines: ndarray,
    own: ndarray,
    curvature: ndarray,
    factors: ndarray,
    scales: ndarray,
) -> None:
    """Write [√D ZO²Zᵀ √D | √D Z] for the tasks with k < d, into lines that are zero."""
    d = len(columns)
    for t in range(len(starts) - 1):
        start, top, k = starts[t], lines[t], lines[t + 1] - lines[t]
        for i in range(k if k < d else 0):
            root = math.sqrt(curvature[start + i])
            for j in range(d):
                factors[top + i, d + j] = root * columns[j, start + i]
                scales[j] = own[j] * own[j] * factors[top + i, d + j]
            line = factors[top + i, d - k + i : d]
            _add_lines(line, columns, scales, _TOP, start + i)
            for j in range(k - i):
                line[j] *= math.sqrt(curvature[start + i + j])


@compiled
def reduce_tasks(
    first: int,
    last: int,
    lines: ndarray,
    own: ndarray,
    factors: ndarray,
    sides: ndarray,
    coupling: ndarray,
    work: ndarray,
) -> None:
    """Start to solve for the right-hand `sides`, in place, and add their terms in u to `coupling`."""
    d = len(own)
    for t in range(first, last):
        top, k, side = lines[t], lines[t + 1] - lines[t], sides[t]
        if k == d:
            for i in range(d):
                side[i] /= factors[top + i, i]
                add(-side[i], factors[top + i, i + 1 : d], side[i + 1 :])
            _add_lines(coupling, factors, side, top, d)
        else:
            for j in range(d):
                work[j] = own[j] * side[j]
            for i in range(k):
                work[d + i] = dot(work[:d], factors[top + i, d:])
            _add_lines(coupling, factors, work[d : d + k], top, d)


@compiled
def finish_tasks(
    first: int,
    last: int,
    lines: ndarray,
    own: ndarray,
    factors: ndarray,
    sides: ndarray,
    shared_step: ndarray,
    work: ndarray,
) -> None:
    """Turn the reduced `sides` into the deviations' steps, given the step of the shared plane."""
    d = len(own)
    for t in range(first, last):
        top, k, side = lines[t], lines[t + 1] - lines[t], sides[t]
        if k == d:
            for i in range(d - 1, -1, -1):
                line = factors[top + i]
                known = dot(shared_step, line[d:]) + dot(side[i + 1 :], line[i + 1 :])
                side[i] = (side[i] - known) / line[i]
        else:
            for j in range(d):
                work[j] = own[j] * side[j] + shared_step[j]
            for i in range(k):
                line = factors[top + i, d:]
                along = dot(work[:d], line)
                for j in range(d):
                    side[j] -= own[j] * along * line[j]
