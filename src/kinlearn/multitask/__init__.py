"""A model for each of many small groups, borrowing from the rest. Each row belongs to one task."""

from kinlearn._base.notices import UnseenTaskWarning
from kinlearn.multitask._ridge import MultiTaskRidge, MultiTaskRidgeClassifier
from kinlearn.multitask._svm import MultiTaskNPSVC, MultiTaskSVC, MultiTaskTwinSVC

__all__ = [
    "MultiTaskNPSVC",
    "MultiTaskRidge",
    "MultiTaskRidgeClassifier",
    "MultiTaskSVC",
    "MultiTaskTwinSVC",
    "UnseenTaskWarning",
]
