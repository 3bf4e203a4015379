"""What `diff`, `update` and `backtest` say."""

import math
from collections import Counter
from typing import Any

from kinlearn._base.words import counted, figure, ratio_figure
from kinlearn.report.blocks import Blocks, Grid, Line, notes, verdict
from kinlearn.report.models import describe_event, scores_grid
from kinlearn.report.terminal import printer
from kinlearn.tables.table import listing

_MOST_CHANGES, _MOST_NAMES = 30, 8
_ROUNDING = 1e-10  # a smaller share of a mean is only the arithmetic's error
_LISTS = {
    "new_tasks": "New tasks, compared with the old shared model",
    "lost_tasks": "Lost tasks, compared with the new shared model",
    "new_features": "New features",
    "lost_features": "Lost features",
}
_UNCHANGED = {
    "kept": "Nothing needs to change: the model fits these rows, within chance.",
    "undecided": (
        "These rows cannot decide whether the model needs to change. It keeps their evidence, and the "
        "next batch will add to it."
    ),
    "held back": "Nothing has changed: the rows call for a change, and the controls hold it back.",
    "repeated": "Nothing has changed: the model has seen these rows, or their periods, already.",
}


def _listed(changes: list[dict[str, Any]], ratio: str | None) -> Blocks:
    # A column that would say the same in every row is left out.
    columns = ["group"] * (len({change["group"] for change in changes} - {None}) > 1)
    columns += ["task"] * any(change["task"] for change in changes)
    columns += ["plane"] * (len({change["plane"] for change in changes}) > 1)
    columns += ["feature", "kind", "old", "new"]
    rows = [
        ["" if change[name] is None else change[name] for name in columns] for change in changes
    ]
    for row, change in zip(rows, changes if ratio else (), strict=False):
        row.append("×" + ratio_figure(math.exp(min(change["new"] - change["old"], 700))))
    yield Grid([*columns, *[f"change in {ratio}"] * bool(ratio)], rows)


