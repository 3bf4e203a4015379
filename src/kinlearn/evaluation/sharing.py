"""The held-out score as tasks are made to share more. It is for display, and tunes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinlearn._base.progress import Progress
from kinlearn.evaluation.metrics import summarise
from kinlearn.selection.method import Method
from kinlearn.selection.splits import Fold
from kinlearn.selection.tuning import Choice


@dataclass(frozen=True)
class SharingCurve:
    """`scores` in `metric` at `values` of `setting`: "sharing", or a lasso's "task_alpha" factor."""

    setting: str
    values: list[float]
    metric: str
    scores: list[float | None]


def sweep(
    folds: Sequence[Fold], method: Method, choices: Sequence[Choice], progress: Progress
) -> SharingCurve:
    """Refit each fold's choice once for each value, with its other settings as they were tuned.

    Labels are scored by AUC or accuracy, since log loss would need a new calibration each time.
    """
    setting, values = method.sharing_setting, method.sharing_values
    by_value: dict[float, list[np.ndarray]] = {value: [] for value in values}
    for fold, choice in zip(folds, choices, strict=True):
        progress.begin("Comparing: more and less sharing")
        for value in values:
            varied = choice._replace(estimator=method.with_sharing(choice.estimator, value))
            by_value[value].append(varied.predict(fold))
            progress.tick()
    data = folds[0].data
    rows = np.concatenate([fold.test for fold in folds])
    metric = {0: "r2", 2: "auc"}.get(data.n_classes, "accuracy")
    scores = [summarise(data, rows, np.concatenate(each))[metric] for each in by_value.values()]
    return SharingCurve(setting, list(values), metric, scores)
