"""Data and plots for the benchmarks of the randomized components."""

import numpy as np
from common import DATA, ROOT

TRAIN = 54_000


def mnist(part="train"):
    """Rows of 784 pixels from 0 to 1."""
    with np.load(DATA / "mnist.npz") as archive:
        return archive[f"X_{part}"].reshape(-1, 784).astype(np.float32) / 255


def halves(images):
    images = images.reshape(-1, 28, 28)
    return images[:, :, :14].reshape(-1, 392), images[:, :, 14:].reshape(-1, 392)


def save_plot(figure, name, description):
    """Write the figure beside the docs, and return the Markdown that shows it."""
    path = ROOT / "docs" / "benchmarks" / "images" / f"components_{name}.png"
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=80)
    return f"![{description}](images/{path.name})"
