"""A smooth model's curves and surfaces in the user's units, with their bands."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from kinlearn.families.special import Z_95
from kinlearn.mixed.fit import MixedFit
from kinlearn.terms.curves import Curves
from kinlearn.terms.encoding import FormulaEncoding
from kinlearn.terms.formula import Variable, parse_formula
from kinlearn.terms.recipe import Recipe

_NO_VARIANCE = 1e-8  # of the noise
_GRID = 25


def held_at_zero(fit: MixedFit) -> set[int]:
    """The columns of the shrunk blocks that have no variance."""
    blocks, unit = (
        zip(fit.terms.shrunk, fit.shrunk_variances, strict=True),
        fit.variance.noise or 1.0,
    )
    return {
        column for block, variance in blocks if variance < _NO_VARIANCE * unit for column in block
    }


def curve_points(fit: MixedFit, curves: Curves, recipe: Recipe) -> Iterator[dict[str, Any]]:
    """Each curve that is not straight: its effect at each knot `x`, against its mean, with a 95% band."""
    straight, names = held_at_zero(fit), recipe.names()
    for curve, span in zip(curves.curves, curves.spans, strict=True):
        if span.start in straight:
            continue
        column, knots = curve.column, curve.knots
        basis, own = np.column_stack([knots * curve.has_line, curve.ramps(knots)]), [column, *span]
        x = knots * recipe.scale[column] + recipe.centre[column]
        x = x if curve.shown is None else np.linspace(*curve.shown, len(knots))
        term = f"{recipe.owners()[column]} ({curve.title})" if curve.title else names[column]
        yield {"term": term, "x": x.tolist()} | _band(fit, own, basis)


def _band(fit: MixedFit, columns: list[int], basis: np.ndarray) -> dict[str, list[float]]:
    values = basis @ fit.effects.coef[columns]
    covariance = fit.effects.coef_covariance()[np.ix_(columns, columns)]
    margins = Z_95 * np.sqrt(np.maximum(((basis @ covariance) * basis).sum(axis=1), 0))
    ends = {"estimate": values, "lower": values - margins, "upper": values + margins}
    return {name: each.tolist() for name, each in ends.items()}


def smooth_points(fit: MixedFit, encoding: FormulaEncoding) -> Iterator[dict[str, Any]]:
    """As `curve_points`, for each s() of a formula. A surface has its grid in `x` and `z`.

    A surface of more than two variables has the others at the middle of their range.
    """
    owners = [tuple(factor.variable for factor in each) for each in encoding.features]
    knots: dict[Variable, set[float]] = defaultdict(set)
    for factor in (factor for each in encoding.features for factor in each):
        knots[factor.variable].update(*(ends for name, *ends in factor.steps if name != "wave"))
    for smooth in parse_formula(encoding.formula).smooths:
        own = [
            k
            for k, (first, *others) in enumerate(encoding.features)
            if (owners[k] == smooth if first.bends else not others and first.variable in smooth)
        ]
        ends = [sorted(knots[variable]) for variable in smooth]
        axes = [np.linspace(e[0], e[-1], _GRID) for e in ends[:2]] if smooth[1:] else ends
        grid = np.meshgrid(*axes, *((e[0] + e[-1]) / 2 for e in ends[2:]))
        values = {variable: each.ravel() for variable, each in zip(smooth, grid, strict=True)}
        features = (encoding.features[k] for k in own)
        basis = np.transpose([np.prod([f.of(values[f.variable]) for f in e], 0) for e in features])
        points = {name: each.tolist() for name, each in zip("xz", values.values(), strict=False)}
        named = {"term": ", ".join(map(str, smooth)), "axes": list(map(str, smooth[:2]))}
        yield named | points | _band(fit, own, basis - basis.mean(axis=0))
