"""What goes on each command's page. `summary` is its JSON, and plots are drawn only on demand."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinlearn._base.words import counted
from kinlearn.evaluation.comparison import Comparison
from kinlearn.model.changes import SHARED_NAME
from kinlearn.model.coefficients import coefficients, equation_summaries, equation_titles
from kinlearn.model.effects import ranking
from kinlearn.model.marginal_means import main_means, response_name
from kinlearn.model.table_model import TableModel
from kinlearn.refresh.policies import History
from kinlearn.report.blocks import Grid, Line
from kinlearn.report.changes import describe_backtest, describe_update
from kinlearn.report.components import (
    describe_embedding,
    describe_relation,
    holding_up,
)
from kinlearn.report.evaluation import describe_evaluation
from kinlearn.report.forecast_plots import forecast_plots
from kinlearn.report.forecasts import describe_replay
from kinlearn.report.models import describe_equations, describe_fit
from kinlearn.report.online import describe_stream
from kinlearn.report.plots import (
    changes,
    components,
    effects,
    evaluation,
    forecasts,
    means,
    models,
    online,
)
from kinlearn.report.plots.canvas import Plot
from kinlearn.report.plots.models import Slopes
from kinlearn.report.review import describe_inputs, describe_review

_MOST_EQUATIONS, _MOST_GROUPINGS = 12, 4
_MOST_PERIODS = 60

Summary = dict[str, Any]


class Page(NamedTuple):
    title: str
    blocks: Iterable[Line | Grid]
    plots: Iterable[Plot]


def _names(model: TableModel) -> Slopes:
    return Slopes(model.tasks, equation_titles(model), model.terms.names, model.terms.spread)


def fit_page(
    summary: Summary, model: TableModel, compared: Comparison | None, residuals: pl.DataFrame | None
) -> Page:
    comparison = summary["comparison"]

    def blocks() -> Iterator[Line | Grid]:
        if comparison is None and not model.encoding.formula:
            yield Line("This model was not compared, so a simpler one may be as good.", "headline")
        if model.encoding.formula:
            yield from (Line(each, "headline") for each in model.description.cautions)
        yield from describe_fit(summary)
        if model.description.is_mixed or model.predictor.panel:
            return
        equations = list(
            islice(equation_summaries(model, list(range(len(model.tasks)))), _MOST_EQUATIONS)
        )
        yield from describe_equations(summary | {"planes": equations})
        if equations and (count := len(equation_titles(model))) > len(equations):
            yield Line(
                f"The tables have {len(equations)} of {count:,} equations; kinlearn show has all.",
                "note",
            )

    def plots() -> Iterator[Plot]:
        if compared is not None:
            yield models.baselines(comparison)
            if gains := compared.task_gains:
                rows = dict(zip(model.tasks, model.task_rows.tolist(), strict=True))
                yield models.task_gains(comparison, gains, rows)
            if (curve := comparison["sharing_curve"]) and None not in curve["scores"]:
                yield models.sharing(comparison, summary["settings"].get("sharing"))
        if model.description.is_mixed:
            yield from _mixed_plots(summary, model, residuals)
        elif model.predictor.panel:
            spreads = dict(zip(model.terms.names, model.terms.spread, strict=True))
            if any(row["std_error"] for row in summary.get("fixed_effects", ())):
                outcome = f"log {model.target}" if summary["ratio"] else model.target
                yield effects.forest(summary["fixed_effects"], spreads, outcome)
        elif model.predictor.has_coefficients:
            names, slopes = _names(model), coefficients(model)[..., :-1]
            if (slopes[:-1] * names.spread).any():
                yield (
                    models.coefficients(names, slopes[:-1], slopes[-1])
                    if len(model.tasks) > 1
                    else models.effects(names, slopes[0])
                )

    return Page(f"fit: {model.target}" + f" by {model.task}" * bool(model.task), blocks(), plots())


def _mixed_plots(
    summary: Summary, model: TableModel, residuals: pl.DataFrame | None
) -> Iterator[Plot]:
    spreads, family = (
        dict(zip(model.terms.names, model.terms.spread, strict=True)),
        model.predictor.family,
    )
    outcome = f"log {model.target}" if family.link.is_multiplicative else model.target
    outcome = f"the {family.link.scale}" if family.link.is_probability else outcome
    if model.encoding.formula and not family.has_one_score:  # its terms start with their label
        spreads = {
            f"{k}:{term}": size for k in model.classes or () for term, size in spreads.items()
        }
    if any(spreads.get(row["term"]) and row["std_error"] for row in summary["fixed_effects"]):
        yield effects.forest(summary["fixed_effects"], spreads, outcome)
    if tables := main_means(model, means.MOST_LEVELS, means.MOST_LINES):
        yield means.means(tables, "share of " * bool(model.event) + response_name(model))
    if summary.get("curves"):
        yield effects.curves(summary["curves"], outcome)
    if summary.get("surfaces"):
        yield effects.surfaces(summary["surfaces"], outcome)
    if groupings := model.named_groupings[:_MOST_GROUPINGS]:
        panels = [
            list(rows)
            for each in groupings
            for _, rows in islice(
                groupby(ranking(model, each.name), itemgetter("plane")),
                _MOST_GROUPINGS // len(groupings),
            )
        ]
        yield effects.caterpillar(panels, len(equation_titles(model)) > 1)
    if residuals is not None:
        yield effects.residuals(
            residuals, family.is_quadratic, "Pearson" if model.predictor.zeros else "deviance"
        )


def _moves(names: Slopes, old: np.ndarray, new: np.ndarray, when: str) -> Iterator[Plot]:
    if new.size:
        yield changes.old_and_new(names, old, new, when)
    if ((new - old) * names.spread).any():
        yield changes.largest_changes(names, old, new)


def update_page(
    summary: Summary, model: TableModel, old: np.ndarray, review: pl.DataFrame, groups: pl.DataFrame
) -> Page:
    """`old` has the coefficients before the refresh."""

    def blocks() -> Iterator[Line | Grid]:
        if summary["broken_down"]:
            yield Line(
                "The model has broken down beyond what this refresh repairs: check the data, and "
                "consider kinlearn fit.",
                "headline",
            )
        yield from describe_update(summary, has_tables=False, has_report=True)
        yield from describe_inputs(summary)
        yield from describe_review(summary, review, groups)
        if summary["comparison"] is None:
            yield Line("The refresh was not compared with fitting afresh.", "verdict")

    def plots() -> Iterator[Plot]:
        names, new = _names(model), coefficients(model)
        was, now = (each[: len(new) - 1, :, : len(names.spread)] for each in (old, new))
        # What all tasks share is drawn once, as the shared model's.
        if len(now) > 1 and (moved := new[-1, :, :-1] - old[-1, :, : now.shape[2]]).any():
            own = np.where(np.isclose(now - was, moved, 1e-9, 0), was, now)
            was, now = (
                np.vstack([was, (new[-1, :, :-1] - moved)[None]]),
                np.vstack([own, new[-1:, :, :-1]]),
            )
            names = names._replace(tasks=[*names.tasks, SHARED_NAME])
        yield from _moves(names, was, now, "before and after")
        if len(groups) > 1 and not summary["kept"]:
            yield changes.impact(groups, summary["impact"]["is_relative"])
        if summary["comparison"] is not None:
            yield changes.trade_off(summary["comparison"], "coefficients changed")

    return Page(f"update: {model.target}", blocks(), plots())


def backtest_page(
    summary: Summary,
    steps: pl.DataFrame,
    history: History,
    target: str,
    classes: list[str] | None,
    tasks: list[str],
) -> Page:
    equations = [f"score for {label}" for label in classes or ()][-history.last.shape[1] :]
    names = Slopes(tasks, equations, history.features, history.spread)

    def plots() -> Iterator[Plot]:
        yield changes.trade_off(summary["comparison"], "coefficients changed a batch")
        yield changes.scores_over_time(steps, summary["comparison"]["metric"])
        if any((means * names.spread).any() for means in history.means.values()):
            yield changes.coefficients_over_time(names, history.means)
        yield from _moves(
            names, history.first, history.last, "in the first model and after the last refresh"
        )

    return Page(f"backtest: {target}", describe_backtest(summary), plots())


def evaluation_page(
    summary: Summary, tables: dict[str, pl.DataFrame], lorenz: pl.DataFrame | None
) -> Page:
    is_relative, comparison = summary["is_relative"], summary["comparison"]

    def plots() -> Iterator[Plot]:
        is_time = pl.col("column").eq_missing(summary["time"])
        if (periods := tables["by"].filter(is_time))["level"].n_unique() > 1:
            yield evaluation.in_time(periods, is_relative)
        if len(tables["lift"]):
            yield evaluation.lift(tables["lift"], is_relative)
        if len(tables["double_lift"]):
            yield evaluation.lift(tables["double_lift"], is_relative, is_double=True)
        if len(levels := tables["by"].filter(~is_time)):
            yield evaluation.by_columns(levels, is_relative)
        if lorenz is not None:
            both = [summary["scores"], *([comparison["scores"]] if comparison else [])]
            yield evaluation.lorenz(lorenz, [each["gini"] for each in both])
        if len(tables["drift"]):
            yield evaluation.drift(tables["drift"])

    return Page(f"evaluate: {summary['target']}", describe_evaluation(summary, True), plots())


def forecast_page(
    model: TableModel,
    frame: pl.DataFrame,
    series: np.ndarray,
    total: pl.DataFrame | None,
    coverage: float,
) -> Page:
    times = model.timetable
    assert times is not None
    later = frame[times.column]
    headline = (
        f"{len(frame):,} forecasts of {model.target}, for {counted(later.n_unique(), 'period')} of "
        f"{times.period} from {later.min()!s} to {later.max()!s}."
    )
    blocks: list[Line | Grid] = [Line(headline, "headline")]
    if total is not None:
        blocks += [
            Line("All series together", "heading"),
            Grid(
                total.columns, ((str(time), *ends) for time, *ends in total[:_MOST_PERIODS].rows())
            ),
        ]
    if not model.predictor.panel:
        blocks.append(Line("Only a model fitted with --horizon keeps a history to draw.", "note"))
    return Page(
        f"forecast: {model.target}", blocks, forecast_plots(model, frame, series, total, coverage)
    )


def replay_page(summary: Summary, target: str) -> Page:
    def plots() -> Iterator[Plot]:
        yield models.baselines(comparison := summary["comparison"])
        yield forecasts.by_step(summary["steps"], comparison["entries"][1]["name"])

    return Page(f"backtest: {target}", describe_replay(summary), plots())


def advance_page(summary: Summary, model: TableModel) -> Page:
    return Page(f"update: {model.target}", describe_update(summary), [])


def embed_page(summary: Summary, sample: pl.DataFrame) -> Page:
    def plots() -> Iterator[Plot]:
        yield components.embedding(sample, summary["n_rows"])
        yield components.spectrum(summary["explained_variance"])

    return Page("embed", describe_embedding(summary), plots())


def relate_page(summary: Summary, variates: pl.DataFrame | None) -> Page:
    pairs, found = summary["pairs"], summary["components"]

    def plots() -> Iterator[Plot]:
        if pairs:
            yield components.dependence(pairs)
            if ordered := [pair for pair in pairs if pair["pearson"] is not None]:
                yield components.nonlinearity(ordered)
        if found:
            yield components.correlations(found)
            if variates is not None:
                yield components.variates(variates, len(found))
            if real := holding_up(found):
                yield components.drivers(found, real)

    return Page("relate", describe_relation(summary), plots())


def stream_page(summary: Summary, curves: pl.DataFrame) -> Page:
    held = summary["held_out"]
    scores = held or summary["norms"][summary["norm"]]
    when = "on rows that were held out" if held else "when predicted before they were learned"
    opening = (
        f"{scores['row_error']:.1%} of rows had a wrong label, and {scores['label_error']:.2%} of "
        f"labels were wrong, {when}."
    )
    blocks = [Line(opening, "headline"), *describe_stream(summary)]
    if summary["interrupted"]:
        blocks.append(Line("The run was interrupted before the end of the stream.", "verdict"))
    return Page("stream", blocks, online.curves(curves, summary["norm"]))
