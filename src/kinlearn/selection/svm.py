"""The three multi-task SVMs, and the search for their settings."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone

from kinlearn.multitask import MultiTaskNPSVC, MultiTaskTwinSVC
from kinlearn.selection.method import Fitted, Method
from kinlearn.selection.ridge import Ridge
from kinlearn.selection.tuning import EXACT_KERNEL_ROWS, Choice, Tuner, is_costly

_LANDMARKS = 300
# Rankings settle long before the last digits of the objective.
_SEARCH_TOL, _FINAL_TOL = 1e-3, 1e-5
_POWERS = [10.0**k for k in range(-5, 3)]


class SVM(Method):
    families = ("binomial", "multinomial")
    has_kernels, can_refresh = True, False
    batches = "on Dask"

    def __init__(self, title: str, estimator: type) -> None:
        self.title, self.estimators = title, (estimator,)

    def tune(self, tuner: Tuner) -> Choice:
        """Search the freedom of the deviations, C(1 − s), and of the shared plane, C·s, in turn.

        In these two the loss is nearly separable, whereas good (C, s) lie along a narrow ridge.
        """
        (kind,), kernel, features = self.estimators, tuner.kernel, tuner.folds[0].training.features
        is_twin, pooled = kind is MultiTaskTwinSVC, len(tuner.data.tasks.keys) == 1
        unit = 10.0 if is_twin or kernel == "rbf" else 10.0 / (features.shape[1] + 1)
        variance = features.var(axis=0).sum() or 1.0
        point = {"own": 0.0 if pooled else 0.01, "shared": 0.1, "gamma": 1.0, "epsilon": 0.1}

        def build(own: float, shared: float, gamma: float, epsilon: float) -> Any:
            settings = {"C": _rounded(unit * (own + shared)), "sharing": shared / (own + shared)}
            settings |= {"gamma": _rounded(gamma / variance)} if kernel != "linear" else {}
            if kernel != "linear" and len(tuner.data.y) > EXACT_KERNEL_ROWS:
                settings |= {"n_features": _LANDMARKS, "random_state": tuner.splitter.seed}
            settings |= {"epsilon": epsilon} if kind is MultiTaskNPSVC else {}
            return kind(0, kernel=kernel, class_weight="balanced", tol=_SEARCH_TOL, **settings)

        def search(name: str, values: Sequence[float]) -> None:
            point[name] = tuner.walk(
                lambda value: build(**point | {name: value}), values, point[name]
            )

        search("gamma", [4.0**k for k in range(-3, 3)])
        if not pooled:
            search("own", _POWERS)
        search("shared", _POWERS)
        search("epsilon", [0.1, 0.3, 0.5])
        finest = "shared" if pooled else "own"
        search(finest, [point[finest] / 3, point[finest], point[finest] * 3])
        best = tuner.validate(build(**point))
        if kernel == "linear" and not pooled and not is_twin:
            per_feature = tuner.validate(clone(best.estimator).set_params(sharing="auto"))
            best = min(best, per_feature, key=lambda choice: choice.loss)
        return best

    def quick(self, tuner: Tuner) -> Choice:
        return Ridge().tune(tuner)

    def fit(self, choice: Choice, rows: Any, tuner: Tuner) -> Fitted:
        return Fitted(clone(choice.estimator).set_params(tol=_FINAL_TOL).fit(rows, None))

    def reason_to_skip(self, tuner: Tuner, is_batched_here: bool) -> str | None:
        n_classes = tuner.data.n_classes
        if (
            tuner.kernel == "linear"
            and n_classes > 2
            and is_costly(n_classes, tuner.folds[0].recipe)
        ):
            return "so many classes and features make it slow: see --model npsvm"
        return "it needs --in-memory, --workers or --scheduler" if is_batched_here else None

    def unshared(self, choice: Choice, tuner: Tuner, pooled: bool) -> list[Choice]:
        """Without this, a gain from the SVM's form or its kernel would be credited to sharing."""
        svm, factors = (
            self.with_sharing(choice.estimator, float(pooled)),
            [0.001, 0.01, 0.1, 1.0, 10.0],
        )
        return [tuner.best(lambda factor: clone(svm).set_params(C=svm.C * factor), factors, 1.0)]


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
