"""Results as terminal text. Users' names and ids are printed as text, never as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_METRICS = {
    "r2": "R²",
    "rmse": "RMSE",
    "log_loss": "log loss",
    "auc": "AUC",
    "task_auc": "task AUC",
    "accuracy": "accuracy",
}
_HELD_OUT = {
    "random": "drawn at random within each task",
    "time": "the latest in time",
    "new-tasks": "from tasks that training never saw",
}
_MOST_TASKS, _MOST_VARYING, _MOST_FEATURES = 5, 5, 40


def plain(value: object, style: str = "") -> Text:
    """Text with control characters spelled out, so that a cell cannot steer the terminal."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value)), style)


def say(console: Console, message: object = "", style: str = "") -> None:
    console.print(plain(message, style), soft_wrap=True)


def print_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, title in enumerate(header):
        table.add_column(plain(title), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain(f"{cell:.4g}" if isinstance(cell, float) else cell) for cell in row))
    console.print(table)


def print_overview(console: Console, summary: dict[str, Any]) -> None:
    settings = ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in summary["settings"].items()
    )
    tasks = f", {summary['n_tasks']:,} tasks by {summary['task']}" if summary["task"] else ""
    say(console, summary["estimator"] + (f" ({settings})" if settings else ""), "bold")
    say(
        console,
        f"Predicts {summary['target']} from {summary['n_features']:,} features; "
        f"{summary['n_rows']:,} rows{tasks}.",
    )
    if "n_support_vectors" in summary:
        share = summary["n_support_vectors"] / summary["n_rows"]
        say(
            console,
            f"Solver {summary['solver']}, duality gap {summary['dual_gap']:.0e}, "
            f"{share:.0%} support vectors.",
        )
    for note in summary["notes"]:
        say(console, f"  {note}")


def print_fit(console: Console, result: dict[str, Any]) -> None:
    print_overview(console, result)
    if (comparison := result["comparison"]) is None:
        return
    say(console)
    say(console, f"On {comparison['test_rows']:,} held-out rows, {_HELD_OUT[comparison['split']]}:")
    print_scores(console, comparison["entries"], "this model's gain (95%)", {})
    say(console)
    for place, sentence in enumerate(comparison["verdict"]):
        say(console, sentence, "" if place else "bold")
    if result["task"]:
        _print_worse_tasks(console, comparison)


def print_scores(
    console: Console, entries: list[dict[str, Any]], gain_title: str, extra: dict[str, list[str]]
) -> None:
    """A row for each model: its scores, any `extra` columns, and a gain over it."""
    columns = {"": [entry["name"] for entry in entries]}
    for name, title in _METRICS.items():
        if name in entries[0]["scores"]:
            columns[title] = [_score(name, entry["scores"][name]) for entry in entries]
    columns |= extra | {gain_title: [_gain(entry["gain"]) for entry in entries]}
    print_table(console, list(columns), zip(*columns.values(), strict=True))


def _score(name: str, value: float | None) -> str:
    return "" if value is None else f"{value:.5g}" if name == "rmse" else f"{value:.4f}"


def _gain(gain: dict[str, float] | None) -> str:
    return f"{gain['mean']:+.4f} ± {gain['high'] - gain['mean']:.4f}" if gain else ""


def _print_worse_tasks(console: Console, comparison: dict[str, Any]) -> None:
    worse = comparison["worse_tasks"]
    say(console)
    say(
        console,
        f"{len(worse):,} of {comparison['test_tasks']:,} tasks did worse than under "
        f"'{comparison['rival']}', "
        f"{sum(task['clear'] for task in worse):,} of them clearly"
        + (". The costliest:" if worse else "."),
    )
    if worse:
        print_table(
            console,
            ["task", "held-out rows", f"gain in {comparison['metric']}", "clear"],
            (
                [t["task"], t["rows"], f"{t['gain']:+.4f}", "yes" if t["clear"] else "no"]
                for t in worse[:_MOST_TASKS]
            ),
        )


def print_model(console: Console, summary: dict[str, Any]) -> None:
    print_overview(console, summary)
    if not summary["planes"]:
        say(console, "A kernel model has no coefficients to show.")
    for plane in summary["planes"]:
        say(console)
        say(console, f"Coefficients, per unit of each column: {plane['name']}", "bold")
        names = list(plane["shared"])
        if len(names) > _MOST_FEATURES:
            names = list(plane["vary"])[:_MOST_FEATURES]
            say(
                console,
                f"The {_MOST_FEATURES} of {len(plane['shared']):,} that vary most; --json has all.",
            )
        _print_coefficients(console, plane, names, summary["task"] is not None)
        if "departures" in plane and summary["task"]:
            _print_departures(console, plane["departures"], len(plane["tasks"]))
        if summary["n_tasks"] > 1:
            varying = list(plane["vary"].items())[:_MOST_VARYING]
            say(console)
            say(console, "Varies most by task (spread of the effect of one standard deviation):")
            print_table(console, ["feature", "spread"], varying)


def _print_departures(console: Console, departures: dict[str, list[str]], n_tasks: int) -> None:
    say(console)
    say(
        console,
        f"{len(departures):,} of {n_tasks:,} task(s) differ from the shared model in a coefficient.",
    )
    for task, names in list(departures.items())[:_MOST_FEATURES]:
        more = f" and {len(names) - _MOST_VARYING:,} more" if len(names) > _MOST_VARYING else ""
        say(console, f"  {task} differs in {', '.join(names[:_MOST_VARYING])}{more}.")


def _print_coefficients(
    console: Console, plane: dict[str, Any], names: list[str], has_tasks: bool
) -> None:
    shared, tasks = plane["shared"], plane["tasks"]
    rows: list[list[object]] = []
    if not has_tasks:
        header, (only,) = ["coefficient"], tasks.values()
        rows = [[name, only[name]] for name in names]
    elif len(tasks) == 1:
        ((task, own),) = tasks.items()
        header = ["shared", task, "difference"]
        rows = [[name, shared[name], own[name], own[name] - shared[name]] for name in names]
    else:
        header = ["shared", "lowest", "in", "highest", "in"]
        for name in names:
            values = [(own[name], task) for task, own in tasks.items()]
            rows.append([name, shared[name], *min(values), *max(values)])
    print_table(console, ["feature", *header], rows)
