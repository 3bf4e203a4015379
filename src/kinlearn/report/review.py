"""The reviewer's tables of an update, for the page and for a workbook."""

from typing import Any

import polars as pl

from kinlearn._base.file_kinds import REPORT_SHEET
from kinlearn._base.words import figure, ratio_figure
from kinlearn.report.blocks import Blocks, Grid, Line
from kinlearn.report.changes import describe_update, moved_by

_MOST_CHANGES, _MOST_GROUPS = 2000, 50
_EVIDENCE = (
    "Coefficients are per unit of each column. The interval is that of the true value, on all the "
    "evidence so far, if the coefficients that do not change are right. "
    "Rows, exposure and events are the new ones that a coefficient affects. The "
    "held-out gain is what undoing that change alone costs. Chosen is the share of bootstrap samples "
    "whose refresh makes it too, and is empty for an intercept that only follows a slope."
)


def _grid(table: pl.DataFrame, formats: dict[str, Any]) -> Grid:
    """The table without the columns that are empty, or that name the only equation or grouping."""
    idle = [
        n for n in ("group", "plane") if n in table.columns and table[n].drop_nulls().n_unique() < 2
    ]
    table = table.drop(*idle).select(n for n in table.columns if n not in idle and table[n].count())
    rows = (
        ["" if cell is None else formats.get(name, lambda x: x)(cell) for name, cell in row.items()]
        for row in table.iter_rows(named=True)
    )
    return Grid(
        [name.replace("held_out", "held-out").replace("_", " ") for name in table.columns], rows
    )


def _sign_off_grid(review: pl.DataFrame) -> Grid:
    """A reviewer reads ratios where there are any, so the page leaves their logs to the workbook."""
    ending = "_ratio" * ("ratio" in review.columns)
    values = ["old", "new", "lower", "upper"]
    ends = review.select(name + ending for name in values[2:]).rows()
    shown = ratio_figure if ending else figure
    intervals = pl.Series(
        [None if a is None else f"{shown(a)} to {shown(b)}" for a, b in ends], dtype=pl.String
    )
    table = review.select(
        "group", "level", "plane", "term", *(pl.col(name + ending).alias(name) for name in values[:2]),
        intervals.alias("95% interval"), pl.col("ratio" if ending else "change").alias("change"),
        "rows", "exposure", "events", "held_out_gain", "chosen",
    )  # fmt: skip
    formats = {
        "old": shown,
        "new": shown,
        "change": (lambda x: f"×{shown(x)}") if ending else "{:+,.4g}".format,
        "held_out_gain": "{:+z.2g}".format,
        "chosen": "{:.0%}".format,
    }
    amounts = dict.fromkeys(
        ("rows", "exposure", "events"), lambda x: f"{x:,.0f}" if x >= 100 else f"{x:.3g}"
    )
    return _grid(table, formats | amounts)


def describe_inputs(summary: dict[str, Any]) -> Blocks:
    for each in summary["inputs"]:
        checksum = f" Its SHA-256 is {each['sha256']}." if each["sha256"] else ""
        yield Line(f"The {each['role']}: {each['name']}, of {each['rows']:,} rows.{checksum}")


def describe_review(summary: dict[str, Any], review: pl.DataFrame, groups: pl.DataFrame) -> Blocks:
    if review.is_empty():
        return
    yield Line("Every change, with its evidence", "heading")
    ratio = f" Values are shown as {summary['ratio']}s." * bool(summary["ratio"])
    yield Line(_EVIDENCE + ratio)
    yield _sign_off_grid(review.head(_MOST_CHANGES))
    if len(review) > _MOST_CHANGES:
        yield Line(
            f"Those are the largest {_MOST_CHANGES:,} of {len(review):,}; a workbook has all."
        )
    impact = summary["impact"]
    moves = {"change": lambda value: moved_by(value, impact["is_relative"])}
    yield Line("The impact on predictions", "heading")
    ends = [
        moves["change"](impact["overall"][k]) for k in ("least", "low", "median", "high", "most")
    ]
    yield Grid(["", "least", "5%", "median", "95%", "most"], [["change in a row", *ends]])
    for column, table in _by_column(impact).items():
        yield Line(f"The mean prediction by {column}:")
        yield _grid(table.head(_MOST_GROUPS), moves)
        if len(table) > _MOST_GROUPS:
            yield Line(f"Those are the first {_MOST_GROUPS} of {len(table):,}; a workbook has all.")
    if len(groups):
        which = (
            f"the {_MOST_GROUPS} that move most"
            if len(groups) > _MOST_GROUPS
            else "most moved first"
        )
        yield Line(f"The mean by group, {which}:")
        yield _grid(groups.head(_MOST_GROUPS), moves)
    if impact["rows"]:
        yield Line("The rows that move most:")
        yield _grid(pl.DataFrame(impact["rows"]), moves)


def _by_column(impact: dict[str, Any]) -> dict[str, pl.DataFrame]:
    tables = (
        pl.DataFrame(impact["by"]).group_by("column", maintain_order=True) if impact["by"] else ()
    )
    return {str(name): table.drop("column") for (name,), table in tables}


def update_sheets(
    summary: dict[str, Any], review: pl.DataFrame, groups: pl.DataFrame, rows: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    blocks = list(describe_update(summary, has_tables=False))
    lines = [b.text for b in blocks if isinstance(b, Line) and b.role not in ("text", "hint")]
    unit = "shares of the old value" if summary["impact"]["is_relative"] else "differences"
    lines += [each.text for each in describe_inputs(summary) if isinstance(each, Line)]
    lines += [_EVIDENCE, f"In the sheets of impact, changes are {unit}."]
    sheets = {"Summary": pl.DataFrame({"Summary": lines}), "Changes": review}
    sheets |= {"Impact": pl.DataFrame([summary["impact"]["overall"]]), "Impact by group": groups}
    if by := summary["impact"]["by"]:
        sheets["Impact by column"] = pl.DataFrame(by)
    sheets[REPORT_SHEET] = rows
    if comparison := summary["comparison"]:
        policies = comparison["policies"]
        scores = [
            {"policy": p["name"], "changes": float(p["changes"])} | p["scores"] for p in policies
        ]
        sheets["Comparison"] = pl.DataFrame(scores)
    return sheets
