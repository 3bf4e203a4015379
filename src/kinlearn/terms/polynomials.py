"""A number's orthogonal polynomials over all the rows, from a small matrix that adds up over batches.

The polynomials are R's (Chambers and Hastie, 1992). Each is held as its roots, which are found as
Golub and Welsch (1969) do. A product over roots keeps its digits where a sum of powers would not.
"""

from typing import NamedTuple

import numpy as np

_DEPENDENT = 1e-11  # a power that differs from the lower ones by less than this is rounding


def _root(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(rows, "r"))


class Powers(NamedTuple):
    """`root` is R in the QR factorisation of the powers of (x − origin) / unit, from the 0th up."""

    origin: float
    unit: float
    root: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, degree: int, origin: float, unit: float) -> "Powers":
        powers = np.vander((values - origin) / unit, degree + 1, increasing=True)
        return cls(origin, unit, _root(np.pad(powers, [(0, degree), (0, 0)])))  # so it is square

    def merge(self, other: "Powers") -> "Powers":
        return self._replace(root=_root(np.vstack([self.root, other.root])))

    @property
    def mean(self) -> float:
        return float(self.origin + self.unit * self.root[0, 1] / self.root[0, 0])

    def has_degree(self, degree: int) -> bool:
        """Whether there are more distinct values than that."""
        sizes = np.linalg.norm(self.root, axis=0)
        return bool((np.abs(self.root.diagonal()) > _DEPENDENT * sizes)[: degree + 1].all())

    def spread(self, centre: float) -> float:
        """The root mean square about `centre`, over one less than the rows, as in R's scale()."""
        n_rows = round(self.root[0, 0] ** 2)
        squares = (self.unit * self.root[1, 1]) ** 2 + n_rows * (self.mean - centre) ** 2
        return float(np.sqrt(squares / max(n_rows - 1, 1)))

    def polynomial(self, degree: int) -> tuple[list[float], float]:
        """Its roots and a scale. The product of (x − root) / scale has a sum of squares of 1."""
        diagonal = self.root.diagonal()[: degree + 1]
        centres = np.diff(self.root.diagonal(1)[:degree] / diagonal[:-1], prepend=0.0)
        links = np.abs(diagonal[1:-1] / diagonal[:-2])
        roots = np.linalg.eigvalsh(np.diag(centres) + np.diag(links, -1))
        scale = self.unit * abs(diagonal[-1]) ** (1 / degree)
        return (self.origin + self.unit * roots).tolist(), float(scale)
