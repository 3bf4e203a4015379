"""The randomized dependence coefficient of Lopez-Paz, Hennig and Schölkopf (2013)."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats
from sklearn.utils import check_array, check_consistent_length

from kinlearn._base.memory import require_memory
from kinlearn._base.validation import check_count, check_number
from kinlearn.components._maps import generator
from kinlearn.kernels.moments import Moments, row_blocks

_CUTOFF = 1e-6
# Where the large-sample law is not to be trusted, a p-value that looks small is found by shuffling.
_FEWEST_ROWS, _UNEVEN_LEVERAGE, _WORTH_SHUFFLING, _SHUFFLES = 40, 10.0, 0.2, 999
# Chiani's shifted gamma approximation to the Tracy-Widom law.
_TW_SHAPE, _TW_SCALE, _TW_SHIFT = 46.446, 0.186054, 9.84801


class Dependence(NamedTuple):
    """The coefficient, from 0 to 1, and its p-value against independence; or matrices of both."""

    statistic: Any
    pvalue: Any


class _Basis:
    """Orthonormal combinations of the random sines of a variable's ranks."""

    def __init__(self, values: np.ndarray, directions: np.ndarray) -> None:
        self.n_rows = len(values)
        self.ranks = (stats.rankdata(values, axis=0) / self.n_rows).astype(np.float32)
        self.directions = directions.astype(np.float32)
        moments = Moments.of([self._sines(block)] for block in row_blocks(self.n_rows))
        squares, vectors = np.linalg.eigh(moments.scatter)
        kept = squares > max(_CUTOFF * squares[-1], 1e-11 * self.n_rows)
        # With few rows, so many directions would correlate perfectly with anything.
        kept[: -max(1, self.n_rows // 4)] = False
        self.mean, self.whitening = moments.mean, vectors[:, kept] / np.sqrt(squares[kept])
        self.rank = int(kept.sum())
        self._leverage: float | None = None

    def _sines(self, block: slice) -> np.ndarray:
        angles = np.einsum("ij,jk->ik", self.ranks[block], self.directions[:-1])
        return np.sin(angles + self.directions[-1]).astype(np.float64)

    def values(self, block: slice = slice(None)) -> np.ndarray:
        return (self._sines(block) - self.mean) @ self.whitening

    @property
    def leverage(self) -> float:
        """The largest share of a direction that one row holds."""
        if self._leverage is None:
            blocks = row_blocks(self.n_rows)
            self._leverage = max((self.values(block) ** 2).sum(axis=1).max() for block in blocks)
        return self._leverage

    @property
    def has_rare_values(self) -> bool:
        return self.leverage * self.n_rows > _UNEVEN_LEVERAGE * self.rank


def rdc(
    x: Any,
    y: Any,
    *,
    n_features: int = 20,
    scale: float = 12.0,
    n_permutations: int | None = None,
    random_state: Any = None,
) -> Dependence:
    """How strongly x and y depend on each other, in any way, and a p-value.

    The coefficient is the largest canonical correlation between `n_features` random sines of each
    side's ranks, with frequencies of standard deviation `scale` over the side's columns. Ties share
    a rank. Independent data scores about 0.2 at 1,000 rows, so read it with the p-value. That comes
    from Johnstone's law for the largest root, or from shuffling when there are few rows or both
    sides have rare values. `n_permutations` asks for that many shuffles in any case.

    >>> x = np.linspace(-1, 1, 500)
    >>> result = rdc(x, np.cos(6 * x), random_state=0)
    >>> round(result.statistic, 2), result.pvalue < 1e-6
    (1.0, True)
    """
    sides = [
        check_array(side, ensure_2d=False, ensure_min_samples=4, input_name=name)
        for name, side in (("x", x), ("y", y))
    ]
    check_consistent_length(*sides)
    sides = [side.reshape(len(side), -1) for side in sides]
    statistic, pvalue = _all_pairs(sides, n_features, scale, n_permutations, random_state)
    return Dependence(float(statistic[0, 1]), float(pvalue[0, 1]))


def rdc_matrix(
    X: Any,
    *,
    n_features: int = 20,
    scale: float = 12.0,
    n_permutations: int | None = None,
    random_state: Any = None,
) -> Dependence:
    """`rdc` for every pair of columns, as symmetric matrices, from one product of all their sines.

    A constant column scores 0 with every column. The p-values are not adjusted for their number.

    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> X[:, 2] = X[:, 0] ** 2
    >>> (rdc_matrix(X, random_state=0).statistic[0] > 0.9).tolist()
    [True, False, True]
    """
    X = check_array(X, ensure_min_samples=4, input_name="X")
    columns = [X[:, [j]] for j in range(X.shape[1])]
    return _all_pairs(columns, n_features, scale, n_permutations, random_state)


def _all_pairs(
    variables: list[np.ndarray], count: int, scale: float, shuffles: int | None, random_state: Any
) -> Dependence:
    check_count("n_features", count)
    check_number("scale", scale, 0, 1e4, above=True)
    if shuffles is not None:
        check_count("n_permutations", shuffles)
    size = len(variables) * count
    what = f"The dependence of {len(variables):,} columns"
    require_memory(3.0 * size**2 + 8192.0 * size, what, "use fewer columns")
    random, n_rows = generator(random_state), len(variables[0])
    # Variables of one width share their frequencies, so the coefficient is symmetric.
    widths = sorted({variable.shape[1] for variable in variables})
    directions = {width: random.normal(0, scale / width, (width + 1, count)) for width in widths}
    bases = [_Basis(variable, directions[variable.shape[1]]) for variable in variables]
    ranks = np.array([basis.rank for basis in bases])
    statistic = _largest_correlations(bases)
    pvalue = _largest_root_tail(statistic**2, ranks, n_rows)
    for i, j in combinations(np.flatnonzero(ranks), 2):
        if shuffles or (pvalue[i, j] < _WORTH_SHUFFLING and _is_irregular(bases[i], bases[j])):
            shuffled = _shuffled_tail(bases[i], bases[j], shuffles, random)
            pvalue[i, j] = pvalue[j, i] = shuffled
    np.fill_diagonal(statistic, ranks > 0)
    np.fill_diagonal(pvalue, ranks == 0)
    return Dependence(statistic, pvalue)


def _largest_correlations(bases: list[_Basis]) -> np.ndarray:
    count, width = len(bases), max(1, *(basis.rank for basis in bases))
    products = np.zeros((count * width, count * width))
    for block in row_blocks(bases[0].n_rows):
        values = np.zeros((len(bases[0].ranks[block]), count * width))
        for j, basis in enumerate(bases):
            values[:, j * width : j * width + basis.rank] = basis.values(block)
        products += values.T @ values
    pairs = products.reshape(count, width, count, width).swapaxes(1, 2)
    largest = np.zeros((count, count))
    for i in range(count - 1):
        largest[i, i + 1 :] = np.linalg.matrix_norm(pairs[i, i + 1 :], ord=2)
    return np.minimum(largest + largest.T, 1.0)


def _largest_root_tail(squares: np.ndarray, ranks: np.ndarray, n_rows: int) -> np.ndarray:
    """Johnstone (2008): the logit of the largest squared correlation is nearly Tracy-Widom."""
    low = np.maximum(np.minimum.outer(ranks, ranks), 1)
    high = np.maximum(np.maximum.outer(ranks, ranks), 1)
    gamma, phi = (2 * np.arcsin(np.sqrt((rank - 0.5) / (n_rows - 2))) for rank in (low, high))
    centre = 2 * np.log(np.tan((phi + gamma) / 2))
    spread = np.cbrt(16 / ((n_rows - 2) * np.sin(phi + gamma)) ** 2 / (np.sin(phi) * np.sin(gamma)))
    shifted = (special.logit(squares) - centre) / spread + _TW_SHIFT
    tail = special.gammaincc(_TW_SHAPE, np.maximum(shifted, 0) / _TW_SCALE)
    # With one direction on a side, it is a multiple correlation, whose law is known.
    return np.where(low == 1, special.betaincc(high / 2, (n_rows - 1 - high) / 2, squares), tail)


def _is_irregular(first: _Basis, second: _Basis) -> bool:
    """Whether a single row could make the two look dependent."""
    return first.n_rows < _FEWEST_ROWS or (
        first.has_rare_values
        and second.has_rare_values
        and first.n_rows * first.leverage * second.leverage > 0.2
    )


def _shuffled_tail(
    first: _Basis, second: _Basis, shuffles: int | None, random: np.random.Generator
) -> float:
    """Unless their number is given, shuffles stop once 20 reach the statistic (Besag and Clifford)."""
    left, right = first.values().T, second.values()
    observed, reached, most = np.linalg.norm(left @ right, 2) - 1e-9, 0, shuffles or _SHUFFLES
    for done in range(1, most + 1):
        shuffled = right.take(random.permutation(len(right)), axis=0)
        reached += bool(np.linalg.norm(left @ shuffled, 2) >= observed)
        if shuffles is None and reached == 20:
            return reached / done
    return (reached + 1) / (most + 1)
