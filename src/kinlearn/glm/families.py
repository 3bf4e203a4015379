"""The table of families."""

from numbers import Real

import numpy as np

from kinlearn.glm.design import Design
from kinlearn.glm.family import Family
from kinlearn.glm.gamma import Gamma
from kinlearn.glm.gaussian import Gaussian
from kinlearn.glm.labels import Binomial, Multinomial
from kinlearn.glm.negative_binomial import NegativeBinomial
from kinlearn.glm.poisson import Poisson
from kinlearn.glm.proportion import Proportion
from kinlearn.glm.tweedie import Tweedie

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        Binomial(),
        Multinomial(),
        Proportion(),
        Poisson(),
        NegativeBinomial(),
        Gamma(),
        Tweedie(),
    )
}
GAUSSIAN, BINOMIAL = FAMILIES["gaussian"], FAMILIES["binomial"]
# The names that a user may give for a target that is a number.
NUMBER_FAMILIES = tuple(each.public_name for each in FAMILIES.values() if not each.has_classes)


def number_family(name: str, power: float | str = 1.5) -> Family:
    """The family of this name for a target that is a number, so "binomial" is a share of trials.

    `power` is Tweedie's: a number between 1 and 2, or "auto" to have a fit learn it.
    """
    if not isinstance(name, str) or name not in (*NUMBER_FAMILIES, "proportion"):
        raise ValueError(f"family must be one of {', '.join(NUMBER_FAMILIES)}, not {name!r}.")
    if name != "tweedie":
        return FAMILIES["proportion" if name == "binomial" else name]
    if power == "auto":
        return Tweedie(learns_power=True)
    if not isinstance(power, Real) or not 1 < float(power) < 2:
        raise ValueError(f"power must be 'auto' or lie between 1 and 2, not {power!r}.")
    return Tweedie(power=float(power))


def usual_family(n_classes: int) -> Family:
    """The family of a target with this many classes, which is 0 for a number."""
    return FAMILIES["multinomial"] if n_classes > 2 else BINOMIAL if n_classes else GAUSSIAN


def count_planes(n_classes: int) -> int:
    """How many scores a row has: one, unless there are more than two classes."""
    return n_classes if n_classes > 2 else 1


def constant_scores(family: Family, rows: Design, n_planes: int = 1) -> np.ndarray:
    """Each plane's score in a model that knows only the offset. It needs no features."""
    y, weights, offset = rows.target, rows.weights, rows.offset
    if n_planes > 1:
        return np.log((np.bincount(y, weights, n_planes) + 0.5) / weights.sum())
    if family.is_quadratic:
        return np.average(y if offset is None else y - offset, weights=weights, keepdims=True)
    mean = weights @ y / (weights.sum() if offset is None else weights @ np.exp(offset))
    return family.link(np.clip([mean], 1e-9, 1 - 1e-9 if family.ratio == "odds ratio" else None))
