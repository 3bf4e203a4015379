"""What kind a column is, and how it is written."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

# An "id" is a category in which only a blank is missing: "NA" may be a country or a store.
Kind = Literal["number", "date", "category", "id", "unused"]
Kinds = dict[str, Kind]

Usual = Callable[[], str | None]  # gives the convention for cells that fit more than one


@dataclass(frozen=True)
class ColumnType:
    """A column's kind and format. Each detail is None until some cells have shown it.

    `convention` is a number's decimal mark or a date's order. `zone` is a time zone's name, or the
    offsets that times had, such as "+01:00 +02:00". Two-digit years go no later than `last_year`.
    `missing` has the codes that stand for a gap, besides the usual ones. A number is `in_seconds`
    if its cells were clock times or durations.
    """

    kind: Kind
    convention: str | None = None
    currency: str | None = None
    zone: str | None = None
    last_year: int | None = None
    missing: tuple[str, ...] = ()
    in_seconds: bool | None = None

    def of_kind(self, kind: Kind) -> "ColumnType":
        return self if kind == self.kind else replace(self, kind=kind)
