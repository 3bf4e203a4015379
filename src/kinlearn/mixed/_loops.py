"""Compiled loops: sums over each level's rows, and a sparse Cholesky factor with its inverse.

The factor's first columns are sparse: column j is `values[starts[j]:starts[j + 1]]`, diagonal
first, at the rising `rows`. The other `tail` columns follow them as a dense square, which LAPACK
factorises.
"""

import numpy as np

from kinlearn._base.compile import compiled

Array = np.ndarray

# A loop over a few columns costs more to start than to run. So for them the rows are the inner loop,
# in runs whose levels stay in cache.
SHORT, _RUN = 8, 256


def for_loops(values: np.ndarray, dtype: type) -> np.ndarray:
    """The one kind of array that the loops are compiled for. It is a copy only if it must be."""
    array: np.ndarray = np.ascontiguousarray(values, dtype)
    return array if array.flags.writeable else array.copy()


@compiled
def accumulate(out: Array, index: Array, weights: Array, left: Array, right: Array) -> None:
    """out[index[i]] += weights[i] · outer(left[i], right[i])."""
    if left.shape[1] == 1 and right.shape[1] == 1:
        for i in range(len(index)):
            out[np.uint64(index[i]), 0, 0] += weights[i] * left[i, 0] * right[i, 0]
        return
    if right.shape[1] < SHORT // 2:
        for start in range(0, len(index), _RUN):
            for a in range(left.shape[1]):
                for b in range(right.shape[1]):
                    for i in range(np.uint64(start), np.uint64(min(start + _RUN, len(index)))):
                        out[np.uint64(index[i]), a, b] += weights[i] * left[i, a] * right[i, b]
        return
    for i in range(len(index)):
        level = index[i]
        for a in range(left.shape[1]):
            factor = weights[i] * left[i, a]
            for b in range(right.shape[1]):
                out[level, a, b] += factor * right[i, b]


@compiled
def accumulate_columns(
    out: Array, index: Array, weights: Array, left: Array, columns: Array, last: Array
) -> None:
    """As `accumulate`, for a right side that is given as (columns, rows), with one `last` column.

    That column is weighted already.
    """
    for start in range(0, len(index), _RUN):
        rows = range(np.uint64(start), np.uint64(min(start + _RUN, len(index))))
        for a in range(left.shape[1]):
            for i in rows:
                out[np.uint64(index[i]), a, len(columns)] += left[i, a] * last[i]
            for b in range(len(columns)):
                for i in rows:
                    out[np.uint64(index[i]), a, b] += weights[i] * left[i, a] * columns[b, i]


@compiled
def expand(out: Array, index: Array, left: Array, blocks: Array) -> None:
    """out[i] += left[i] @ blocks[index[i]]."""
    if left.shape[1] == 1 and out.shape[1] == 1:
        for i in range(len(index)):
            out[i, 0] += left[i, 0] * blocks[np.uint64(index[i]), 0, 0]
        return
    if out.shape[1] == 1:
        for start in range(0, len(index), _RUN):
            for a in range(left.shape[1]):
                for i in range(np.uint64(start), np.uint64(min(start + _RUN, len(index)))):
                    out[i, 0] += left[i, a] * blocks[np.uint64(index[i]), a, 0]
        return
    for i in range(len(index)):
        level = index[i]
        for a in range(left.shape[1]):
            factor = left[i, a]
            for b in range(out.shape[1]):
                out[i, b] += factor * blocks[level, a, b]


@compiled
def narrow_gram(out: Array, columns: Array, weights: Array) -> None:
    """columns @ diag(weights) @ columnsᵀ, in runs of rows that stay in cache.

    It takes two columns by two, so that each value that is loaded serves two products.
    """
    last = len(columns) - 1
    for start in range(0, len(weights), _RUN):
        w = weights[start : start + _RUN]
        for a in range(0, len(columns), 2):
            a2 = min(a + 1, last)
            x, x2 = columns[a, start:], columns[a2, start:]
            for b in range(0, a + 1, 2):
                b2 = min(b + 1, last)
                y, y2 = columns[b, start:], columns[b2, start:]
                s11, s12, s21, s22 = out[a, b], out[a, b2], out[a2, b], out[a2, b2]
                for i in range(len(w)):
                    left, left2 = w[i] * x[i], w[i] * x2[i]
                    s11, s12 = s11 + left * y[i], s12 + left * y2[i]
                    s21, s22 = s21 + left2 * y[i], s22 + left2 * y2[i]
                out[a, b], out[a, b2], out[a2, b], out[a2, b2] = s11, s12, s21, s22
    for a in range(len(columns)):
        for b in range(a):
            out[b, a] = out[a, b]


@compiled
def pack(
    places: Array, values: Array, used: Array, rows: Array, data: Array, spans: Array, scales: Array
) -> None:
    """Put sparse columns' entries in each row's next free slot, or with no slots only count them.

    `spans` has the start and the end of each column's entries.
    """
    for place in range(len(spans)):
        for entry in range(spans[place, 0], spans[place, 1]):
            row = np.uint64(rows[entry])
            if len(places):
                slot = np.uint64(used[row])
                places[slot, row], values[slot, row] = place, data[entry] * scales[place]
            used[row] += 1


