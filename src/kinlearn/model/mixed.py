"""What stands in for the estimator of a table's mixed model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kinlearn.families.family import Family
from kinlearn.mixed.fit import MixedFit
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.curves import Curves
from kinlearn.terms.design import Design
from kinlearn.terms.planes import Planes
from kinlearn.trees.forest import Forest, TreeColumns


@dataclass(frozen=True)
class Trees:
    """The `forests` add up. `gain` is the share of the validation loss that they removed.

    `family` and `noise_ratio` describe the noise that is left.
    """

    columns: TreeColumns
    forests: list[Forest]
    gain: float
    family: Family
    noise_ratio: float

    def scores(self, design: Design, n_planes: int) -> np.ndarray:
        X = self.columns.of(design)
        return np.sum(
            [each.scores(X, self.columns.sizes, n_planes) for each in self.forests], axis=0
        )


@dataclass(eq=False, repr=False)
class MixedModel:
    """score = `weight` × the fits' scores + `bias` + the trees' scores + those of `added`.

    `fits` has one fit, or with more than two classes one for each against the rest. They were given
    the features as `curves` expands them. `added` holds what refreshes have changed, or what was
    imported, and may have levels and features that the rest lacks.
    """

    fits: list[MixedFit]
    formula: str | None = None
    curves: Curves | None = None
    trees: Trees | None = None
    weight: float = 1.0
    bias: np.ndarray | float = 0.0
    added: Coefficients | None = None
    is_imported: bool = False

    def __repr__(self) -> str:
        return f"MixedModel({self._summary()['settings']})"

    @property
    def converged_(self) -> bool:
        return all(fit.converged for fit in self.fits)

    @property
    def shape(self) -> str:
        return (
            "trees" if self.trees else "smooth" if self.curves and self.curves.curves else "linear"
        )

    @property
    def family(self) -> Family:
        return self.trees.family if self.trees else self.fits[0].family

    @property
    def width(self) -> int:
        """How many features the fits were given, before any ramps."""
        return len(self.curves.low) if self.curves else len(self.fits[0].effects.coef) - 1

    def known(self, design: Design) -> Design:
        """As the fits and the trees see it: a level that came later is unseen."""
        if self.added is None:
            return design
        pairs = zip(design.groupings, self.fits[0].terms.n_levels or (1,), strict=True)
        groupings = tuple(np.where(codes < count, codes, -1) for codes, count in pairs)
        return replace(design, features=design.features[:, : self.width], groupings=groupings)

    def expanded(self, design: Design) -> Design:
        known = self.known(design)
        return replace(known, features=self.curves.expand(known.features)) if self.curves else known

    def for_trees(self, design: Design) -> Design:
        known = self.known(design)
        return (
            replace(known, features=self.curves.stood_in(known.features)) if self.curves else known
        )

    def lines(self, design: Design) -> Design:
        """With the features that `coefficients` multiply."""
        if not self.curves:
            return design
        own, later = np.split(design.features, [self.width], axis=1)
        return replace(design, features=np.hstack([self.curves.lines(own), later]))

    def scores(self, design: Design) -> np.ndarray:
        expanded = self.expanded(design)
        scores = self.weight * np.hstack([fit.effects.scores(expanded) for fit in self.fits])
        scores += self.bias
        if self.trees:
            scores += self.trees.scores(self.for_trees(design), len(self.fits))
        return scores + self.added.scores(self.lines(design)) if self.added else scores

    def variance(self, design: Design) -> np.ndarray:
        variance = self.fits[0].variance.of(self.expanded(design))
        return variance * self.trees.noise_ratio if self.trees else variance

    @property
    def ramp_coef(self) -> np.ndarray:
        """(planes, ramps)."""
        return self.weight * np.array([fit.effects.coef[self.width : -1] for fit in self.fits])

    @cached_property
    def coefficients(self) -> Coefficients:
        """All of the score but the curves' ramps and the trees."""
        shared = np.array([fit.effects.coef[np.r_[: self.width, -1]] for fit in self.fits])
        counts = self.fits[0].terms.n_levels or (1,)
        nothing = [np.zeros((count, len(shared), 0)) for count in counts]
        total = Coefficients(shared, [np.arange(0)] * len(counts), nothing)
        for plane, fit in enumerate(self.fits):
            own = total.zeros()
            for group in fit.effects.groups:
                own.columns[group.grouping] = group.columns
                own.deviations[group.grouping] = (
                    group.values[:, None] * np.eye(len(shared))[plane, :, None]
                )
            total += own
        total = total.scaled(self.weight)
        total.shared[:, -1] += self.bias
        if self.added is None:
            return total
        return total.grown(self.added.n_levels, self.added.shared.shape[1] - 1) + self.added

    @cached_property
    def planes(self) -> Planes:
        """For each level of the first grouping, at an average level of the others."""
        return Planes(self.coefficients.planes())

    def grown(self, n_levels: Sequence[int], n_features: int) -> "MixedModel":
        added = self.added or self.coefficients.zeros()
        return replace(self, added=added.grown(n_levels, n_features))

    def changed(self, change: Coefficients) -> "MixedModel":
        return replace(self, added=self.added + change if self.added else change)

    def _scorer(self) -> "MixedModel":
        return self

    def _variance(self) -> None:
        """It has `variance`, which needs the whole design."""

    def _summary(self) -> dict[str, Any]:
        family = self.family
        settings: dict[str, Any] = {"family": family.public_name}
        settings |= {} if family.has_usual_link else {"link": family.link.name}
        settings |= {
            name: value for name, value in vars(family).items() if isinstance(value, float)
        }
        settings |= {"shape": self.shape} if self.curves else {}
        if self.is_imported:
            return {"settings": settings}
        only = self.fits[0] if len(self.fits) == 1 and not (self.trees or self.added) else None
        return {
            "settings": settings,
            "formula": self.formula,
            "converged": self.converged_,
            "n_iter": max(fit.n_iter for fit in self.fits),
            "reml": self.fits[0].reml,
            "log_likelihood": only and only.log_likelihood,
            "aic": only and only.aic,
        }
