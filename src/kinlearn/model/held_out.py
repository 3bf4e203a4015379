"""The rows that a stream never learns, so that the saved model can be scored on them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kinlearn.online import AnswerCounts, RunningCalibration
from kinlearn.tables.hashing import Entries

_MOST_ROWS = 1000
# 2⁶⁴ over the golden ratio. Its multiples spread evenly, and fall in step with no cycle of the rows.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _draws(places: np.ndarray) -> np.ndarray:
    """A number between 0 and 1 for each place in the stream, counted from 1."""
    return (places.view(np.uint64) * _GOLDEN >> np.uint64(11)).view(np.int64) * 2.0**-53


def are_held_out(places: np.ndarray, share: float) -> np.ndarray:
    """`share` of the first rows, and then ever fewer."""
    return _draws(places) < np.minimum(share, _MOST_ROWS / places)


class _HeldRow(NamedTuple):
    ids: np.ndarray
    values: np.ndarray
    signs: np.ndarray


@dataclass
class HeldOutRows:
    """About a thousand rows at most, by place, from all over the stream alike. They are never saved."""

    rows: dict[int, _HeldRow] = field(default_factory=dict)

    def add(
        self, entries: Entries, rows: np.ndarray, places: np.ndarray, signs: np.ndarray
    ) -> None:
        """Copy these `rows` of the entries, and let go of as many as the stream has outgrown."""
        spans = map(slice, entries.starts[rows].tolist(), entries.starts[rows + 1].tolist())
        for place, span, own in zip(places.tolist(), spans, signs, strict=True):
            self.rows[place] = _HeldRow(
                entries.ids[span].copy(), entries.values[span].copy(), own.copy()
            )
        if len(rows):
            held = np.fromiter(self.rows, np.int64)
            for place in held[_draws(held) >= _MOST_ROWS / held[-1]].tolist():
                del self.rows[place]

    def signs(self, n_labels: int) -> np.ndarray:
        """A label that first came later is one that these rows do not have."""
        signs = np.full((len(self.rows), n_labels), -1, np.int8)
        for out, row in zip(signs, self.rows.values(), strict=True):
            out[: len(row.signs)] = row.signs
        return signs

    @property
    def entries(self) -> Entries:
        ids, values, _ = zip(*self.rows.values(), strict=True)
        return Entries(np.concatenate(ids), np.concatenate(values), np.cumsum([0, *map(len, ids)]))


@dataclass
class HeldOutScore:
    """How the saved model and the majority did on the held-out rows.

    `spread` is the standard deviation of a row's number of wrong labels. If the running scores could
    not be trusted, the held-out rows also chose the model's `candidate` and its `calibration`.
    """

    counts: AnswerCounts
    majority: AnswerCounts
    spread: float
    candidate: int | None = None
    calibration: RunningCalibration | None = None
