"""kinlearn: learning from related data.

Names are imported on first use, so that the command starts without loading any numerics.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kinlearn._base.threads import threads as threads
    from kinlearn.components import PrivilegedFeatures as PrivilegedFeatures
    from kinlearn.components import RandomFeatureRidge as RandomFeatureRidge
    from kinlearn.components import RandomFeatures as RandomFeatures
    from kinlearn.components import RandomizedAutoencoder as RandomizedAutoencoder
    from kinlearn.components import RandomizedKernelCCA as RandomizedKernelCCA
    from kinlearn.components import RandomizedKernelLDA as RandomizedKernelLDA
    from kinlearn.components import RandomizedKernelPCA as RandomizedKernelPCA
    from kinlearn.components import RandomizedSpectralClustering as RandomizedSpectralClustering
    from kinlearn.components import rdc as rdc
    from kinlearn.components import rdc_matrix as rdc_matrix
    from kinlearn.estimators.boosting import MixedBoostingClassifier as MixedBoostingClassifier
    from kinlearn.estimators.boosting import MixedBoostingRegressor as MixedBoostingRegressor
    from kinlearn.estimators.mixed import MixedClassifier as MixedClassifier
    from kinlearn.estimators.mixed import MixedRegressor as MixedRegressor
    from kinlearn.model.table_model import TableModel as TableModel
    from kinlearn.multitask import MultiTaskNPSVC as MultiTaskNPSVC
    from kinlearn.multitask import MultiTaskRidge as MultiTaskRidge
    from kinlearn.multitask import MultiTaskRidgeClassifier as MultiTaskRidgeClassifier
    from kinlearn.multitask import MultiTaskSVC as MultiTaskSVC
    from kinlearn.multitask import MultiTaskTwinSVC as MultiTaskTwinSVC
    from kinlearn.multitask import UnseenTaskWarning as UnseenTaskWarning
    from kinlearn.online import AbsoluteNorm as AbsoluteNorm
    from kinlearn.online import SharedLossClassifier as SharedLossClassifier
    from kinlearn.online import SharedLossCodeClassifier as SharedLossCodeClassifier
    from kinlearn.online import SharedLossOneClass as SharedLossOneClass
    from kinlearn.online import SharedLossRegressor as SharedLossRegressor
    from kinlearn.storage.models import load as load
    from kinlearn.storage.models import save as save
    from kinlearn.transfer import LostFeatureWarning as LostFeatureWarning
    from kinlearn.transfer import MultiTaskTransferLasso as MultiTaskTransferLasso
    from kinlearn.transfer import (
        MultiTaskTransferLogisticRegression as MultiTaskTransferLogisticRegression,
    )
    from kinlearn.transfer import SharedChangeClassifier as SharedChangeClassifier
    from kinlearn.transfer import SharedChangeRegressor as SharedChangeRegressor
    from kinlearn.transfer import TransferLasso as TransferLasso
    from kinlearn.transfer import TransferLassoCV as TransferLassoCV
    from kinlearn.transfer import TransferLogisticRegression as TransferLogisticRegression
    from kinlearn.transfer import TransferLogisticRegressionCV as TransferLogisticRegressionCV
    from kinlearn.transfer import transfer_path as transfer_path
    from kinlearn.workflows.backtesting import BacktestResult as BacktestResult
    from kinlearn.workflows.backtesting import backtest as backtest
    from kinlearn.workflows.backtesting_forecasts import ForecastBacktest as ForecastBacktest
    from kinlearn.workflows.checking import residuals as residuals
    from kinlearn.workflows.checking import simulate as simulate
    from kinlearn.workflows.demonstration import demo as demo
    from kinlearn.workflows.diffing import diff as diff
    from kinlearn.workflows.embedding import embed as embed
    from kinlearn.workflows.evaluating import EvaluationResult as EvaluationResult
    from kinlearn.workflows.evaluating import evaluate as evaluate
    from kinlearn.workflows.explaining import explain as explain
    from kinlearn.workflows.explaining import waterfall as waterfall
    from kinlearn.workflows.exporting import export as export
    from kinlearn.workflows.findings import anova as anova
    from kinlearn.workflows.findings import contrasts as contrasts
    from kinlearn.workflows.findings import means as means
    from kinlearn.workflows.fitting import FitResult as FitResult
    from kinlearn.workflows.fitting import fit as fit
    from kinlearn.workflows.forecasting import forecast as forecast
    from kinlearn.workflows.importing import import_model as import_model
    from kinlearn.workflows.likelihoods import likelihood_ratio as likelihood_ratio
    from kinlearn.workflows.predicting import predict as predict
    from kinlearn.workflows.predicting import write_predictions as write_predictions
    from kinlearn.workflows.relating import relate as relate
    from kinlearn.workflows.reporting import plots as plots
    from kinlearn.workflows.reporting import write_report as write_report
    from kinlearn.workflows.showing import show as show
    from kinlearn.workflows.streaming import stream as stream
    from kinlearn.workflows.update_results import UpdateResult as UpdateResult
    from kinlearn.workflows.updating import update as update

__version__ = "0.1.0"

_EXPORTS = {
    "_base.threads": "threads",
    "components": (
        "RandomFeatures RandomizedKernelPCA RandomizedKernelCCA RandomizedKernelLDA "
        "RandomizedSpectralClustering RandomizedAutoencoder RandomFeatureRidge PrivilegedFeatures "
        "rdc rdc_matrix"
    ),
    "estimators.mixed": "MixedRegressor MixedClassifier",
    "multitask": (
        "MultiTaskNPSVC MultiTaskRidge MultiTaskRidgeClassifier MultiTaskSVC MultiTaskTwinSVC "
        "UnseenTaskWarning"
    ),
    "online": (
        "SharedLossClassifier SharedLossRegressor SharedLossOneClass SharedLossCodeClassifier "
        "AbsoluteNorm"
    ),
    "model.table_model": "TableModel",
    "estimators.boosting": "MixedBoostingRegressor MixedBoostingClassifier",
    "storage.models": "save load",
    "transfer": (
        "TransferLasso TransferLassoCV TransferLogisticRegression TransferLogisticRegressionCV "
        "MultiTaskTransferLasso MultiTaskTransferLogisticRegression transfer_path "
        "SharedChangeRegressor SharedChangeClassifier LostFeatureWarning"
    ),
    "workflows.backtesting": "backtest BacktestResult",
    "workflows.checking": "residuals simulate",
    "workflows.demonstration": "demo",
    "workflows.diffing": "diff",
    "workflows.embedding": "embed",
    "workflows.evaluating": "evaluate EvaluationResult",
    "workflows.explaining": "explain waterfall",
    "workflows.exporting": "export",
    "workflows.importing": "import_model",
    "workflows.findings": "means contrasts anova",
    "workflows.fitting": "FitResult fit",
    "workflows.forecasting": "forecast",
    "workflows.backtesting_forecasts": "ForecastBacktest",
    "workflows.likelihoods": "likelihood_ratio",
    "workflows.predicting": "predict write_predictions",
    "workflows.relating": "relate",
    "workflows.reporting": "plots write_report",
    "workflows.showing": "show",
    "workflows.streaming": "stream",
    "workflows.update_results": "UpdateResult",
    "workflows.updating": "update",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kinlearn' has no attribute {name!r}")
    return getattr(import_module(f"kinlearn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
