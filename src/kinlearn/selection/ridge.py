"""The multi-task ridge, which learns its own penalties from the evidence."""

from dataclasses import replace
from typing import Any

from kinlearn.model.calibration import Calibration
from kinlearn.selection.method import Method
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.tuning import Choice, Tuner


class Ridge(Method):
    name, title = "ridge", "multi-task ridge"
    learns_its_penalties = True

    def __init__(self, is_default: bool = False) -> None:
        self.is_default = is_default  # true if the user did not ask for this model by name

    def as_mixed(self) -> Method | None:
        return Mixed(checks_groupings=False) if self.is_default else None

    @property
    def is_plain(self) -> bool:
        return True

    def how_to_add_curves(self, kernel: str) -> str:
        return "To add curves or trees to this model, pass --shape auto."

    def tune(self, tuner: Tuner) -> Choice:
        from kinlearn.multitask._ridge_learners import RidgeLabelLearner, RidgeLearner

        models: list[Any] = [RidgeLearner(0)]
        if n_classes := tuner.data.n_classes:
            models = [RidgeLabelLearner(0, loss="logistic")]
        if tuner.splitter.kind == "new-tasks":
            # Slopes learned within tasks can mislead between them, as latitude's does for prices.
            models += [replace(model, sharing=1.0) for model in models]
        unchanged = Calibration.unchanged(n_classes) if n_classes else None
        if len(models) == 1:
            return Choice(models[0], calibration=unchanged)
        best = min(map(tuner.validate, models), key=lambda choice: choice.loss)
        return best._replace(calibration=unchanged)
