"""What stands in for the estimator of a table's mixed model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kinlearn.glm.design import Design
from kinlearn.glm.effects import MixedFit, MixedVariance
from kinlearn.glm.planes import Planes


@dataclass(eq=False, repr=False)
class MixedModel:
    """`fits` has one fit, or with more than two classes one for each against the rest."""

    fits: list[MixedFit]
    formula: str | None = None

    def __repr__(self) -> str:
        return f"MixedModel({self._summary()['settings']})"

    @property
    def converged_(self) -> bool:
        return all(fit.converged for fit in self.fits)

    def scores(self, design: Design) -> np.ndarray:
        return np.hstack([fit.effects.scores(design) for fit in self.fits])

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

    def _variance(self) -> MixedVariance:
        return self.fits[0].variance

    def _summary(self) -> dict[str, Any]:
        family = self.fits[0].family
        settings: dict[str, Any] = {"family": family.name.replace("proportion", "binomial")}
        settings |= {
            name: value for name, value in vars(family).items() if isinstance(value, float)
        }
        only = self.fits[0] if len(self.fits) == 1 else None
        return {
            "settings": settings,
            "formula": self.formula,
            "converged": self.converged_,
            "n_iter": max(fit.n_iter for fit in self.fits),
            "reml": self.fits[0].reml,
            "log_likelihood": only and only.log_likelihood,
            "aic": only and only.aic,
        }
