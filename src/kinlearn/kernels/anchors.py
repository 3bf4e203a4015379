"""The anchor graph of Liu, He and Chang: rows are neighbours if they share their nearest anchors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from kinlearn._base.arrays import beside, to_numpy
from kinlearn.kernels.neighbours import Neighbours


def anchor_links(anchors: Any, count: int, rows: Any) -> sparse.csr_array:
    """Each row's weights on its `count` nearest anchors, which sum to one.

    A weight falls with the squared distance, to zero at that of the next anchor (Nie, Wang and
    Huang). So it needs no width, and does not jump when a row's nearest anchors change.

    >>> anchor_links(np.array([[0.0], [2], [3], [9]]), 2, np.array([[0.0]])).toarray().round(2)
    array([[0.64, 0.36, 0.  , 0.  ]])
    """
    positions, distances = Neighbours(anchors).nearest(rows, count + 1)
    weights = distances[:, -1:] - distances[:, :-1]
    weights[weights[:, 0] == 0] = 1  # they are all equally far
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(len(weights) + 1) * count
    shape = len(weights), anchors.shape[0]
    return sparse.csr_array((weights.ravel(), positions[:, :-1].ravel(), starts), shape)


@dataclass(eq=False, repr=False)
class AnchorMap:
    """The weighted mean of the `coordinates` of a row's `n_links` nearest `anchors`."""

    anchors: Any
    n_links: int
    coordinates: np.ndarray

    @property
    def size(self) -> int:
        return self.coordinates.shape[1]

    def values(self, rows: Any, dtype: Any = np.float64) -> Any:
        values = anchor_links(self.anchors, self.n_links, rows) @ to_numpy(self.coordinates)
        return beside(values.astype(dtype), rows)
