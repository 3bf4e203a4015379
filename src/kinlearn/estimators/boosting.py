"""Boosted trees with group effects, as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import narwhals as nw
import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.docs import documented
from kinlearn._base.validation import check_choice, check_number, check_row_weights, require_target
from kinlearn.datasets.dataset import read_dataset
from kinlearn.datasets.roles import Roles
from kinlearn.families.table import number_family
from kinlearn.model.table_model import TableModel
from kinlearn.selection.date_features import splitter_of, tuner_for
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.shapes import SHAPES
from kinlearn.selection.split_request import Split
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect, Table
from kinlearn.terms.formula import Variable

_TARGET, _WEIGHT = "(target)", "(weight)"
_documented = partial(
    documented,
    X="pandas or Polars data frame, or array\nIt may hold text, dates and gaps.",
)


def _table(X: Any) -> Table:
    """An array's columns are named by their positions."""
    if not nw.dependencies.is_into_dataframe(X):
        values = check_array(X, ensure_all_finite="allow-nan")
        X = pl.DataFrame(values, [str(k) for k in range(values.shape[1])], orient="row")
    return open_source(X, (), Dialect()).preview


class _MixedBoosting(BaseEstimator):
    groups: Any
    shape: str
    split: str
    random_state: Any
    model_: TableModel

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    def _fit(self, X: Any, y: pl.Series, weights: Any, roles: Roles, family: Any = None) -> Self:
        frame, split = _table(X).frame, Split.parse(self.split)
        if len(y) != len(frame):
            raise ValueError(f"X has {len(frame)} rows, but y has {len(y)}.")
        self.n_features_in_ = frame.width
        if nw.dependencies.is_into_dataframe(X):
            self.feature_names_in_ = np.array(frame.columns, object)
        weights = pl.Series(_WEIGHT, check_row_weights(weights, len(y)))
        groups = [] if self.groups is None else np.ravel(self.groups).astype(str).tolist()
        roles = replace(roles, tasks=groups, time=split.column, weight=_WEIGHT, keep_wild=True)
        source = open_source(frame.with_columns(y.alias(_TARGET), weights), roles.named, Dialect())
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        split = split.settled(source, roles.found_in(source.preview))
        dataset = read_dataset(source, replace(roles, time=split.column), seed)
        dataset = replace(dataset, family=family or dataset.family)
        method = Mixed(shape=check_choice("shape", self.shape, SHAPES))
        splitter = splitter_of(sample := dataset.uniform_sample(), split, seed)
        tuner = tuner_for(method, splitter, np.arange(len(sample.y)), lambda: None)
        choice, recipe = method.tune(tuner), dataset.recipe().without(tuner.splitter.left_out)
        mixed, _, drift = method.fit(choice, dataset.design(recipe), tuner)
        notes = split.notes(sample.time)
        self.model_ = TableModel.of(dataset, recipe, mixed, choice.calibration, None, notes, drift)
        self.model_.time, self.model_.weight = split.time, None
        self.shape_, self.converged_ = mixed.shape, mixed.converged_
        return self

    def _outputs(self, X: Any, coverage: float = 0.9) -> pl.DataFrame:
        check_is_fitted(self, "model_")
        table = _table(X)
        if not hasattr(self, "feature_names_in_") and table.frame.width != self.n_features_in_:
            raise ValueError(
                f"X has {table.frame.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return self.model_.apply(table, coverage)


@dataclass(eq=False, repr=False)
class MixedBoostingRegressor(RegressorMixin, _MixedBoosting):
    """Boosted trees together with curves and random effects: the model of `fit --shape trees`.

    The trees' size and number are tuned within the training rows. Predicting needs no LightGBM.

    Parameters
    ----------
    groups : str, int, list of them, or None
        The columns of X that name each row's groups. "school/class" nests one in the other.
    family, power
        As in `MixedRegressor`.
    exposure : str, int or None
        The column of X that a count or an amount is proportional to.
    shape : {"trees", "auto", "smooth", "linear"}
        "auto" is the simplest that validation cannot tell from the best.
    split : {"auto", "random", "time:COLUMN", "new-tasks"}
        Which rows validation holds out. "auto" takes later ones if X has a time, as `fit` does.
    random_state : int, RandomState or None

    Attributes
    ----------
    model_ : TableModel
        For `kinlearn.show`, `explain`, `export` and `update`.
    shape_ : str
    converged_ : bool

    Examples
    --------
    >>> import numpy as np
    >>> x, shop = np.linspace(-2, 2, 300), np.arange(300) % 3
    >>> model = MixedBoostingRegressor(groups=1).fit(np.column_stack([x, shop]), x**2 + shop)
    >>> model.predict([[1.0, 0], [-1.0, 2]]).round()
    array([1., 3.])
    """

    groups: Any = None
    family: str = "gaussian"
    _: KW_ONLY
    power: float | str = 1.5
    exposure: str | int | None = None
    shape: str = "trees"
    split: str = "auto"
    random_state: Any = 0

    @_documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the model. Weights are as in `MixedRegressor`."""
        require_target(type(self).__name__, y)
        family, y = number_family(self.family, self.power), column_or_1d(y, dtype=float, warn=True)
        family.check(y, "y")
        if self.exposure is not None and (family.is_quadratic or self.family == "binomial"):
            raise ValueError(
                f"exposure multiplies a count or an amount, not a {self.family} target."
            )
        offsets = [] if self.exposure is None else [Variable(str(self.exposure), ("log",))]
        roles = Roles(_TARGET, target_type="number", offsets=offsets)
        return self._fit(X, pl.Series(y), sample_weight, roles, family)

    @_documented("array of shape (rows,)")
    def predict(self, X: Any) -> np.ndarray:
        """Each row's mean. A group that is new adds no effect."""
        return self._outputs(X)["prediction"].to_numpy(writable=True)

    @_documented("array of shape (rows, 2)", coverage="float between 0 and 1")
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The ends that hold a new observation with probability `coverage`."""
        coverage = check_number("coverage", coverage, 0, 1 - 1e-12, above=True)
        return self._outputs(X, coverage).select("lower", "upper").to_numpy()


@dataclass(eq=False, repr=False)
class MixedBoostingClassifier(ClassifierMixin, _MixedBoosting):
    """`MixedBoostingRegressor` for two or more classes.

    Parameters
    ----------
    groups, shape, split, random_state
        As in `MixedBoostingRegressor`.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    model_ : TableModel
        Its labels are positions in `classes_`.
    shape_, converged_
    """

    groups: Any = None
    _: KW_ONLY
    shape: str = "trees"
    split: str = "auto"
    random_state: Any = 0

    @_documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the model. A weight repeats its row."""
        require_target(type(self).__name__, y)
        check_classification_targets(y := column_or_1d(y, warn=True))
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; at least two are needed.")
        return self._fit(X, pl.Series(labels), sample_weight, Roles(_TARGET, target_type="label"))

    @_documented("array of shape (rows, classes)")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, in the order of `classes_`."""
        found = self._outputs(X)
        return found.select(f"probability_{k}" for k in range(len(self.classes_))).to_numpy()

    @_documented("array of shape (rows,)")
    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
