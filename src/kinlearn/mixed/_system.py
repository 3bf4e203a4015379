"""The penalised least squares problem at given covariances, which every likelihood here comes down to.

Effects b are Λu, where ΛΛᵀ is a level's covariance Σ and u has the prior's precision Q. The groups' u
are eliminated first, which leaves a small dense problem in the shared coefficients: the shrunk ones,
then the fixed.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from kinlearn.mixed._covariances import Covariances, between, rescaling
from kinlearn.mixed._layout import EffectLayout, Segment
from kinlearn.mixed._rows import Products
from kinlearn.mixed.priors import PriorSlope

MARGIN = 1 + 2e-15  # on a diagonal, it keeps rounding from making a difference indefinite


class Factorisation(Protocol):
    """What is needed of H = Q + ΛᵀZᵀWZΛ."""

    @property
    def log_det(self) -> float: ...

    def solve(self, sides: np.ndarray) -> np.ndarray: ...

    def inverse(self, pair: int) -> np.ndarray: ...


class Factoriser(Protocol):
    layout: EffectLayout
    is_exact: bool
    cost: float  # about how many operations one exact factorisation takes

    def factorise(self, blocks: list[np.ndarray]) -> Factorisation: ...


def _make_definite(matrix: np.ndarray, n_shrunk: int) -> None:
    """Reverse the fixed coefficients' negative curvatures, in place. They steer only the search."""
    shrunk, fixed = slice(n_shrunk), slice(n_shrunk, None)
    taken = matrix[fixed, shrunk] @ np.linalg.solve(matrix[shrunk, shrunk], matrix[shrunk, fixed])
    own = matrix[fixed, fixed] - taken
    scale = np.sqrt(np.abs(own.diagonal()) + 1e-12)
    sizes, axes = np.linalg.eigh(own / scale / scale[:, None])
    root = scale[:, None] * axes * np.sqrt(np.maximum(np.abs(sizes), 1e-8))
    matrix[fixed, fixed] = taken + root @ root.T


