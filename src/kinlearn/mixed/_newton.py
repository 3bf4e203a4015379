"""Newton's method over covariance matrices and bounded numbers, with an approximate curvature.

A covariance is stepped in its own eigenvectors, where staying positive semi-definite is a bound on
each eigenvalue. So a variance can land on zero exactly, and leaves zero only if the gradient in the
covariance says that it should.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrf, dsyevd, dtrtri

_SECANTS = 6  # how many of the last steps correct the curvature
_ZERO_EIGENVALUE = 1e-16  # what rounding leaves of an eigenvalue that a step took to zero
_PATIENCE = 5  # iterations, after which steps that prove too short are lengthened
_SMALL_DECREMENT = 1e-3  # below this, a failed line search means only that rounding has taken over


class Point(Protocol):
    @property
    def value(self) -> float:
        """−2 log-likelihood."""

    @property
    def rounding(self) -> float:
        """How much of `value` cannot be trusted."""

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and a nearly positive definite approximation to the Hessian."""


P = TypeVar("P", bound=Point)


class Step(NamedTuple):
    """A Newton step. `decrement` is the fall in the objective that it predicts.

    The columns of `free` span the directions that no bound holds. Staying on the boundary adds
    `boundary_curvature` to each.
    """

    direction: np.ndarray
    decrement: float
    free: np.ndarray
    boundary_curvature: np.ndarray


