"""Transfer Lasso: refresh a linear model with few changes."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kinlearn.transfer._inputs import LostFeatureWarning
    from kinlearn.transfer._linear import (
        TransferLasso,
        TransferLassoCV,
        TransferLogisticRegression,
        TransferLogisticRegressionCV,
    )
    from kinlearn.transfer._multitask import (
        MultiTaskTransferLasso,
        MultiTaskTransferLogisticRegression,
    )
    from kinlearn.transfer._path import transfer_path
    from kinlearn.transfer._problem import TransferPath
    from kinlearn.transfer._shared_changes import SharedChangeClassifier, SharedChangeRegressor

__all__ = [
    "LostFeatureWarning",
    "MultiTaskTransferLasso",
    "MultiTaskTransferLogisticRegression",
    "SharedChangeClassifier",
    "SharedChangeRegressor",
    "TransferLasso",
    "TransferLassoCV",
    "TransferLogisticRegression",
    "TransferLogisticRegressionCV",
    "TransferPath",
    "transfer_path",
]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, so that the commands can do without scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kinlearn.transfer import _inputs, _linear, _multitask, _path, _problem, _shared_changes

    modules = _inputs, _linear, _multitask, _path, _problem, _shared_changes
    return next(vars(module)[name] for module in modules if name in vars(module))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
