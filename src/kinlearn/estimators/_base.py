"""What the estimators of a table share: each holds a `TableModel`, and reads rows as it does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kinlearn._base.docs import documented
from kinlearn._base.notices import warn_of
from kinlearn._base.progress import Progress
from kinlearn._base.validation import check_data
from kinlearn.datasets.dataset import Dataset
from kinlearn.estimators._tables import columns_in, is_frame, label_texts, table_of
from kinlearn.model.table_model import TableModel
from kinlearn.selection.automatic_groupings import with_automatic_groupings
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.split_request import Split
from kinlearn.selection.training import train
from kinlearn.tables.table import Table
from kinlearn.terms.design import Design


class TableEstimator(BaseEstimator):
    keep_case: bool
    bands: Any
    increasing: Any
    decreasing: Any
    model_: TableModel
    classes_: np.ndarray
    _uses_history = False  # whether rows of training's periods get their own states

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _train(
        self, X: Any, dataset: Dataset, method: Mixed, split: Split, classes: np.ndarray | None
    ) -> None:
        """Fit `model_`. The dataset's labels are positions in `classes`, and X gives the
        columns' names."""
        dataset, method = method.prepared(dataset)
        chosen = with_automatic_groupings(dataset, method, dataset.uniform_sample, split)
        model = train(*chosen, split, Progress(False, 2))
        model.weight = None  # it was given to `fit`, and is no column of the rows to predict
        model.classes = None if classes is None else label_texts(classes)
        self.model_ = model
        labels = list(X if isinstance(X, Mapping) else getattr(X, "columns", ()))
        self.n_features_in_ = len(labels) or len(columns_in(X))
        self.__dict__.pop("feature_names_in_", None)
        if any(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.array(list(map(str, labels)), object)

    @documented("dict", row="dict\nEach column's value.")
    def predict_one(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """One row's outputs, as `TableModel.predict_one` gives them."""
        check_is_fitted(self, "model_")
        return self.model_.predict_one(row)

    def _event(self) -> Any:
        check_is_fitted(self, "model_")
        event = self.model_.event
        return None if event is None else self.classes_[label_texts(self.classes_).index(event)]

    def _in_class_order(self, probabilities: np.ndarray) -> np.ndarray:
        """Reorder the probabilities from the model's own order of labels to the sorted `classes_`."""
        own = self.model_.classes or []
        return probabilities[:, list(map(own.index, label_texts(self.classes_)))]

    def _table(self, X: Any) -> Table:
        """X as a typed table. Named columns are matched by name, and an array's by position."""
        check_is_fitted(self, "model_")
        names, model = getattr(self, "feature_names_in_", None), self.model_
        columns = columns_in(X)
        has_names = is_frame(X) and (names is not None or set(model.columns) <= columns.keys())
        if not has_names:
            check_data(self, X, reset=False, skip_check_array=True)
            own = map(str, range(len(columns))) if names is None else names
            columns = dict(zip(own, columns.values(), strict=True))
        optional = [name for name in model.optional_kinds if name in columns]
        table = table_of(columns, [*model.columns, *optional])
        return model.schema.reading(model.kinds(table)).read(table)[1]

    def _design(self, table: Table) -> Design:
        design, notices = self.model_.design(table, self._uses_history)
        warn_of(notices)
        return design
