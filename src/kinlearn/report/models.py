"""What `fit` and `show` say."""

from collections.abc import Iterator
from typing import Any

from kinlearn._base.differences import signed
from kinlearn._base.words import counted, figure
from kinlearn.report.blocks import Blocks, Grid, Line, notes, verdict
from kinlearn.report.effects import describe_effects, describe_ranking
from kinlearn.tables.table import listing

METRICS = {
    "r2": "R²",
    "d2": "D²",
    "deviance": "deviance",
    "rmsse": "RMSSE",
    "rmse": "RMSE",
    "log_loss": "log loss",
    "auc": "AUC",
    "task_auc": "task AUC",
    "accuracy": "accuracy",
}
_HELD_OUT = {
    "random": "drawn at random",
    "time": "the latest in time",
    "origins": "forecast from rolling origins",
    "new-tasks": "from tasks that training never saw",
}
_MOST_TASKS, _MOST_VARYING, _MOST_FEATURES = 5, 5, 40


def describe_event(event: str | None) -> Iterator[Line]:
    if event is not None:
        yield Line(f"The event is {event!r}: a higher score makes it likelier.")


def _overview(summary: dict[str, Any]) -> Blocks:
    settings = ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in summary["settings"].items()
        if summary["task"] or name != "sharing"
    )
    tasks = (
        f", {counted(summary['n_tasks'], 'task')} by {summary['task']}" if summary["task"] else ""
    )
    if len(groupings := summary["groupings"]) > bool(summary["task"]):
        tasks = "".join(
            f", {counted(count, 'level')} of {name}" for name, count in groupings.items()
        )
    features = counted(summary["n_features"], "feature")
    if "blend" in summary:  # the time is its last feature
        count = summary["n_features"] - 1
        features = "its past" + f" and {counted(count, 'other feature')}" * bool(count)
        tasks = f", {summary['n_tasks']:,} series by {summary['task']}" * bool(summary["task"])
    yield Line(summary["estimator"] + (f" ({settings})" if settings else ""), "heading")
    yield Line(f"Predicts {summary['target']} from {features}; {summary['n_rows']:,} rows{tasks}.")
    yield from describe_event(summary["event"])
    if summary["threshold"] is not None:
        yield Line(
            f"It is the predicted label where its probability is {summary['threshold']:g} or more."
        )
    if directions := [f"{word} in {name}" for name, word in summary["directions"].items()]:
        yield Line(f"In every group, the score is held {', '.join(directions)}.")
    if "n_support_vectors" in summary:
        share = summary["n_support_vectors"] / summary["n_rows"]
        yield Line(
            f"Solver {summary['solver']}, duality gap {summary['dual_gap']:.0e}, "
            f"{share:.0%} support vectors."
        )
    if summary.get("formula"):
        noise = f", with the noise {summary['residual']}" if summary.get("residual") else ""
        noise += f" in {summary['n_series']:,} series" if summary.get("n_series") else ""
        yield Line(summary["formula"] + noise)
    if "log_likelihood" in summary or "blend" in summary:
        state = "Converged" if summary["converged"] else "DID NOT CONVERGE"
        method = "REML log-likelihood" if summary.get("reml") else "log-likelihood"
        method += f" ({summary['approximation']})" if summary.get("approximation") else ""
        value, aic = summary.get("log_likelihood"), summary.get("aic")
        figures = "" if value is None else f"; {method} {value:,.2f}, AIC {aic:,.2f}"
        figures += f", BIC {summary['bic']:,.2f}" if figures and summary.get("formula") else ""
        yield Line(f"{state} in {counted(summary['n_iter'], 'iteration')}{figures}.")
    yield from notes(summary["notes"])


def describe_fit(result: dict[str, Any]) -> Blocks:
    yield from _overview(result)
    yield from describe_effects(result)
    if (comparison := result["comparison"]) is None:
        return
    yield Line()
    yield Line(f"On {comparison['test_rows']:,} held-out rows, {_HELD_OUT[comparison['split']]}:")
    yield scores_grid(distinct_entries(comparison), "this model's gain (95%)", {})
    yield Line()
    yield from verdict(comparison["verdict"])
    if result["task"]:
        yield from _worse_tasks(comparison)


