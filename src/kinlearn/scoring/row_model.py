"""What `predict` needs of a model, to apply it to a table whole or a piece at a time."""

import polars as pl

from kinlearn._base.notices import Notice, warn_of
from kinlearn.tabular.table import Table
from kinlearn.tabular.variables import Kinds


class RowModel:
    def kinds(self, table: Table | None = None) -> Kinds:
        """The columns that it needs; and, given a table, those of its others that it would use."""
        raise NotImplementedError

    def outputs(self, table: Table, coverage: float) -> tuple[pl.DataFrame, list[Notice]]:
        """One row for each of the table's, and what to warn of."""
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        """The columns that prediction needs."""
        return list(self.kinds())

    def apply(self, table: Table, coverage: float) -> pl.DataFrame:
        """The predictions for a table that has been read; see `kinlearn.predict`."""
        frame, notices = self.outputs(table, coverage)
        warn_of(notices)
        return frame