class Space(NamedTuple):
    """Bounds on each parameter, and the positions of each full covariance's entries.

    A step may move a parameter by at most `stride`, plus `growth` times its size.
    """

    lower: np.ndarray
    upper: np.ndarray
    stride: np.ndarray
    growth: np.ndarray
    blocks: list[np.ndarray]

    def part(self, span: slice, blocks: list[np.ndarray]) -> "Space":
        return Space(
            self.lower[span], self.upper[span], self.stride[span], self.growth[span], blocks
        )

    def project(self, x: np.ndarray) -> np.ndarray:
        x = np.minimum(np.maximum(x, self.lower), self.upper)
        for block in self.blocks:
            sizes, axes = eigh(x[block])
            if sizes[0] < _ZERO_EIGENVALUE:
                x[block] = (axes * np.where(sizes < _ZERO_EIGENVALUE, 0.0, sizes)) @ axes.T
        return x

    def step(self, x: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> Step:
        # Most steps meet no bound, and then need no change of basis.
        if (root := _definite_whitening(curvature)) is not None:
            moved = x + (direction := -(slope := root @ gradient) @ root)
            is_inside = ((moved >= self.lower) & (x < self.upper)).all()
            if is_inside and not any(dpotrf(moved[block])[1] for block in self.blocks):
                return Step(direction, float(slope @ slope) / 2, np.eye(len(x)), np.zeros(len(x)))
        return self._bounded_step(x, gradient, curvature)

    def _bounded_step(self, x: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> Step:
        basis, floor, corners = np.eye(len(x)), self.lower - x, []
        for block in self.blocks:
            sizes, axes = _eigenbasis(x[block], gradient[block], curvature[block, block])
            i, j = np.nonzero(np.tri(len(block)))
            images = axes[i][:, i] * axes[j][:, j] + axes[i][:, j] * axes[j][:, i]
            basis[block[i, j][:, None], block[i, j]] = images / (1 + (i == j))
            floor[block.diagonal()] = -sizes
            corners += block[i, j][(i != j) & (sizes[i] + sizes[j] == 0)].tolist()
        slope, model = gradient @ basis, basis.T @ curvature @ basis
        held = (x >= self.upper) & (gradient < 0)
        step, multipliers = _bounded_minimum(slope, model, floor, held)
        boundary_curvature = np.zeros(len(x))
        for block in self.blocks:
            # Rotating a singular covariance adds variance in a direction that the likelihood penalises.
            active, sizes = multipliers[block.diagonal()], (step - floor)[block.diagonal()]
            apart = ~np.eye(len(block), dtype=bool)
            ratios = 2 * active[:, None] / np.maximum(sizes, 1e-100) * apart
            boundary_curvature[block] = ratios + ratios.T
            held[block[apart & (active > 0) & (active > 0)[:, None]]] = True
        if boundary_curvature.any():
            model = model + np.diag(boundary_curvature * ~held)
            step, multipliers = _bounded_minimum(slope, model, floor, held)
        for block in self.blocks:
            active = multipliers[block.diagonal()] > 0
            corners += block[np.triu(active & active[:, None], 1)].tolist()
        if corners:
            # Between two zero eigenvalues a covariance is infeasible unless both grow. If this step
            # relies on one, the projection undoes its gain, so move the variances alone first.
            moved = self.project(x + basis @ step) - x
            if moved @ (gradient + curvature @ moved / 2) > step @ (slope + model @ step / 2) / 2:
                held[corners] = True
                step, multipliers = _bounded_minimum(slope, model, floor, held)
        free = ~held & (multipliers == 0)
        decrement = -float(step @ (slope + model @ step / 2))
        return Step(basis @ step, decrement, basis[:, free], boundary_curvature[free])


def _eigenbasis(
    covariance: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The covariance's eigenpairs. The gradient picks the eigenvectors of repeated zero eigenvalues."""
    sizes, axes = eigh(covariance)
    null = sizes <= max(1e-14 * sizes[-1], 1e-9 / np.sqrt(np.abs(curvature).max() + 1))
    if null.sum() > 1:
        slope = (gradient + np.diag(gradient.diagonal())) / 2
        axes[:, null] = axes[:, null] @ np.linalg.eigh(axes[:, null].T @ slope @ axes[:, null])[1]
    return np.where(null, 0.0, sizes), axes


def eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As NumPy's, whose checks take several times as long as a small matrix does."""
    sizes, axes, failed = dsyevd(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    return sizes, np.ascontiguousarray(axes)


def _definite_whitening(matrix: np.ndarray) -> np.ndarray | None:
    """The inverse of the Cholesky factor, if the matrix is clearly definite."""
    if not len(matrix):
        return matrix
    root, failed = dpotrf(matrix, lower=True)
    is_clear = not failed and (root.diagonal() ** 2 > 1e-10 * matrix.diagonal()).all()
    return dtrtri(root, lower=True)[0] if is_clear else None


def whitening(matrix: np.ndarray) -> np.ndarray:
    """W with WᵀW the inverse of `matrix`, or of a definite matrix like it."""
    if (root := _definite_whitening(matrix)) is not None:
        return root
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()) + 1e-300)
    sizes, axes = np.linalg.eigh(matrix * scale * scale[:, None])
    return (axes / np.sqrt(np.maximum(np.abs(sizes), 1e-10))).T * scale


def _bounded_minimum(
    slope: np.ndarray, model: np.ndarray, floor: np.ndarray, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The quadratic's minimum over steps of at least `floor`, and each bound's multiplier."""
    if held.any():
        step, multipliers, rest = np.zeros(len(slope)), np.zeros(len(slope)), ~held
        found = _bounded_minimum(slope[rest], model[rest][:, rest], floor[rest], held[rest])
        step[rest], multipliers[rest] = found
        return step, multipliers
    root, multipliers = whitening(model), np.zeros(len(slope))
    step = -(root @ slope) @ root
    if (step >= floor).all():
        return step, multipliers
    # The multipliers solve a non-negative least squares problem.
    bounded = np.isfinite(floor)
    corner, sizes = np.where(bounded, floor, 0.0), np.linalg.norm(root[:, bounded], axis=0)
    side = root @ slope + np.linalg.solve(root.T, corner)
    columns = root[:, bounded] / sizes
    multipliers[bounded] = _nonnegative_fit(columns, side, (step < floor)[bounded]) / sizes
    step = (root @ (multipliers - slope)) @ root
    return np.where(multipliers > 0, floor, np.maximum(step, floor)), multipliers


def _nonnegative_fit(columns: np.ndarray, side: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Least squares with no negative coefficient. The `guess` at which are positive is nearly always
    right, or one correction away."""
    for _ in range(3):
        found = np.zeros(len(guess))
        found[guess] = np.linalg.lstsq(columns[:, guess], side)[0]
        better = np.where(guess, found > 0, (side - columns @ found) @ columns > 0)
        if (better == guess).all():
            return found
        guess = better
    from scipy.optimize import nnls  # it takes longer to load than a small fit does

    return nnls(columns, side, maxiter=50 * len(side))[0]


def _corrected(curvature: np.ndarray, secants: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Correct the approximate Hessian by BFGS updates from the last short steps."""
    for step, change in secants[-_SECANTS:]:
        image = curvature @ step
        expected, found = step @ image, step @ change
        if 0 < expected / 50 < found < expected * 50:
            curvature = curvature + change[:, None] * (change / found)
            curvature -= image[:, None] * (image / expected)
    return curvature


class Optimum(NamedTuple, Generic[P]):
    x: np.ndarray
    point: P
    step: Step
    converged: bool
    n_iter: int


def minimise(
    evaluate: Callable[[np.ndarray, P | None], P],
    x: np.ndarray,
    space: Space,
    tol: float,
    max_iter: int,
) -> Optimum[P]:
    """Minimise until a step predicts a fall below `tol`.

    `evaluate` gets the last point as a warm start.
    """
    point = evaluate(x, None)
    secants: list[tuple[np.ndarray, np.ndarray]] = []
    gradient, curvature = point.derivatives()
    for n_iter in range(1, max_iter + 1):
        # The ridge keeps an unidentified parameter from moving.
        curvature = curvature + np.diag(1e-7 / (1 + np.abs(x)) ** 2)
        step = space.step(x, gradient, _corrected(curvature, secants))
        converged = step.decrement <= tol + point.rounding * 1e-3
        if converged or n_iter == max_iter:
            break
        limits = space.stride + space.growth * np.abs(x)
        length = 1 / max((np.abs(step.direction) / limits).max(), 1.0)
        found = _line_search(
            evaluate, x, point, step, length, space, 18 if step.decrement > _SMALL_DECREMENT else 4
        )
        if found is None:
            converged = step.decrement <= _SMALL_DECREMENT + point.rounding
            if converged or not secants:
                break
            secants.clear()
            continue
        while n_iter > _PATIENCE and _is_straight(point, found[1], step, length):
            further = _line_search(evaluate, x, point, step, 3 * length, space, tries=1)
            if further is None or further[1].value >= found[1].value:
                break
            found, length = further, 3 * length
        moved, before, (x, point) = found[0] - x, (gradient, curvature), found
        gradient, curvature = point.derivatives()
        # A secant describes the present point only if the curvature changed little along the step.
        then, now = moved @ before[1] @ moved, moved @ curvature @ moved
        is_short = abs(then - now) < 0.35 * now
        secants = [*secants, (moved, gradient - before[0])] if is_short else []
    return Optimum(x, point, step, bool(converged), n_iter)


def _is_straight(point: Point, found: Point, step: Step, length: float) -> bool:
    """Whether the value fell almost as fast as its slope at the start, so the step was too short."""
    return point.value - found.value > 1.6 * length * step.decrement + point.rounding


def _line_search(
    evaluate: Callable[[np.ndarray, P | None], P],
    x: np.ndarray,
    point: P,
    step: Step,
    length: float,
    space: Space,
    tries: int,
) -> tuple[np.ndarray, P] | None:
    for _ in range(tries):
        moved = space.project(x + length * step.direction)
        try:
            trial = evaluate(moved, point)
            if trial.value <= point.value - 0.02 * length * step.decrement + point.rounding:
                return moved, trial
        except np.linalg.LinAlgError:
            pass
        length *= 0.4
    return None
