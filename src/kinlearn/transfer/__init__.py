"""Transfer Lasso: refresh a linear model with few changes."""

from kinlearn.transfer._inputs import LostFeatureWarning
from kinlearn.transfer._linear import (
    TransferLasso,
    TransferLassoCV,
    TransferLogisticRegression,
    TransferLogisticRegressionCV,
)
from kinlearn.transfer._multitask import MultiTaskTransferLasso, MultiTaskTransferLogisticRegression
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
