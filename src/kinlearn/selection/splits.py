"""Dividing rows into those that train and those that are held out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinlearn.glm.families import GAUSSIAN
from kinlearn.tables.recipe import Recipe
from kinlearn.tables.sample import Sample, TableDesign, whole_tasks
from kinlearn.tables.text import Levels

TUNING_ROWS = 40_000
_SHAPE_ROWS, _AMPLE_HELD_OUT = 400_000, 2500
_INNER_FOLDS = (5, 3)  # with few rows, and with many
_TIME_BLOCKS = 10
_FEWEST_PERIODS = 3  # one or two can favour a shape by luck

Pairs = list[tuple[np.ndarray, np.ndarray]]  # each fold's training and held-out rows


def parse_split(split: str) -> tuple[str, str | None]:
    """The kind of split, and its time column if it has one."""
    kind, _, time = split.partition(":")
    if split not in ("random", "new-tasks") and not (kind == "time" and time):
        raise ValueError(f"--split must be random, time:COLUMN or new-tasks, not {split!r}.")
    return kind, time or None


@dataclass(frozen=True)
class Fold:
    """Rows of a sample, encoded by a recipe that has seen the training rows only."""

    data: Sample
    train: np.ndarray
    test: np.ndarray
    given: Recipe | None = None  # a deployed model's recipe, learned from earlier rows

    @cached_property
    def recipe(self) -> Recipe:
        return self.given or Recipe.learn(self.data.variables, self.train)

    @cached_property
    def training(self) -> TableDesign:
        return self.data.design(self.recipe, self.train)

    @cached_property
    def held_out(self) -> TableDesign:
        return self.data.design(self.recipe, self.test)

    @property
    def y_train(self) -> np.ndarray:
        return self.data.y[self.train]


@dataclass(frozen=True)
class Splitter:
    """`kind` is "random" (within each task), "time" or "new-tasks"."""

    data: Sample
    kind: str
    seed: int
    recipe: Recipe | None = None

    def folds(self, rows: np.ndarray, count: int) -> list[Fold]:
        """Up to `count` folds that each hold out about 1/count of `rows`.

        In time, the latest comes first, each trains on earlier rows only, and there is one fewer.
        """
        parts = self._parts(rows, count)
        trains = [parts > k if self.kind == "time" else parts != k for k in range(count)]
        folds = [
            Fold(self.data, rows[train], rows[parts == k], self.recipe)
            for k, train in enumerate(trains)
        ]
        return [fold for fold in folds if len(fold.train) and len(fold.test)]

    def inner_folds(self, rows: np.ndarray, limit: int = TUNING_ROWS) -> list[Fold]:
        """Folds for tuning within `rows`, of a sample if there are more than `limit`."""
        rows = self.sample(rows, limit)
        count = _INNER_FOLDS[len(rows) >= limit / 4] + (self.kind == "time")
        # A single task or moment can only be split by rows.
        return self.folds(rows, count) or replace(self, kind="random").folds(rows, count)

    def _parts(self, rows: np.ndarray, count: int) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        tasks = np.unique(self.data.tasks.codes[rows], return_inverse=True)[1]
        if self.kind == "time":
            return count - 1 - self.time_blocks(rows, count)
        places = rng.permutation(tasks.max() + 1)[tasks]
        if self.kind == "new-tasks":
            return places % count
        # Dealing rows out like cards, task by task and class by class, balances both.
        labels = self.data.y[rows] if self.data.classes else np.zeros(len(rows))
        order = np.lexsort((rng.random(len(rows)), labels, places))
        return np.argsort(order) % count

    def time_blocks(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Blocks of similar size, earliest first. Rows of the same time stay together."""
        assert self.data.time is not None
        _, moments, sizes = np.unique(self.data.time[rows], return_inverse=True, return_counts=True)
        middles = (np.cumsum(sizes) - sizes / 2) / len(rows)
        return (middles * count).astype(int)[moments]

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        """Groups of held-out rows whose errors may be taken as independent of other groups'."""
        if self.kind == "new-tasks":
            return self.data.tasks.codes[rows]
        if self.kind == "random":
            return rows
        blocks = self.time_blocks(rows, _TIME_BLOCKS)
        return blocks if len(np.unique(blocks)) >= _TIME_BLOCKS / 2 else rows

    def sample(self, rows: np.ndarray, limit: int) -> np.ndarray:
        """About `limit` of the rows, in whole tasks where enough remain."""
        if len(rows) <= limit:
            return rows
        rng, tasks = np.random.default_rng(self.seed), self.data.tasks.codes[rows]
        rows = rows[np.isin(tasks, whole_tasks(np.bincount(tasks), limit, rng))]
        return np.sort(rng.permutation(rows)[:limit])


def design_folds(
    rows: TableDesign, kind: str, seed: int, has_classes: bool
) -> tuple[Pairs, np.ndarray]:
    """As few folds as hold out enough rows, and the held-out rows' clusters."""
    tasks, classes = Levels(rows.tasks, [], [], []), ["", ""] if has_classes else None
    data = Sample(
        "", rows.target, classes, GAUSSIAN, {None: tasks}, rows.weights, None, rows.time, []
    )
    splitter = Splitter(data, kind, seed)
    folds = splitter.inner_folds(np.arange(len(rows.target)), _SHAPE_ROWS)
    enough = np.searchsorted(np.cumsum([len(fold.test) for fold in folds]), _AMPLE_HELD_OUT) + 1
    fewest = _FEWEST_PERIODS if kind == "time" else 1
    pairs = [(fold.train, fold.test) for fold in folds[: max(int(enough), fewest)]]
    return pairs, splitter.clusters(np.concatenate([test for _, test in pairs]))
