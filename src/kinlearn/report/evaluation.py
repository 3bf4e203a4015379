"""What `evaluate` says, in the terminal, on its page and in its workbook."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import polars as pl

from kinlearn._base.differences import Difference
from kinlearn._base.file_kinds import EVALUATION_SHEET
from kinlearn._base.words import counted
from kinlearn.report.blocks import Blocks, Grid, Line, notes, verdict
from kinlearn.report.models import METRICS, describe_event
from kinlearn.tables.table import listing

Summary = dict[str, Any]
Row = dict[str, Any]
_MOST_LEVELS, _MOST_NAMED, _MOST_COLUMNS, _MOST_DRIFTS = 40, 3, 30, 10
_SCORES = METRICS | {
    "precision": "precision",
    "recall": "recall",
    "gini": "Gini",
    "lift": "lift of the top tenth",
    "calibration_slope": "calibration slope",
    "actual_over_expected": "actual over expected",
    "coverage": "interval coverage",
}
_READING = (
    "Actual and expected are totals, with any weights. Each interval is a 95% one. A level stands out "
    "if it is off by more than the tolerance, and by more than chance among all the levels."
)


def _amount(value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign},.0f}" if 1e3 <= abs(value) < 1e12 else f"{value + 0.0:{sign}.4g}"


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if abs(value) < 100 else _amount(value)


def _error(row: Row, is_relative: bool) -> tuple[str, str]:
    """A level's ratio, or its mean difference; and the interval."""
    if is_relative or "margin" not in row:
        return _ratio(row["ratio"]), f"{_ratio(row['lower'])} to {_ratio(row['upper'])}"
    low, high = (_amount(row["difference"] + side * row["margin"], "+") for side in (-1, 1))
    return _amount(row["difference"], "+"), f"{low} to {high}"


def _level_name(row: Row) -> str:
    name = f"tenth {row['level']}" if row["column"] is None else f"{row['column']} {row['level']}"
    return name + (f" for {row['label']!r}" if "label" in row else "")


def _worst(rows: list[Row], is_relative: bool) -> str:
    found = sorted(
        (row for row in rows if row["stands_out"]), key=lambda r: -abs(r["actual"] - r["expected"])
    )
    texts = [f"{_level_name(row)} ({_error(row, is_relative)[0]})" for row in found]
    return listing(texts, _MOST_NAMED, str)


def _bias(summary: Summary) -> Iterator[str]:
    rows, is_relative = summary["overall"], summary["is_relative"]
    for row in [row for row in rows if row["stands_out"] or len(rows) == 1][:_MOST_NAMED]:
        label = row.get("label", summary["event"])
        what = summary["target"] + ("" if label is None else f" {label!r}")
        size, interval = _error(row, is_relative)
        measure = "over expected" if is_relative else "less expected, per row,"
        figure = f"actual {measure} is {size} (95% interval {interval})"
        if row["stands_out"]:
            side = "low" if row["actual"] > row["expected"] else "high"
            yield f"The predictions of {what} are too {side}: {figure}."
        elif summary["is_within_tolerance"]:
            yield f"Overall, {figure}."
        else:
            doubt = "an error beyond the tolerance cannot be ruled out"
            yield f"Overall, {figure}, so {doubt}."


def _findings(summary: Summary) -> dict[str, str]:
    """A sentence for each check that failed, but for the two that always get one."""
    is_relative, found = summary["is_relative"], {}
    if worst := _worst([row | {"column": None} for row in summary["lift"]], is_relative):
        slope = summary["scores"]["calibration_slope"]
        figure = "" if slope is None else f" The calibration slope is {slope:.2f}, and should be 1."
        found["calibration"] = (
            f"From the lowest predictions up, the model is off in {worst}.{figure}"
        )
    if worst := _worst(summary["by"], is_relative):
        found["levels"] = f"The model is off for {worst}."
    if (own := summary["coverage"]) and own["is_low"]:
        found["coverage"] = (
            f"The {own['nominal']:.0%} intervals hold only {own['share']:.1%} of the targets (95% "
            f"interval {own['lower']:.1%} to {own['upper']:.1%})."
        )
    if drifted := [f"{r['column']} (PSI {r['psi']:.2f})" for r in summary["drift"] if r["drifted"]]:
        found["drift"] = f"These rows have drifted from training's in {listing(drifted, 5, str)}."
    return found


def _against(summary: Summary) -> Iterator[str]:
    if comparison := summary["comparison"]:
        other = summary["against"] or "the other model"
        claim = ["is clearly worse than", "cannot be told from", "is clearly better than"]
        gain = Difference(**comparison["gain"]).described(comparison["metric"])
        yield f"The model {claim[comparison['outcome'] + 1]} {other} ({gain})."


def _verdict(summary: Summary) -> list[str]:
    found, failed = _findings(summary), summary["findings"]
    if not summary["n_scored"]:
        opening = found.get("drift", "No column has drifted from training's.")
        return [opening, f"The rows have no {summary['target']} yet, so only drift was checked."]
    bias, against = list(_bias(summary)), list(_against(summary))
    if "bias" in failed:
        return [*bias, *found.values(), *against]
    if "against" in failed:
        return [*against, *found.values(), *bias]
    calm = [f"No check found a fault in these {summary['n_scored']:,} rows."] * (not found)
    return [*calm, *found.values(), *bias, *against]


