"""Per-task sums of squares and products, which are all that the ridge models need of the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from kinlearn._base.memory import require_memory
from kinlearn._base.validation import dense
from kinlearn.glm.planes import sort_by_task
from kinlearn.multitask._estimator import TrainingSet

MAX_FEATURES = 5_000
_BLOCK = 4096
_SMALL = 10**6  # operations, below which all tasks are padded to one height and reduced in one call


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

    Columns are the standardised features, the constant and the centred targets. Tasks of similar
    height are padded with zero rows and stacked, so that NumPy can treat a stack at once.
    """

    stacks: list[np.ndarray]
    members: list[np.ndarray]
    n_rows: float
    target_mean: np.ndarray
    noise_is_one: bool = False


def measure_units(data: TrainingSet) -> Units:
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


def task_moments(data: TrainingSet, targets: np.ndarray, units: Units) -> Moments:
    d = len(units.mean)
    order, starts = sort_by_task(data.tasks, data.n_tasks)
    width = d + 1 + targets.shape[1]
    require_memory(
        6.0 * width * (np.minimum(np.diff(starts), width).sum() + width + data.n_tasks),
        f"A ridge model of {data.n_tasks:,} tasks and {d:,} features",
        "use fewer features",
    )
    target_mean = data.weights @ targets / data.weights.sum()

    def weighted_rows(rows: np.ndarray) -> np.ndarray:
        block = np.ones((len(rows), width))
        block[:, :d] = (dense(data.features[rows]) - units.mean) / units.scale
        block[:, d + 1 :] = targets[rows] - target_mean
        block *= np.sqrt(data.weights[rows, None])
        return block

    sizes = np.diff(starts)
    if data.n_tasks * sizes.max() * width**2 <= _SMALL:
        padded, tasks = np.zeros((data.n_tasks, sizes.max(), width)), data.tasks[order]
        padded[tasks, np.arange(len(order)) - starts[tasks]] = weighted_rows(order)
        stacks: list[Any] = [np.linalg.qr(padded, "r") if sizes.max() > width else padded]
        members = [np.arange(data.n_tasks)]
    else:
        stacks, members = _stacked(weighted_rows, np.split(order, starts[1:-1]), width)
    for stack in stacks if (units.mean != units.origin).any() else ():
        # Moved to the origin only now, so that the products were formed without cancellation.
        stack[..., :d] += stack[..., d : d + 1] * ((units.mean - units.origin) / units.scale)
    return Moments(stacks, members, float(data.weights.sum()), target_mean)


def _stacked(
    weighted_rows: Callable[[np.ndarray], np.ndarray], by_task: list[np.ndarray], width: int
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Stacks of tasks of similar height, and the tasks in each."""
    groups: dict[int, list[tuple[int, np.ndarray]]] = {}
    for task, rows in enumerate(by_task):
        if len(rows) <= width:
            block = weighted_rows(rows)
        else:
            blocks = (weighted_rows(rows[i : i + _BLOCK]) for i in range(0, len(rows), _BLOCK))
            block = _square_root(sum(part.T @ part for part in blocks))
        groups.setdefault(int(np.log(len(block)) / np.log(1.3)), []).append((task, block))
    stacks = []
    for group in groups.values():
        stacks.append(np.zeros((len(group), max(len(block) for _, block in group), width)))
        for place, (_, block) in zip(stacks[-1], group, strict=True):
            place[: len(block)] = block
    return stacks, [np.array([task for task, _ in group]) for group in groups.values()]


def _square_root(gram: Any) -> np.ndarray:
    """R with RᵀR = gram, and as many rows as its rank."""
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1.0
    factor, pivots, rank, _ = dpstrf(gram / norms / norms[:, None], tol=1e-14)
    upper = factor[:rank] * (np.arange(rank)[:, None] <= np.arange(len(norms)))
    return upper[:, np.argsort(pivots)] * norms
