"""The mixed model of a table, which learns its variances from the likelihood."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.glm.design import Design
from kinlearn.glm.effects import MixedFit
from kinlearn.glm.families import BINOMIAL, FAMILIES, count_planes
from kinlearn.glm.family import Family
from kinlearn.mixed.slopes import with_varying_slopes
from kinlearn.mixed.solver import fit_mixed
from kinlearn.scoring.calibration import Calibration
from kinlearn.scoring.mixed import MixedModel
from kinlearn.selection.families import best_family
from kinlearn.selection.method import Method
from kinlearn.selection.tuning import Choice, Tuner
from kinlearn.tables.sample import Sample


@dataclass(eq=False, repr=False)
class MixedEstimator(BaseEstimator):
    """Fits a `TableDesign` by its own terms. Without a `formula`, it adds the slopes that vary.

    `nested` has the groupings that cross no other.
    """

    family: Family
    n_classes: int = 0
    formula: str | None = None
    nested: tuple[int, ...] = ()

    def fit(self, rows: Any, _: None = None) -> Self:
        self.classes_, planes = np.arange(self.n_classes), range(count_planes(self.n_classes))
        targets = (_against_rest(rows, label) if self.n_classes > 2 else rows for label in planes)
        terms = getattr(rows, "like", rows).terms
        self.model_ = MixedModel([self._fit(each, terms) for each in targets], self.formula)
        return self

    def _fit(self, rows: Any, terms: Any) -> MixedFit:
        fit = fit_mixed(rows, terms, self.family)
        if self.formula or not terms.groups or not terms.shrunk:
            return fit
        designs = rows.batches if isinstance(rows, PartitionedArray) else Batches.of([rows])
        terms = with_varying_slopes(fit, designs, set(self.nested))
        return fit if terms.groups == fit.terms.groups else fit_mixed(rows, terms, self.family)

    def predict(self, rows: Design) -> np.ndarray:
        return self.model_.fits[0].predict(rows)

    def decision_function(self, rows: Design) -> np.ndarray:
        return rows.add_offset(self.model_.scores(rows))


def _against_rest(rows: Any, label: int) -> Any:
    if isinstance(rows, PartitionedArray):
        return rows.map(lambda design: _against_rest(design, label), rows.like)
    return replace(rows, target=(rows.target == label).astype(int))


@dataclass(frozen=True)
class Mixed(Method):
    """`choices` are the families of a number that validation chooses among."""

    choices: Sequence[Family] = ()
    formula: str | None = None

    title = "mixed model"
    estimators = (MixedModel,)
    families = tuple(FAMILIES)
    can_refresh = False
    sharing_values = ()

    def tune(self, tuner: Tuner) -> Choice:
        data = tuner.data
        family = BINOMIAL if data.classes else best_family(self.choices or [data.family], tuner)
        estimator = MixedEstimator(family, data.n_classes, self.formula, _nested(data))
        if data.n_classes > 2:  # separate fits give no probabilities that add up to 1
            return tuner.validate(estimator)
        return Choice(
            estimator, calibration=Calibration(1.0, np.zeros(2)) if data.classes else None
        )

    def fit(self, choice: Choice, rows: Any, tuner: Tuner) -> tuple[Any, float | None]:
        model = replace(choice.estimator).fit(rows).model_
        for caution in dict.fromkeys(
            c for fit in model.fits for c in fit.cautions[not fit.converged :]
        ):
            warnings.warn(caution, stacklevel=2)
        return model, None


def _nested(data: Sample) -> tuple[int, ...]:
    """The groupings in which each level of the largest one lies within a single level."""
    groups = list(data.groups.values())
    finest, found = max(groups, key=lambda levels: len(levels.keys)), []
    for place, levels in enumerate(groups):
        parents = np.zeros(len(finest.keys), int)
        parents[finest.codes] = levels.codes
        found += [place] * bool((parents[finest.codes] == levels.codes).all())
    return tuple(found)
