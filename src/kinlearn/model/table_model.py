"""The model that users hold: it predicts a table or one row, and shows its coefficients."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import polars as pl

from kinlearn._base.display import brief_html
from kinlearn._base.validation import check_number
from kinlearn._base.words import counted
from kinlearn.model.coefficient_table import coefficient_table
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.row_scorer import RowScorer
from kinlearn.model.scorecard_writer import scorecard
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect


class TableModel(FittedTable):
    """What `kinlearn.fit` learns, and `kinlearn.predict` and `kinlearn.show` take.

    For a ridge, a lasso or an SVM, `estimator` is the scikit-learn estimator. It was fitted on the
    encoded features, with positions in `tasks` as its task ids and positions in `classes` as its
    labels. It is None for a mixed, an imported or a refreshed model. `classes` is None for a number.
    """

    def predict(self, data: Any, coverage: float = 0.9) -> pl.DataFrame:
        """As `kinlearn.predict`, for a path, a data frame or a list of dicts that fits in memory."""
        check_number("coverage", coverage, 0, 0.999999, above=True)
        return self.apply(open_source(data, self.columns, Dialect()).preview, coverage)

    @cached_property
    def _row_scorer(self) -> RowScorer:
        return RowScorer(scorecard(self)._asdict())

    def predict_one(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """One row's `prediction`, and for labels its `score` and probabilities, with no interval.

        It is the `predict` of the Python export: it takes typed values, and is safe from several
        threads. The first call prepares the model.
        """
        return self._row_scorer.predict(row)

    @property
    def coefficients(self) -> pl.DataFrame:
        """`term` and `estimate`, with `group` and `level` for a deviation. Trees are left out."""
        return coefficient_table(self)

    def __repr__(self) -> str:
        name = self.description.name
        return f"TableModel(target={self.target!r}, task={self.task!r}, estimator={name})"

    def _repr_html_(self) -> str:
        found = self.overview()
        groups = "".join(
            f", {counted(n, 'level')} of {name}" for name, n in found["groupings"].items()
        )
        size = f"{counted(found['n_features'], 'feature')}; {found['n_rows']:,} rows{groups}"
        event = "" if self.event is None else f" The event is {self.event!r}."
        line = f"Predicts {self.target} from {size}.{event}"
        rows = []
        if self.predictor.has_coefficients and len(shared := self.predictor.equations[-1]) == 1:
            pairs = zip(self.terms.with_intercept, self.terms.of(shared[0]).tolist(), strict=True)
            rows = [[name, f"{value:.4g}"] for name, value in pairs]
        return brief_html(self.description.name, [line], ["term", "shared coefficient"], rows)
