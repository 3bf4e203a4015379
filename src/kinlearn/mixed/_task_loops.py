"""Compiled loops over many small tasks, whose rows run from their places in `starts`.

A task that `is_large` is passed over, since BLAS does its work faster.
"""

import numpy as np

from kinlearn._base.compile import compiled
from kinlearn._base.vectors import add, dot

Array = np.ndarray


@compiled
def triangulate(out: Array, tasks: Array, starts: Array, rows: Array) -> None:
    """Rotate each of `rows`, which are overwritten, into its task's triangle in `out` (Givens)."""
    width = rows.shape[1]
    for i in range(len(rows)):
        for j in range(width):
            upper, lower = out[starts[tasks[i]] + j, j:], rows[i, j:]
            if lower[0] != 0:
                scale = 1 / np.sqrt(upper[0] ** 2 + lower[0] ** 2 + 1e-300)
                cos, sin = upper[0] * scale, lower[0] * scale
                for c in range(len(upper)):
                    upper[c], lower[c] = (
                        cos * upper[c] + sin * lower[c],
                        cos * lower[c] - sin * upper[c],
                    )


@compiled
def whiten(
    out: Array, rows: Array, starts: Array, is_large: Array, variances: Array, root: Array
) -> float:
    """out = L⁻¹ rows, where LLᵀ = I + Z·diag(variances)·Zᵀ. Returns the sum of log det LLᵀ."""
    scaled, total = root[-1, : len(variances)], 0.0
    for task in range(len(is_large)):
        first = starts[task]
        for a in range(0 if is_large[task] else starts[task + 1] - first):
            row, solved = rows[first + a], out[first + a]
            for j in range(len(scaled)):
                scaled[j] = row[j] * variances[j]
            square = (1 + 1e-15) * dot(scaled, row) + 1
            for j in range(len(row)):
                solved[j] = row[j]
            for b in range(a):
                entry = (dot(scaled, rows[first + b]) - dot(root[a, :b], root[b])) * root[b, b]
                root[a, b], square = entry, square - entry**2
                add(-entry, out[first + b], solved)
            square = max(square, 1.0)
            root[a, a] = scale = 1 / np.sqrt(square)  # the diagonal is kept as its inverse
            for j in range(len(row)):
                solved[j] *= scale
            total += np.log(square)
    return total


@compiled
def add_explained(
    out: Array, whitened: Array, weighted: Array, starts: Array, is_large: Array
) -> None:
    """out += the diagonal of Wᵀ(V Wᵀ)W for each task, with its `whitened` W and `weighted` V."""
    for task in range(len(is_large)):
        for a in range(starts[task], starts[task] if is_large[task] else starts[task + 1]):
            for b in range(starts[task], a + 1):
                factor = dot(weighted[a], whitened[b]) * (1 + (a != b))
                for j in range(len(out)):
                    out[j] += factor * whitened[a, j] * whitened[b, j]
