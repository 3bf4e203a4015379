"""A model's curves and surfaces in the user's units, with their bands."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kinlearn.families.special import Z_95
from kinlearn.mixed.fit import MixedFit
from kinlearn.terms.curves import Curve, curves_of
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.factors import Factor, Feature, stepped, with_operands

_NO_VARIANCE = 1e-8  # of the noise
_GRID = 25


def held_at_zero(fit: MixedFit) -> set[int]:
    """The columns of the shrunk blocks that have no variance."""
    blocks = zip(fit.terms.shrunk, fit.shrunk_variances, strict=True)
    least = _NO_VARIANCE * (fit.variance.noise or 1.0)
    return {column for block, variance in blocks if variance < least for column in block}


def curve_points(fit: MixedFit, encoding: Encoding) -> Iterator[dict[str, Any]]:
    """Each curve's effect at each knot `x`, against its mean, with a 95% band.

    A surface has its grid in `x` and `z`, with any further variables at the middle of their range. In
    an automatic model, curves that came out straight are left out.
    """
    straight = held_at_zero(fit) if encoding.is_automatic else set()
    for curve in (each for each in curves_of(encoding) if each.features[0] not in straight):
        own, values = [*curve.lines, *curve.features], _grid(curve, encoding)
        factors = ([_at(factor, values, curve.by) for factor in encoding.features[k]] for k in own)
        basis = np.transpose([np.prod(each, axis=0) for each in factors])
        centre = encoding.centre[own] if encoding.is_automatic else basis.mean(axis=0)
        axes = [np.linspace(*curve.ends, len(basis))] if curve.cycle else values.values()
        points = {name: each.tolist() for name, each in zip("xz", axes, strict=False)}
        names = list(map(encoding.factor_name, curve.variables[:2]))
        band = _band(fit, own, (basis - centre) / encoding.scale[own])
        yield {"term": curve.title(encoding), "axes": names} | points | band


def _grid(curve: Curve, encoding: Encoding) -> dict[Factor, np.ndarray]:
    """Each variable's value at each point."""
    if curve.cycle:
        start, period = curve.cycle
        return {curve.variables[0]: start + np.linspace(0, period, len(curve.features) + 1)}
    first, *others = (encoding.features[k][: len(curve.variables)] for k in curve.features)
    if len(first) == 1:
        knots = {end for (ramp,) in (first, *others) for end in ramp.steps[-1][1:]}
        return {curve.variables[0]: np.array(sorted(knots))}
    ends = [next(step[1:] for step in each.steps if step[0] == "clip") for each in first]
    axes = [np.linspace(*each, _GRID) for each in ends[:2]]
    grid = np.meshgrid(*axes, *(np.mean(each) for each in ends[2:]))
    return {variable: each.ravel() for variable, each in zip(curve.variables, grid, strict=True)}


def _at(factor: Factor, values: dict[Factor, np.ndarray], by: Feature) -> np.ndarray:
    """The factor's value at each point. `values` are those of its variable, after any log.

    What the curve is `by` is at that level, or at 1.
    """
    if factor.variable in values:
        return stepped(values[factor.variable], factor.steps[len(factor.variable.steps) :])
    ones = np.ones(len(next(iter(values.values()))))
    if factor.level is None:
        return ones * (factor.unheld == by[0].unheld)
    steps = with_operands(factor.steps, lambda operand: _at(operand, values, by))
    return stepped(ones * (factor.level == by[0].level), steps)


def _band(fit: MixedFit, columns: list[int], basis: np.ndarray) -> dict[str, list[float]]:
    values = basis @ fit.effects.coef[columns]
    covariance = fit.effects.coef_covariance()[np.ix_(columns, columns)]
    margins = Z_95 * np.sqrt(np.maximum(((basis @ covariance) * basis).sum(axis=1), 0))
    ends = {"estimate": values, "lower": values - margins, "upper": values + margins}
    return {name: each.tolist() for name, each in ends.items()}
