"""The mixed model of a table, which learns its variances from the likelihood."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinlearn.datasets.sample import Sample
from kinlearn.families.family import Family
from kinlearn.families.table import BINOMIAL, FAMILIES
from kinlearn.model.calibration import Calibration
from kinlearn.model.mixed import MixedModel
from kinlearn.selection.families import best_family
from kinlearn.selection.later_intervals import forecasts_of, learn_drift
from kinlearn.selection.method import Fitted, Method
from kinlearn.selection.shapes import MixedEstimator
from kinlearn.selection.tuning import Choice, Tuner


@dataclass(frozen=True)
class Mixed(Method):
    """`choices` are the families of a number that validation chooses among."""

    choices: Sequence[Family] = ()
    formula: str | None = None
    shape: str = "linear"

    title = "mixed model"
    estimators = (MixedModel,)
    families = tuple(FAMILIES)
    sharing_values = ()

    @property
    def may_have_trees(self) -> bool:
        return self.shape in ("trees", "auto")

    def tune(self, tuner: Tuner) -> Choice:
        data = tuner.data
        usual = (
            data.family if data.family.has_one_score else BINOMIAL
        )  # each class against the rest
        family = best_family(self.choices or [usual], tuner)
        split = tuner.splitter.kind, tuner.splitter.seed
        estimator = MixedEstimator(
            family, data.n_classes, self.formula, nested_groupings(data), self.shape, *split
        )
        unchanged = Calibration.unchanged(data.n_classes) if data.classes else None
        return Choice(estimator, calibration=unchanged)

    def quick(self, tuner: Tuner) -> Choice:
        choice = self.tune(tuner)
        shape = "linear" if self.shape == "linear" else "smooth"
        rough = replace(choice.estimator, shape=shape, is_rough=True)
        return (
            tuner.validate(rough) if tuner.data.n_classes > 2 else choice._replace(estimator=rough)
        )

    def without_groups(self, choice: Choice) -> Choice | None:
        pooled = replace(choice.estimator, has_groups=False)
        return None if self.shape == "linear" else choice._replace(estimator=pooled)

    def fit(self, choice: Choice, rows: Any, tuner: Tuner) -> Fitted:
        estimator = replace(choice.estimator, is_final=True).fit(rows)
        model = estimator.model_
        for caution in dict.fromkeys(
            c for fit in model.fits for c in fit.cautions[not fit.converged :]
        ):
            warnings.warn(caution, stacklevel=2)
        forecasts = estimator.forecasts_ or forecasts_of(choice.estimator, tuner)
        return Fitted(model, drift=learn_drift(forecasts, model.family, tuner.data.time))


def nested_groupings(data: Sample) -> tuple[int, ...]:
    """The groupings in which each level of the largest one lies within a single level."""
    groups = list(data.groups.values())
    finest, found = max(groups, key=lambda levels: len(levels.keys)), []
    for place, levels in enumerate(groups):
        parents = np.zeros(len(finest.keys), int)
        parents[finest.codes] = levels.codes
        found += [place] * bool((parents[finest.codes] == levels.codes).all())
    return tuple(found)
