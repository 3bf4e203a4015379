"""The variances and covariances as one vector of parameters, and the factors Λ that they give."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kinlearn.mixed._layout import Segment
from kinlearn.mixed._newton import eigh
from kinlearn.mixed.priors import Prior

# A floor on each variance, relative to a level's sampling variance, keeps Λ invertible. The gradient
# in the covariance then exists at zero, where the gradient in Λ is uninformative.
_FLOOR = 1e-8
# Added to the curvature in a prior's parameter, which is not identified at a variance of zero.
_DAMPING = 0.02
_SMALL_BLOCK = 48  # values, up to which one product over all the levels beats one for each


class Roots(NamedTuple):
    """Each segment's Λ, Λ⁻¹ and prior, at some values of the parameters."""

    factors: list[np.ndarray]
    inverses: list[np.ndarray]
    priors: list[Prior]


class Covariances:
    """Each segment's free entries, from the lower triangle, side by side; then its prior's `own`.

    `information` is the rows' total weight, and so says how small a variance can still matter.
    """

    def __init__(self, segments: list[Segment], n_groupings: int, information: float) -> None:
        self.segments, self.entries, self.spans, self.size = segments, [], [], 0
        self.blocks: list[np.ndarray] = []  # of each full covariance: its entries' positions
        for segment in segments:
            free = np.eye(segment.width, dtype=bool)
            for span in segment.correlated:
                free[span, span] = np.tri(span.stop - span.start, dtype=bool)
            rows, columns = free.nonzero()
            position = np.zeros(free.shape, np.intp)
            position[rows, columns] = position[columns, rows] = self.size + np.arange(len(rows))
            self.blocks += [position[span, span] for span in segment.correlated]
            self.entries.append((rows, columns))
            self.spans.append(slice(self.size, self.size + len(rows)))
            self.size += len(rows)
        self.n_entries, self.own = self.size, []
        for segment in segments:
            self.own.append(slice(self.size, self.size + len(segment.prior.search_space)))
            self.size = self.own[-1].stop
        spaces = (segment.prior.search_space for segment in segments)
        bounds = np.concatenate([np.empty((0, 3)), *spaces]).T
        self.own_start, self.own_lowest, self.own_highest = bounds
        self.is_variance = self.with_own([i == j for i, j in self.entries], 0).astype(bool)
        self._copies = self.with_own([1 + (i != j) for i, j in self.entries], 1)
        # The variance of one effect's estimate, from its own rows alone.
        self.sampling = [segment.levels / information for segment in segments]
        self.n_groupings = n_groupings

    def with_own(self, entries: Iterable[Any], own: Any) -> np.ndarray:
        """All the parameters, from each segment's entries and the values for the priors' own."""
        out = np.empty(self.size)
        for span, values in zip(self.spans, entries, strict=True):
            out[span] = values
        out[self.n_entries :] = own
        return out

    @cached_property
    def damping(self) -> np.ndarray:
        return np.diag(self.each([0.0] * len(self.segments), _DAMPING))

    def each(self, values: list[float], own: Any = 0.0) -> np.ndarray:
        """A value for each segment, repeated for its entries."""
        return self.with_own(values, own)

    def start(self, total: float) -> np.ndarray:
        """Starting parameters, at which each segment's variances add up to `total`."""
        pairs = zip(self.segments, self.entries, strict=True)
        return self.with_own((total / s.width * (i == j) for s, (i, j) in pairs), self.own_start)

    def other_starts(self, parameters: np.ndarray) -> Iterator[np.ndarray]:
        """Restarts, each with other parameters for one prior whose variances are zero."""
        for segment, span, own in zip(self.segments, self.spans, self.own, strict=True):
            for values in () if parameters[span].any() else segment.prior.other_starts:
                yield np.concatenate([parameters[: own.start], values, parameters[own.stop :]])

    def matrices(self, parameters: np.ndarray) -> list[np.ndarray]:
        matrices = [np.zeros((segment.width,) * 2) for segment in self.segments]
        for matrix, (i, j), span in zip(matrices, self.entries, self.spans, strict=True):
            matrix[i, j] = matrix[j, i] = parameters[span]
        return matrices

    def parameters(self, matrices: list[np.ndarray], own: Any = 0.0) -> np.ndarray:
        entries = (matrix[i, j] for matrix, (i, j) in zip(matrices, self.entries, strict=True))
        return self.with_own(entries, own)

    def gradient(self, matrices: list[np.ndarray], own: list[float]) -> np.ndarray:
        """The parameters' gradient, from the matrices' symmetric ones, which have a covariance twice."""
        return self.parameters(matrices, own) * self._copies

    def roots(self, parameters: np.ndarray) -> Roots:
        own = zip(self.segments, self.own, strict=True)
        roots = Roots([], [], [segment.prior.at(parameters[span]) for segment, span in own])
        matrices = self.matrices(parameters)
        # States in time hide a small variance just as noise does.
        linked = (
            m[0, 0] for s, m in zip(self.segments, matrices, strict=True) if len(s.prior.links)
        )
        floor = _FLOOR * (1 + sum(linked))
        for segment, matrix, sampling in zip(self.segments, matrices, self.sampling, strict=True):
            if segment.width == 1:
                roots.factors.append(np.sqrt(np.maximum(matrix, 0) + floor * sampling))
                roots.inverses.append(1 / roots.factors[-1])
                continue
            variances, axes = matrix.diagonal().copy(), np.eye(segment.width)
            for span in segment.correlated:
                variances[span], axes[span, span] = eigh(matrix[span, span])
            deviations = np.sqrt(np.maximum(variances, 0) + floor * sampling)
            roots.factors.append(axes * deviations)
            roots.inverses.append((axes / deviations).T)
        return roots

    def apply(
        self, matrices: list[np.ndarray], vectors: np.ndarray, transposed: bool = False
    ) -> np.ndarray:
        """Each level's effects times its segment's matrix. Rows past the segments stay as they are."""
        out, done = np.empty(vectors.shape), 0
        for segment, matrix in zip(self.segments, matrices, strict=True):
            if segment.start >= len(vectors):
                break
            shape, done = (
                (segment.levels, segment.width, math.prod(out.shape[1:])),
                segment.span.stop,
            )
            blocks, room = vectors[segment.span].reshape(shape), out[segment.span].reshape(shape)
            _times_blocks(matrix.T if transposed else matrix, blocks, room)
        out[done:] = vectors[done:]
        return out

    def precision_times(self, roots: Roots, vectors: np.ndarray) -> np.ndarray:
        """Qu. The fixed coefficients have no prior, so their rows are zero."""
        out = np.zeros(vectors.shape)
        for segment, prior in zip(self.segments, roots.priors, strict=True):
            segment.of(out)[:] = prior.times(segment.of(vectors))
        return out

    def images(self, roots: Roots, k: int) -> np.ndarray:
        """For one segment, the transpose of Λ⁻¹ (∂Σ/∂parameter), with its parameters on a last axis."""
        (i, j), inverse = self.entries[k], roots.inverses[k]
        if len(i) == 1:
            return inverse[..., None]
        images, each = np.zeros((*inverse.shape, len(i))), np.arange(len(i))
        images[j, :, each], images[i, :, each] = inverse[:, i].T, inverse[:, j].T
        return images

    def directions(self, roots: Roots, scores: list[np.ndarray], size: int) -> np.ndarray:
        """Λ⁻¹ (∂Σ/∂parameter) a, as (size, parameters), from each segment's (levels, width) of a.

        For a prior's parameter it is −Q⁻¹ (∂Q/∂parameter) Λᵀa.
        """
        out = np.zeros((size, self.size))
        for k, segment in enumerate(self.segments):
            images = self.images(roots, k)
            flat = np.dot(scores[k], images.reshape(segment.width, -1))
            out[segment.span, self.spans[k]] = flat.reshape(-1, images.shape[2])
            for place, slope in enumerate(roots.priors[k].slopes, self.own[k].start):
                moved = slope.precision.times(np.dot(scores[k], roots.factors[k]))
                out[segment.span, place] = -roots.priors[k].solve(moved).ravel()
        return out

    def along(self, roots: Roots, step: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """As `directions`, for one `step` of the parameters and many `vectors` in u."""
        changes = zip(roots.inverses, self.matrices(step), strict=True)
        out = self.apply([inverse @ change @ inverse.T for inverse, change in changes], vectors)
        out[self.segments[-1].span.stop :] = 0.0
        for segment, prior, own in zip(self.segments, roots.priors, self.own, strict=True):
            for length, slope in zip(step[own], prior.slopes, strict=True):
                moved = slope.precision.times(segment.of(vectors)).reshape(segment.levels, -1)
                out[segment.span] -= length * prior.solve(moved).reshape(-1, vectors.shape[1])
        return out


def _kronecker(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """As NumPy's `kron`, which takes many times as long on small matrices."""
    return (left[:, None, :, None] * right[:, None]).reshape(len(left) * len(right), -1)


def _times_blocks(matrix: np.ndarray, blocks: np.ndarray, out: np.ndarray) -> None:
    """out = matrix @ blocks, for a stack of them."""
    if len(matrix) == 1:
        np.multiply(blocks, matrix[0, 0], out=out)
    elif 0 < blocks[0].size <= _SMALL_BLOCK:
        whole = _kronecker(matrix, np.eye(blocks.shape[2]))
        np.matmul(blocks.reshape(len(blocks), -1), whole.T, out=out.reshape(len(out), -1))
    else:
        np.matmul(matrix, blocks, out=out)


def between(left: np.ndarray, blocks: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ blocks @ rightᵀ."""
    if left.size == right.size == 1:
        return blocks * (left[0, 0] * right[0, 0])
    if math.prod(blocks.shape[1:]) > _SMALL_BLOCK:
        return left @ blocks @ right.T
    flat = blocks.reshape(len(blocks), left.shape[1] * right.shape[1]) @ _kronecker(left, right).T
    return flat.reshape(len(blocks), len(left), len(right))


def rescaling(segment: Segment, squares: np.ndarray, trace: np.ndarray) -> np.ndarray:
    """The matrix that takes the scores' sum of `squares` to `trace`, as the model expects it to be.

    The average information of such scores estimates Fisher's, whose step lands on the optimum of a
    balanced design at once. Unscaled, a step could at most double a variance that is too small.
    """
    if segment.width == 1:
        size = max(trace.item(), 0.0)
        return np.array([[(size / (squares.item() + 1e-12 * size + 1e-300)) ** 0.5]])
    expected = np.maximum(trace.diagonal(), 0)
    scaling = np.diag(np.sqrt(expected / (squares.diagonal() + 1e-12 * expected + 1e-300)))
    for span in segment.correlated:
        sizes, axes = eigh(trace[span, span])
        if sizes[0] > 1e-10 * sizes[-1]:
            whitening = axes / np.sqrt(sizes)
            ratios, rotation = eigh(whitening.T @ squares[span, span] @ whitening)
            back = rotation.T @ (axes * np.sqrt(sizes)).T
            scaling[span, span] = whitening @ rotation / np.sqrt(np.maximum(ratios, 1e-12)) @ back
    return scaling
