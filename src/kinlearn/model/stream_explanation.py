"""A stream's score for one label of each row, as a sum over the row's columns and words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from kinlearn.model.explanation import BASELINE, LABEL, SCORE
from kinlearn.model.stream_model import StreamModel
from kinlearn.tables.hashing import Entries, hash_words, split_words
from kinlearn.tables.table import Dialect, Table, listing

_FOR, _AGAINST = "for", "against"
_MOST_NAMED = 5


class StreamExplainer:
    """Wraps a model, so that `explain` reads rows just as `predict` does.

    The model holds no words, only their hashes. Those that are named come from the row itself.
    """

    def __init__(self, model: StreamModel, label: str | None) -> None:
        if label is not None and label not in model.labels:
            raise ValueError(f"The model has no label {label!r}; it has {listing(model.labels)}.")
        self.explained, self.label = model, label

    def answers(self, source: Any, dialect: Dialect) -> Iterator[pl.DataFrame]:
        return (self._explain(*batch) for batch in self.explained.batches(source, dialect))

    def _explain(self, entries: Entries, tables: tuple[Table, ...]) -> pl.DataFrame:
        model = self.explained
        recipe, rows = model.recipe, model.rows_to_score(entries)
        learner, scores = model.chosen.learner, model.scores(rows)
        tasks = scores.argmax(axis=1)
        if self.label is not None:
            tasks[:] = model.labels.index(self.label)
        slopes, biases = np.ones(len(tasks)), np.zeros(len(tasks))
        if calibration := model.calibration:
            slopes, biases = calibration.slopes[tasks], calibration.biases[tasks]
        parts = {BASELINE: slopes * learner.weights_at(-1, tasks) + biases}
        taken = {
            BASELINE,
            SCORE,
            LABEL,
            _FOR,
            _AGAINST,
            *(["words"] if recipe and recipe.text else []),
        }
        if recipe and recipe.kinds:
            names, ids, values = recipe.cells(tables[1])
            columns = model.columns_of(ids)
            cells = learner.weights_at(columns, tasks[:, None]) * values * (columns >= 0)
            for name, cell in zip(names, cells.T, strict=True):  # a date has several
                title = f"{name} (column)" if name in taken else name
                parts[title] = parts.get(title, 0) + slopes * cell
        frame, named = pl.DataFrame(parts), pl.DataFrame()
        if recipe is None or recipe.text:
            row = np.repeat(np.arange(len(tasks)), np.diff(entries.starts))
            part = slopes[row] * learner.weights_at(rows.columns, tasks[row]) * rows.values
            ids = entries.ids - (recipe.first_word if recipe else 0)
            total = np.bincount(row, part * (ids >= 0), len(tasks))
            frame = frame.with_columns(
                pl.Series("words" if recipe else "features", total, pl.Float64)
            )
            found = pl.DataFrame({"row": row, "id": ids, "part": part}).filter(ids >= 0)
            if recipe:
                found = found.join(_words(recipe.texts(tables[0]), recipe.bits), on=["row", "id"])
            else:
                found = found.with_columns(name=pl.col("id").cast(pl.String))
            named = _strongest(found, len(tasks))
        labels = pl.Series(LABEL, model.labels).gather(tasks)
        return frame.with_columns(pl.Series(SCORE, frame.to_numpy().sum(axis=1)), labels, *named)


def _words(texts: list[pl.Series], bits: int) -> pl.DataFrame:
    """The `name` of each `id` in each `row`. Words of one row that share an id are named together."""
    lists = [
        pl.DataFrame({"name": split_words(text), "endings": _endings(text)}).with_row_index("row")
        for text in texts
    ]
    words = pl.concat(lists).filter(pl.col("name").list.len() > 0).explode("name")
    is_ending = pl.col("endings").list.contains(pl.col("name"))
    shown = pl.when(is_ending).then("…'" + pl.col("name")).otherwise("name")
    words = words.select("row", "name", shown=shown).unique()
    distinct = words["name"].unique()
    ids = pl.DataFrame({"name": distinct, "id": hash_words(distinct, bits).ids})
    by_id = words.join(ids, on="name").group_by(pl.col("row").cast(pl.Int64), "id")
    return by_id.agg(name=pl.col("shown").sort().str.join("/"))


def _endings(texts: pl.Series) -> pl.Series:
    """What each text has after an apostrophe, as in "Duck's". The model takes it for a word."""
    found = texts.fill_null("").str.to_lowercase().str.extract_all(r"\b['’](?:[stdm]|ll|re|ve)\b")
    return found.list.eval(pl.element().str.slice(1))


def _strongest(found: pl.DataFrame, n_rows: int) -> pl.DataFrame:
    """For each row, the names with the largest parts on either side, as `wheat +1.25, grain +0.8`."""
    part = pl.col("part").round(2)
    found = found.sort(-pl.col("part").abs(), "name")
    sides = {}
    for title, sign, is_on_side in [(_FOR, " +", part > 0), (_AGAINST, " ", part < 0)]:
        shown = (pl.col("name") + sign + part.cast(pl.String)).head(_MOST_NAMED).str.join(", ")
        texts = found.filter(is_on_side).group_by("row").agg(shown).sort("row")
        sides[title] = pl.repeat("", n_rows, eager=True).scatter(texts["row"], texts["name"])
    return pl.DataFrame(sides)
