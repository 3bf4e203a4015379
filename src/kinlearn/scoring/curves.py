"""A smooth model's curves in the user's units, with their bands."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri

from kinlearn.glm.curves import Curves
from kinlearn.glm.effects import MixedFit
from kinlearn.tables.recipe import Recipe

_NO_VARIANCE = 1e-8  # of the noise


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
    effects, straight, names = fit.effects, held_at_zero(fit), recipe.names()
    covariance = effects.coef_covariance()
    for curve, span in zip(curves.curves, curves.spans, strict=True):
        if span.start in straight:
            continue
        column, knots = curve.column, curve.knots
        basis, own = np.column_stack([knots * curve.has_line, curve.ramps(knots)]), [column, *span]
        values = basis @ effects.coef[own]
        variances = ((basis @ covariance[np.ix_(own, own)]) * basis).sum(axis=1)
        margins = ndtri(0.975) * np.sqrt(np.maximum(variances, 0))
        x = knots * recipe.scale[column] + recipe.centre[column]
        x = x if curve.shown is None else np.linspace(*curve.shown, len(knots))
        points = {"x": x, "estimate": values, "lower": values - margins, "upper": values + margins}
        term = f"{recipe.owners()[column]} ({curve.title})" if curve.title else names[column]
        yield {"term": term} | {name: each.tolist() for name, each in points.items()}
