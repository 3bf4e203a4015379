"""Warnings about some of a table's rows, which add up over its pieces and are then given once."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple


class Remark(NamedTuple):
    """Reads as `before`, the number of rows, `after`. Those with one `topic` say the same thing."""

    topic: tuple[str, ...]
    before: str
    n_rows: int
    after: str
    category: type[Warning] = UserWarning

    def __str__(self) -> str:
        return f"{self.before}{self.n_rows:,} row(s){self.after}"


def merge_remarks(*lists: Iterable[Remark]) -> list[Remark]:
    """The first of each topic gives the wording, and so the example."""
    merged: dict[tuple[str, ...], Remark] = {}
    for remark in (remark for remarks in lists for remark in remarks):
        first = merged.get(remark.topic, remark._replace(n_rows=0))
        merged[remark.topic] = first._replace(n_rows=first.n_rows + remark.n_rows)
    return list(merged.values())


def warn_of(remarks: Iterable[Remark]) -> None:
    for remark in remarks:
        warnings.warn(str(remark), remark.category, stacklevel=4)
