"""Online learning of many tasks with a shared loss."""

from typing import TYPE_CHECKING, Any

from kinlearn.online._answers import AnswerCounts, RunningCalibration, choose_labels
from kinlearn.online._norms import AbsoluteNorm
from kinlearn.online._rows import Rows
from kinlearn.online._state import UPDATES, LabelLearner, signs_of

if TYPE_CHECKING:
    from kinlearn.online._classifier import SharedLossClassifier
    from kinlearn.online._codes import SharedLossCodeClassifier
    from kinlearn.online._regression import SharedLossOneClass, SharedLossRegressor

__all__ = [
    "UPDATES",
    "AbsoluteNorm",
    "AnswerCounts",
    "LabelLearner",
    "Rows",
    "RunningCalibration",
    "SharedLossClassifier",
    "SharedLossCodeClassifier",
    "SharedLossOneClass",
    "SharedLossRegressor",
    "choose_labels",
    "signs_of",
]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, as scikit-learn takes longer than a short stream does."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kinlearn.online import _classifier, _codes, _regression

    return (vars(_classifier) | vars(_codes) | vars(_regression))[name]
