"""Boosted trees with group effects, as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from kinlearn._base.docs import documented
from kinlearn._base.notices import warn_of
from kinlearn._base.partitioned import refuse_partitioned
from kinlearn._base.validation import check_choice, check_number, check_row_weights, require_target
from kinlearn.datasets.dataset import read_dataset
from kinlearn.datasets.roles import Roles
from kinlearn.estimators._base import TableEstimator
from kinlearn.estimators._tables import (
    WEIGHT,
    columns_in,
    declared_labels,
    label_texts,
    target_name,
)
from kinlearn.families.table import number_family
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.shapes import SHAPES
from kinlearn.selection.split_request import Split
from kinlearn.tables.frames import from_columns
from kinlearn.tables.source import TableSource
from kinlearn.terms.bands import given_bands
from kinlearn.terms.directions import given_signs
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.level_order import class_order

_documented = partial(
    documented,
    X="pandas or Polars data frame, or array\nIt may hold text, dates and gaps.",
)


def _column(names: list[str], given: Any) -> str:
    """A column's name. A whole number is a position, unless a column has that name."""
    is_position = isinstance(given, Integral) and str(given) not in names
    return names[given] if is_position and -len(names) <= given < len(names) else str(given)


class _MixedBoosting(TableEstimator):
    groups: Any
    shape: str
    split: str
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(
        self,
        X: Any,
        y: pl.Series,
        weights: Any,
        method: Mixed,
        classes: np.ndarray | None = None,
        exposure: Any = None,
    ) -> Self:
        """`y` has numbers, or positions in `classes`."""
        refuse_partitioned(type(self).__name__, "compute the data frame", X)
        columns, split = (
            {name: cells() for name, cells in columns_in(X).items()},
            Split.parse(self.split),
        )
        names = list(columns)
        if names and len(y) != len(columns[names[0]]):
            raise ValueError(f"X has {len(columns[names[0]])} rows, but y has {len(y)}.")
        groups = [] if self.groups is None else np.ravel(np.array(self.groups, object)).tolist()
        roles = Roles(
            target_name(y, names),
            [_column(names, each) for each in groups],
            split.column,
            target_type="number" if classes is None else "label",
            keep_case=bool(self.keep_case),
            weight=WEIGHT,
            offsets=[]
            if exposure is None
            else [FormulaVariable(_column(names, exposure), ("log",))],
            keep_wild=True,
            bands=given_bands(self.bands),
            signs=given_signs(self.increasing, self.decreasing),
        )
        table = from_columns(
            columns | {roles.target: y, WEIGHT: check_row_weights(weights, len(y))}
        )
        source = TableSource(table, table.n_rows)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        split = split.settled(source, roles.found_in(table))
        dataset = read_dataset(source, replace(roles, time=split.column), seed)
        shape = check_choice("shape", self.shape, SHAPES)
        self._train(
            X, dataset, replace(method, shape=shape, checks_groupings=False), split, classes
        )
        description = self.model_.description
        self.shape_ = description.shape or "linear"
        self.converged_ = all(fit.converged for fit in description.fits)
        return self

    def _outputs(self, X: Any, coverage: float = 0.9) -> pl.DataFrame:
        table = self._table(X)
        frame, notices = self.model_.outputs(table, coverage)
        warn_of(notices)
        return frame


def _named(values: np.ndarray, y: Any) -> pl.Series:
    return pl.Series(name if isinstance(name := getattr(y, "name", None), str) else "", values)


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
    keep_case : bool, default=False
        Whether levels that differ only by letter case are kept apart.
    bands, increasing, decreasing
        As in `MixedRegressor`.

    Attributes
    ----------
    model_ : TableModel
        What `kinlearn.show`, `explain`, `export` and `update` use of the estimator.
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
    keep_case: bool = False
    bands: Mapping[str, Sequence[float]] | None = None
    increasing: Any = None
    decreasing: Any = None

    @_documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the model. Weights are as in `MixedRegressor`."""
        require_target(type(self).__name__, y)
        family, values = (
            number_family(self.family, self.power),
            column_or_1d(y, dtype=float, warn=True),
        )
        family.check(values, "y")
        if self.exposure is not None and not family.link.is_multiplicative:
            raise ValueError(
                f"exposure multiplies a count or an amount, not a {self.family} target."
            )
        method = Mixed(self.family, power=self.power)
        return self._fit(X, _named(values, y), sample_weight, method, exposure=self.exposure)

    @_documented("array of shape (rows,)")
    def predict(self, X: Any) -> np.ndarray:
        """Each row's mean. For a new group, it is the mean over all groups."""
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
    groups, shape, split, random_state, keep_case, bands, increasing, decreasing
        As in `MixedBoostingRegressor`.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    event_ : label
    model_ : TableModel
    shape_, converged_
    """

    groups: Any = None
    _: KW_ONLY
    shape: str = "trees"
    split: str = "auto"
    random_state: Any = 0
    keep_case: bool = False
    bands: Mapping[str, Sequence[float]] | None = None
    increasing: Any = None
    decreasing: Any = None

    @_documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the model. A weight repeats its row."""
        require_target(type(self).__name__, y)
        check_classification_targets(values := column_or_1d(y, warn=True))
        self.classes_, labels = np.unique(values, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; at least two are needed.")
        order = class_order(label_texts(self.classes_), declared_labels(y), None, keep_case=True)
        target = _named(np.argsort(order)[labels], y)
        return self._fit(X, target, sample_weight, Mixed(), self.classes_[order])

    @property
    def event_(self) -> Any:
        """Of two labels, the one that the scores are for. It is None if there are more."""
        return self._event()

    @_documented("array of shape (rows, classes)")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, in the order of `classes_`."""
        design = self._design(self._table(X))
        return self._in_class_order(self.model_.predictor.predict(design))

    @_documented("array of shape (rows,)")
    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
