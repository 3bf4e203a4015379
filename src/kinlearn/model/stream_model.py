"""The model that `stream` makes: its learners, how it reads rows, and how far it has read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from kinlearn import online
from kinlearn._base.memory import require_memory
from kinlearn.model.majority import Majority
from kinlearn.online import LabelLearner, Rows
from kinlearn.tables.hashing import Entries, number_ids
from kinlearn.tables.labels import Tags
from kinlearn.tables.source import stream_batches
from kinlearn.tables.stream_recipe import StreamRecipe
from kinlearn.tables.svmlight import MOST_FEATURES, svmlight_batches
from kinlearn.tables.table import Dialect, Table

METRICS = {"rows": "row_error", "labels": "label_error", "f1": "f1"}
MOST_LABELS = 10_000
_LABEL_CELLS = 2**22  # how much of the label matrix is made at once
_OPENING_ROWS = 20
# Each point of a curve is a tenth further on than the last, so no stream has 400 of them.
_CURVE_ROWS = np.geomspace(10, 1e17, 387).round().astype(np.int64)


@dataclass
class Bookmark:
    """How many rows of the current stream are learned, and which, however they were cut up."""

    n_rows: int = 0
    digest: int = 0
    opening: list[int] = field(default_factory=list)

    def advance(self, marks: np.ndarray) -> None:
        self.opening += marks[: _OPENING_ROWS - len(self.opening)].tolist()
        places = 2 * np.arange(self.n_rows, self.n_rows + len(marks), dtype=np.uint64) + 1
        self.digest = (self.digest + int((marks.view(np.uint64) * places).sum())) % 2**64
        self.n_rows += len(marks)

    def opens_with(self, marks: np.ndarray) -> bool:
        return marks[: len(self.opening)].tolist() == self.opening[: len(marks)]


@dataclass
class Curves:
    """Each norm's `metrics_` at ever wider intervals of one run. They are not saved."""

    n_rows: int = 0
    points: list[dict[str, Any]] = field(default_factory=list)

    def stops(self, n_rows: int) -> list[int]:
        """Where a point is due within the next `n_rows`."""
        ahead = _CURVE_ROWS - self.n_rows
        return ahead[(ahead > 0) & (ahead < n_rows)].tolist()

    def advance(self, n_rows: int, learners: dict[str, LabelLearner]) -> None:
        self.n_rows += n_rows
        if self.n_rows in _CURVE_ROWS:
            self.points += tallies(learners)


def tallies(learners: dict[str, LabelLearner]) -> list[dict[str, Any]]:
    return [{"norm": norm} | learner.metrics_ for norm, learner in learners.items()]


