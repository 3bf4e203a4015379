"""What `fit` and `show` say of effects and their uncertainty."""

from itertools import groupby
from statistics import median
from typing import Any

from kinlearn.report.blocks import Blocks, Grid, Line, cell_of

_MOST_ROWS, _MOST_STATES, _MOST_CORRELATIONS = 40, 10, 200
_BARS = "▁▂▃▄▅▆▇█"
_TITLES = {"std_error": "std. error", "p_value": "p", "std_dev": "std. dev.", "other_term": "with"}


def _grid(rows: list[dict[str, Any]], columns: list[str]) -> Grid:
    """A table of those `columns` that the rows have, led by the equation if there are several."""
    columns = ["plane"] * (len({row["plane"] for row in rows}) > 1) + columns
    columns = [name for name in columns if any(row.get(name) is not None for row in rows)]
    cells = ([cell_of(name, row[name]) for name in columns] for row in rows)
    return Grid([_TITLES.get(name, name.replace("_", " ")) for name in columns], cells)


def describe_effects(summary: dict[str, Any]) -> Blocks:
    if fixed := summary.get("fixed_effects"):
        yield Line()
        kind = "Fixed" if summary.get("formula") else "Shared"
        intervals = ", with 95% intervals" * any(row["std_error"] is not None for row in fixed)
        yield Line(f"{kind} effects, per unit of each column{intervals}", "heading")
        if len(fixed) > _MOST_ROWS:
            yield Line(f"The {_MOST_ROWS} clearest of {len(fixed):,}; --json has all.")
            fixed = sorted(fixed, key=_z_score, reverse=True)[:_MOST_ROWS]
        ends = (
            ["ratio", "ratio_lower", "ratio_upper"] if "ratio" in fixed[0] else ["lower", "upper"]
        )
        is_adjusted = any(
            row.get("adjusted_error") not in (None, row["std_error"]) for row in fixed
        )
        errors = ["std_error", *["adjusted_error"] * is_adjusted, "df"]
        yield _grid(fixed, ["term", "estimate", *errors, *ends, "p_value"])
        if summary.get("inference") and any(row["p_value"] is not None for row in fixed):
            tested = "adjusted error" if is_adjusted else "std. error"
            yield Line(f"Inference: {summary['inference']}. Tests use the {tested} and df.")
    if curves := summary.get("curves"):
        yield Line()
        yield Line("Curves: each column's effect from its lowest value to its highest", "heading")
        yield _grid(
            list(map(_sparkline_row, curves[:_MOST_ROWS])),
            ["term", "from", "to", "curve", "least", "most", "band"],
        )
    if surfaces := summary.get("surfaces"):
        yield Line()
        yield Line("Surfaces: the range of each one's effect. The report draws them", "heading")
        yield _grid(list(map(_sparkline_row, surfaces)), ["term", "least", "most", "band"])
    if trees := summary.get("trees"):
        yield Line()
        yield Line(
            f"{trees['n_trees']:,} trees cut the loss in validation by {trees['gain']:.1%}. These "
            f"tables describe the model without them, whose weight in the blend is {trees['weight']:.2g}."
        )
    if summary.get("caveats"):
        yield Line()
        yield from map(Line, summary["caveats"])
    has_groups = any(row["group"] != "residual" for row in summary.get("variance_components", ()))
    if has_groups or summary.get("residual"):
        yield Line()
        title = "Random effects: how much the groups differ"
        yield Line(title if has_groups else "The noise", "heading")
        yield _grid(summary["variance_components"], ["group", "term", "std_dev", "lower", "upper"])
        if pairs := summary["correlations"]:
            yield Line()
            if len(pairs) > _MOST_CORRELATIONS:
                yield Line(f"The {_MOST_ROWS} strongest of {len(pairs):,}; --json has all.")
                pairs = sorted(pairs, key=lambda row: -abs(row["correlation"] or 0))[:_MOST_ROWS]
            yield _grid(pairs, ["group", "term", "other_term", "correlation"])
        shares = (f"{row['group']} {row['share']:.0%}" for row in summary["variance_shares"])
        if len({row["plane"] for row in summary["variance_shares"]}) == 1:
            yield Line()
            yield Line(
                f"Shares of the variance that the shared effects leave: {', '.join(shares)}."
            )
    if dynamics := summary.get("dynamics"):
        yield Line()
        yield Line("The blend that rolling origins chose", "heading")
        yield Grid(
            ["model", "weight"],
            ([row["model"], f"{row['weight']:.2f}"] for row in summary["blend"]),
        )
        yield Line()
        scale = f"on the {dynamics[0]['scale']} scale, for a series of size 1"
        yield Line(f"How the series move: standard deviations {scale}", "heading")
        sizes = [name for name, each in dynamics[0].items() if isinstance(each, float) and each]
        header = ["group", *(name.replace("_", " ") for name in sizes)]
        yield Grid(
            header, ([row["group"], *(f"{row[name]:.2g}" for name in sizes)] for row in dynamics)
        )
        if len(dynamics) > 1:
            yield Line(
                "A grouping's figures are for the mean of its series, whose own noise they include."
            )
    if states := summary.get("states"):
        yield Line()
        yield Line("Last states, which predictions carry forward", "heading")
        if len(states) > _MOST_STATES:
            yield Line(f"The {_MOST_STATES} largest of {len(states):,}; --json has all.")
            states = sorted(states, key=lambda row: -abs(row["estimate"]))[:_MOST_STATES]
        yield _grid(states, ["term", "level", "time", "estimate", "std_error"])


