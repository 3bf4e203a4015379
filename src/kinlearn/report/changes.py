"""What `diff`, `update` and `backtest` say."""

from collections import Counter
from typing import Any

from kinlearn.report.blocks import Blocks, Grid, Line, notes, verdict
from kinlearn.report.models import scores_grid
from kinlearn.report.terminal import printer
from kinlearn.tables.table import listing

_MOST_CHANGES, _MOST_NAMES = 30, 8
_LISTS = {
    "new_tasks": "New tasks, compared with the old shared model",
    "lost_tasks": "Lost tasks, compared with the new shared model",
    "new_features": "New features",
    "lost_features": "Lost features",
}


def describe_diff(result: dict[str, Any]) -> Blocks:
    changes = result["changes"]
    if changes:
        kinds = ", ".join(
            f"{n:,} {kind}" for kind, n in sorted(Counter(c["kind"] for c in changes).items())
        )
        yield Line(
            f"{len(changes):,} of {result['n_coefficients']:,} coefficients differ: {kinds}.",
            "headline",
        )
        # A column that would say the same in every row is left out.
        has_tasks = any(change["task"] for change in changes)
        columns = ["task"] * has_tasks + ["plane"] * (len({c["plane"] for c in changes}) > 1)
        columns += ["feature", "kind", "old", "new"]
        yield Grid(columns, ([change[c] for c in columns] for change in changes[:_MOST_CHANGES]))
        if len(changes) > _MOST_CHANGES:
            yield Line(f"Those are the {_MOST_CHANGES} with the largest effect; --json has all.")
    else:
        yield Line("No coefficient differs.", "headline")
    if result["intercepts"]:
        yield Line(
            f"{len(result['intercepts']):,} intercept(s) moved; they do not count as changes."
        )
    for key, title in _LISTS.items():
        if result[key]:
            yield Line(f"{title}: {listing(result[key], _MOST_NAMES, str)}.")


def _policies(comparison: dict[str, Any], changes_title: str) -> Blocks:
    policies = comparison["policies"]
    changes = [f"{policy['changes']:,.1f}".removesuffix(".0") for policy in policies]
    yield scores_grid(policies, "refresh's gain (95%)", {changes_title: changes})
    yield Line()
    yield from verdict(comparison["verdict"])


def describe_update(result: dict[str, Any]) -> Blocks:
    if result["kept"]:
        yield Line("Nothing needs to change: no refresh clearly beat the old model.", "headline")
    if not result["kept"] or result["new_tasks"]:
        yield from describe_diff(result)
    yield from notes(result["notes"])
    if comparison := result["comparison"]:
        yield Line()
        yield Line(f"On {comparison['test_rows']:,} held-out new rows:")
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
