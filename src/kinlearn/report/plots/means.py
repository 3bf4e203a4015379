"""The plot of a formula's marginal means."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from kinlearn.report.plots import canvas
from kinlearn.report.plots.canvas import BLUE, Plot, finished, label

MOST_LEVELS, MOST_LINES = 20, len(canvas.COLOURS)


def means(tables: Sequence[pl.DataFrame], outcome: str) -> Plot:
    """A panel for each table of means. Its first column is along the axis, and any second has lines."""
    figure, panels = canvas.panels(0.3 + 2.5 * len(tables), len(tables))
    for axes, table in zip(panels, tables, strict=True):
        along, *by = table.columns[: table.columns.index("estimate")]
        lines = table.partition_by(by, maintain_order=True) if by else [table]
        handles, places = [], np.arange(len(lines[0]))
        shifts = (np.arange(len(lines)) - (len(lines) - 1) / 2) * 0.3 / len(lines)
        for own, shift, colour in zip(lines, shifts, canvas.colours(len(lines)), strict=True):
            values, lows, highs = own.select("estimate", "lower", "upper").to_numpy().T
            axes.vlines(places + shift, lows, highs, colour if by else BLUE, lw=2)
            handles += axes.plot(places + shift, values, "o-" if by else "o", color=colour, lw=1)
        width = max(70 // len(places), 3) if len(places) < 9 else 14
        names = [label(_text(each), width) for each in lines[0][along]]
        axes.set_xticks(places, names, rotation=0 if len(places) < 9 else 90)
        axes.set(xlim=(-0.5, len(places) - 0.5), xlabel=label(along, 40), ylabel=label(outcome, 26))
        axes.grid(False, axis="x")
        if by:
            look = {"frameon": False, "fontsize": 9, "title_fontsize": 9, "title": label(by[0], 16)}
            box = axes.legend(handles, [" "] * len(lines), loc=(1.01, 0.05), **look)
            for text, own in zip(box.get_texts(), lines, strict=True):
                text.set_text(label(_text(own[by[0]][0]), 16))
    caption = (
        "Each level's mean with its 95% interval, averaged equally over the other categories, with "
        "numbers at their means and random effects at zero. Intervals that overlap may still differ: "
        "kinlearn contrasts tests that. A mean that cannot be estimated is left out."
    )
    return finished("means", "Marginal means", caption, figure)


def _text(value: str | float) -> str:
    return value if isinstance(value, str) else canvas.number(value)
