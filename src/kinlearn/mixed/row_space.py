"""One grouping with an independent slope on every feature, held in the space of each task's rows.

A task then costs the square of its rows, where the sparse form costs the square of its slopes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from kinlearn._base.memory import require_memory
from kinlearn._base.validation import dense
from kinlearn.mixed._loops import accumulate
from kinlearn.mixed._task_loops import add_explained, triangulate, whiten
from kinlearn.terms.design import Design
from kinlearn.terms.planes import bands, sort_by_task

MAX_FEATURES = 5_000
_BLOCK = 4096
_STACKED_VALUES = 2**18  # tasks are reduced about this many numbers at a time
_LARGE = 60_000  # operations on one task, from which a call to BLAS pays


class Units(NamedTuple):
    """The features' means and standard deviations. The solver sees (features − origin) / scale."""

    mean: np.ndarray
    spread: np.ndarray
    scale: np.ndarray
    origin: np.ndarray

    def coefficients(self, standardised: np.ndarray) -> np.ndarray:
        """From the solver's (..., features + 1) to the user's units."""
        coefficients = np.divide(standardised, np.append(self.scale, 1.0), order="C")
        coefficients[..., -1] -= coefficients[..., :-1] @ self.origin
        return coefficients


class TaskRows(NamedTuple):
    """Each task as at most as many rows as columns, with the same sums of squares and products.

    Columns are the standardised features, the constant and the centred targets. A task's `rows` run
    from its place in `starts`. Any rows after the last task's have no deviations.

    `is_working` rows approximate another family's loss. Their noise is 1, and a second target, if
    they have one, is the first less the skew that `reweighting` describes.
    """

    rows: np.ndarray
    starts: np.ndarray
    n_rows: float
    target_mean: np.ndarray
    is_working: bool = False

    @property
    def tasks(self) -> np.ndarray:
        """The task of each of the `rows` that has one."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def squares(self, values: np.ndarray) -> np.ndarray:
        """The mean square over the last axis, of targets.

        Working rows give the product of their two targets.
        """
        if self.is_working:
            return values[..., 0] * values[..., -1]
        return np.einsum("...k,...k->...", values, values) / values.shape[-1]

    def task_squares(self, features: np.ndarray) -> np.ndarray:
        """Each task's sums of squares, of `features` that have a line for each of the `rows`."""
        sums, ones = np.zeros((len(self.starts) - 1, 1, features.shape[1])), np.ones(len(features))
        accumulate(sums, self.tasks, ones, ones[:, None], features**2)
        return sums[:, 0]

    def _split(self) -> tuple[np.ndarray, list[slice]]:
        """Whether each task is large, and where the large ones are."""
        is_large = np.diff(self.starts) ** 2 * self.rows.shape[1] > _LARGE
        return is_large, [slice(*self.starts[t : t + 2]) for t in np.flatnonzero(is_large)]

    def whitened(self, variances: np.ndarray) -> tuple[np.ndarray, float]:
        """L⁻¹ rows, where a task's LLᵀ = I + Z·diag(variances)·Zᵀ, and the sum of log det LLᵀ."""
        (is_large, spans), out = self._split(), np.empty_like(self.rows)
        height = np.diff(self.starts)[~is_large].max(initial=0)
        scratch = np.empty((height + 1, self.rows.shape[1]))
        log_det = whiten(out, self.rows, self.starts, is_large, variances.copy(), scratch)
        out[self.starts[-1] :] = self.rows[self.starts[-1] :]
        for span in spans:
            scaled = self.rows[span, : len(variances)] * np.sqrt(variances)
            covariance = scaled @ scaled.T
            covariance.flat[:: len(covariance) + 1] += 1.0 + 1e-15 * covariance.diagonal()
            root = np.linalg.cholesky(covariance)
            log_det += 2 * np.log(root.diagonal()).sum()
            out[span] = solve_triangular(root, self.rows[span], lower=True, check_finite=False)
        return out, log_det

    def information(self, whitened: np.ndarray, weighted: np.ndarray) -> np.ndarray:
        """For each feature, the tasks' information on their deviations, the shared ones unknown.

        `weighted` is the whitened features times the shared coefficients' covariance.
        """
        (is_large, spans), d = self._split(), weighted.shape[1]
        W, explained = whitened[:, :d], np.zeros(d)
        add_explained(explained, whitened, weighted, self.starts, is_large)
        for span in spans:
            explained += np.einsum("ij,ij->j", W[span], (weighted[span] @ W[span].T) @ W[span])
        return np.einsum("ij,ij->j", W, W) - explained

    def reduced(self, varies: np.ndarray) -> "TaskRows":
        """The same problem, with no more rows for a task than the features that it `varies` on.

        A task's rows are rotated so that the others are zero in those features. They then say
        nothing of its deviations, and are pooled with those of the other tasks.
        """
        heights, columns, width = np.diff(self.starts), np.flatnonzero(varies), self.rows.shape[1]
        is_tall = heights > len(columns)
        if len(columns) > 0.8 * len(varies) or not is_tall.any():
            return self
        starts = np.append(0, np.cumsum(np.minimum(heights, len(columns))))
        out, rest = np.empty((starts[-1], width)), self.rows[self.starts[-1] :]
        short = np.flatnonzero(np.repeat(~is_tall, heights))
        out[np.repeat(~is_tall, np.diff(starts))], gram = self.rows[short], rest.T @ rest
        for band in bands(heights * is_tall):
            steps = np.arange(heights[band].max())
            count = min(len(band) * len(steps) * width // _STACKED_VALUES + 1, len(band))
            for tasks in np.array_split(band[:, None], count):
                stack = self.rows.take(self.starts[tasks] + steps, 0, mode="clip")
                stack *= (steps < heights[tasks])[..., None]
                axes = np.linalg.qr(stack[..., columns])[0]
                out[starts[tasks] + np.arange(len(columns))] = kept = axes.mT @ stack
                rest = (stack - axes @ kept).reshape(-1, width)
                rest[:, columns] = 0.0
                gram += rest.T @ rest
        return self._replace(rows=np.concatenate([out, _square_root(gram)]), starts=starts)


def first_variances(varies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shared and own variances to start from. `varies` has a flag for each feature and the constant."""
    shared = np.full(len(varies), 1 / len(varies))
    return shared, 0.1 * np.append(shared[1:], 1.0) * varies


def measure_units(data: Design, blocks: Sequence[Sequence[int]] = ()) -> Units:
    """The features' means and scales. Each of the `blocks` gets one scale, which keeps relative sizes.

    They are measured from the first row, so that a constant column centres to exactly zero.
    """
    features, shares = data.features, data.weights / data.weights.sum()
    if features.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"The ridge models take at most {MAX_FEATURES:,} features, not {features.shape[1]:,}: "
            "use fewer (a command has --drop). In Python, the SVMs take more if sharing is fixed."
        )
    first = dense(features[:1])[0]
    offset, square = np.zeros(len(first)), np.zeros(len(first))
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(shares), _BLOCK):
            shifted = dense(features[start : start + _BLOCK]) - first
            offset += shares[start : start + _BLOCK] @ shifted
            square += shares[start : start + _BLOCK] @ shifted**2
    if not np.isfinite(square).all():
        raise ValueError("X has values too large to square: scale the features.")
    spread = np.sqrt(np.maximum(square - offset**2, 0.0))
    scale = spread.copy()
    for block in map(list, blocks):
        scale[block] = np.sqrt(np.mean(spread[block] ** 2))
    return Units(first + offset, spread, np.where(scale > 0, scale, 1.0), first + offset)


def task_rows(data: Design, n_tasks: int, targets: np.ndarray, units: Units) -> TaskRows:
    """The rows, reduced within each task. Rows of the task −1 get no deviations."""
    d, codes = len(units.mean), np.where(data.tasks < 0, n_tasks, data.tasks)
    order, starts = sort_by_task(codes, n_tasks + 1)
    width = d + 1 + targets.shape[1]
    require_memory(
        6.0 * width * (np.minimum(np.diff(starts), width).sum() + width + n_tasks),
        f"A ridge model of {n_tasks:,} tasks and {d:,} features",
        "use fewer features",
    )
    # From the first row, so that a constant target centres to zero and leaves no rounding to fit.
    target_mean = targets[0] + data.weights @ (targets - targets[0]) / data.weights.sum()

    def weighted_rows(rows: np.ndarray) -> np.ndarray:
        block = np.ones((len(rows), width))
        block[:, :d] = (dense(data.features[rows]) - units.mean) / units.scale
        block[:, d + 1 :] = targets[rows] - target_mean
        block *= np.sqrt(data.weights[rows, None])
        return block

    sizes = np.diff(starts)
    ends = np.append(0, np.cumsum(np.minimum(sizes, width)))
    out, is_tall = np.zeros((ends[-1], width)), sizes > width
    is_large = is_tall & (sizes * width**2 > _LARGE / 2)
    places = np.flatnonzero(np.repeat(~is_large, sizes))
    for some in (places[k : k + _BLOCK] for k in range(0, len(places), _BLOCK)):
        tasks, block = codes[order[some]].astype(np.intp), weighted_rows(order[some])
        tall = is_tall[tasks]
        out[(ends[tasks] + some - starts[tasks])[~tall]] = block[~tall]
        triangulate(out, tasks[tall], ends, block[tall])
    for task in np.flatnonzero(is_large):
        rows = order[starts[task] : starts[task + 1]]
        blocks = (weighted_rows(rows[i : i + _BLOCK]) for i in range(0, len(rows), _BLOCK))
        root = _square_root(sum(part.T @ part for part in blocks))
        out[ends[task] : ends[task] + len(root)] = root
    if not (is_used := out.any(axis=1)).all():
        used, ends = np.flatnonzero(is_used), np.append(0, np.cumsum(is_used))[ends]
        for start in range(0, len(used), _BLOCK):  # in place, as the rows may be many
            some = used[start : start + _BLOCK]
            out[start : start + len(some)] = out[some]
        out = out[: len(used)]
    if (units.mean != units.origin).any():
        # Moved to the origin only now, so that the products were formed without cancellation.
        out[:, :d] += out[:, d : d + 1] * ((units.mean - units.origin) / units.scale)
    return TaskRows(out, ends[:-1], float(data.weights.sum()), target_mean)


def _square_root(gram: Any) -> np.ndarray:
    """R with RᵀR = gram, and as many rows as its rank."""
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1.0
    factor, pivots, rank, _ = dpstrf(gram / norms / norms[:, None], tol=1e-14)
    upper = factor[:rank] * (np.arange(rank)[:, None] <= np.arange(len(norms)))
    return upper[:, np.argsort(pivots)] * norms
