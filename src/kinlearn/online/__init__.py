"""Online learning of many tasks with a shared loss."""

from kinlearn.online._classifier import SharedLossClassifier
from kinlearn.online._codes import SharedLossCodeClassifier
from kinlearn.online._learner import UPDATES
from kinlearn.online._norms import AbsoluteNorm
from kinlearn.online._regression import SharedLossOneClass, SharedLossRegressor
from kinlearn.online._rows import Rows

__all__ = [
    "UPDATES",
    "AbsoluteNorm",
    "Rows",
    "SharedLossClassifier",
    "SharedLossCodeClassifier",
    "SharedLossOneClass",
    "SharedLossRegressor",
]