def _sparkline_row(curve: dict[str, Any]) -> dict[str, Any]:
    """A row with a sparkline of the curve. `band` is the median half width of its 95% band."""
    values, ends = curve["estimate"], {"from": curve["x"][0], "to": curve["x"][-1]}
    least, most = min(values), max(values)
    bars = (
        _BARS[round((len(_BARS) - 1) * (value - least) / (most - least or 1))] for value in values
    )
    band = median(upper - value for upper, value in zip(curve["upper"], values, strict=True))
    return (
        curve
        | ends
        | {"curve": "".join(bars), "least": least, "most": most, "band": f"± {band:.2g}"}
    )


def _z_score(row: dict[str, Any]) -> float:
    return abs(row["estimate"]) / row["std_error"] if row["std_error"] else 0.0


def describe_ranking(rows: list[dict[str, Any]], ratio: str | None) -> Blocks:
    equations = [list(each) for _, each in groupby(rows, lambda row: row["plane"])]
    for each in equations:
        yield from _ranking(each, ratio, len(equations) > 1)


def _ranking(rows: list[dict[str, Any]], ratio: str | None, has_equations: bool) -> Blocks:
    yield Line()
    scale = f", as the log of the {ratio}" if ratio else ""
    term = rows[0]["term"]
    slope = (
        ""
        if term == "Intercept"
        else f" by {'' if term.endswith(':Intercept') else 'the slope of '}{term}"
    )
    scale = "" if term.endswith(":Intercept") else scale  # another equation has a scale of its own
    label = f", for the {rows[0]['plane']}" if has_equations else ""
    yield Line(
        f"Levels of {rows[0]['group']}{slope}, against an average one{scale}{label}", "heading"
    )
    n_above, n_below = sum(row["lower"] > 0 for row in rows), sum(row["upper"] < 0 for row in rows)
    yield Line(
        f"By their 95% intervals, {n_above:,} of {len(rows):,} are above it and {n_below:,} below. "
        "Levels with few rows are shrunk the most."
    )
    if len(rows) > _MOST_ROWS:
        yield Line(f"These are the first and last {_MOST_ROWS // 2}; --json has all.")
        rows = rows[: _MOST_ROWS // 2] + rows[-_MOST_ROWS // 2 :]
    yield _grid(rows, ["level", "rank", "rows", "estimate", "lower", "upper"])
