"""The refresh with shared changes, as estimators."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from kinlearn._base.docs import documented
from kinlearn._base.partitioned import refuse_partitioned
from kinlearn._base.validation import check_count, dense
from kinlearn.families.family import Family
from kinlearn.families.table import count_equations, usual_family
from kinlearn.multitask import _tasks
from kinlearn.multitask._estimator import MultiTaskClassifier, MultiTaskEstimator
from kinlearn.multitask._rows import TrainingSet
from kinlearn.terms.planes import Planes
from kinlearn.tracking.candidates import Candidates
from kinlearn.tracking.deployed import Deployed, Limits
from kinlearn.transfer import _inputs, _search
from kinlearn.transfer._estimator import FamilyRegressor, LogisticClassifier
from kinlearn.transfer._shared import SharedChanges
from kinlearn.transfer.refresh import refresh
from kinlearn.transfer.sources import source_parameters


class _SharedChange(MultiTaskEstimator):
    @classmethod
    def from_model(cls, model: Any, **parameters: Any) -> Self:
        """An unfitted estimator whose source is `model`.

        Parameters
        ----------
        model : fitted linear model
            One of kinlearn's linear multi-task models, or any that `TransferLasso.from_model` takes.
        **parameters
            Any others of the estimator.

        Returns
        -------
        estimator of this class
        """
        if not hasattr(model, "tasks_"):
            found = source_parameters(cls, model, parameters)
            found["hold_intercepts"] = not found.pop("fit_intercept", True)
            return cls(**found | parameters)
        is_logistic = isinstance(model, LogisticClassifier) or vars(model).get("loss") == "logistic"
        if not is_logistic if is_classifier(cls()) else is_classifier(model):
            raise ValueError(
                f"This {type(model).__name__} cannot be the source of a {cls.__name__}."
            )
        found = {
            k: v for k, v in vars(model).items() if k in ("task_column", "family", "power", "size")
        }
        found |= {"classes": model.classes_.tolist()} if is_logistic else {}
        found["source_tasks"] = dict(zip(model.tasks_.tolist(), model.planes_, strict=False))
        found |= {"source_coef": model.shared_coef_, "source_intercept": model.shared_intercept_}
        return cls(**found | parameters)

    def _names(self, width: int) -> Any:
        names = getattr(self, "feature_names_in_", None)
        return (
            np.delete(names, self.task_index_ or 0)
            if names is not None and len(names) > width
            else names
        )

    def _sources(self, data: TrainingSet, n_equations: int) -> tuple[Planes, np.ndarray]:
        """Planes for the source's tasks and the new ones, and each row's place among them."""
        width, ids, given = data.features.shape[1], self.tasks_, self.source_tasks or {}
        coef, _ = _inputs.align_source(self.source_coef, self._names(width), (n_equations, width))
        intercept = 0.0 if self.source_intercept is None else self.source_intercept
        shared = np.column_stack(
            [coef, _inputs.as_numbers("source_intercept", intercept) + 0 * coef[:, 0]]
        )
        self.tasks_ = _tasks.number_tasks(
            np.array([*given, *ids.tolist()], ids.dtype if not given else None)
        )[0]
        values = np.tile(shared, (len(self.tasks_) + 1, 1, 1))
        if given:
            equations = _inputs.as_numbers("source_tasks", list(given.values()))
            if equations[0].size != shared.size:
                raise ValueError(
                    f"Each of source_tasks needs {width} coefficients and an intercept."
                )
            places = _tasks.match_tasks(self.tasks_, np.array(list(given)))
            values[places] = equations.reshape(-1, *shared.shape)
        return Planes(values), _tasks.match_tasks(self.tasks_, ids)[data.tasks]

    def _limits(self, width: int) -> Limits:
        names = self._names(width)
        steps = np.full(width, np.inf)
        for key, size in self.max_step.items() if isinstance(self.max_step, dict) else ():
            steps[_tasks.locate_column(key, names, width)] = size
        if not isinstance(self.max_step, dict | None):
            steps[:] = self.max_step
        if not (steps >= 0).all():
            raise ValueError("max_step must be 0 or more.")
        cap = None if self.max_changes is None else check_count("max_changes", self.max_changes, 0)
        return Limits(steps, bool(self.keep_sign), 0.0 if self.hold_intercepts else np.inf, cap)

    def _refresh(
        self, data: TrainingSet, family: Family, n_equations: int, sample_weight: Any
    ) -> Self:
        source, tasks = self._sources(data, n_equations)
        X, has_tasks = dense(data.features), self.task_column is not None
        rows = replace(data.design, features=X, groupings=(tasks,))
        rows = replace(rows, offset=rows.add_offset(source.scores(X, tasks)))
        origin, limits = np.zeros(X.shape[1]), self._limits(X.shape[1])
        old = Deployed(source.coefficients, family, X.std(axis=0), origin, limits, 1.0, has_tasks)
        folds = _search.make_folds(self.cv, data, sample_weight, tasks, self.random_state)
        done = refresh(old, rows, [(rows.take(a), rows.take(b)) for a, b in folds], SharedChanges)
        change = done.change or source.coefficients.zeros()
        self.planes_ = source.values + change.equations()
        self.n_changes_ = Candidates(old, rows, origin).count(change)
        shape = (*self._plane_axes(), -1)
        self.shared_change_ = change.shared.reshape(shape)
        self.task_changes_ = change.dense(0).reshape(len(self.tasks_), *shape)
        return self


@dataclass(eq=False, repr=False)
class SharedChangeRegressor(FamilyRegressor, _SharedChange):
    """Refresh a model of many tasks, so that a drift common to all of them is one change.

    Each coefficient may change for all tasks or for one. Validation chooses how many do, and those
    are fitted with no shrinkage. If no refresh clearly beats the source, nothing changes.

    Parameters
    ----------
    task_column : str, int or None
    source_coef, source_intercept
        The shared model, as in `TransferLasso`. See also `from_model`.
    source_tasks : dict, optional
        From a task to its own coefficients, followed by its intercept. Other tasks have the shared ones.
    max_changes : int, optional
        A shift in an intercept counts too. There are never more than 300.
    max_step : float, or dict from feature to float
        The most that a coefficient may move. Zero freezes it.
    keep_sign : bool
        No coefficient passes through zero.
    hold_intercepts : bool
    family, power, size
        As in `TransferLasso`.
    cv, random_state
        As in `TransferLassoCV`.

    Attributes
    ----------
    tasks_, coef_, intercept_, shared_coef_, shared_intercept_
        The refreshed model.
    shared_change_, task_changes_ : arrays, (features + 1,) and (tasks, features + 1)
        What was added to the source, with the intercept last.
    n_changes_ : int

    Examples
    --------
    >>> import numpy as np
    >>> x, shop = np.random.default_rng(0).normal(size=(1000, 2)), np.arange(1000) % 20
    >>> y = 1.5 * x[:, 0] + 2 * x[:, 1] * (shop == 3)
    >>> model = SharedChangeRegressor(0, source_coef=[1, 0]).fit(np.column_stack([shop, x]), y)
    >>> model.n_changes_, model.shared_change_.round(2).tolist()
    (2, [0.5, 0.0, 0.0])
    """

    task_column: str | int | None = None
    _: KW_ONLY
    source_coef: Any = None
    source_intercept: Any = None
    source_tasks: Any = None
    max_changes: int | None = None
    max_step: Any = None
    keep_sign: bool = False
    hold_intercepts: bool = False
    family: str = "gaussian"
    power: float = 1.5
    size: float = 1.0
    cv: Any = 5
    random_state: Any = 0

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Choose the changes, and fit them."""
        refuse_partitioned("A refresh with shared changes", "use a sample of the rows", X)
        data, family = self._training_set(X, y, sample_weight), _inputs.family_of(vars(self))
        family.check(target := _inputs.as_numbers("y", data.y), "y")
        data = _inputs.with_offset(data._replace(y=target), offset, np.shape(y)[0])
        return self._refresh(data, family, 1, sample_weight)


@dataclass(eq=False, repr=False)
class SharedChangeClassifier(LogisticClassifier, MultiTaskClassifier, _SharedChange):
    """`SharedChangeRegressor` with the log loss. `classes` is as in `TransferLogisticRegression`."""

    task_column: str | int | None = None
    _: KW_ONLY
    source_coef: Any = None
    source_intercept: Any = None
    source_tasks: Any = None
    max_changes: int | None = None
    max_step: Any = None
    keep_sign: bool = False
    hold_intercepts: bool = False
    classes: Any = None
    cv: Any = 5
    random_state: Any = 0

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the changes, and fit them."""
        refuse_partitioned("A refresh with shared changes", "use a sample of the rows", X)
        data = self._training_set(X, y, sample_weight)
        self.classes_, labels = _inputs.number_classes(data.y, self.classes)
        family, n_equations = usual_family(len(self.classes_)), count_equations(len(self.classes_))
        return self._refresh(data._replace(y=labels), family, n_equations, sample_weight)
