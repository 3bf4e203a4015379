"""Plots of a mixed model: its effects, its groups, and its residuals."""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from kinlearn.report.plots import canvas
from kinlearn.report.plots.canvas import BLUE, GREY, INK, RED, Plot, finished, label, number

_MOST_EFFECTS, _MOST_NAMED, _MOST_LEVELS, _BINS = 20, 25, 300, 12
_MOST_CURVES, _MOST_SURFACES = 9, 3
_DWARFS, _MOST_FAR, _RESIDUAL_BINS, _FEW_OUTCOMES = 5, 3, 40, 8


def _colours(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    return np.where(lows > 0, BLUE, np.where(highs < 0, RED, GREY))


def _dwarf_the_rest(reaches: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Which of the first few effects would squeeze all the others' intervals to nothing."""
    counts = range(1, min(len(estimates) // 4, _MOST_FAR) + 1)
    far = (k for k in counts if abs(estimates[k - 1]) > _DWARFS * reaches[k:].max() > 0)
    return np.arange(len(estimates)) < max(far, default=0)


def forest(effects: list[dict[str, Any]], spreads: dict[str, float], outcome: str) -> Plot:
    """`spreads` has each term's standard deviation, which puts them all on one scale."""
    rows = [row for row in effects if spreads.get(row["term"]) and row["std_error"] is not None]
    rows = sorted(rows, key=lambda row: -abs(row["estimate"]) * spreads[row["term"]])[
        :_MOST_EFFECTS
    ]
    figure, (axes,) = canvas.panels(0.9 + 0.3 * len(rows))
    ends = [
        [row[key] * spreads[row["term"]] for row in rows] for key in ("estimate", "lower", "upper")
    ]
    estimates, lows, highs = np.array(ends)
    colours, is_far = _colours(lows, highs), _dwarf_the_rest(np.maximum(-lows, highs), estimates)
    left, right = lows[~is_far].min(initial=0), highs[~is_far].max(initial=0)
    left, right = left - 0.1 * (right - left), right + 0.1 * (right - left)
    shown, places = estimates.clip(left, right), np.arange(len(rows))
    axes.hlines(places, lows.clip(left, right), highs.clip(left, right), colours, lw=2)
    for marker, own in (
        ("o", shown == estimates),
        ("<", shown > estimates),
        (">", shown < estimates),
    ):
        axes.scatter(
            shown[own],
            places[own],
            25 if marker == "o" else 70,
            colours[own],
            marker=marker,
            zorder=3,
        )
    axes.axvline(0, color=INK, lw=1)
    has_equations = len({row["plane"] for row in effects}) > 1
    names = (f"{row['term']}, {row['plane']}" if has_equations else row["term"] for row in rows)
    canvas.name_rows(axes, [label(name, 44 if ":" in name else 26) for name in names])
    texts = (
        f" ×{number(r['ratio'])}" if r.get("ratio") else f" {number(r['estimate'])}" for r in rows
    )
    canvas.write_beside(axes, list(texts))
    axes.set_xlabel(f"effect of one standard deviation on {label(outcome, 24)}")
    caption = (
        "Each bar is a 95% interval, in grey if it includes zero. The figure beside it is the effect "
        "of one unit of the column." + " An arrow is off the scale." * bool(is_far.any())
    )
    return finished("forest", "The shared effects", caption, figure)


def curves(found: list[dict[str, Any]], outcome: str) -> Plot:
    shown = sorted(found, key=lambda curve: -np.ptp(curve["estimate"]))[:_MOST_CURVES]
    width = min(len(shown), 3)
    height = -(-len(shown) // width)
    figure, panels = canvas.panels(0.6 + 1.8 * height, height, width)
    has_equations = len({curve["plane"] for curve in found}) > 1
    for axes, curve in zip(panels, shown, strict=False):
        axes.fill_between(curve["x"], curve["lower"], curve["upper"], color=BLUE, alpha=0.2, lw=0)
        axes.plot(curve["x"], curve["estimate"], color=BLUE)
        axes.axhline(0, color=GREY, lw=1)
        axes.locator_params(axis="x", nbins=3)
        axes.set_xlabel(label(curve["term"], 22) + f"\n{label(curve['plane'], 22)}" * has_equations)
    for axes in panels[len(shown) :]:
        axes.set_visible(False)
    figure.supylabel(f"effect on {label(outcome, 20)}", fontsize="medium")
    caption = (
        "Each column's effect against its mean, with a 95% band, on a scale of its own. The largest "
        "come first. Past either end a curve stays level."
    )
    return finished("curves", "The curves", caption, figure)


def surfaces(found: list[dict[str, Any]], outcome: str) -> Plot:
    shown = found[:_MOST_SURFACES]
    figure, panels = canvas.panels(0.4 + 2.6 * len(shown), len(shown), 2)
    for pair, surface in zip(panels.reshape(-1, 2), shown, strict=True):
        side = round(len(surface["x"]) ** 0.5)
        x, z, effect, upper = (
            np.reshape(surface[key], (side, side)) for key in ("x", "z", "estimate", "upper")
        )
        maps = (
            (effect, "viridis", f"effect on {label(outcome, 20)}"),
            (upper - effect, "Greys", "±"),
        )
        for axes, (values, colours, title) in zip(pair, maps, strict=True):
            figure.colorbar(axes.contourf(x, z, values, 10, cmap=colours), ax=axes)
            axes.locator_params(nbins=3)
            axes.set_title(title, fontsize=10)
            axes.set(xlabel=label(surface["axes"][0]), ylabel=label(surface["axes"][1]))
    caption = "On the left is the effect against its mean, and on the right its 95% margin."
    return finished("surfaces", "The surfaces", caption, figure)


def caterpillar(rankings: list[list[dict[str, Any]]], names_equations: bool) -> Plot:
    """A panel for each grouping's levels in one equation, in order."""
    heights = [0.5 + 0.17 * len(rows) if len(rows) <= _MOST_NAMED else 2.4 for rows in rankings]
    figure, panels = canvas.panels(
        0.4 + sum(heights) + 0.4 * len(heights), len(heights), height_ratios=heights
    )
    for axes, ranking in zip(panels, rankings, strict=True):
        places = np.unique(np.linspace(0, len(ranking) - 1, _MOST_LEVELS).round().astype(int))
        rows = [ranking[place] for place in places]
        estimates, lows, highs = (
            np.array([r[k] for r in rows]) for k in ("estimate", "lower", "upper")
        )
        is_named = len(rows) <= _MOST_NAMED
        ranks = places + (not is_named)
        axes.hlines(ranks, lows, highs, _colours(lows, highs), lw=2 if is_named else 0.6)
        axes.plot(estimates, ranks, "o", color=INK, ms=3.5 if is_named else 1.2)
        axes.axvline(0, color=INK, lw=1)
        if is_named:
            canvas.name_rows(axes, [label(row["level"]) for row in rows])
        else:
            axes.set(ylim=(1.02 * len(ranking) + 1, -0.02 * len(ranking)), ylabel="rank")
        where = f" on the {label(ranking[0]['plane'], 30)}" * names_equations
        axes.set_xlabel(f"effect of each {label(ranking[0]['group'], 40)}{where}")
    caption = (
        "Each level against an average one, with its 95% interval: in grey if it cannot be told from "
        "average. Levels with few rows are shrunk towards zero."
    )
    return finished("caterpillar", "The groups, in order", caption, figure)


def residuals(rows: pl.DataFrame, is_normal: bool, kind: str) -> Plot:
    rows = rows.sort("fitted")
    observed, fitted, weights, residual = (column.to_numpy() for column in rows)
    bins = np.arange(len(rows)) * min(_BINS, max(len(rows) // 10, 1)) // len(rows)
    figure, (left, right) = canvas.panels(3.1, 1, 2)
    title, pattern = f"{'standardised' if is_normal else kind} residual", "a bend or a funnel"
    if not is_normal and len(np.unique(observed)) <= _FEW_OUTCOMES:
        # Each outcome draws an arc whatever the fit, so rows are binned (Gelman and Hill, 2007).
        fine = np.arange(len(rows)) * min(_RESIDUAL_BINS, max(len(rows) // 20, 1)) // len(rows)
        means, errors = (
            np.bincount(fine, weights * v) / np.bincount(fine, weights)
            for v in (fitted, observed - fitted)
        )
        canvas.dots(left, means, errors, color=BLUE)
        title, pattern = "mean observed less fitted", "a bend"
    else:
        canvas.dots(left, fitted, residual, color=BLUE)
    left.axhline(0, color=INK, lw=1)
    left.set(xlabel="fitted", ylabel=title)
    if is_normal:
        x, y = ndtri((np.arange(len(rows)) + 0.5) / len(rows)), np.sort(residual)
        right.set(xlabel="normal quantile", ylabel="sorted residual")
        check = "they should follow the line if the noise is normal"
    else:
        x, y = (
            np.bincount(bins, weights * v) / np.bincount(bins, weights) for v in (fitted, observed)
        )
        right.set(xlabel="mean fitted", ylabel="mean observed")
        check = "groups of rows with like predictions should lie on the line"
    canvas.dots(right, x, y, color=BLUE)
    right.plot([x.min(), x.max()], [x.min(), x.max()], color=INK, lw=1)
    caption = (
        f"Of {len(rows):,} training rows. On the left, {pattern} suggests a missing term or "
        f"another family; on the right, {check}."
    )
    return finished("residuals", "Residual checks", caption, figure)
