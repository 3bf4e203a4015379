"""Reconstructions of unseen MNIST digits from 20 components and 2,000 features."""

import numpy as np
from common import table
from components_data import mnist, save_plot
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from kinlearn import RandomizedAutoencoder

SHOWN = 16


def report():
    train, test = mnist(), mnist("test")
    models = {
        "linear PCA": PCA(20, random_state=0),
        "RandomizedAutoencoder": RandomizedAutoencoder(20, n_features=2000, random_state=0),
    }
    restored = {
        name: model.fit(train).inverse_transform(model.transform(test))
        for name, model in models.items()
    }
    figure = Figure((9, 2.3), layout="constrained")
    strips = {"original": test} | restored
    for axes, (name, images) in zip(figure.subplots(3), strips.items(), strict=True):
        axes.imshow(np.hstack(images[:SHOWN].reshape(-1, 28, 28)), cmap="gray_r", vmin=0, vmax=1)
        axes.set_title(name, fontsize=9, loc="left", pad=2)
        axes.set_axis_off()
    plot = save_plot(figure, "digits", "The first test digits, and their reconstructions")
    rows = [[name, f"{np.mean((images - test) ** 2):.4f}"] for name, images in restored.items()]
    return f"{plot}\n\n" + table(["20 components", "test mean squared error"], rows)
