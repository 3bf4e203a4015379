"""The multi-task ridge, which learns its own penalties from the evidence."""

from typing import Any

from sklearn.base import clone

from kinlearn.multitask import MultiTaskRidge, MultiTaskRidgeClassifier
from kinlearn.selection.method import Method
from kinlearn.selection.tuning import Choice, Tuner

_LOGISTIC_COEFFICIENTS = 600  # classes × features; beyond this the logistic loss takes minutes


class Ridge(Method):
    title = "multi-task ridge"
    estimators = (MultiTaskRidge, MultiTaskRidgeClassifier)

    def tune(self, tuner: Tuner) -> Choice:
        models: list[Any] = [MultiTaskRidge(0)]
        if n_classes := tuner.data.n_classes:
            cost = n_classes * (tuner.folds[0].training.shape[1] + 1)
            losses = ["squared"] + ["logistic"] * (cost <= _LOGISTIC_COEFFICIENTS)
            models = [MultiTaskRidgeClassifier(0, loss=loss) for loss in losses]
        if tuner.splitter.kind == "new-tasks":
            # Slopes learned within tasks can mislead between them, as latitude's does for prices.
            models += [clone(model).set_params(sharing=1.0) for model in models]
        if len(models) == 1 and not n_classes:
            return Choice(models[0])
        return min(map(tuner.validate, models), key=lambda choice: choice.loss)
