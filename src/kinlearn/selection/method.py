"""What `fit` and the comparison need to know of a method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.sample import RowSource, Sample, TableDesign
from kinlearn.model.description import Description
from kinlearn.selection.fitted import Fitted, multitask_predictor
from kinlearn.selection.held import held
from kinlearn.selection.later_intervals import learn_drift
from kinlearn.selection.tuning import Choice, Tuner, forecasts_of, tuning_rows
from kinlearn.terms.encoding import Encoding


class Method(ABC):
    """A way to fit a table's rows. The default methods here suit the multi-task estimators."""

    name: str  # as `--model` takes it
    title: str
    families: tuple[str, ...] = ("gaussian", "binomial", "multinomial")
    has_kernels = False
    can_refresh = True
    learns_its_penalties = False  # from the likelihood, with no search on held-out rows
    is_sparse = False  # each task departs from the shared model in few coefficients
    # Where it can fit a family that needs more than sums over rows, if the rows come in batches.
    batches: Literal["anywhere", "on Dask", "nowhere"] = "anywhere"
    # The setting that the report varies, to show what more and less sharing would do.
    sharing_setting = "sharing"
    sharing_values: Sequence[float] = (0.0, 0.1, 0.5, 0.9, 0.99, 0.999, 1.0)

    @property
    def needs_validation(self) -> bool:
        """Whether it needs held-out rows even for a numeric target with nothing to compare."""
        return False

    def needs_passes(self, has_classes: bool) -> bool:
        """Whether a fit needs many passes over the rows, and not only their sums."""
        return has_classes or self.batches == "on Dask"

    def prepared(self, dataset: Dataset) -> tuple[Dataset, "Method"]:
        """The dataset with the family that checks its target, and this method made ready for it."""
        if not (dataset.tasks.columns or dataset.encoding().inputs):
            name = dataset.profile.source.name
            problem = f"{name} has no column that varies, besides the target, to learn from."
            raise ValueError(" ".join([problem, *dataset.advice_on_sentences()]))
        return dataset, self

    @abstractmethod
    def tune(self, tuner: Tuner) -> Choice:
        """The best settings on the tuner's folds."""

    def with_landmarks(self, landmarks: int | None) -> "Method":
        """The same method with its kernel, if it has one, approximated by so many landmarks."""
        return self

    def as_mixed(self) -> "Method | None":
        """The method to use in its place for a new grouping or for effects in time, if any may be."""
        return None

    def quick(self, tuner: Tuner) -> Choice:
        """A similar model that is cheap enough to fit many times, to find which features help."""
        return self.tune(tuner)

    def trained(self, choice: Choice, rows: Any, tuner: Tuner) -> Any:
        """A copy of the chosen estimator, fitted to `rows`."""
        return replace(choice.estimator).fit(rows, None)

    def fit(self, choice: Choice, rows: RowSource, encoding: Encoding, tuner: Tuner) -> Fitted:
        """The final model."""
        estimator, data = self.final(choice, rows.design(encoding), tuner), tuner.data
        forecaster, noise = self.forecaster(choice, estimator, tuner)
        drift = learn_drift(forecasts_of(forecaster, tuner, noise), data.family, data.time)
        predictor = multitask_predictor(estimator, data, choice.calibration, noise)
        description = Description(
            estimator._estimator_name,
            estimator._summary(),
            is_sparse=self.is_sparse,
            can_refresh=self.can_refresh,
        )
        return Fitted(encoding, replace(predictor, drift=drift), description, held(estimator))

    def final(self, choice: Choice, rows: Any, tuner: Tuner) -> Any:
        """As `trained`, for the model that is kept."""
        return self.trained(choice, rows, tuner)

    def forecaster(self, choice: Choice, final: Any, tuner: Tuner) -> tuple[Any, float | None]:
        """The estimator that represents `final` in folds; and its RMSE, if intervals need that."""
        return choice.estimator, None

    def notes(self, fitted: Fitted, dataset: Dataset, choice: Choice, tuner: Tuner) -> list[str]:
        """What the user should know of how the model came about."""
        most = min(tuning_rows(tuner.kernel, tuner.data.n_classes), len(tuner.data.y))
        is_sampled = bool(choice.loss) and dataset.profile.n_rows > most
        return [f"Tuning used a sample of up to {most:,} rows."] * is_sampled

    def reason_to_skip(self, data: Sample, encoding: Encoding, is_batched_here: bool) -> str | None:
        """Why `--model auto` should leave it out for these rows, if it should."""
        return None

    def how_to_add_curves(self, kernel: str) -> str:
        """Advice on getting curves. `--shape` cannot go with a formula, a kernel or another model."""
        given = "--model" if kernel == "linear" else "--model and --kernel"
        return f"For a model with curves or trees, pass --shape auto in place of {given}."

    @property
    def may_have_trees(self) -> bool:
        return False

    def settled(self, choice: Choice, rows: TableDesign, tuner: Tuner) -> Choice:
        """The choice with any settings fixed that its estimator would tune on these rows."""
        return choice

    @property
    def is_plain(self) -> bool:
        """Whether, given no groups, it is the comparison's plain linear model over again."""
        return False

    def with_sharing(self, estimator: Any, value: float) -> Any:
        return replace(estimator, **{self.sharing_setting: value})

    def unshared(self, choice: Choice, tuner: Tuner, pooled: bool) -> list[Choice]:
        """Its own pooled or separate form, as a baseline, if the plain ridge is no fair substitute."""
        return []

    def without_groups(self, choice: Choice) -> Choice | None:
        """Its own form with no groups, if that has curves or trees that the plain baselines lack."""
        return None
