"""`--split` and `--time`, and the split that they give on a table."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kinlearn.datasets.roles import Roles
from kinlearn.datasets.timeline import find_time
from kinlearn.tables.source import TableSource
from kinlearn.tables.table import fold
from kinlearn.tables.times import NO_TIME


class Split(NamedTuple):
    """`kind` is "random", "time", "new-tasks" or, until it is `settled`, "auto".

    `time` is as `--time` takes it, and `reason` says why "auto" came to this.
    """

    kind: str
    time: str | None = None
    reason: str | None = None

    @classmethod
    def parse(cls, split: str, time: str | None = None) -> "Split":
        kind, _, column = str(split).partition(":")
        if not (split in ("auto", "random", "new-tasks") or (kind == "time" and (column or time))):
            raise ValueError(
                f"--split must be auto, random, time:COLUMN or new-tasks, not {split!r}."
            )
        if kind == "time" and time and (time == NO_TIME or fold(column or time) != fold(time)):
            raise ValueError(f"--split {split} cannot go with --time {time}: leave one out.")
        return cls(kind, column or time)

    @property
    def column(self) -> str | None:
        return None if self.time == NO_TIME else self.time

    def with_no_search(self) -> "Split":
        """Random rows, unless a split or a time was given."""
        return self._replace(kind="random") if self.kind == "auto" and not self.time else self

    def settled(self, source: TableSource, roles: Roles, earlier: str | None = None) -> "Split":
        """The split with "auto" resolved. `earlier` is the time column of a model being updated."""
        column = self.column and source.preview.find(self.column)
        if column and fold(column) == fold(roles.target):
            raise ValueError(f"The target {column!r} cannot also be the time.")
        if self.kind != "auto":
            return self._replace(time=column or self.time)
        if self.time == NO_TIME:
            return Split("random", NO_TIME, "the table was said to have no time")
        if not column and roles.formula and roles.formula.times:
            column = source.preview.find(roles.formula.times[0])
        column, reason, *_ = find_time(source, replace(roles, time=column), earlier)
        return Split("time" if column else "random", column, reason)

    def notes(self, times: np.ndarray | None) -> list[str]:
        rows = "later" if self.kind == "time" else "random"
        notes = [f"Validation holds out {rows} rows, as {self.reason}."] if self.reason else []
        if self.kind == "time" and times is not None and not np.isfinite(times).all():
            notes.append(f"Rows with no {self.time!r} are never held out.")
        return notes
