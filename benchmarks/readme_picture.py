"""Redraw docs/images/demo.png from a run of the demo: python benchmarks/readme_picture.py"""

import tempfile
from pathlib import Path

import numpy as np

import kinlearn
from kinlearn.report.plots import canvas, models


def draw(result):
    comparison, gains = result.to_dict()["comparison"], result.comparison.task_gains
    rows = dict(zip(result.model.tasks, result.model.task_rows, strict=True))
    figure, (left, right) = canvas.panels(3.3, 1, 2, gridspec_kw={"wspace": 0.06})
    figure.set_figwidth(9)
    models.draw_gains(left, models.rivals(comparison))
    left.set(
        title="Gain over other models,\nwith 95% intervals",
        xlabel=f"gain in {comparison['metric']}",
    )
    models.draw_task_gains(right, np.array([rows[t] for t in gains]), np.array([*gains.values()]))
    right.set(title="Each destination's gain over\nthe best simpler model", xlabel="flights")
    return figure


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        figure = draw(kinlearn.demo(folder).fit)
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "demo.png", dpi=160)
