"""Saving the small figures of the online benchmarks."""

from common import ROOT
from matplotlib.figure import Figure
from PIL import Image


def panels(rows, columns):
    figure = Figure(figsize=(3.8 * columns, 2.8 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def picture(figure, name, description):
    """Write the figure, and return the Markdown that shows it."""
    folder = ROOT / "docs" / "benchmarks" / "images"
    folder.mkdir(exist_ok=True)
    figure.savefig(path := folder / f"{name}.png", dpi=80)
    Image.open(path).convert("RGB").quantize(64).save(path, optimize=True)
    return f"![{description}](images/{name}.png)"
