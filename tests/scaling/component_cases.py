"""Data and estimators for the tests of the randomized components on partitions and on devices."""

from functools import cache

import numpy as np
from sklearn.base import clone

import kinlearn

random = np.random.default_rng(0)
group = random.integers(0, 3, 1500)
X = random.normal(size=(1500, 5)) + 4 * np.eye(5)[group] + 10
Y = np.column_stack([np.sin(X[:, 3]), X[:, 4] ** 2 / 20, np.zeros(1500)])
Y += 0.2 * random.normal(size=Y.shape)
labels = np.array(["b", "a", "c"])[group]
small = {"n_features": 40, "random_state": 0}

CASES = {
    "nystroem": (kinlearn.RandomFeatures(**small), None),
    "fourier": (kinlearn.RandomFeatures(features="fourier", **small), None),
    "fastfood": (kinlearn.RandomFeatures(features="fastfood", **small), None),
    "pca": (kinlearn.RandomizedKernelPCA(3, **small), None),
    "pca kmeans": (kinlearn.RandomizedKernelPCA(landmarks="kmeans", **small), None),
    "pca centres": (kinlearn.RandomizedKernelPCA(landmarks="centres", **small), None),
    "autoencoder": (kinlearn.RandomizedAutoencoder(3, **small), None),
    "cca": (kinlearn.RandomizedKernelCCA(**small), Y),
    "cca vector": (
        kinlearn.RandomizedKernelCCA(1, alpha=0.1, features="fourier", **small),
        Y[:, 0],
    ),
    "cca linear": (kinlearn.RandomizedKernelCCA(features="linear", **small), Y),
    "cca deep": (kinlearn.RandomizedKernelCCA(refine=2, depth=2, **small), Y),
    "ridge": (kinlearn.RandomFeatureRidge(**small), Y[:, 0]),
    "ridge columns": (kinlearn.RandomFeatureRidge(features="fastfood", **small), Y),
    "lda": (kinlearn.RandomizedKernelLDA(**small), labels),
    "lda binary": (kinlearn.RandomizedKernelLDA(**small), group % 2),
    "spectral": (kinlearn.RandomizedSpectralClustering(3, affinity="rbf", **small), None),
    "neighbours": (kinlearn.RandomizedSpectralClustering(3, **small), None),
    "privileged": (kinlearn.PrivilegedFeatures([0, 1], n_components=2, **small), None),
}
METHODS = ("transform", "predict", "predict_proba", "decision_function")


def fit(name, wrap=lambda array: array):
    model, y = CASES[name]
    return clone(model).fit(wrap(X), None if y is None else wrap(y))


in_memory = cache(fit)


def outputs(name, model, wrap=lambda array: array):
    """Everything that the model computes for each row, by method."""
    found = {each: getattr(model, each)(wrap(X)) for each in METHODS if hasattr(model, each)}
    if hasattr(model, "inverse_transform"):
        found["inverse_transform"] = model.inverse_transform(found["transform"])
    if hasattr(model, "predict_x"):
        y = wrap(CASES[name][1])
        found |= {"predict_x": model.predict_x(y), "second view": model.transform(wrap(X), y)[1]}
    return found


def assert_as_in_memory(name, found, tolerance=1e-4):
    expected = outputs(name, in_memory(name))
    assert found.keys() == expected.keys()
    for method, values in found.items():
        if expected[method].dtype.kind == "f":
            np.testing.assert_allclose(values, expected[method], atol=tolerance, err_msg=method)
        else:
            np.testing.assert_array_equal(values, expected[method], err_msg=method)