@compiled
def slot_gram(
    own: Array,
    across: Array,
    places: Array,
    values: Array,
    weights: Array,
    dense: Array,
    start: int,
) -> None:
    """The slots' weighted products: half of those with each other, and those with `dense` rows.

    Those are the rows from `start` on.
    """
    rows = range(np.uint64(start), np.uint64(start + len(dense)))
    for a in range(len(places)):
        for i in rows:
            place, factor = np.uint64(places[a, i]), weights[i] * values[a, i]
            own[place, place] += factor * values[a, i] / 2
            for c in range(dense.shape[1]):
                across[place, c] += factor * dense[i - np.uint64(start), c]
        for b in range(a):
            for i in rows:
                product = weights[i] * values[a, i] * values[b, i]
                own[np.uint64(places[a, i]), np.uint64(places[b, i])] += product


@compiled
def trace_fill(
    lower: Array, upper: Array, ends: Array, rows: Array, places: Array, work: Array, links: Array
) -> None:
    """Find the factor's pattern from the entries (lower, upper), by climbing the elimination tree.

    Each nonzero of a sparse column j advances `ends[j]`. If there are `rows`, it is recorded there,
    and each entry's position goes in `places`. `work` is (3, size) and starts at -1.
    """
    for entry in range(len(lower)):
        if upper[entry] < len(ends):
            links[entry] = work[0, lower[entry]]
            work[0, lower[entry]] = entry
    for i in range(work.shape[1]):
        if i < len(ends):
            work[1, i] = i
            if len(rows):
                rows[ends[i]] = i
            ends[i] += 1
        entry = work[0, i]
        while entry >= 0:
            j = upper[entry]
            while j < len(ends) and work[1, j] != i:
                work[1, j] = i
                if len(rows):
                    rows[ends[j]] = i
                ends[j] += 1
                if work[2, j] < 0:
                    work[2, j] = i
                j = work[2, j]
            places[entry] = ends[upper[entry]] - 1
            entry = links[entry]


@compiled
def eliminate(values: Array, starts: Array, rows: Array, tail: int, least: float) -> None:
    """Factorise the sparse columns in place, and leave their Schur complement in the tail.

    No pivot is let fall below `least`.
    """
    n_sparse = len(starts) - 1
    for j in range(n_sparse):
        first, stop = starts[j], starts[j + 1]
        scale = 1 / np.sqrt(max(values[first], least))
        values[first] = 1 / scale
        for t in range(first + 1, stop):
            values[t] *= scale
        for t in range(first + 1, stop):
            column, factor, source, below = rows[t], values[t], values[t:stop], rows[t:stop]
            if column >= n_sparse:
                target = values[starts[n_sparse] + (column - n_sparse) * tail - n_sparse :]
                for r in range(len(source)):
                    target[np.uint64(below[r])] -= factor * source[r]
            elif starts[column + 1] - starts[column] == len(source):
                target = values[starts[column] :]
                for r in range(len(source)):
                    target[r] -= factor * source[r]
            else:
                place = starts[column]
                for r in range(len(source)):
                    while rows[np.uint64(place)] != below[r]:
                        place += 1
                    values[np.uint64(place)] -= factor * source[r]


@compiled
def invert(out: Array, values: Array, starts: Array, rows: Array, tail: int) -> None:
    """The inverse on the factor's pattern (Takahashi, Fagan and Chen, 1973).

    `out` starts as zeros, followed by the inverse's tail.
    """
    n_sparse = len(starts) - 1
    for j in range(n_sparse - 1, -1, -1):
        first, stop = starts[j], starts[j + 1]
        for t in range(first + 1, stop):
            column, factor, total = rows[t], values[t], 0.0
            source, below, sums = values[t + 1 : stop], rows[t + 1 : stop], out[t + 1 : stop]
            if column >= n_sparse:
                known = out[starts[n_sparse] + (column - n_sparse) * tail - n_sparse :]
                total = known[column] * factor
                for r in range(len(source)):
                    entry = known[np.uint64(below[r])]
                    total += entry * source[r]
                    sums[r] += entry * factor
            elif starts[column + 1] - starts[column] == len(source) + 1:
                known = out[starts[column] + 1 :]
                total = out[starts[column]] * factor
                for r in range(len(source)):
                    total += known[r] * source[r]
                    sums[r] += known[r] * factor
            else:
                place = starts[column]
                total = out[place] * factor
                for r in range(len(source)):
                    while rows[np.uint64(place)] != below[r]:
                        place += 1
                    entry = out[np.uint64(place)]
                    total += entry * source[r]
                    sums[r] += entry * factor
            out[t] += total
        scale = 1 / values[first]
        total = scale
        for t in range(first + 1, stop):
            out[t] *= -scale
            total -= out[t] * values[t]
        out[first] = total * scale


@compiled
def substitute(sides: Array, values: Array, starts: Array, rows: Array, forward: bool) -> None:
    """Solve in place with the sparse columns of the factor, or going back with their transpose."""
    n_sparse, width = len(starts) - 1, sides.shape[1]
    for step in range(n_sparse):
        j = step if forward else n_sparse - 1 - step
        scale = 1 / values[starts[j]]
        if forward:
            for c in range(width):
                sides[j, c] *= scale
        for t in range(starts[j] + 1, starts[j + 1]):
            factor, other = values[t], np.int64(rows[t])
            changed, known = (other, j) if forward else (j, other)
            for c in range(width):
                sides[changed, c] -= factor * sides[known, c]
        if not forward:
            for c in range(width):
                sides[j, c] *= scale