@dataclass
class StreamModel:
    """A learner for each norm that was tried, of which `estimator` is the best by `metric`.

    Task j is `labels[j]`, and column i of the weights is the feature `feature_ids[i]`: only features
    that have occurred take memory. `recipe` is None for svmlight, whose indices are the ids.
    """

    settings: dict[str, Any]
    states: dict[str, LabelLearner]
    metric: str
    labels: list[str] = field(default_factory=list)
    feature_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    recipe: StreamRecipe | None = None
    bookmark: Bookmark = field(default_factory=Bookmark)
    majority: Majority | None = field(default_factory=Majority)

    @property
    def norm(self) -> str:
        name, sign = METRICS[self.metric], -1 if self.metric == "f1" else 1
        return min(self.states, key=lambda norm: sign * self.states[norm].metrics_[name])

    @cached_property
    def learners(self) -> "dict[str, online.SharedLossClassifier]":
        """Each state as an estimator. The two share their attributes, so neither falls behind."""
        learners = {norm: online.SharedLossClassifier() for norm in self.states}
        for norm, learner in learners.items():
            learner.__dict__ = vars(self.states[norm])
        return learners

    @property
    def estimator(self) -> "online.SharedLossClassifier":
        return self.learners[self.norm]

    @property
    def columns(self) -> list[str]:
        return self.recipe.columns if self.recipe else []

    @cached_property
    def _places(self) -> np.ndarray:
        """Each id's column plus one, or 0. Only the pages in use take memory."""
        places = np.zeros(MOST_FEATURES, np.int32)
        places[self.feature_ids] = 1 + np.arange(len(self.feature_ids))
        return places

    def learn(self, entries: Entries, labels: Tags | np.ndarray, curves: Curves) -> None:
        columns, new_ids = np.empty((2, len(entries.ids)), np.int32)
        n_new = number_ids(entries.ids, self._places, len(self.feature_ids), columns, new_ids)
        self.feature_ids = np.concatenate([self.feature_ids, new_ids[:n_new]])
        # Doubling keeps copies rare. The width depends on the count alone, not on the batches.
        width = 1 << len(self.feature_ids).bit_length()
        for first, Y in self._matrices(labels, len(entries.starts) - 1):
            if self.majority is not None:
                self.majority.learn(Y)
            for start, stop in pairwise([0, *curves.stops(len(Y)), len(Y)]):
                starts = entries.starts[first + start : first + stop + 1]
                rows = Rows(entries.values, columns, starts, width)
                for learner in self.states.values():
                    learner.learn(rows, Y[start:stop])
                curves.advance(stop - start, self.states)

    def _matrices(self, labels: Tags | np.ndarray, n_rows: int) -> Iterator[tuple[int, np.ndarray]]:
        """Runs of rows as 0/1 matrices. A label is dormant until the row where it first occurs."""
        if isinstance(labels, np.ndarray):
            self.labels = self.recipe.label_columns if self.recipe else []
            yield 0, labels
            return
        known = {name: task for task, name in enumerate(self.labels)}
        born = [0] * len(known)
        for place in np.sort(np.unique(labels.codes, return_index=True)[1]).tolist():
            if known.setdefault(labels.names[labels.codes[place]], len(known)) == len(born):
                born.append(labels.rows[place])
        if len(known) > MOST_LABELS:
            raise ValueError(
                f"There are more than {MOST_LABELS:,} different labels, such as "
                f"{list(known)[-1][:40]!r}: are these the right column and --label-separator?"
            )
        self.labels = list(known)
        tasks = np.array([known.get(name, 0) for name in labels.names], np.intp)[labels.codes]
        size = _LABEL_CELLS // max(len(known), 1)
        for first in range(0, n_rows if known else 0, size):
            last = min(first + size, n_rows)
            Y = np.zeros((last - first, len(known)), np.float32)
            inside = slice(*np.searchsorted(labels.rows, [first, last]))
            Y[labels.rows[inside] - first, tasks[inside]] = 1
            if born[-1] > first:
                Y[np.arange(first, last)[:, None] < np.array(born)] = np.nan
            yield first, Y

    def _scores(self, entries: Entries) -> np.ndarray:
        columns, state = self._places[entries.ids] - 1, self.states[self.norm]
        values = np.where(columns < 0, np.float32(0), entries.values)  # features never seen
        return state.scores(
            Rows(values, np.maximum(columns, 0), entries.starts, state.n_features_in_)
        )

    def _reader(self) -> Callable[[Table], Entries]:
        if self.recipe is None:
            raise ValueError("This model was learned from svmlight, and applies to svmlight only.")
        return self.recipe.reader()

    def _answer(self, entries: Entries) -> pl.DataFrame:
        names = np.array(self.labels, object)
        joint = (self.recipe and self.recipe.label_separators or ",")[0]  # noqa: RUF021
        cells = (len(entries.starts) - 1) * len(names)
        require_memory(4.0 * cells + 2**23, "The predictions", "split the file")
        scores = self._scores(entries)
        frame = pl.from_numpy(scores, [f"score_{name}" for name in names], orient="row")
        predictions = [joint.join(names[row]) for row in scores > 0]
        return frame.insert_column(0, pl.Series("prediction", predictions, pl.String))

    def apply(self, table: Table, coverage: float = 0.9) -> pl.DataFrame:
        """`prediction` lists a row's labels: those whose `score_<label>` is positive."""
        return self._answer(self._reader()(table))

    def answers(self, source: Any, dialect: Dialect) -> Iterator[pl.DataFrame]:
        """As `apply`, in batches, for a path, "-" or a frame in the format that the model learned."""
        if self.recipe is None:
            return (self._answer(batch.entries) for batch in svmlight_batches(source))
        return map(self._answer, map(self._reader(), stream_batches(source, self.columns, dialect)))
