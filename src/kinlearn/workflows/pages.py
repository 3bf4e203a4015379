"""What goes on the page of each kind of result. Plots are drawn only as they are asked for."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kinlearn.report.blocks import Grid, Line
from kinlearn.report.changes import describe_backtest, describe_update
from kinlearn.report.components import (
    describe_embedding,
    describe_pairs,
    describe_views,
    holding_up,
)
from kinlearn.report.models import describe_fit, describe_planes
from kinlearn.report.online import describe_stream
from kinlearn.report.plots import changes, components, models, online
from kinlearn.report.plots.canvas import Plot
from kinlearn.report.plots.models import Slopes
from kinlearn.scoring.table_model import TableModel
from kinlearn.workflows.diffing import before_changes
from kinlearn.workflows.showing import coefficients, plane_summaries, plane_titles

if TYPE_CHECKING:
    from kinlearn.workflows.backtesting import BacktestResult
    from kinlearn.workflows.embedding import EmbedResult
    from kinlearn.workflows.fitting import FitResult
    from kinlearn.workflows.relating import RelateResult
    from kinlearn.workflows.streaming import StreamResult
    from kinlearn.workflows.updating import UpdateResult

_MOST_PLANES, _MOST_PAIRS = 12, 30


class Page(NamedTuple):
    title: str
    blocks: Iterable[Line | Grid]
    plots: Iterable[Plot]


def _names(model: TableModel) -> Slopes:
    return Slopes(model.tasks, plane_titles(model), model.recipe.names(), model.recipe.spread)


def _fit(result: "FitResult") -> Page:
    model, summary = result.model, result.to_dict()
    comparison = summary["comparison"]

    def blocks() -> Iterator[Line | Grid]:
        if comparison is None:
            yield Line("This model was not compared, so a simpler one may be as good.", "headline")
        yield from describe_fit(summary)
        planes = list(islice(plane_summaries(model, list(range(len(model.tasks)))), _MOST_PLANES))
        yield from describe_planes(summary | {"planes": planes})
        if planes and (count := len(plane_titles(model))) > len(planes):
            yield Line(
                f"The tables have {len(planes)} of {count:,} planes; kinlearn show has all.", "note"
            )

    def plots() -> Iterator[Plot]:
        if result.comparison is not None:
            yield models.baselines(comparison)
            if gains := result.comparison.task_gains:
                rows = dict(zip(model.tasks, model.task_rows.tolist(), strict=True))
                yield models.task_gains(comparison, gains, rows)
            if (curve := comparison["sharing_curve"]) and None not in curve["scores"]:
                yield models.sharing(comparison, summary["settings"].get("sharing"))
        if model.predictor.is_linear:
            names, slopes = _names(model), coefficients(model)[..., :-1]
            if (slopes[:-1] * names.spread).any():
                yield (
                    models.coefficients(names, slopes[:-1], slopes[-1])
                    if len(model.tasks) > 1
                    else models.effects(names, slopes[0])
                )

    return Page(f"fit: {model.target}" + f" by {model.task}" * bool(model.task), blocks(), plots())


def _moves(names: Slopes, old: np.ndarray, new: np.ndarray, when: str) -> Iterator[Plot]:
    if new.size:
        yield changes.old_and_new(names, old, new, when)
    if ((new - old) * names.spread).any():
        yield changes.largest_changes(names, old, new)


def _update(result: "UpdateResult") -> Page:
    model, summary = result.model, result.to_dict()

    def blocks() -> Iterator[Line | Grid]:
        if result.broken_down:
            yield Line(
                "The old model has broken down on these rows: check the data, and consider kinlearn fit.",
                "headline",
            )
        yield from describe_update(summary)
        if result.comparison is None:
            yield Line("The refresh was not compared with fitting afresh.", "verdict")

    def plots() -> Iterator[Plot]:
        old, new = before_changes(model, result.diff.changes), coefficients(model)
        yield from _moves(_names(model), old[:-1, :, :-1], new[:-1, :, :-1], "before and after")
        if result.comparison is not None:
            yield changes.trade_off(summary["comparison"], "coefficients changed")

    return Page(f"update: {model.target}", blocks(), plots())


def _backtest(result: "BacktestResult") -> Page:
    history, summary = result.history, result.to_dict()
    planes = [f"score for {label}" for label in result.classes or ()][-history.last.shape[1] :]
    names = Slopes(result.tasks, planes, history.features, history.spread)

    def plots() -> Iterator[Plot]:
        yield changes.trade_off(summary["comparison"], "coefficients changed a batch")
        yield changes.scores_over_time(result.steps, result.comparison.metric)
        if any((means * names.spread).any() for means in history.means.values()):
            yield changes.coefficients_over_time(names, history.means)
        yield from _moves(
            names, history.first, history.last, "in the first model and after the last refresh"
        )

    return Page(f"backtest: {result.target}", describe_backtest(summary), plots())


def _embed(result: "EmbedResult") -> Page:
    summary = result.to_dict()

    def plots() -> Iterator[Plot]:
        yield components.embedding(result.sample, summary["n_rows"])
        yield components.spectrum(summary["explained_variance"])

    return Page("embed", describe_embedding(summary), plots())


def _relate(result: "RelateResult") -> Page:
    def plots() -> Iterator[Plot]:
        if result.pairs:
            yield components.dependence(result.pairs)
            if ordered := [pair for pair in result.pairs if pair["pearson"] is not None]:
                yield components.nonlinearity(ordered)
        if result.components:
            yield components.correlations(result.components)
            if result.variates is not None:
                yield components.variates(result.variates, len(result.components))
            if real := holding_up(result.components):
                yield components.drivers(result.components, real)

    summary = result.to_dict()
    blocks = describe_views(summary) if result.components else describe_pairs(summary, _MOST_PAIRS)
    return Page("relate", blocks, plots())


def _stream(result: "StreamResult") -> Page:
    summary = result.to_dict()
    scores = summary["norms"][summary["norm"]]
    opening = (
        f"{scores['row_error']:.1%} of rows had a wrong label, and {scores['label_error']:.2%} of "
        "labels were wrong, when predicted before they were learned."
    )
    blocks = [Line(opening, "headline"), *describe_stream(summary)]
    if result.interrupted:
        blocks.append(Line("The run was interrupted before the end of the stream.", "verdict"))
    return Page("stream", blocks, online.curves(result.curves, summary["norm"]))


_PAGES: dict[str, Any] = {
    "FitResult": _fit,
    "UpdateResult": _update,
    "BacktestResult": _backtest,
    "EmbedResult": _embed,
    "RelateResult": _relate,
    "StreamResult": _stream,
}


def page_of(result: object) -> Page:
    # By name, since the modules of these classes import this one's caller.
    if (kind := type(result).__name__) not in _PAGES:
        raise ValueError(
            f"Reports take the result of fit, update, backtest, embed, relate or stream, not {kind}."
        )
    return _PAGES[kind](result)
