"""What a reviewer needs of a refresh: the evidence for each change, and its impact on predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from kinlearn.datasets.sample import Sample
from kinlearn.evaluation.metrics import loss_unit
from kinlearn.model.predictor import Predictor
from kinlearn.refresh import evidence
from kinlearn.refresh.refresher import Revision
from kinlearn.tables.text import Levels
from kinlearn.terms.encoding import Encoding

_MOST_MOVERS = 20
_BY_COLUMNS = {
    "column": pl.String,
    "level": pl.String,
    "rows": pl.Int64,
    "old": pl.Float64,
    "new": pl.Float64,
}


def review_table(changes: pl.DataFrame, done: Revision) -> pl.DataFrame:
    """`changes` are as `changed_coefficients` gives them."""
    refresher, names = done.refresher, ["lower", "upper", "rows", "exposure", "events"]
    blank = np.full(len(changes), np.nan)
    found: dict[str, Any] = dict.fromkeys([*names, "held_out_gain", "chosen"], blank)
    if len(changes) and done.n_changes:
        data, keys = refresher.splitter.data.take(done.rows), _keys(changes, done)
        scales = np.append(refresher.old.encoding.scale, 1.0)[changes["at_feature"].clip(-1)]
        beyond = evidence.intervals(done, keys) - done.changes.flat[keys]
        found["lower"], found["upper"] = (
            changes["new"].to_numpy() + beyond / scales / refresher.deployed.slope
        )
        for name, values in _amounts(data).items():
            found[name] = evidence.totals(done, keys, values)
        unit = loss_unit(refresher.splitter.data, done.rows)[1]
        found["held_out_gain"] = evidence.held_out_gains(done, keys) / unit
        found["chosen"] = evidence.chosen_shares(done, keys)
    before, after = pl.col("old"), pl.col("new")
    ratios = {"old_ratio": before.exp(), "new_ratio": after.exp(), "ratio": (after - before).exp()}
    ratios |= {f"{end}_ratio": pl.col(end).exp() for end in names[:2]}
    table = changes.with_columns(
        pl.Series(name, each).fill_nan(None) for name, each in found.items()
    )
    return table.select(
        "group", pl.col("task").alias("level"), "plane", pl.col("feature").alias("term"), before, after,
        "lower", "upper", change=after - before,
        **(ratios if refresher.old.predictor.ratio else {}),
        rows=pl.col("rows").round().cast(pl.Int64),
        **{name: name for name in list(found)[3:]},
    )  # fmt: skip


def _keys(changes: pl.DataFrame, done: Revision) -> np.ndarray:
    """Each listed change's number among the candidates."""
    candidates, features = done.candidates, done.refresher.features
    groupings, levels, equations, own = (each.to_numpy() for each in changes.select("^at_.*$"))
    # A base level goes by the first of the other levels' features.
    names = np.where(
        own < 0, -2 - np.searchsorted(features, -2 - own), np.searchsorted(features, own)
    )
    columns = candidates.places(np.where(own == -1, -1, names))
    return np.ravel_multi_index(
        (candidates.firsts[groupings + 1] + levels, equations, columns), candidates.shape
    )


def _amounts(data: Sample) -> dict[str, np.ndarray]:
    """What each row adds to a change's rows, and to its exposure and events if those mean anything."""
    family, weights, y = data.family, data.weights[:, None], data.y[:, None]
    found: dict[str, np.ndarray] = {"rows": np.ones(weights.shape)}
    if data.offset is not None and not family.is_quadratic:
        found["exposure"] = weights * np.exp(data.offset[:, None])
    elif (weights != 1).any():
        found["exposure"] = weights
    if data.n_classes > 2:  # ordered labels have one equation, and no event
        found |= (
            {} if family.has_one_score else {"events": weights * (y == np.arange(data.n_classes))}
        )
    elif not family.has_dispersion:
        found["events"] = weights * y
    elif not family.is_quadratic and family.allows(np.zeros(1)).all():
        found["events"] = 1.0 * (y > 0)
    return found


@dataclass(frozen=True)
class Impact:
    """How the predictions for the new rows move. `subject` says what they are.

    `overall` has the means, and quantiles of the rows' changes. `groups` has each level that has
    rows, `by` each level of the columns that were asked for, and `rows` those that move
    most. Changes are relative if `is_relative`.
    """

    subject: str
    is_relative: bool
    overall: dict[str, float]
    groups: pl.DataFrame
    rows: pl.DataFrame
    by: pl.DataFrame

    def to_dict(self) -> dict[str, Any]:
        tables = {"groups": self.groups.head(_MOST_MOVERS).to_dicts(), "rows": self.rows.to_dicts()}
        return vars(self) | tables | {"by": self.by.to_dicts()}


def impact_of(
    old: Predictor,
    new: Predictor,
    encoding: Encoding,
    data: Sample,
    row_numbers: np.ndarray,
    by: dict[str, Levels],
) -> Impact:
    design, subject = data.design(encoding), f"The prediction of {data.target}"
    before, after = old.predict(design), new.predict(design)
    if data.classes:
        labels = np.ones(len(before), int) if data.n_classes == 2 else before.argmax(axis=1)
        before, after = (each[np.arange(len(labels)), labels] for each in (before, after))
        label = data.classes[1] if data.n_classes == 2 else "the label that the old model chose"
        subject = f"The probability of {label}"
    is_relative = old.family.link.is_multiplicative
    change = (pl.col("new") / pl.col("old") - 1) if is_relative else pl.col("new") - pl.col("old")
    rows = pl.DataFrame({"row": row_numbers, "old": before, "new": after}).with_columns(
        change=change
    )
    moves, means = (
        rows["change"].to_numpy(),
        rows.select("old", "new").mean().with_columns(change=change),
    )
    overall = {"rows": len(rows), "moved": int(np.count_nonzero(after != before))} | means.row(
        0, named=True
    )
    ends = np.quantile(moves, [0, 0.05, 0.5, 0.95, 1]).tolist()
    overall |= dict(zip(("least", "low", "median", "high", "most"), ends, strict=True))
    columns = [pl.DataFrame(schema=_BY_COLUMNS)]
    for column, levels in by.items():
        keys = {
            "key": pl.Series(levels.keys).gather(levels.codes),
            "level": pl.Series(levels.names).gather(levels.codes),
        }
        own = (
            rows.with_columns(**keys)
            .group_by("key")
            .agg(pl.first("level"), pl.len().cast(pl.Int64).alias("rows"), pl.mean("old", "new"))
        )
        columns.append(
            own.sort("key").with_columns(column=pl.lit(column)).select(list(_BY_COLUMNS))
        )
    tables = []
    for name, levels in list(data.groups.items())[: len(data.groups) - data.n_automatic]:
        named = rows.with_columns(
            group=pl.lit(name, pl.String), level=pl.Series(levels.names).gather(levels.codes)
        )
        by_level = named.group_by("group", "level", maintain_order=True)
        tables.append(
            by_level.agg(pl.len().alias("rows"), pl.mean("old", "new")).drop_nulls("group")
        )
        rows = named.drop("group") if name and name == data.task else rows
    groups, movers = (
        each.sort(pl.col("change").abs(), descending=True, maintain_order=True)
        for each in (
            pl.concat(tables).with_columns(change=change),
            rows.filter(pl.col("change") != 0),
        )
    )
    return Impact(
        subject,
        is_relative,
        overall,
        groups,
        movers.head(_MOST_MOVERS),
        pl.concat(columns).with_columns(change=change),
    )