def shared_roots(matrix: np.ndarray, layout: EffectLayout) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of the shared coefficients' matrix, and its inverse."""
    if not len(matrix):
        return matrix, matrix
    root, failed = dpotrf(matrix, lower=True)
    if failed > layout.n_shrunk and not layout.is_convex:
        _make_definite(matrix, layout.n_shrunk)
        root, failed = dpotrf(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("The shared coefficients' matrix is not definite.")
    return root, dtrtri(root, lower=True)[0]


class System:
    """The mixed model equations at given covariances. Vectors are in u, with the layout's full size.

    `n_shared` says how many of the shared coefficients are integrated out or solved for: the shrunk
    ones alone, or all.
    """

    def __init__(
        self,
        factoriser: Factoriser,
        covariances: Covariances,
        parameters: np.ndarray,
        products: Products,
    ) -> None:
        self.layout = layout = factoriser.layout
        self.covariances, self.products = covariances, products
        self.roots = covariances.roots(parameters)
        factors, n_grouped = self.roots.factors, layout.n_grouped
        pairs = zip(layout.pairs, products.blocks, strict=True)
        blocks = [between(factors[p.first].T, block, factors[p.second].T) for p, block in pairs]
        self.factor = factoriser.factorise(self._with_priors(blocks))
        self._traces_by_count: dict[int, list[np.ndarray]] = {}
        self.scale = np.ones(len(products.shared))
        for k in range(len(layout.groupings), len(factors)):
            span = layout.segments[k].span
            self.scale[span.start - n_grouped : span.stop - n_grouped] = factors[k][0, 0]
        border = self.in_u(products.border)
        self.coupling = self.factor.solve(border)
        self.schur = products.shared * self.scale * self.scale[:, None]
        diagonal = np.einsum("ii->i", self.schur)
        diagonal[:-1] *= MARGIN
        diagonal[: layout.n_shrunk] += 1.0
        self.schur -= border.T @ self.coupling
        self.root, self.whitening = shared_roots(self.schur[:-1, :-1], layout)

    def in_u(self, border: np.ndarray) -> np.ndarray:
        """Convert the products of the groups' columns with the shared ones to the coordinates u."""
        border = self.covariances.apply(self.roots.factors, border, transposed=True)
        if self.layout.n_shrunk:
            border *= self.scale
        return border

    def _with_priors(self, blocks: list[np.ndarray]) -> list[np.ndarray]:
        """Add each grouping's Q to its own blocks, and append the blocks of its links."""
        for k in range(len(self.layout.groupings)):
            diagonal, linked = self.roots.priors[k].precision()
            np.einsum("lii->il", blocks[k])[:] += diagonal
            if len(linked):
                blocks.append(linked[:, None, None] * np.eye(blocks[k].shape[1]))
        return blocks

    def log_det(self, n_shared: int) -> float:
        """log det H − log det Q."""
        priors = zip(self.layout.segments, self.roots.priors, strict=True)
        groups = self.factor.log_det - sum(each.width * prior.log_det for each, prior in priors)
        return groups + 2 * float(np.log(self.root.diagonal()[:n_shared]).sum())

    def precision_times(self, vectors: np.ndarray) -> np.ndarray:
        """Qu."""
        return self.covariances.precision_times(self.roots, vectors)

    def signal_to_noise(self) -> float:
        """The largest ratio of a grouping's variance to the sampling variance of its levels."""
        own = zip(self.layout.groupings, self.roots.factors, self.products.blocks, strict=False)
        ratios = (np.trace(root.T @ blocks.mean(axis=0) @ root) for _, root, blocks in own)
        return float(max(ratios, default=0.0))

    def mode(self, fixed: np.ndarray | None = None) -> np.ndarray:
        """The best u, with the fixed coefficients held at `fixed` if it is given."""
        n_free, mixing = len(self.root), np.zeros(len(self.schur))
        if fixed is not None:
            mixing[(n_free := self.layout.n_shrunk) : -1] = -fixed
        mixing[-1], whitening = 1.0, self.whitening[:n_free, :n_free]
        mixing[:n_free] = -(whitening @ (self.schur[:n_free] @ mixing)) @ whitening
        return np.concatenate([self.coupling @ mixing, -mixing[:-1]])

    def effects(self, vectors: np.ndarray) -> np.ndarray:
        """Λu."""
        return self.covariances.apply(self.roots.factors, vectors)

    def gradient_in_u(self, vectors: np.ndarray) -> np.ndarray:
        """Convert a gradient in b to one in u."""
        return self.covariances.apply(self.roots.factors, vectors, transposed=True)

    def _scores(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Σ⁻¹b for each segment, as (levels, width, ...)."""
        scores = self.covariances.apply(self.roots.inverses, vectors, transposed=True)
        return [segment.of(scores) for segment in self.layout.segments]

    @cached_property
    def loadings(self) -> np.ndarray:
        """Y, such that u's covariance is H⁻¹ + YYᵀ. Its first columns are those of the shrunk block."""
        return np.concatenate([self.coupling[:, :-1] @ -self.whitening.T, self.whitening.T])

    def solve(self, sides: np.ndarray, n_shared: int) -> np.ndarray:
        loadings, n_grouped = self.loadings[:, :n_shared], self.layout.n_grouped
        solved = np.dot(loadings, loadings.T @ sides)
        solved[:n_grouped] += self.factor.solve(sides[:n_grouped])
        return solved

    def shrinkage(self, grouping: int) -> np.ndarray:
        """The diagonal blocks of QH⁻¹, as (levels, width, width).

        A block is the identity where the prior alone decides a level, and zero where its rows do.
        """
        return self.roots.priors[grouping].times_covariance(*self._inverse(grouping))

    def _inverse(self, grouping: int) -> tuple[np.ndarray, np.ndarray]:
        """The blocks of H⁻¹ for each level, and for each of the prior's links."""
        layout, own = self.layout, self.factor.inverse(grouping)
        places = (k for k, link in enumerate(layout.links) if link.first == grouping)
        return own, next((self.factor.inverse(len(layout.pairs) + k) for k in places), own[:0])

    def _prior_slopes(self) -> Iterator[tuple[int, Segment, PriorSlope]]:
        for k, prior in enumerate(self.roots.priors):
            yield from ((k, self.layout.segments[k], slope) for slope in prior.slopes)

    def _traces(self, n_shared: int) -> list[np.ndarray]:
        """The log determinant's gradient in each segment's covariance."""
        if n_shared not in self._traces_by_count:
            traces = self._traces_by_count[n_shared] = []
            for k, segment in enumerate(self.layout.segments):
                loadings = segment.of(self.loadings)[..., :n_shared]
                left, right = (
                    each.swapaxes(0, 1).reshape(segment.width, -1)
                    for each in (loadings, self.roots.priors[k].times(loadings))
                )
                learned = segment.levels * np.eye(segment.width) - left @ right.T
                if k < len(self.layout.groupings):
                    blocks = self.shrinkage(k).reshape(segment.levels, -1)
                    learned -= (np.ones(segment.levels) @ blocks).reshape(learned.shape)
                traces.append(self.roots.inverses[k].T @ learned @ self.roots.inverses[k])
        return self._traces_by_count[n_shared]

    def log_det_gradient(self, n_shared: int) -> np.ndarray:
        """The gradient of `log_det` in the covariances' parameters."""
        own = []
        for k, segment, slope in self._prior_slopes():
            loadings = segment.of(self.loadings)[..., :n_shared]
            trace = np.einsum("lii->", slope.precision.times_covariance(*self._inverse(k)))
            trace += (loadings * slope.precision.times(loadings)).sum()
            own.append(trace - segment.width * slope.log_det)
        return self.covariances.gradient(self._traces(n_shared), own)

    def penalty_gradient(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The gradient of oneᵀ Q other in the covariances' parameters, with the effects Λu of
        both fixed."""
        scores = self._scores(one)
        others = scores if other is one else self._scores(other)
        sides = zip(scores, self.roots.priors, others, strict=True)
        products = (left.T @ prior.times(right) for left, prior, right in sides)
        own = [
            (segment.of(one) * slope.precision.times(segment.of(other))).sum()
            for _, segment, slope in self._prior_slopes()
        ]
        return self.covariances.gradient([(each + each.T) / -2 for each in products], own)

    def directions(self, u: np.ndarray, n_shared: int | None = None) -> np.ndarray:
        """The working vectors of the average information. With `n_shared`, they get a `rescaling`."""
        scores, segments = self._scores(u), self.layout.segments
        if n_shared is not None:
            each = zip(segments, self.roots.priors, scores, self._traces(n_shared), strict=True)
            scores = [
                np.dot(own, rescaling(segment, own.T @ prior.times(own), trace))
                for segment, prior, own, trace in each
            ]
        return self.covariances.directions(self.roots, scores, self.layout.size)

    def information(self, directions: np.ndarray) -> np.ndarray:
        """The average information of these `directions`, with every coefficient integrated out."""
        weighted = self.precision_times(directions)
        return weighted.T @ (directions - self.solve(weighted, len(self.root)))

    def pair_covariances(self) -> list[np.ndarray]:
        """The covariances of b for each of the layout's pairs, given the shared coefficients."""
        factors = self.roots.factors
        return [
            between(factors[pair.first], self.factor.inverse(k), factors[pair.second])
            for k, pair in enumerate(self.layout.pairs)
        ]

    def in_basis(self, whitened: np.ndarray) -> np.ndarray:
        """A covariance of the shared coefficients, from the units in which their own is the identity."""
        root = self.whitening * self.scale[:-1]
        return root.T @ whitened @ root

    def covariance_slope(self, step: np.ndarray) -> np.ndarray:
        """The derivative of the shared coefficients' covariance along a `step` of the parameters.

        It is in the units that `in_basis` takes.
        """
        moved = self.covariances.along(self.roots, step, self.loadings)
        return self.precision_times(self.loadings).T @ moved

    def kackar_harville_correction(self, step: np.ndarray) -> np.ndarray:
        """Likewise, the covariance of the estimates' own derivative (Kackar and Harville, 1984)."""
        return self.information(self.covariances.along(self.roots, step, self.loadings))
