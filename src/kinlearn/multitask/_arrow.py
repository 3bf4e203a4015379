"""The linear design, whose Newton matrix is an arrow: a block per task and a shared border.

Rows come in batches, each of which sums its own rows of each task. `Arrow` needs only those sums,
so it does not matter whether the batches are with threads or on other machines.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrs

from kinlearn._base.threads import Workers
from kinlearn._base.validation import dense
from kinlearn.multitask import _arrow_loops as loops
from kinlearn.multitask._dual import PassResult, Solve, Terms, inner

_COPY_BLOCK = 2**16  # values transposed at a time, so that both layouts stay in cache
_BATCH_VALUES = 2**20  # about this many values, which stay in cache through all the steps of a pass
_ROW_STATE = 20  # the values that the interior point method holds for a row


def feature_major(features: Any, order: np.ndarray, constant: float, out: np.ndarray) -> np.ndarray:
    """The rows `order` of dense or sparse `features`, and a constant, as features × rows."""
    columns = out.reshape(features.shape[1] + 1, len(order))
    step = max(_COPY_BLOCK // len(columns), 64)
    for start in range(0, len(order), step):
        columns[:-1, start : start + step] = dense(features[order[start : start + step]]).T
    columns[-1] = constant
    return columns


class RowBatch:
    """Rows sorted by task. `tasks` picks its tasks from all; the other arrays are as in the loops."""

    def __init__(
        self, columns: np.ndarray, tasks: Any, starts: np.ndarray, lines: np.ndarray
    ) -> None:
        self.columns, self.tasks, self.starts, self.lines = columns, tasks, starts, lines
        self.n_tasks = len(starts) - 1
        self.n_tall = int(np.count_nonzero(np.diff(lines) == len(columns)))

    def scores(self, planes: np.ndarray) -> np.ndarray:
        """Given a plane for each of its own tasks."""
        scores = np.zeros(self.columns.shape[1])
        loops.project(self.columns, self.starts, planes, scores)
        return scores

    def sums(self, neg_gradient: np.ndarray) -> np.ndarray:
        """Zᵀ·neg_gradient for each of its tasks."""
        sums = np.empty((self.n_tasks, len(self.columns)))
        loops.sum_rows(self.columns, self.starts, neg_gradient, sums)
        return sums

    def blocks(self, curvature: np.ndarray) -> np.ndarray:
        """The upper triangle of ZᵀDZ, for each of its tasks that has the d × d form."""
        d = len(self.columns)
        blocks = np.empty((self.n_tall, d * (d + 1) // 2))
        if self.n_tall:  # a loop is compiled only if it is needed
            gram = np.zeros((d + 3, d + 3))
            loops.sum_blocks(self.columns, self.starts, self.lines, curvature, blocks, gram)
        return blocks


class Arrow:
    """Row i of Φ holds shared∘z_i for the shared plane, and own∘z_i for its task's deviation.

    θ has a line per task and a last line for the shared plane. A task's `height` is d, or its number
    of rows where it takes the form that is cheaper with fewer rows than features.
    """

    by_rows = False

    def __init__(self, heights: np.ndarray, sharing: np.ndarray, workers: Workers) -> None:
        self.shared, self.own, self.workers = np.sqrt(sharing), np.sqrt(1 - sharing), workers
        tall = heights == len(sharing)
        self.has_short = not tall.all()
        self.lines = np.concatenate([[0], np.cumsum(heights)])
        self._slots = np.concatenate([[0], np.cumsum(tall)])  # each tall task's place in `blocks`
        self._signs = np.repeat(np.where(tall, -1.0, 1.0), heights)[:, None]
        effort = np.cumsum(heights + 1)
        shares = np.linspace(0, effort[-1], workers.shares(4 * effort[-1] * len(sharing)) + 1)
        self._groups = list(pairwise(np.unique(np.searchsorted(effort, shares, "right")).tolist()))

    def _per_group(self, run: Callable[[int, int], Any]) -> list[Any]:
        return self.workers.map(lambda group: run(*group), self._groups)

    def planes(self, weights: np.ndarray) -> np.ndarray:
        """Each task's w_t = u + v_t, then u."""
        planes = weights * self.own
        planes[-1] = 0.0
        planes += weights[-1] * self.shared
        return planes

    def combined(self, sums: np.ndarray) -> np.ndarray:
        """Φᵀa, from each task's Zᵀa."""
        weights = np.empty((len(sums) + 1, len(self.own)))
        np.multiply(sums, self.own, out=weights[:-1])
        weights[-1] = sums.sum(axis=0) * self.shared
        return weights

    def squared_norm(self, weights: np.ndarray) -> float:
        return inner(weights, weights)

    def new_factors(self) -> np.ndarray:
        return np.zeros((self.lines[-1], 2 * len(self.own)))

    def eliminate(self, blocks: np.ndarray, factors: np.ndarray) -> Solve:
        """Factor the arrow, given the tall tasks' `blocks`, and the others' lines in `factors`."""
        d, lines, own = len(self.own), self.lines, self.own

        def factor_group(first: int, last: int) -> np.ndarray:
            schur, tall = np.zeros((d, d)), blocks[self._slots[first] : self._slots[last]]
            if len(tall):
                loops.fill_tall_tasks(first, last, lines, own, tall, factors, schur)
            loops.eliminate(first, last, lines, factors, np.empty(d))
            own_lines = slice(lines[first], lines[last])
            coupled = factors[own_lines, d:]
            return schur + coupled.T @ (self._signs[own_lines] * coupled)

        border = self.shared[:, None] * sum(self._per_group(factor_group)) * self.shared
        loops.eliminate(0, 1, np.array([0, d]), border, np.empty(d))

        def solve(sides: np.ndarray) -> np.ndarray:
            def reduce_group(first: int, last: int) -> np.ndarray:
                coupling = np.zeros(d)
                loops.reduce_tasks(
                    first, last, lines, own, factors, sides, coupling, np.empty(2 * d)
                )
                return coupling

            reduced = sides[-1] - self.shared * sum(self._per_group(reduce_group))
            sides[-1] = dpotrs(border.T, reduced, lower=True)[0]
            shared_step = self.shared * sides[-1]
            self._per_group(
                lambda first, last: loops.finish_tasks(
                    first, last, lines, own, factors, sides, shared_step, np.empty(d)
                )
            )
            return sides

        return solve


