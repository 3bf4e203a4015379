"""The mixed model of a table, which learns its variances from the likelihood."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinlearn.glm.families import BINOMIAL, FAMILIES
from kinlearn.glm.family import Family
from kinlearn.scoring.calibration import Calibration
from kinlearn.scoring.mixed import MixedModel
from kinlearn.selection.families import best_family
from kinlearn.selection.method import Method
from kinlearn.selection.shapes import MixedEstimator
from kinlearn.selection.tuning import Choice, Tuner
from kinlearn.tables.sample import Sample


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
        family = BINOMIAL if data.classes else best_family(self.choices or [data.family], tuner)
        split = tuner.splitter.kind, tuner.splitter.seed
        estimator = MixedEstimator(
            family, data.n_classes, self.formula, nested_groupings(data), self.shape, *split
        )
        unchanged = Calibration(1.0, np.zeros(data.n_classes))  # the scores are log odds
        return Choice(estimator, calibration=unchanged if data.classes else None)

    def fit(self, choice: Choice, rows: Any, tuner: Tuner) -> tuple[Any, float | None]:
        model = replace(choice.estimator).fit(rows).model_
        for caution in dict.fromkeys(
            c for fit in model.fits for c in fit.cautions[not fit.converged :]
        ):
            warnings.warn(caution, stacklevel=2)
        return model, None


def nested_groupings(data: Sample) -> tuple[int, ...]:
    """The groupings in which each level of the largest one lies within a single level."""
    groups = list(data.groups.values())
    finest, found = max(groups, key=lambda levels: len(levels.keys)), []
    for place, levels in enumerate(groups):
        parents = np.zeros(len(finest.keys), int)
        parents[finest.codes] = levels.codes
        found += [place] * bool((parents[finest.codes] == levels.codes).all())
    return tuple(found)