def _scores(summary: Summary) -> Grid:
    both = [summary["scores"], *([own["scores"]] if (own := summary["comparison"]) else [])]
    rows = (
        [title, *(_amount(each.get(name)) for each in both)]
        for name, title in _SCORES.items()
        if both[0].get(name) is not None
    )
    return Grid(["score", "this model", "the other"][: 1 + len(both)], rows)


def _levels(title: str, rows: list[Row], is_relative: bool, with_column: bool = False) -> Blocks:
    """A table of levels. Of many, it has those that stand out and then the largest."""
    ranked = sorted(range(len(rows)), key=lambda k: (not rows[k]["stands_out"], -rows[k]["rows"]))
    shown = [rows[k] for k in sorted(ranked[:_MOST_LEVELS])]
    has_label, has_other = "label" in rows[0], "against" in rows[0]
    header = [
        title,
        *["label"] * has_label,
        "rows",
        "actual",
        "expected",
        *["the other"] * has_other,
    ]
    header += ["ratio" if is_relative else "difference", "95% interval", ""]
    cells = (
        [
            f"{row['column']} {row['level']}" if with_column else row["level"],
            *[row.get("label")] * has_label,
            f"{row['rows']:,}",
            *(_amount(row[name]) for name in ("actual", "expected", *["against"] * has_other)),
            *_error(row, is_relative),
            "stands out" * row["stands_out"],
        ]
        for row in shown
    )
    yield Grid(header, cells)
    if len(shown) < len(rows):
        yield Line(f"Those are {len(shown)} of {len(rows):,} levels; a workbook or --json has all.")


def _drift(rows: list[Row], most: int) -> Blocks:
    yield Line("Drift from the training rows", "heading")
    cells = (
        [
            row["column"], f"{row['psi']:.3f}", row["most_moved"],
            f"{row['share_before']:.1%}", f"{row['share_now']:.1%}", "drifted" * row["drifted"],
        ]
        for row in rows[:most]
    )  # fmt: skip
    yield Grid(["column", "PSI", "moved most", "share before", "now", ""], cells)
    if len(rows) > most:
        yield Line(f"Those are the highest {most} of {len(rows):,}; a workbook or --json has all.")


def describe_evaluation(summary: Summary, in_full: bool = False) -> Blocks:
    """The terminal gets the columns that were named and the time. A page gets all, `in_full`."""
    is_relative, model = summary["is_relative"], summary["model"] or "The model"
    rows = counted(summary["n_rows"], "row")
    yield Line(f"{model} predicts {summary['target']}, in {rows} of {summary['data']}.")
    yield from describe_event(summary["event"])
    sections: list[tuple[str, Iterator[Line | Grid]]] = []
    if summary["n_scored"]:
        yield Line()
        yield _scores(summary)
        tables = {"overall": ("Each label", "")} if summary["overall"][1:] else {}
        tables["lift"] = "From the lowest predictions to the highest", "tenth"
        tables["double_lift"] = "From where this model is lowest beside the other", "tenth"
        for name, (heading, title) in tables.items():
            if summary[name] and (in_full or name == "overall" or "label" not in summary[name][0]):
                sections.append((heading, _levels(title, summary[name], is_relative)))
        columns = {name: list(own) for name, own in groupby(summary["by"], lambda r: r["column"])}
        wanted = [*summary["named"], summary["time"]]
        ordered = sorted(
            columns, key=lambda n: (n not in wanted, not any(r["stands_out"] for r in columns[n]))
        )
        shown = ordered[:_MOST_COLUMNS] if in_full else [name for name in ordered if name in wanted]
        own = [(f"By {name}", _levels(name, columns[name], is_relative)) for name in shown]
        sections = own + sections if in_full else sections + own  # a page opens its first sections
        if rest := [
            row for row in summary["by"] if row["stands_out"] and row["column"] not in shown
        ]:
            sections.append(("Levels that stand out", _levels("level", rest, is_relative, True)))
    if summary["drift"]:
        yield Line()
        yield from _drift(summary["drift"], _MOST_LEVELS if in_full else _MOST_DRIFTS)
    for heading, blocks in sections:
        yield Line()
        yield Line(heading, "heading")
        yield from blocks
    yield Line()
    yield from verdict(_verdict(summary))
    yield from notes([*[_READING] * bool(in_full and summary["n_scored"]), *summary["notes"]])


def evaluation_sheets(summary: Summary, tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    blocks = [each for each in describe_evaluation(summary, True) if isinstance(each, Line)]
    lines = [blocks[0], *(each for each in blocks if each.role in ("headline", "verdict", "note"))]
    sheets = {EVALUATION_SHEET: pl.DataFrame({"Summary": [each.text for each in lines]})}
    if scores := summary["scores"]:
        columns = {"score": list(scores), "value": list(scores.values())}
        if comparison := summary["comparison"]:
            columns["against"] = list(map(comparison["scores"].get, scores))
        sheets["Scores"] = pl.DataFrame(columns)
    titles = {"overall": "Overall", "by": "By column", "lift": "Lift"}
    titles |= {"double_lift": "Double lift", "drift": "Drift"}
    finite = pl.when(pl.col(pl.Float64).is_finite()).then(pl.col(pl.Float64))
    return sheets | {
        title: tables[name].with_columns(finite)
        for name, title in titles.items()
        if len(tables[name])
    }
