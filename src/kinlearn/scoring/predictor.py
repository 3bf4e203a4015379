"""What every supervised model of a table comes down to."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from kinlearn.glm.design import Design
from kinlearn.glm.family import Family
from kinlearn.glm.planes import Planes
from kinlearn.glm.variances import Variance
from kinlearn.kernels.planes import Scorer
from kinlearn.scoring.calibration import Calibration
from kinlearn.scoring.mixed import MixedModel


class FittedEstimator(Protocol):
    """What a method's estimator hands over once it is fitted. Nothing else of it is read."""

    def _scorer(self) -> Scorer | MixedModel: ...

    def _variance(self) -> Variance | None: ...

    def _summary(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Predictor:
    """prediction = family.mean(offset + the scorer's scores, calibrated if they are a classifier's)."""

    scorer: Scorer | MixedModel
    family: Family
    calibration: Calibration | None = None
    variance: Variance | None = None

    @property
    def is_linear(self) -> bool:
        return isinstance(self.scorer, Planes)

    @property
    def is_readable(self) -> bool:
        """Whether its coefficients say it all: a plane for each task, or a linear mixed model."""
        return self.is_linear or (
            isinstance(self.scorer, MixedModel) and self.scorer.shape == "linear"
        )

    @property
    def planes(self) -> Planes:
        if isinstance(self.scorer, MixedModel):
            return self.scorer.planes
        if not isinstance(self.scorer, Planes):
            raise ValueError("A kernel model has no coefficients: look at its predictions.")
        return self.scorer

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
        scores = self.scores(design) if scores is None else scores
        scores = scores if self.calibration is None else self.calibration.log_odds(scores)
        return self.family.mean(design.add_offset(scores))

    def interval(self, design: Design, scores: np.ndarray, coverage: float) -> list[np.ndarray]:
        """The lower and upper ends that hold a new observation with probability `coverage`."""
        if isinstance(self.scorer, MixedModel):
            variance = self.scorer.variance(design)
        else:
            assert self.variance is not None
            variance = self.variance.of(design.features, design.tasks)
        levels, scores = (0.5 - coverage / 2, 0.5 + coverage / 2), design.add_offset(scores)
        return [self.family.quantile(level, scores, variance, design.weights) for level in levels]

    def grown(self, n_tasks: int, n_features: int) -> "Predictor":
        """The same predictions, with room for more tasks and features."""
        return replace(self, scorer=self.planes.grown(n_tasks, n_features), variance=None)

    def count_changes(self, old: "Predictor", tasks: np.ndarray | slice = slice(-1)) -> int:
        """How many coefficients of these tasks, intercepts aside, are not equal to the bit."""
        return int((self.planes.values[tasks, :, :-1] != old.planes.values[tasks, :, :-1]).sum())
