"""Boosted trees as plain arrays, and the columns that they split on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinlearn.glm.design import Design

MOST_LEAVES = 63  # a tree's leaves are the bits of one word
_TREES_AT_ONCE, _ROWS_AT_ONCE = 256, 256
_ALL = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class TreeColumns:
    """The plain features, then each block of indicators as one code, then some groupings' codes.

    `blocks` has a (start, stop) for each. `sizes` has each column's number of levels, or 0 where it
    is a number. A level that training lacked has the code -1.
    """

    plain: np.ndarray
    blocks: list[tuple[int, int]]
    groupings: list[int]
    sizes: np.ndarray

    def of(self, design: Design) -> np.ndarray:
        # An indicator is centred, so it is positive only where it is on.
        blocks = (design.features[:, start:stop] for start, stop in self.blocks)
        codes = [np.where(block.max(axis=1) > 0, block.argmax(axis=1), -1) for block in blocks]
        groups = (design.groupings[k] for k in self.groupings)
        return np.column_stack([design.features[:, self.plain], *codes, *groups])


class Split(NamedTuple):
    """Rows go left if their value is at most `threshold`, or if their level is among `levels`."""

    tree: int
    column: int
    threshold: float
    levels: list[int]
    left_leaves: int  # a bit for each leaf on the left, counted from the tree's left


@dataclass(frozen=True)
class Forest:
    """`leaves` is (trees, most leaves), from left to right, and tree t adds to plane `planes[t]`.

    The other arrays have an entry for each `Split`, in the order of the trees. A split's levels run
    from its place in `level_starts`.
    """

    leaves: np.ndarray
    planes: np.ndarray
    trees: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    left_leaves: np.ndarray
    levels: np.ndarray
    level_starts: np.ndarray

    @classmethod
    def of(cls, leaves: list[np.ndarray], planes: list[int], splits: list[Split]) -> "Forest":
        values = np.zeros((len(leaves), max(map(len, leaves), default=1)))
        for row, each in zip(values, leaves, strict=True):
            row[: len(each)] = each
        return cls(
            values,
            np.array(planes, np.int32),
            np.array([split.tree for split in splits], np.int32),
            np.array([split.column for split in splits], np.int32),
            np.array([split.threshold for split in splits], np.float64),
            np.array([split.left_leaves for split in splits], np.uint64),
            np.array([level for split in splits for level in split.levels], np.int32),
            np.cumsum([0, *(len(split.levels) for split in splits)]),
        )

    def scores(self, X: np.ndarray, sizes: np.ndarray, n_planes: int) -> np.ndarray:
        """(rows, planes), by QuickScorer (Lucchese and others, 2015), which suits whole arrays.

        Each split that sends a row right rules out the leaves on its left. The row's leaf is the
        leftmost that remains.
        """
        scores = np.zeros((len(X), n_planes))
        for first in range(0, len(self.leaves), _TREES_AT_ONCE):
            span = slice(first, first + _TREES_AT_ONCE)
            leaves, to_planes = self.leaves[span], np.eye(n_planes)[self.planes[span]]
            splits = np.arange(*np.searchsorted(self.trees, [span.start, span.stop]))
            lookups = [
                self._lookup(
                    X[:, k], sizes[k], splits[self.columns[splits] == k], first, len(leaves)
                )
                for k in np.unique(self.columns[splits])
            ]
            starts = np.arange(len(leaves)) * leaves.shape[1]
            for rows in (slice(k, k + _ROWS_AT_ONCE) for k in range(0, len(X), _ROWS_AT_ONCE)):
                alive = np.full((len(scores[rows]), len(leaves)), _ALL)
                for table, bins in lookups:
                    alive &= table[bins[rows]]
                leftmost = np.bitwise_count(~alive & (alive - np.uint64(1)))
                scores[rows] += leaves.take(starts + leftmost) @ to_planes
        return scores

    def _lookup(
        self, values: np.ndarray, n_levels: int, splits: np.ndarray, first: int, n_trees: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one column: the leaves that each bin leaves alive in each tree, and each row's bin."""
        trees, kept = self.trees[splits] - first, ~self.left_leaves[splits]
        if not n_levels:
            edges, places = np.unique(self.thresholds[splits], return_inverse=True)
            table = np.full((len(edges) + 1, n_trees), _ALL)
            np.bitwise_and.at(table, (places + 1, trees), kept)
            return np.bitwise_and.accumulate(table), np.searchsorted(edges, values)
        table = np.full((n_levels + 1, n_trees), _ALL)  # the last row is for the code -1
        for split, tree, others in zip(splits, trees, kept, strict=True):
            lefts = self.levels[self.level_starts[split] : self.level_starts[split + 1]]
            before = table[lefts, tree]
            table[:, tree] &= others
            table[lefts, tree] = before
        return table, values.astype(np.intp)
