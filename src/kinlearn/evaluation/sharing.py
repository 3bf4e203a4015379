"""The held-out score as tasks are made to share more. It is for display, and tunes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from kinlearn.evaluation.metrics import summarise
from kinlearn.evaluation.progress import Progress
from kinlearn.evaluation.splits import Fold
from kinlearn.evaluation.tuning import Choice, quietly

_SHARINGS = [0.0, 0.1, 0.5, 0.9, 0.99, 0.999, 1.0]
_TASK_ALPHA_FACTORS = [0.1, 0.3, 1.0, 3.0, 10.0, 100.0]


@dataclass(frozen=True)
class SharingCurve:
    """`scores` in `metric` at `values` of `setting`: "sharing", or a lasso's "task_alpha" factor."""

    setting: str
    values: list[float]
    metric: str
    scores: list[float | None]


def settled(choice: Choice, fold: Fold) -> Choice:
    """A lasso tunes itself as it is fitted. This one has the penalties that it would choose."""
    if not hasattr(choice.estimator, "task_alpha") or np.ptp(fold.y_train) == 0:
        return choice
    with quietly():
        fitted = clone(choice.estimator).fit(fold.X_train, fold.y_train)
    names = ("alpha", "task_alpha", "intercept_penalty")
    tuned = {name: getattr(fitted, f"{name}_") for name in names}
    return choice._replace(estimator=clone(fitted).set_params(**tuned))


def _varied(choice: Choice, setting: str, value: float) -> Choice:
    if setting == "task_alpha":
        tuned = choice.estimator.task_alpha
        value = tuned if tuned == "auto" else tuned * value
    return choice._replace(estimator=clone(choice.estimator).set_params(**{setting: value}))


def sweep(folds: Sequence[Fold], choices: Sequence[Choice], progress: Progress) -> SharingCurve:
    """Refit each fold's choice once for each value, with its other settings as they were tuned.

    Labels are scored by AUC or accuracy, since log loss would need a new calibration each time.
    """
    is_lasso = hasattr(choices[0].estimator, "task_alpha")
    setting, values = ("task_alpha", _TASK_ALPHA_FACTORS) if is_lasso else ("sharing", _SHARINGS)
    parts: dict[float, list[np.ndarray]] = {value: [] for value in values}
    for fold, choice in zip(folds, choices, strict=True):
        progress.begin("Comparing: more and less sharing")
        for value in values:
            parts[value].append(_varied(choice, setting, value).predict(fold))
            progress.tick()
    data = folds[0].data
    y = data.y[np.concatenate([fold.test for fold in folds])]
    metric = {0: "r2", 2: "auc"}.get(data.n_classes, "accuracy")
    scores = [summarise(y, np.concatenate(part))[metric] for part in parts.values()]
    return SharingCurve(setting, list(values), metric, scores)
