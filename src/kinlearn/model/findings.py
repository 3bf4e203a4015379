"""A table that answers a question about a model, with what its reader must know."""

from typing import Any, NamedTuple

import polars as pl


class TableFinding(NamedTuple):
    """`name` says what the rows are, and `inference` how they were tested.

    A row that cannot be estimated has nulls, and is named in the `caution`.
    """

    name: str
    title: str
    table: pl.DataFrame
    inference: str
    notes: list[str]
    caution: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        fields = {name: getattr(self, name) for name in ("title", "inference", "notes", "caution")}
        return {self.name: self.table.to_dicts()} | fields
