"""What every supervised model of a table comes down to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from kinlearn.families.family import Family
from kinlearn.families.table import usual_family
from kinlearn.mixed.variances import RefreshedVariance, ValidatedVariance, Variance
from kinlearn.model.calibration import Calibration
from kinlearn.model.drift import Drift, interval
from kinlearn.model.mixed import MixedModel
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.design import Design
from kinlearn.terms.planes import Planes


class Scorer(Protocol):
    """Planes, on the features or in a kernel's space."""

    def scores(self, features: Any, tasks: np.ndarray) -> np.ndarray: ...


class FittedEstimator(Protocol):
    """What a method's estimator hands over once it is fitted. Nothing else of it is read."""

    def _scorer(self) -> Scorer | MixedModel: ...

    def _variance(self) -> Variance | None: ...

    def _summary(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class SavedEstimator:
    """What an estimator in a model file handed over. `build` gives the estimator itself.

    Building it loads scikit-learn and Numba, which predicting does not need.
    """

    name: str
    planes: Planes
    variance: Variance | None
    summary: dict[str, Any]
    build: Callable[[], FittedEstimator]

    def _scorer(self) -> Planes:
        return self.planes

    def _variance(self) -> Variance | None:
        return self.variance

    def _summary(self) -> dict[str, Any]:
        return dict(self.summary)


@dataclass(frozen=True)
class Predictor:
    """prediction = family.mean(offset + the scorer's scores, calibrated if they are a classifier's)."""

    scorer: Scorer | MixedModel
    family: Family
    calibration: Calibration | None = None
    variance: Variance | None = None
    drift: Drift | None = None

    @classmethod
    def of(
        cls,
        fitted: FittedEstimator,
        n_classes: int,
        calibration: Calibration | None = None,
        noise: float | None = None,
        drift: Drift | None = None,
    ) -> "Predictor":
        """`noise` is a validation RMSE, for an estimator that has no intervals of its own."""
        scorer, variance, family = fitted._scorer(), fitted._variance(), usual_family(n_classes)
        if variance is None and noise is not None and isinstance(scorer, Planes):
            variance = ValidatedVariance.around(scorer.values, noise**2)
        if isinstance(scorer, MixedModel) and family.has_one_score:
            family = scorer.family
        return cls(scorer, family, calibration, variance, drift)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.scorer, Planes)

    @property
    def is_readable(self) -> bool:
        """Whether its coefficients say it all: a plane for each task, or a linear mixed model."""
        return self.mixed.shape == "linear" if self.mixed else self.is_linear

    @property
    def mixed(self) -> MixedModel | None:
        return self.scorer if isinstance(self.scorer, MixedModel) else None

    @property
    def is_kernel(self) -> bool:
        return not (self.is_linear or self.mixed)

    @property
    def ratio(self) -> str | None:
        """What exp(coefficient) is called, where it means something."""
        if self.mixed:
            return self.mixed.fits[0].family.ratio
        return self.family.ratio if self.calibration and self.calibration.slope == 1 else None

    @property
    def _explicit(self) -> Planes | MixedModel:
        if not isinstance(self.scorer, Planes | MixedModel):
            raise ValueError("A kernel model has no coefficients: look at its predictions.")
        return self.scorer

    @property
    def planes(self) -> Planes:
        return scorer if isinstance(scorer := self._explicit, Planes) else scorer.planes

    @property
    def coefficients(self) -> Coefficients:
        """The linear part of the scores, on the features that `lines` gives."""
        return self._explicit.coefficients

    def lines(self, design: Design) -> Design:
        return self.mixed.lines(design) if self.mixed else design

    def scores(self, design: Design) -> np.ndarray:
        """(rows, planes), before calibration and the offset."""
        if isinstance(self.scorer, MixedModel):
            scores = self.scorer.scores(design)
        else:
            scores = self.scorer.scores(design.features, design.tasks)
        if not np.isfinite(scores).all():
            raise ValueError("The rows have values so large that the scores overflow.")
        return scores

    def predict(self, design: Design, scores: np.ndarray | None = None) -> np.ndarray:
        """A number per row, or a probability per row and class. Pass `scores` if they are known."""
        return self.family.mean(self.family_scores(design, scores))

    def family_scores(self, design: Design, scores: np.ndarray | None = None) -> np.ndarray:
        """After calibration and the offset."""
        scores = self.scores(design) if scores is None else scores
        scores = scores if self.calibration is None else self.calibration.log_odds(scores)
        return design.add_offset(scores)

    def variances(self, design: Design) -> np.ndarray:
        """Of each row's score, and of any noise that is added to it, before any drift."""
        if isinstance(self.scorer, MixedModel):
            return self.scorer.variance(design)
        assert self.variance is not None
        return self.variance.of(design.features, design.tasks)

    def noise_ratios(self, design: Design) -> np.ndarray:
        """Each row's task's noise over the usual one. A noisy task is taken to drift more too."""
        variance: Any = self.variance
        codes = design.tasks
        if self.mixed:
            variance = self.mixed.fits[0].variance
            codes = self.mixed.known(design).groupings[variance.noise_grouping or 0]
        elif isinstance(variance, RefreshedVariance):
            variance, codes = variance.first, np.where(codes < variance.n_tasks, codes, -1)
        ratios = getattr(variance, "noise_ratios", None)
        return np.ones(len(codes)) if ratios is None else np.append(ratios, 1.0)[codes]

    def interval(
        self, design: Design, scores: np.ndarray, coverage: float, times: np.ndarray
    ) -> list[np.ndarray]:
        """The lower and upper ends for new observations at these `times`."""
        variance = self.variances(design)
        if self.drift:
            variance = variance + self.drift.at(times) * self.noise_ratios(design)
        return interval(self.family, coverage, design.add_offset(scores), variance, design.weights)

    def grown(self, n_levels: Sequence[int], n_features: int) -> "Predictor":
        """The same predictions, with room for more levels of each grouping and more features."""
        return replace(self, scorer=self._explicit.grown(n_levels, n_features), variance=None)

    def changed(self, change: Coefficients) -> "Predictor":
        return replace(self, scorer=self._explicit.changed(change))

    def count_changes(self, old: "Predictor", tasks: np.ndarray | slice = slice(-1)) -> int:
        """How many coefficients of these tasks, intercepts aside, are not equal to the bit.

        A mixed model's groups may differ by nothing else, so its intercepts count, at every level.
        """
        if self.mixed:
            change = self.coefficients + old.coefficients.scaled(-1)
            return sum(int(np.count_nonzero(each)) for each in (change.shared, *change.deviations))
        return int((self.planes.values[tasks, :, :-1] != old.planes.values[tasks, :, :-1]).sum())
