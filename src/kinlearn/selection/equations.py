"""Fitting a model that has several equations: one for each label, or for the zeros and the dispersion."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn.families.distributional import DISPERSION, ZERO, Distributional
from kinlearn.families.family import Family
from kinlearn.mixed.equation_fits import by_equation, other_fits
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.level_variances import level_variances
from kinlearn.mixed.solver import fit_classes, fit_mixed
from kinlearn.model.other_equations import Dispersion, ZeroInflation
from kinlearn.model.parts import ScorePart
from kinlearn.selection.fitted import mixed_predictor
from kinlearn.terms.design import Design
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.equations import for_each_label, with_others
from kinlearn.terms.terms import Terms


def fit_labels(
    rows: Any, terms: Terms, family: Family, labels: Sequence[str], **options: Any
) -> tuple[MixedFit, ...]:
    """A fit for each label. A formula's are measured from the first label, and the others are shrunk."""
    if not terms.written_as:
        return fit_classes(rows, terms, len(labels), **options)
    joint = for_each_label(terms, labels, getattr(rows, "like", rows).shape[1])
    return by_equation(fit_mixed(rows, joint, family, **options))


def fit_with_others(
    rows: Any, terms: Terms, family: Family, encoding: Encoding, **options: Any
) -> MixedFit:
    """The fit of the mean's equation, whose `joint` has the others. Its dispersion is an average."""
    joint = with_others(terms, encoding.others, encoding.width)
    whole = Distributional(family, (*encoding.others,))
    fit = by_equation(fit_mixed(rows, joint, whole, **options))[0]
    if own := other_fits(fit).get(DISPERSION):
        assert encoding.means is not None
        usual = float(np.exp(np.clip(own.effects.coef @ np.append(encoding.means, 1.0), -60, 60)))
        if not family.is_quadratic:
            changed: dict[str, Any] = {str(family.dispersion_parameter): usual}
            return replace(fit, family=replace(fit.family, **changed))
        history = fit.history and fit.history._replace(
            variance=replace(fit.history.variance, noise=usual**2)
        )
        return replace(fit, variance=replace(fit.variance, noise=usual**2), history=history)
    return fit


def other_parts(fit: MixedFit, designs: Batches[Design]) -> list[ScorePart]:
    """The predictor's parts for the fit's other equations."""
    parts: list[ScorePart] = []
    for name, own in other_fits(fit).items():
        linear = mixed_predictor([own], own.family).linear
        if name == ZERO:
            variances = [float(each[-1]) for each in level_variances(own, designs, False)]
            parts.append(ZeroInflation(linear, variances or [0.0]))
        else:
            parts.append(Dispersion(linear))
    return parts
