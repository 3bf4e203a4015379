"""A model for each of many small groups, borrowing from the rest. Each row belongs to one task."""

from typing import TYPE_CHECKING, Any

from kinlearn._base.notices import UnseenTaskWarning

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    """The estimators load on first use, so that the commands can do without scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kinlearn.multitask import _ridge, _svm

    modules = _ridge, _svm
    return next(vars(module)[name] for module in modules if name in vars(module))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
