"""The penalised least squares problem at given covariances, which every likelihood here comes down to.

Effects b are Λu, with u standard normal. The groups' u are eliminated first, which leaves a small
dense problem in the shared coefficients: the shrunk ones, then the fixed.
"""

from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from kinlearn.mixed._covariances import Covariances, between, rescaled
from kinlearn.mixed._layout import Layout
from kinlearn.mixed._rows import Products


class Factor(Protocol):
    """What is needed of H = I + ΛᵀZᵀWZΛ."""

    @property
    def log_det(self) -> float: ...

    def solve(self, sides: np.ndarray) -> np.ndarray: ...

    def inverse(self, pair: int) -> np.ndarray: ...


class Factoriser(Protocol):
    layout: Layout
    is_exact: bool

    def factorise(self, blocks: list[np.ndarray]) -> Factor: ...


class System:
    """Vectors are in u, and have the layout's full size. `n_shared` says how many of the shared
    coefficients are integrated out or solved for: the shrunk ones alone, or all."""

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
        self.factor = factoriser.factorise(
            [between(factors[pair.first].T, block, factors[pair.second].T) for pair, block in pairs]
        )
        self.scale = np.ones(len(products.shared))
        for k in range(len(layout.groupings), len(factors)):
            span = layout.segments[k].span
            self.scale[span.start - n_grouped : span.stop - n_grouped] = factors[k][0, 0]
        border = covariances.apply(factors, products.border, transposed=True)
        if layout.n_shrunk:
            border *= self.scale
        self.coupling = self.factor.solve(border)
        self.schur = products.shared * self.scale * self.scale[:, None]
        diagonal = np.einsum("ii->i", self.schur)
        diagonal[:-1] *= 1 + 2e-15  # keeps rounding from making the difference indefinite
        diagonal[: layout.n_shrunk] += 1.0
        self.schur -= border.T @ self.coupling
        self.root = self.whitening = np.empty((0, 0))
        if len(self.schur) > 1:
            self.root, failed = dpotrf(self.schur[:-1, :-1], lower=True)
            if failed:
                raise np.linalg.LinAlgError("The shared coefficients' matrix is not definite.")
            self.whitening = dtrtri(self.root, lower=True)[0]

    def log_det(self, n_shared: int) -> float:
        return self.factor.log_det + 2 * float(np.log(self.root.diagonal()[:n_shared]).sum())

    def sharpness(self) -> float:
        """The largest ratio of a grouping's variance to the sampling variance of its levels."""
        own = zip(self.layout.groupings, self.roots.factors, self.products.blocks, strict=False)
        ratios = (np.trace(root.T @ blocks.mean(axis=0) @ root) for _, root, blocks in own)
        return float(max(ratios, default=0.0))

    def mode(self, fixed: np.ndarray | None = None) -> np.ndarray:
        """The best u, with the fixed coefficients held at `fixed` if it is given."""
        n_free = len(self.root) if fixed is None else self.layout.n_shrunk
        shared = np.append(np.zeros(n_free), np.empty(0) if fixed is None else fixed)
        whitening = self.whitening[:n_free, :n_free]
        side = self.schur[:n_free, -1] - self.schur[:n_free, :-1] @ shared
        shared[:n_free] = (whitening @ side) @ whitening
        return np.append(self.coupling @ np.append(-shared, 1.0), shared)

    def effects(self, vectors: np.ndarray) -> np.ndarray:
        """Λu."""
        return self.covariances.apply(self.roots.factors, vectors)

    def pulled_back(self, vectors: np.ndarray) -> np.ndarray:
        """From a gradient in b to one in u."""
        return self.covariances.apply(self.roots.factors, vectors, transposed=True)

    def scores(self, vectors: np.ndarray) -> list[np.ndarray]:
        """G⁻¹b for each segment, as (levels, width, ...). At the mode it is Zᵀ times the residuals."""
        scores = self.covariances.apply(self.roots.inverses, vectors, transposed=True)
        return [segment.of(scores) for segment in self.layout.segments]

    @cached_property
    def spread(self) -> np.ndarray:
        """Y, such that u's covariance is H⁻¹ + YYᵀ. Its first columns are those of the shrunk block."""
        return np.concatenate([self.coupling[:, :-1] @ -self.whitening.T, self.whitening.T])

    def solve(self, sides: np.ndarray, n_shared: int) -> np.ndarray:
        spread, n_grouped = self.spread[:, :n_shared], self.layout.n_grouped
        solved = np.dot(spread, spread.T @ sides)
        solved[:n_grouped] += self.factor.solve(sides[:n_grouped])
        return solved

    def traces(self, n_shared: int) -> list[np.ndarray]:
        """The log determinant's gradient in each segment's covariance."""
        traces = []
        for k, segment in enumerate(self.layout.segments):
            spread = segment.of(self.spread)[..., :n_shared].swapaxes(0, 1)
            spread = spread.reshape(segment.width, -1)
            learned = segment.levels * np.eye(segment.width) - spread @ spread.T
            if k < len(self.layout.groupings):
                blocks = self.factor.inverse(k).reshape(segment.levels, -1)
                learned -= (np.ones(segment.levels) @ blocks).reshape(learned.shape)
            traces.append(self.roots.inverses[k].T @ learned @ self.roots.inverses[k])
        return traces

    def directions(self, scores: list[np.ndarray], traces: list[np.ndarray] | None) -> np.ndarray:
        """The working vectors of the average information, rescaled if `traces` are given."""
        if traces is not None:
            scores = list(map(rescaled, self.layout.segments, scores, traces))
        return self.covariances.directions(self.roots, scores, self.layout.size)

    def pair_covariances(self) -> list[np.ndarray]:
        """The covariances of b for each of the layout's pairs, given the shared coefficients."""
        factors = self.roots.factors
        return [
            between(factors[pair.first], self.factor.inverse(k), factors[pair.second])
            for k, pair in enumerate(self.layout.pairs)
        ]

    @cached_property
    def responses(self) -> list[np.ndarray]:
        """How far each fixed effect's estimate leans on each level, in its standard errors.

        There is an array of (levels, width, fixed effects) for each segment.
        """
        contrasts = self.layout.shared.to_user()[self.layout.n_shrunk :] * self.scale[:-1]
        loadings = self.whitening @ contrasts.T
        return self.scores(self.spread @ (loadings / np.linalg.norm(loadings, axis=0)))

    def variance_slopes(self) -> np.ndarray:
        """The gradient of the log of each fixed effect's variance, as (parameters, fixed effects)."""
        slopes = [np.empty((0, len(self.layout.terms.fixed)))]
        for (i, j), response in zip(self.covariances.entries, self.responses, strict=True):
            products = np.einsum("lpf,lpf->pf", response[:, i], response[:, j])
            slopes.append(products * (1 + (i != j))[:, None])
        return np.concatenate(slopes)

    def wobble(self, fixed: int, errors: np.ndarray) -> float:
        """The relative variance that a fixed effect gains from the covariances' being estimated.

        Their parameters have the covariance 2·errorsᵀerrors (Kackar and Harville, 1984).
        """
        directions = self.directions([each[..., fixed] for each in self.responses], None) @ errors.T
        return 2 * float((directions * (directions - self.solve(directions, len(self.root)))).sum())
