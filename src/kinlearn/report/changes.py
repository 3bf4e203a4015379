"""Differences between models, and comparisons of ways to refresh one, as terminal text."""

from collections import Counter
from typing import Any

from rich.console import Console

from kinlearn.report.terminal import print_scores, print_table, say

_MOST_CHANGES, _MOST_NAMES = 30, 8
_LISTS = {
    "new_tasks": "New tasks, compared with the old shared model",
    "lost_tasks": "Lost tasks, compared with the new shared model",
    "new_features": "New features",
    "lost_features": "Lost features",
}


def print_diff(console: Console, result: dict[str, Any]) -> None:
    changes = result["changes"]
    if changes:
        kinds = ", ".join(
            f"{n:,} {kind}" for kind, n in sorted(Counter(c["kind"] for c in changes).items())
        )
        say(
            console,
            f"{len(changes):,} of {result['n_coefficients']:,} coefficients differ: {kinds}.",
            "bold",
        )
        # A column that would say the same in every row is left out.
        has_tasks = any(change["task"] for change in changes)
        columns = ["task"] * has_tasks + ["plane"] * (len({c["plane"] for c in changes}) > 1)
        columns += ["feature", "kind", "old", "new"]
        print_table(
            console, columns, ([change[c] for c in columns] for change in changes[:_MOST_CHANGES])
        )
        if len(changes) > _MOST_CHANGES:
            say(console, f"Those are the {_MOST_CHANGES} with the largest effect; --json has all.")
    else:
        say(console, "No coefficient differs.", "bold")
    if result["intercepts"]:
        say(
            console,
            f"{len(result['intercepts']):,} intercept(s) moved; they do not count as changes.",
        )
    for key, title in _LISTS.items():
        if names := result[key]:
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            say(console, f"{title}: {', '.join(names[:_MOST_NAMES])}{more}.")


def _print_policies(console: Console, comparison: dict[str, Any], changes_title: str) -> None:
    policies = comparison["policies"]
    changes = [f"{policy['changes']:,.1f}".removesuffix(".0") for policy in policies]
    print_scores(console, policies, "refresh's gain (95%)", {changes_title: changes})
    say(console)
    for sentence in comparison["verdict"]:
        say(console, sentence)


def print_update(console: Console, result: dict[str, Any]) -> None:
    if result["kept"]:
        say(console, "Nothing needs to change: no refresh clearly beat the old model.", "bold")
    if not result["kept"] or result["new_tasks"]:
        print_diff(console, result)
    for note in result["notes"]:
        say(console, note)
    if comparison := result["comparison"]:
        say(console)
        say(console, f"On {comparison['test_rows']:,} held-out new rows:")
        _print_policies(console, comparison, "changes")


def print_backtest(console: Console, result: dict[str, Any]) -> None:
    for note in result["notes"]:
        say(console, note)
    comparison = result["comparison"]
    say(
        console,
        f"{result['n_batches']} batches. Each from the third on is predicted from the earlier ones "
        f"({comparison['test_rows']:,} rows):",
    )
    _print_policies(console, comparison, "changes a batch")
