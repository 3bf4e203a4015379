"""From coefficients on a design to those that the user reads, the same in every output."""

from collections.abc import Sequence

import numpy as np

from kinlearn.terms.encoding import Encoding, Indicators

_ROUNDING = 1e-12


def per_unit(encoding: Encoding, coef: np.ndarray) -> np.ndarray:
    """The coefficients per unit of each column, and for each level against its category's base.

    `coef` is (..., width + 1) and the result (..., features + 1), both with the intercept last. The
    map is linear, so its value on an identity matrix is the Jacobian for standard errors.
    """
    slopes = coef[..., : len(encoding.features)] / encoding.scale
    # Summed in one fixed order, so that equal equations give equal intercepts whatever was appended.
    intercept = coef[..., -1] - np.cumsum(slopes * encoding.centre, axis=-1)[..., -1:].sum(axis=-1)
    for own in encoding.indicators.values():
        if own.base is not None:
            base = slopes[..., [own.base]]
            apart = slopes[..., own.fitted] - base
            slopes[..., own.fitted] = apart * (np.abs(apart) > _ROUNDING * np.abs(base))
            intercept = intercept + base[..., 0]
        if len(own.later):
            slopes[..., own.later] += unknown_effect(own, slopes)[..., None]
    return np.concatenate([slopes, np.expand_dims(intercept, -1)], axis=-1)


def unknown_effect(own: Indicators, values: np.ndarray) -> np.ndarray:
    """The effect of a level that the first fit lacked, from the `values` of `per_unit`."""
    return (values[..., own.fitted] * own.unknown).sum(axis=-1)


class ReportedTerms:
    """The `features` that are listed: all but the base levels and, unless asked for, the curves."""

    def __init__(self, encoding: Encoding, with_curves: bool = False) -> None:
        is_listed = ~encoding.bends | with_curves
        is_listed[[own.base for own in encoding.indicators.values() if own.base is not None]] = (
            False
        )
        is_listed[encoding.only_times + encoding.only_others] = False
        self.encoding, self.features = encoding, np.flatnonzero(is_listed)
        self.names = [encoding.names[k] for k in self.features]
        self.spread = encoding.spread[self.features]

    @property
    def with_intercept(self) -> list[str]:
        return [*self.names, self.encoding.intercept_name]

    def of(self, coef: np.ndarray) -> np.ndarray:
        """The reported coefficients, as (..., terms + 1) with the intercept last."""
        return per_unit(self.encoding, coef)[..., np.append(self.features, -1)]


def bases_of(encoding: Encoding) -> dict[str, np.ndarray]:
    """By the name of each category's base level, the features of its other levels."""
    found: dict[str, np.ndarray] = {}
    for own in encoding.indicators.values():
        if (base := own.category.base) is not None:
            others = np.delete(own.by_level[: own.category.n_fitted], base)
            found |= {own.category.name(base): others} if len(others) and others.min() >= 0 else {}
    return found


def with_base_changes(moved: np.ndarray, categories: Sequence[np.ndarray]) -> np.ndarray:
    """Changes as (equations, features + 1), with a column for each base level before the intercept.

    Where a base level alone has moved, the intercept has followed it and every other level has moved
    the opposite way. That is written as one change, whenever it makes for fewer.
    """
    found = np.insert(moved, [-1] * len(categories), 0.0, axis=1)
    for place, levels in enumerate(categories, moved.shape[1] - 1):
        columns, signs = [*levels, -1], np.append(np.ones(len(levels)), -1.0)
        for row in found:
            own = row[columns] * signs
            is_same = np.isclose(own[:, None], own, 1e-7, 0) & (own != 0)
            if (counts := is_same.sum(axis=1)).max() > np.count_nonzero(own == 0) + 1:
                best = counts.argmax()
                row[columns], row[place] = (own - own[best]) * signs * ~is_same[best], -own[best]
    return found
