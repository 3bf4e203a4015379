"""What `fit` and the comparison need to know of a method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sklearn.base import clone

from kinlearn.datasets.sample import TableDesign
from kinlearn.families.table import GAUSSIAN
from kinlearn.model.drift import Drift
from kinlearn.selection.later_intervals import forecasts_of, learn_drift
from kinlearn.selection.tuning import Choice, Tuner


class Fitted(NamedTuple):
    """`noise` is the validation RMSE, if intervals have to come from that."""

    estimator: Any
    noise: float | None = None
    drift: Drift | None = None


class Method(ABC):
    """A way to fit a `Design`. Its estimators follow `model.predictor.FittedEstimator`."""

    title: str
    estimators: tuple[type, ...]
    families: tuple[str, ...] = ("gaussian", "binomial", "multinomial")
    has_kernels = False
    can_refresh = True
    # Where it can fit a family that needs more than sums over rows, if the rows come in batches.
    batches: Literal["anywhere", "on Dask", "nowhere"] = "anywhere"
    # The setting that the report varies, to show what more and less sharing would do.
    sharing_setting = "sharing"
    sharing_values: Sequence[float] = (0.0, 0.1, 0.5, 0.9, 0.99, 0.999, 1.0)
    needs_validation = False  # even for a number, and with nothing to compare

    @abstractmethod
    def tune(self, tuner: Tuner) -> Choice:
        """The best settings on the tuner's folds."""

    def with_landmarks(self, landmarks: int | None) -> "Method":
        """The same method with its kernel, if it has one, approximated by so many landmarks."""
        return self

    def quick(self, tuner: Tuner) -> Choice:
        """A like model that is cheap enough to fit many times, to find which features help."""
        return self.tune(tuner)

    def trained(self, choice: Choice, rows: Any, tuner: Tuner) -> Any:
        """A copy of the chosen estimator, fitted to `rows`."""
        return clone(choice.estimator).fit(rows, None)

    def fit(self, choice: Choice, rows: Any, tuner: Tuner) -> Fitted:
        """The final estimator, with what its intervals need."""
        drift = learn_drift(forecasts_of(choice.estimator, tuner), GAUSSIAN, tuner.data.time)
        return Fitted(self.trained(choice, rows, tuner), drift=drift)

    def reason_to_skip(self, tuner: Tuner, is_batched_here: bool) -> str | None:
        """Why `--model auto` should leave it out for these rows, if it should."""
        return None

    @property
    def may_have_trees(self) -> bool:
        return False

    def settled(self, choice: Choice, rows: TableDesign, tuner: Tuner) -> Choice:
        """The choice with any settings fixed that its estimator would tune on these rows."""
        return choice

    def with_sharing(self, estimator: Any, value: float) -> Any:
        return clone(estimator).set_params(**{self.sharing_setting: value})

    def unshared(self, choice: Choice, tuner: Tuner, pooled: bool) -> list[Choice]:
        """Its own pooled or separate form, as a baseline, if the plain ridge does not stand for that."""
        return []

    def without_groups(self, choice: Choice) -> Choice | None:
        """Its own form with no groups, if that has curves or trees that the plain baselines lack."""
        return None