def distinct_entries(comparison: dict[str, Any]) -> list[dict[str, Any]]:
    """One entry for each model. A model that goes by several names has the others in brackets."""
    entries, distinct = comparison["entries"], []
    for entry in (entry for entry in entries if not entry["same_as"]):
        others = ", ".join(other["name"] for other in entries if other["same_as"] == entry["name"])
        distinct.append(entry | {"name": entry["name"] + f" ({others})" * bool(others)})
    return distinct


def scores_grid(
    entries: list[dict[str, Any]], gain_title: str, extra: dict[str, list[str]]
) -> Grid:
    """A row for each model: its scores, any `extra` columns, and a gain over it."""
    columns = {"": [entry["name"] for entry in entries]}
    for name, title in METRICS.items():
        if name in entries[0]["scores"]:
            columns[title] = [_score(name, entry["scores"][name]) for entry in entries]
    columns |= extra | {gain_title: [gain_text(entry["gain"]) for entry in entries]}
    return Grid(list(columns), zip(*columns.values(), strict=True))


def _score(name: str, value: float | None) -> str:
    if value is None or name != "rmse":
        return "" if value is None else f"{value:.4f}"
    return figure(value, 5)


def gain_text(gain: dict[str, float] | None) -> str:
    return f"{signed(gain['mean'])} ± {signed(gain['high'] - gain['mean'])[1:]}" if gain else ""


def _worse_tasks(comparison: dict[str, Any]) -> Blocks:
    worse = comparison["worse_tasks"]
    yield Line()
    yield Line(
        f"{len(worse):,} of {comparison['test_tasks']:,} tasks did worse than under "
        f"'{comparison['rival']}', {sum(task['clear'] for task in worse):,} of them clearly"
        + (". The costliest:" if worse else ".")
    )
    if worse:
        yield Grid(
            ["task", "held-out rows", f"gain in {comparison['metric']}", "clear"],
            (
                [t["task"], t["rows"], signed(t["gain"]), "yes" if t["clear"] else "no"]
                for t in worse[:_MOST_TASKS]
            ),
        )


def describe_model(summary: dict[str, Any]) -> Blocks:
    yield from _overview(summary)
    if "ranking" in summary:
        yield from describe_ranking(summary["ranking"], summary["ratio"])
        return
    # A mixed model's tables say it all, unless one task was asked for.
    is_one_task = len(summary["task_rows"]) < summary["n_tasks"]
    has_tables = "variance_components" in summary or "blend" in summary
    if not has_tables or (is_one_task and summary["planes"]):
        yield from describe_equations(summary)
    yield from describe_effects(summary)


def describe_equations(summary: dict[str, Any]) -> Blocks:
    if not summary["planes"]:
        yield Line("A kernel model has no coefficients to show.")
    for equation in summary["planes"]:
        yield Line()
        yield Line(f"Coefficients, per unit of each column: {equation['name']}", "heading")
        names = list(equation["shared"])
        if len(names) > _MOST_FEATURES:
            names = list(equation["vary"])[:_MOST_FEATURES]
            which = "vary" if summary["n_tasks"] > 1 else "weigh"
            yield Line(
                f"The {_MOST_FEATURES} of {len(equation['shared']):,} that {which} most; "
                "kinlearn show --json has all."
            )
        yield _coefficients(equation, names, summary["task"] is not None)
        if "departures" in equation and summary["task"]:
            yield from _departures(equation["departures"], len(equation["tasks"]))
        if summary["n_tasks"] > 1:
            yield Line()
            yield Line("Varies most by task (spread of the effect of one standard deviation):")
            yield Grid(["feature", "spread"], list(equation["vary"].items())[:_MOST_VARYING])


def _departures(departures: dict[str, list[str]], n_tasks: int) -> Blocks:
    yield Line()
    yield Line(
        f"Of {n_tasks:,}, "
        + counted(len(departures), "task", " differ from the shared model in a coefficient.")
    )
    for task, names in list(departures.items())[:_MOST_FEATURES]:
        yield Line(f"  {task} differs in {listing(names, _MOST_VARYING, str)}.")


def _coefficients(equation: dict[str, Any], names: list[str], has_tasks: bool) -> Grid:
    shared, tasks = equation["shared"], equation["tasks"]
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
    return Grid(["feature", *header], rows)
