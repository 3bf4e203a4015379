"""Warnings. Those about some of a table's rows add up over its batches, and are then given once."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kinlearn._base.words import counted

_silences: list[None] = []  # like a filter of warnings, it holds for every thread


class UnseenTaskWarning(UserWarning):
    """Some rows belong to a task that the model was not fitted on."""


def warn_unconverged(message: str, stacklevel: int = 2) -> None:
    """Give scikit-learn's warning. Loading that library takes longer than a small fit, so it waits."""
    if not _silences:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


@contextmanager
def ignoring_unconverged() -> Iterator[None]:
    """Silence `warn_unconverged`. A filter would have to load the warning's class."""
    _silences.append(None)
    try:
        yield
    finally:
        _silences.pop()


class Notice(NamedTuple):
    """A warning that reads as `before`, the number of rows, `after`. One `topic` is one warning.

    It is given only if `n_rows` is above `usual` and at least `fewest`.
    """

    topic: tuple[str, ...]
    before: str
    n_rows: int
    after: str
    category: type[Warning] = UserWarning
    usual: float = -1.0
    fewest: int = 0

    def __str__(self) -> str:
        return self.before + counted(self.n_rows, "row", self.after)


def merge_notices(*lists: Iterable[Notice]) -> list[Notice]:
    """Add up the notices of each topic. The first supplies the wording, including any example."""
    merged: dict[tuple[str, ...], Notice] = {}
    for notice in (notice for notices in lists for notice in notices):
        first = merged.get(notice.topic, notice._replace(n_rows=0, usual=0.0))
        merged[notice.topic] = first._replace(
            n_rows=first.n_rows + notice.n_rows, usual=first.usual + notice.usual
        )
    return list(merged.values())


def warn_of(notices: Iterable[Notice]) -> None:
    for notice in notices:
        if notice.n_rows > notice.usual and notice.n_rows >= notice.fewest:
            warnings.warn(str(notice), notice.category, stacklevel=4)