class ArrowDesign(Arrow):
    """An arrow with its rows in memory, in the `order` that sorts them by task.

    A Newton system costs O(nd² + Td³), and less where tasks have fewer rows than features, unless
    `by_features` gives those the d × d form too, which is slower and loses fewer digits.
    """

    def __init__(
        self,
        features: Any,
        order: np.ndarray,
        starts: np.ndarray,
        constant: float,
        sharing: np.ndarray,
        workers: Workers,
        by_features: bool,
    ) -> None:
        n, d, sizes = len(order), len(sharing), np.diff(starts)
        heights = np.full(len(sizes), d) if by_features else np.minimum(sizes, d)
        super().__init__(heights, sharing, workers)
        shares = workers.shares(n * (d + _ROW_STATE) // 2)
        # With many features, a batch must still have far more values than a block that it returns.
        count = shares * max(n // max(_BATCH_VALUES // (d + _ROW_STATE), 20 * d) // shares, 1)
        cuts = np.arange(count) * n // count
        cut_tasks = np.searchsorted(starts, cuts, "right") - 1
        cuts = np.where(heights[cut_tasks] < d, starts[cut_tasks], cuts)  # short tasks stay whole
        self.spans = [slice(*span) for span in pairwise([*np.unique(cuts).tolist(), n])]
        values = np.empty(
            n * d
        )  # one large allocation, which unlike many small ones is really freed

        def batch(rows: slice) -> RowBatch:
            first, last = np.searchsorted(starts, [rows.start, rows.stop - 1], "right") - [1, 0]
            out = values[rows.start * d : rows.stop * d]
            return RowBatch(
                feature_major(features, order[rows], constant, out),
                slice(first, last),
                np.clip(starts[first : last + 1], rows.start, rows.stop) - rows.start,
                self.lines[first : last + 1],
            )

        self._batches = workers.map(batch, self.spans)
        self._tasks = [batch.tasks for batch in self._batches]
        self._tall = [slice(self._slots[t.start], self._slots[t.stop]) for t in self._tasks]

    def _per_batch(self, run: Callable[[int, RowBatch], Any]) -> list[Any]:
        return self.workers.map(lambda k: run(k, self._batches[k]), range(len(self._batches)))

    def _combined(self, sums: Sequence[np.ndarray]) -> np.ndarray:
        return self.combined(added(sums, self._tasks, len(self.lines) - 1))

    def _blocks(self, batch: RowBatch, curvature: np.ndarray, factors: np.ndarray) -> np.ndarray:
        if batch.n_tall < batch.n_tasks:
            rows = (batch.columns, batch.starts, batch.lines)
            loops.fill_short_tasks(*rows, self.own, curvature, factors, np.empty(len(self.own)))
        return batch.blocks(curvature)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        planes = self.planes(weights)
        return np.concatenate(self._per_batch(lambda _, batch: batch.scores(planes[batch.tasks])))

    def weights(self, multipliers: np.ndarray) -> np.ndarray:
        return self._combined(
            self._per_batch(lambda k, batch: batch.sums(multipliers[self.spans[k]]))
        )

    def factor(self, curvature: np.ndarray) -> Solve:
        factors = self.new_factors()
        blocks = self._per_batch(
            lambda k, batch: self._blocks(batch, curvature[self.spans[k]], factors)
        )
        return self.eliminate(added(blocks, self._tall, self._slots[-1]), factors)

    def sweep(
        self, visit: Callable[..., Terms], weights: np.ndarray | None, factor: bool
    ) -> PassResult:
        planes = None if weights is None else self.planes(weights)
        factors = self.new_factors() if factor else np.empty(0)

        def run(k: int, batch: RowBatch) -> tuple[Any, ...]:
            terms = visit(k) if planes is None else visit(k, batch.scores(planes[batch.tasks]))
            blocks = self._blocks(batch, terms.curvature, factors) if factor else None
            return terms.totals, terms.rate, blocks, *map(batch.sums, terms.neg_gradients)

        totals, rates, blocks, *neg_gradients = zip(*self._per_batch(run), strict=True)
        summed = [sum(each) for each in zip(*totals, strict=True)]
        result = PassResult(summed, max(rates), [self._combined(sums) for sums in neg_gradients])
        if not factor:
            return result
        whole = added(blocks, self._tall, self._slots[-1])
        del blocks
        return result._replace(solve=self.eliminate(whole, factors))


def added(tables: Sequence[np.ndarray], places: list[Any], height: int) -> np.ndarray:
    """Add tables into one of `height` lines. Each table's lines go to its `places`."""
    if len(tables) == 1 and len(tables[0]) == height:
        return tables[0]
    total = np.zeros((height, tables[0].shape[1]))
    for table, place in zip(tables, places, strict=True):
        total[place] += table
    return total
