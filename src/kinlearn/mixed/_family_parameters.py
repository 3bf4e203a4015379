"""Derivatives in a family's own parameters, such as its dispersion, by finite differences."""

from itertools import combinations

import numpy as np

from kinlearn.families.family import LARGE_LOSS, Family, ShapeSlopes

_STEP = 1e-3


def shape_slopes(
    family: Family,
    point: np.ndarray,
    mean: float,
    target: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
) -> ShapeSlopes:
    """At this `point` of the family's search space. They are its own, if it can give them."""
    if found := family.at(point, mean).shape_slopes(target, scores, weights):
        return found
    deviances, gradients, curvatures = [], [], []
    for k, own in enumerate(families := families_around(family, point, mean)):
        if not k or own.learns_shape:
            loss, gradient, curvature = own.weighted_expansion(target, scores, weights)
            total = loss.sum()
        factor = 1.0 if own.learns_shape else families[0].dispersion / own.dispersion
        if abs(factor * total) < LARGE_LOSS * len(target) or not own.has_one_score:
            deviances.append(2 * (factor * total - own.log_constant(target, weights).sum()))
        else:
            deviances.append(-2 * own.log_likelihood(target, scores, weights).sum())
        if k <= 2 * len(point):
            gradients.append(gradient if factor == 1 else factor * gradient)
            curvatures.append(curvature if factor == 1 else factor * curvature)
    values, size = np.array(deviances), len(point)
    slopes = (
        first_derivatives(np.array(each).T, size).T if size else each[0][None][:0]
        for each in (gradients, curvatures)
    )
    derivatives = first_derivatives(values, size), second_derivatives(values, size)
    return ShapeSlopes(values[0], *derivatives, gradients[0], curvatures[0], *slopes)


def families_around(family: Family, point: np.ndarray, mean: float) -> list[Family]:
    """The family at `point` and at each step of a stencil, which is one-sided to stay in bounds."""
    axes = np.eye(len(point))
    corners = [one + other for one, other in combinations(axes, 2)]
    steps = _STEP * np.array([np.zeros(len(point)), *axes, *(2 * axes), *corners])
    return [family.at(point + step, mean) for step in steps]


def first_derivatives(values: np.ndarray, size: int) -> np.ndarray:
    """First derivatives from values on the stencil of `size` parameters, along the last axis."""
    here, near, far = np.split(values[..., : 2 * size + 1], [1, size + 1], axis=-1)
    return (4 * near - 3 * here - far) / (2 * _STEP)


def second_derivatives(values: np.ndarray, size: int) -> np.ndarray:
    here, near = values[0], values[1 : size + 1]
    matrix = np.diag(values[size + 1 : 2 * size + 1] - 2 * near + here)
    for (i, j), corner in zip(combinations(range(size), 2), values[2 * size + 1 :], strict=True):
        matrix[i, j] = matrix[j, i] = corner - near[i] - near[j] + here
    return matrix / _STEP**2