def describe_diff(result: dict[str, Any], has_tables: bool = True) -> Blocks:
    changes, intercepts = result["changes"], result["intercepts"]
    counts = [f"{n:,} {kind}" for kind, n in Counter(sorted(c["kind"] for c in changes)).items()]
    counts += [counted(len(intercepts), "intercept")] * bool(intercepts)
    if counts:
        total = f"{result['n_changes']:,} of {result['n_coefficients']:,}"
        verb = "differs" if result["n_changes"] == 1 else "differ"
        yield Line(f"{total} coefficients {verb}: {', '.join(counts)}.", "headline")
    else:
        yield Line("No coefficient differs.", "headline")
    if counts and has_tables:
        shown = changes[: _MOST_CHANGES - min(len(intercepts), _MOST_CHANGES // 2)]
        shown += intercepts[: _MOST_CHANGES - len(shown)]
        yield from _listed(shown, result["ratio"])
        if len(shown) < result["n_changes"]:
            yield Line(f"Those are the {len(shown)} with the largest effect; --json has all.")
    yield from describe_event(result["event"])
    yield from notes(result["notes"] if "kept" not in result else ())
    for key, title in _LISTS.items():
        if result[key]:
            yield Line(f"{title}: {listing(result[key], _MOST_NAMES, str)}.")


def moved_by(value: float, is_relative: bool) -> str:
    return f"{value:+z.1%}" if is_relative else f"{value:+z.3g}"


def experience_sentence(found: dict[str, Any], has_changed: bool) -> str:
    actual, expected, after = found["actual"], found["expected"], found["expected_after"]

    size = max(abs(actual), abs(expected), abs(found["upper"] or 0))

    def cleaned(value: float) -> float:
        return value if abs(value) > _ROUNDING * size else 0.0

    def amount(value: float) -> str:
        return figure(cleaned(value))

    def against(value: float, model: float = expected) -> str:
        return (
            f"{value / (model or math.nan):.3f}"
            if found["is_relative"]
            else f"{cleaned(value - model):+z.3g}"
        )

    what, gap = ("total", "a ratio") if found["is_relative"] else ("mean", "a difference")
    ends = (
        ""
        if found["lower"] is None
        else f" (95% interval {against(found['lower'])} to {against(found['upper'])})"
    )
    return (
        f"The actual {what} of {found['subject']} is {amount(actual)} against {amount(expected)} "
        f"expected, {gap} of {against(actual)}{ends}."
    ) + f" With the changes it is {against(actual, after)}." * has_changed


def impact_sentence(impact: dict[str, Any]) -> str:
    overall = impact["overall"]
    mean, least, most = (
        moved_by(overall[k], impact["is_relative"]) for k in ("change", "least", "most")
    )
    return (
        f"{impact['subject']} moves for {overall['moved']:,} of {overall['rows']:,} "
        f"new rows, by {least} to {most}; its mean goes from {figure(overall['old'])} to "
        f"{figure(overall['new'])} ({mean})."
    )


def _policies(comparison: dict[str, Any], changes_title: str) -> Blocks:
    policies = comparison["policies"]
    changes = [f"{policy['changes']:,.1f}".removesuffix(".0") for policy in policies]
    yield scores_grid(policies, "refresh's gain (95%)", {changes_title: changes})
    yield Line()
    yield from verdict(comparison["verdict"])


def _advance(advance: dict[str, Any]) -> Blocks:
    yield Line(
        f"The states took in {counted(advance['n_rows'], 'row')}, up to {advance['last']}. The "
        "variances, the blend and the covariates' effects stay.",
        "headline",
    )
    if advance["n_scored"]:
        yield Line(
            f"The old model's forecasts of {advance['n_scored']:,} of them had an RMSE of "
            f"{figure(advance['rmse'], 5)}, and their 90% intervals held {advance['coverage']:.1%}.",
            "verdict",
        )


def describe_update(
    result: dict[str, Any], has_tables: bool = True, has_report: bool = False
) -> Blocks:
    if advance := result.get("advance"):
        yield from _advance(advance)
        yield from notes(result["notes"])
        return
    if result["kept"]:
        yield Line(_UNCHANGED[result["decision"]], "headline")
    elif not result["n_changes"]:
        yield Line("The states have moved on, and no coefficient has changed.", "headline")
    if result["n_changes"] or result["new_tasks"]:
        yield from describe_diff(result, has_tables)
    else:
        yield from describe_event(result["event"])
    yield Line(experience_sentence(result["experience"], not result["kept"]), "verdict")
    if not result["kept"]:
        yield Line(impact_sentence(result["impact"]), "verdict")
    if has_tables and (by := result["impact"]["by"]) and not result["kept"]:
        shown, is_relative = by[:_MOST_CHANGES], result["impact"]["is_relative"]
        rows = ([*list(row.values())[:-1], moved_by(row["change"], is_relative)] for row in shown)
        yield Grid(list(by[0]), rows)
    if not (result["kept"] or has_report):
        yield Line("For each change's evidence, and the impact by group, pass --report.", "hint")
    yield from notes(result["notes"])
    if comparison := result["comparison"]:
        yield Line()
        held = f"{comparison['test_rows']:,} held-out new rows"
        yield Line(f"On {held}, with the changes that each policy made from the other rows:")
        yield from _policies(comparison, "changes")


def describe_backtest(result: dict[str, Any]) -> Blocks:
    yield from notes(result["notes"])
    comparison = result["comparison"]
    yield Line(
        f"{result['n_batches']} batches. Each from the third on is predicted from the earlier ones "
        f"({comparison['test_rows']:,} rows):"
    )
    yield from _policies(comparison, "changes a batch")


print_diff, print_update = printer(describe_diff), printer(describe_update)
print_backtest = printer(describe_backtest)
