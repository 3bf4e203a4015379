"""The three multi-task SVMs, and the search for their settings."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from kinlearn.datasets.sample import Sample
from kinlearn.multitask._kernel_cache import cache_allowance, exact_kernel_fits, warm_starts
from kinlearn.selection.method import Method
from kinlearn.selection.ridge import Ridge
from kinlearn.selection.tuning import Choice, Tuner, is_costly
from kinlearn.terms.encoding import Encoding

# The ranking of settings is clear long before the objective's last digits. An exact kernel's solver
# takes as long for each further digit as for the first, so it is asked for fewer.
_SEARCH_TOL, _FINAL_TOL = 1e-3, 1e-5
_KERNEL_SEARCH_TOL, _KERNEL_FINAL_TOL = 1e-2, 1e-3
_MANY_PLANES_TOL = 5e-2  # in a kernel's search, with more than two classes
_POWERS = [10.0**k for k in range(-5, 3)]
_EPSILONS = [0.1, 0.3, 0.5]
# An exact kernel's time grows with the square of the rows, and for the twin model with the cube.
_MOST_EXACT_ROWS, _MOST_EXACT_TWIN_ROWS = 100_000, 3000
_FEWEST_LANDMARKS = 256


class SVM(Method):
    """An SVM method. `landmarks` approximates the kernel; with None it is exact if the rows allow."""

    families = ("binomial", "multinomial")
    has_kernels, can_refresh = True, False
    batches = "on Dask"

    def __init__(self, name: str, title: str, landmarks: int | None = None) -> None:
        self.name, self.title, self.landmarks = name, title, landmarks

    def with_landmarks(self, landmarks: int | None) -> "SVM":
        return SVM(self.name, self.title, landmarks)

    def tune(self, tuner: Tuner) -> Choice:
        search = _SettingsSearch(self.name, tuner)
        return search.linear() if tuner.kernel == "linear" else search.kernel(self.landmarks)

    def quick(self, tuner: Tuner) -> Choice:
        return Ridge().tune(tuner)

    def final(self, choice: Choice, rows: Any, tuner: Tuner) -> Any:
        svm = choice.estimator
        if svm.n_features and not self.landmarks:  # tuning may have seen only a sample of the rows
            svm = replace(svm, n_features=min(svm.n_features, _most_landmarks(rows.shape[0])))
        tol = _FINAL_TOL if tuner.kernel == "linear" else _KERNEL_FINAL_TOL
        return replace(svm, tol=tol).fit(rows, None)

    def reason_to_skip(self, data: Sample, encoding: Encoding, is_batched_here: bool) -> str | None:
        if data.n_classes > 2 and is_costly(data.n_classes, encoding):
            return "so many classes and features make it slow: see --model npsvm"
        return "it needs --in-memory, --workers or --scheduler" if is_batched_here else None

    def unshared(self, choice: Choice, tuner: Tuner, pooled: bool) -> list[Choice]:
        """The pooled or separate SVM. Without it, a gain from the SVM's form would be credited to
        sharing."""
        svm = self.with_sharing(choice.estimator, float(pooled))
        factors = [0.001, 0.01, 0.1, 1.0, 10.0]
        with warm_starts():
            return [tuner.best(lambda times: replace(svm, C=svm.C * times), factors, 1.0)]


class _SettingsSearch:
    """Improves one setting of `point` at a time.

    "own" is C(1 − s) and "shared" is C·s, the prior variances of the deviations and of the shared
    plane. In these two the loss is nearly separable, whereas good (C, s) lie along a narrow ridge.
    """

    def __init__(self, name: str, tuner: Tuner) -> None:
        from kinlearn.multitask._svm_learners import NonparallelSVM, OnePlaneSVM, TwinSVM

        self.kind: Any = {"npsvm": NonparallelSVM, "svm": OnePlaneSVM, "twin": TwinSVM}[name]
        self.tuner, self.n_rows = tuner, len(tuner.data.y)
        self.is_twin, self.is_pooled = name == "twin", len(tuner.data.tasks.keys) == 1
        features = tuner.folds[0].training.features
        is_unit_length = self.is_twin or tuner.kernel == "rbf"
        self._unit_of_C = 10.0 if is_unit_length else 10.0 / (features.shape[1] + 1)
        self._variance = features.var(axis=0).sum() or 1.0
        self._fixed: dict[str, Any] = {"kernel": tuner.kernel, "tol": _SEARCH_TOL}
        self._finest = "shared" if self.is_pooled else "own"
        self.point: dict[str, Any] = {"own": 0.0 if self.is_pooled else 0.01, "shared": 0.1}
        self.point |= {"gamma": 1.0, "epsilon": 0.1, "landmarks": None}

    def linear(self) -> Choice:
        self._search_variances(_POWERS)
        self._walk("epsilon", _EPSILONS)
        self._refine(self._finest, [1 / 3, 1, 3])
        best = self.tuner.validate(self._build(**self.point))
        if self.is_pooled or self.is_twin:
            return best
        per_feature = self.tuner.validate(replace(best.estimator, sharing="auto"))
        return min(best, per_feature, key=lambda choice: choice.loss)

    def kernel(self, landmarks: int | None) -> Choice:
        """Tune a kernel SVM: a coarse search on a few rows, and then a fine one on many.

        More rows usually want a narrower kernel and a larger C, so those are tried first.
        """
        is_exact = landmarks is None and self._can_be_exact()
        tol = _KERNEL_SEARCH_TOL if self.tuner.data.n_classes == 2 else _MANY_PLANES_TOL
        self._fixed |= {"tol": tol} | (
            _cache_settings(self.n_rows, self.kind.cache_size) if is_exact else {}
        )
        # A wide band leaves few support vectors, and so makes the search's fits quick.
        self.point |= {"own": 0.0 if self.is_pooled else 0.1, "shared": 1.0, "epsilon": 0.3}
        if self.is_twin and not is_exact:  # the others are quickest with an exact kernel here
            self.point["landmarks"] = min(landmarks or _FEWEST_LANDMARKS, _FEWEST_LANDMARKS)
        with warm_starts():
            self._walk("gamma", [4.0**k for k in range(4, -4, -1)])
            self._search_variances(_POWERS[::-1])
            self.tuner = self.tuner.with_more_rows()
            if not is_exact:
                self.point["landmarks"] = landmarks or self._grown_landmarks()
            self._refine("gamma", [2.0**k for k in range(3, -5, -1)])
            self._refine(self._finest, [3.0**k for k in range(2, -3, -1)])
            self._walk("epsilon", _EPSILONS)
            return self.tuner.validate(self._build(**self.point))

    def _can_be_exact(self) -> bool:
        if self.is_twin:
            return self.n_rows <= _MOST_EXACT_TWIN_ROWS
        return self.n_rows <= _MOST_EXACT_ROWS and exact_kernel_fits(self.n_rows)

    def _grown_landmarks(self) -> int:
        """The number of landmarks.

        It doubles while validation improves, as far as memory and rows allow.
        """
        most = min(_most_landmarks(self.n_rows), len(self.tuner.folds[0].train))
        counts = [min(_FEWEST_LANDMARKS, most)]
        while counts[-1] < most:
            counts.append(min(2 * counts[-1], most))
        self.point["landmarks"] = counts[0]
        self._walk("landmarks", counts)
        return self.point["landmarks"]

    def _search_variances(self, powers: Sequence[float]) -> None:
        if not self.is_pooled:
            self._walk("own", powers)
        self._walk("shared", powers)

    def _refine(self, name: str, factors: Sequence[float]) -> None:
        self._walk(name, [self.point[name] * factor for factor in factors])

    def _walk(self, name: str, values: Sequence[Any]) -> None:
        def build(value: Any) -> Any:
            return self._build(**self.point | {name: value})

        self.point[name] = self.tuner.walk(build, values, self.point[name])

    def _build(
        self, own: float, shared: float, gamma: float, epsilon: float, landmarks: int | None
    ) -> Any:
        settings = {"C": _rounded(self._unit_of_C * (own + shared))}
        settings["sharing"] = shared / (own + shared)
        if self.tuner.kernel != "linear":
            settings["gamma"] = _rounded(gamma / self._variance)
        if landmarks:
            settings |= {"n_features": landmarks, "random_state": self.tuner.splitter.seed}
        if hasattr(self.kind, "epsilon"):
            settings["epsilon"] = epsilon
        return self.kind(0, class_weight="balanced", **self._fixed, **settings)


def _cache_settings(n_rows: int, usual: float) -> dict[str, Any]:
    """Settings that cache the whole kernel if it fits, and else use coordinate descent."""
    whole, allowed = ceil(8 * n_rows**2 / 1e6), int(cache_allowance() / 1e6)
    if whole > allowed:
        return {"cache_size": allowed, "solver": "coordinate-descent"}
    return {"cache_size": whole} if whole > usual else {}


def _most_landmarks(n_rows: int) -> int:
    """The most landmarks that memory allows. A fit holds about three arrays of rows × landmarks."""
    return max(int(cache_allowance() / (3 * 8 * n_rows)), 1)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
