"""What stands in for the estimator of a table's mixed model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kinlearn.glm.curves import Curves
from kinlearn.glm.design import Design
from kinlearn.glm.effects import MixedFit
from kinlearn.glm.family import Family
from kinlearn.glm.forest import Forest, TreeColumns
from kinlearn.glm.planes import Planes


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
    """score = `weight` × the fits' scores + `bias` + the trees' scores.

    `fits` has one fit, or with more than two classes one for each against the rest. They were given
    the features as `curves` expands them.
    """

    fits: list[MixedFit]
    formula: str | None = None
    curves: Curves | None = None
    trees: Trees | None = None
    weight: float = 1.0
    bias: np.ndarray | float = 0.0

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

    def expanded(self, design: Design) -> Design:
        return (
            replace(design, features=self.curves.expand(design.features)) if self.curves else design
        )

    def scores(self, design: Design) -> np.ndarray:
        expanded = self.expanded(design)
        scores = (
            self.weight * np.hstack([fit.effects.scores(expanded) for fit in self.fits]) + self.bias
        )
        return scores + self.trees.scores(design, len(self.fits)) if self.trees else scores

    def variance(self, design: Design) -> np.ndarray:
        variance = self.fits[0].variance.of(self.expanded(design))
        return variance * self.trees.noise_ratio if self.trees else variance

    @cached_property
    def planes(self) -> Planes:
        """For each level of the first grouping, at an average level of the others."""
        first = next((g for g in self.fits[0].effects.groups if g.grouping == 0), None)
        shared = np.array([fit.effects.coef for fit in self.fits])
        values = np.tile(shared, (2 if first is None else len(first.values) + 1, 1, 1))
        for plane, fit in enumerate(self.fits):
            for group in (group for group in fit.effects.groups if group.grouping == 0):
                values[:-1, plane, group.columns] += group.values
        return Planes(values)

    def _scorer(self) -> "MixedModel":
        return self

    def _variance(self) -> None:
        """It has `variance`, which needs the whole design."""

    def _summary(self) -> dict[str, Any]:
        family = self.family
        settings: dict[str, Any] = {"family": family.public_name}
        settings |= {
            name: value for name, value in vars(family).items() if isinstance(value, float)
        }
        settings |= {"shape": self.shape} if self.curves else {}
        only = self.fits[0] if len(self.fits) == 1 and not self.trees else None
        return {
            "settings": settings,
            "formula": self.formula,
            "converged": self.converged_,
            "n_iter": max(fit.n_iter for fit in self.fits),
            "reml": self.fits[0].reml,
            "log_likelihood": only and only.log_likelihood,
            "aic": only and only.aic,
        }
