"""Warnings about some of a table's rows, which add up over its batches and are then given once."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple


class UnseenTaskWarning(UserWarning):
    """Some rows belong to a task that the model was not fitted on."""


class Notice(NamedTuple):
    """Reads as `before`, the number of rows, `after`. Those with one `topic` say the same thing."""

    topic: tuple[str, ...]
    before: str
    n_rows: int
    after: str
    category: type[Warning] = UserWarning

    def __str__(self) -> str:
        return f"{self.before}{self.n_rows:,} row(s){self.after}"


def merge_notices(*lists: Iterable[Notice]) -> list[Notice]:
    """The first of each topic gives the wording, and so the example."""
    merged: dict[tuple[str, ...], Notice] = {}
    for notice in (notice for notices in lists for notice in notices):
        first = merged.get(notice.topic, notice._replace(n_rows=0))
        merged[notice.topic] = first._replace(n_rows=first.n_rows + notice.n_rows)
    return list(merged.values())


def warn_of(notices: Iterable[Notice]) -> None:
    for notice in notices:
        warnings.warn(str(notice), notice.category, stacklevel=4)
