"""kinlearn: learning from related data.

Names are imported on first use, so that the command starts without loading any numerics.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kinlearn.multitask import MultiTaskNPSVC as MultiTaskNPSVC
    from kinlearn.multitask import MultiTaskRidge as MultiTaskRidge
    from kinlearn.multitask import MultiTaskRidgeClassifier as MultiTaskRidgeClassifier
    from kinlearn.multitask import MultiTaskSVC as MultiTaskSVC
    from kinlearn.multitask import MultiTaskTwinSVC as MultiTaskTwinSVC
    from kinlearn.multitask import UnseenTaskWarning as UnseenTaskWarning
    from kinlearn.storage.models import load as load
    from kinlearn.storage.models import save as save
    from kinlearn.tabular.model import TableModel as TableModel
    from kinlearn.workflows.demonstration import demo as demo
    from kinlearn.workflows.fitting import FitResult as FitResult
    from kinlearn.workflows.fitting import fit as fit
    from kinlearn.workflows.predicting import predict as predict
    from kinlearn.workflows.showing import show as show

__version__ = "0.1.0"

_HOMES = {
    "MultiTaskNPSVC": "multitask",
    "MultiTaskRidge": "multitask",
    "MultiTaskRidgeClassifier": "multitask",
    "MultiTaskSVC": "multitask",
    "MultiTaskTwinSVC": "multitask",
    "UnseenTaskWarning": "multitask",
    "TableModel": "tabular.model",
    "FitResult": "workflows.fitting",
    "fit": "workflows.fitting",
    "predict": "workflows.predicting",
    "show": "workflows.showing",
    "demo": "workflows.demonstration",
    "save": "storage.models",
    "load": "storage.models",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kinlearn' has no attribute {name!r}")
    return getattr(import_module(f"kinlearn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
