"""One grouping with an independent slope on every feature, held in the space of each task's rows.

A task then costs the square of its rows, where the general layout costs the square of its slopes.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from kinlearn._base.memory import require_memory
from kinlearn._base.validation import dense
from kinlearn.mixed._task_loops import explain, triangulate, whiten
from kinlearn.terms.design import Design
from kinlearn.terms.planes import sort_by_task

MAX_FEATURES = 5_000
_BLOCK = 4096
_LARGE = 60_000  # operations on one task, from which a call to BLAS pays


class Units(NamedTuple):
    """The features' means and standard deviations. Deviations are penalised at `origin`."""

    mean: np.ndarray
    scale: np.ndarray
    origin: np.ndarray

    def planes(self, coefficients: np.ndarray) -> np.ndarray:
        """From standardised (..., features + 1) to the user's units."""
        planes = coefficients / np.append(self.scale, 1.0)
        planes[..., -1] -= planes[..., :-1] @ self.origin
        return planes


class Moments(NamedTuple):
    """Each task as at most as many rows as columns, with the same sums of squares and products.

    Columns are the standardised features, the constant and the centred targets. A task's `rows` run
    from its place in `starts`.
    """

    rows: np.ndarray
    starts: np.ndarray
    n_rows: float
    target_mean: np.ndarray
    noise_is_one: bool = False

    @property
    def tasks(self) -> np.ndarray:
        """Of each of the `rows`."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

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
        for span in spans:
            scaled = self.rows[span, : len(variances)] * np.sqrt(variances)
            spread = scaled @ scaled.T
            spread.flat[:: len(spread) + 1] += 1.0 + 1e-15 * spread.diagonal()
            root = np.linalg.cholesky(spread)
            log_det += 2 * np.log(root.diagonal()).sum()
            out[span] = solve_triangular(root, self.rows[span], lower=True, check_finite=False)
        return out, log_det

    def informed(self, whitened: np.ndarray, leaning: np.ndarray) -> np.ndarray:
        """For each feature, the tasks' information on their deviations, the shared plane unknown.

        `leaning` is the whitened features times that plane's covariance.
        """
        (is_large, spans), d = self._split(), leaning.shape[1]
        W, explained = whitened[:, :d], np.zeros(d)
        explain(explained, whitened, leaning, self.starts, is_large)
        for span in spans:
            explained += np.einsum("ij,ij->j", W[span], (leaning[span] @ W[span].T) @ W[span])
        return np.einsum("ij,ij->j", W, W) - explained


def measure_units(data: Design) -> Units:
    """Measured from the first row, so that a constant column centres to exactly zero."""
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
            block = dense(features[start : start + _BLOCK]) - first
            offset += shares[start : start + _BLOCK] @ block
            square += shares[start : start + _BLOCK] @ block**2
    if not np.isfinite(square).all():
        raise ValueError("X has values too large to square: scale the features.")
    spread = np.sqrt(np.maximum(square - offset**2, 0.0))
    return Units(first + offset, np.where(spread > 0, spread, 1.0), first + offset)


def task_moments(data: Design, n_tasks: int, targets: np.ndarray, units: Units) -> Moments:
    d = len(units.mean)
    order, starts = sort_by_task(data.tasks, n_tasks)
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
        tasks, block = data.tasks[order[some]].astype(np.intp), weighted_rows(order[some])
        tall = is_tall[tasks]
        out[(ends[tasks] + some - starts[tasks])[~tall]] = block[~tall]
        triangulate(out, tasks[tall], ends, block[tall])
    for task in np.flatnonzero(is_large):
        rows = order[starts[task] : starts[task + 1]]
        blocks = (weighted_rows(rows[i : i + _BLOCK]) for i in range(0, len(rows), _BLOCK))
        root = _square_root(sum(part.T @ part for part in blocks))
        out[ends[task] : ends[task] + len(root)] = root
    if not (is_used := out.any(axis=1)).all():
        out, ends = out[is_used], np.append(0, np.cumsum(is_used))[ends]
    if (units.mean != units.origin).any():
        # Moved to the origin only now, so that the products were formed without cancellation.
        out[:, :d] += out[:, d : d + 1] * ((units.mean - units.origin) / units.scale)
    return Moments(out, ends, float(data.weights.sum()), target_mean)


def _square_root(gram: Any) -> np.ndarray:
    """R with RᵀR = gram, and as many rows as its rank."""
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1.0
    factor, pivots, rank, _ = dpstrf(gram / norms / norms[:, None], tol=1e-14)
    upper = factor[:rank] * (np.arange(rank)[:, None] <= np.arange(len(norms)))
    return upper[:, np.argsort(pivots)] * norms
