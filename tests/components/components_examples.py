"""A small model of every saved class. Run as a script, it writes the fixtures that are missing."""

import json
from pathlib import Path

import numpy as np
import polars as pl

import kinlearn

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1" / "components"
steps = np.arange(80.0)
X = np.column_stack([np.sin(steps), np.cos(2.3 * steps), np.sin(0.7 * steps) ** 2])
Y = np.column_stack([X[:, 0] ** 2, np.sin(5.1 * steps)])
labels = np.where(X[:, 0] > 0, "up", "down")
frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": Y[:, 0], "side": labels})
small = {"n_features": 8, "random_state": 0}

MODELS = {
    "nystroem": lambda: kinlearn.RandomFeatures(**small).fit(X),
    "fourier": lambda: kinlearn.RandomFeatures(features="fourier", **small).fit(X),
    "fastfood": lambda: kinlearn.RandomFeatures(features="fastfood", **small).fit(X),
    "pca": lambda: kinlearn.RandomizedKernelPCA(landmarks=X[:5], **small).fit(X),
    "autoencoder": lambda: kinlearn.RandomizedAutoencoder(**small).fit(X),
    "cca": lambda: kinlearn.RandomizedKernelCCA(1, refine=1, depth=2, **small).fit(X, Y),
    "ridge": lambda: kinlearn.RandomFeatureRidge(**small).fit(X, Y),
    "lda": lambda: kinlearn.RandomizedKernelLDA(**small).fit(X, labels),
    "spectral": lambda: kinlearn.RandomizedSpectralClustering(2, **small).fit(X),
    "privileged": lambda: kinlearn.PrivilegedFeatures(n_components=2, **small).fit(X),
    "embed": lambda: kinlearn.embed(frame, clusters=2, n_features=8).model,
    "relate": lambda: kinlearn.relate(frame, ["a", "side"], "c", components=1, n_features=8).model,
}


def results(model):
    """Everything that the model computes for three rows, as one list of numbers."""
    if hasattr(model, "apply"):
        return kinlearn.predict(model, frame[:3]).to_numpy().ravel().tolist()
    parts = [
        getattr(model, method)(X[:3])
        for method in ("transform", "predict_proba" if hasattr(model, "classes_") else "predict")
        if hasattr(model, method)
    ]
    if hasattr(model, "inverse_transform"):
        parts.append(model.inverse_transform(parts[0]))
    if hasattr(model, "predict_x"):
        parts.append(model.predict_x(Y[:3]))
    return np.column_stack(parts).ravel().tolist()


if __name__ == "__main__":
    FIXTURES.mkdir(parents=True, exist_ok=True)
    for name, fit in MODELS.items():
        if not (path := FIXTURES / f"{name}.npz").exists():
            kinlearn.save(model := fit(), path)
            path.with_suffix(".json").write_text(json.dumps(results(model)) + "\n")
