"""The plot of one row's explanation."""

import numpy as np
from matplotlib.figure import Figure

from kinlearn.report.plots import canvas
from kinlearn.report.plots.canvas import BLUE, GREY, INK, RED, finished, label, number

_MOST_PARTS = 12


def waterfall_figure(baseline: float, parts: dict[str, float]) -> Figure:
    steps = sorted(parts.items(), key=lambda part: -abs(part[1]))
    if len(rest := steps[_MOST_PARTS - 1 :]) > 1:
        steps = [*steps[: _MOST_PARTS - 1], (f"{len(rest)} others", sum(size for _, size in rest))]
    sizes = np.array([size for _, size in steps])
    ends, places = baseline + np.append(0, np.cumsum(sizes)), np.arange(len(steps) + 1)
    figure, (axes,) = canvas.panels(1.2 + 0.3 * len(steps))
    axes.barh(places[1:], sizes, 0.6, ends[:-1], color=np.where(sizes > 0, BLUE, RED))
    axes.vlines(ends, places, places + 1, GREY, lw=0.8)
    axes.plot(ends[[0, -1]], [0, len(steps) + 1], "o", color=INK)
    axes.use_sticky_edges = False
    axes.margins(x=0.05)
    canvas.name_rows(axes, ["baseline", *(label(name) for name, _ in steps), "score"])
    texts = (f"{'+' * int(size > 0)}{number(size)}" for size in sizes)
    canvas.write_beside(axes, [number(ends[0], 4), *texts, number(ends[-1], 4)])
    axes.set_xlabel("score")
    return finished("waterfall", "", "", figure).figure
