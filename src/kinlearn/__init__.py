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

__version__ = "0.1.0"

_HOMES = {
    "MultiTaskNPSVC": "multitask",
    "MultiTaskRidge": "multitask",
    "MultiTaskRidgeClassifier": "multitask",
    "MultiTaskSVC": "multitask",
    "MultiTaskTwinSVC": "multitask",
    "UnseenTaskWarning": "multitask",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kinlearn' has no attribute {name!r}")
    return getattr(import_module(f"kinlearn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
