"""Plots of a stream."""

from collections.abc import Iterator

import polars as pl

from kinlearn.report.online import SCORES
from kinlearn.report.plots import canvas
from kinlearn.report.plots.canvas import Plot, finished, label

_EARLY = 200  # rows: scores over fewer than a few hundred are mostly noise, and set the scale


def curves(frame: pl.DataFrame, best: str) -> Iterator[Plot]:
    last = frame["n_rounds"].to_numpy().max()
    frame = frame.filter(pl.col("n_rounds") >= min(_EARLY, last / 10))
    norms = frame.partition_by("norm")
    for key, title in SCORES.items():
        figure, (axes,) = canvas.panels(3.2)
        marks = {}
        for part, colour in zip(norms, canvas.colours(len(norms)), strict=True):
            norm, style = part["norm"][0], "-" if len(part) > 1 else "o"
            width = 2.4 if norm == best else 1.2
            (line,) = axes.plot(part["n_rounds"], part[key], style, color=colour, lw=width)
            marks[line] = f"norm {label(norm)}"
        canvas.count_axis(axes.xaxis, frame["n_rounds"].to_numpy())
        if key != "f1":
            axes.yaxis.set_major_formatter(canvas.percent)
        axes.set(xlabel="rows learned", ylabel=title)
        canvas.legend(figure, marks, 5)
        caption = (
            "Each point is a norm's best step over all rows so far, each predicted before it "
            "was learned; "
            f"{'higher' if key == 'f1' else 'lower'} is better"
            + (", and the thick line is the norm in use." if len(norms) > 1 else ".")
        )
        yield finished(key, title[0].upper() + title[1:], caption, figure)
