"""Each estimator against its exact kernel counterpart. With every row a landmark, they are equal."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from sklearn.cluster import SpectralClustering
from sklearn.cross_decomposition import CCA
from sklearn.datasets import make_blobs, make_moons
from sklearn.decomposition import PCA, KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer

import kinlearn


def views(n_rows, seed=0, width=3):
    X, Y = np.random.default_rng(seed).normal(size=(2, n_rows, width))
    Y[:, 0] = X[:, 0] * X[:, 1] + 0.2 * Y[:, 0]
    return X, Y


def assert_equal_up_to_signs(found, expected, tolerance):
    signs = np.sign((found * expected).sum(axis=0))
    np.testing.assert_allclose(found * signs, expected, atol=tolerance)


@pytest.mark.parametrize(("n_rows", "tolerance"), [(150, 1e-6), (1200, 5e-3)])  # float64, float32
def test_pca(n_rows, tolerance):
    X, new = views(n_rows)
    X = X * [1, 1.4, 2]
    ours = kinlearn.RandomizedKernelPCA(4, gamma=0.1, random_state=0).fit(X)
    exact = KernelPCA(4, kernel="rbf", gamma=0.1, random_state=0).fit(X)
    assert_equal_up_to_signs(ours.transform(new), exact.transform(new), tolerance)
    expected = exact.eigenvalues_ / (n_rows - 1)
    np.testing.assert_allclose(ours.explained_variance_, expected, rtol=tolerance)


def test_cca():
    X, Y = views(120)
    ours = kinlearn.RandomizedKernelCCA(3, gamma=(0.3, 0.5), alpha=0.5).fit(X, Y)
    kernels = [
        KernelCenterer().fit_transform(rbf_kernel(v, gamma=g)) for v, g in ((X, 0.3), (Y, 0.5))
    ]
    first, second = (linalg.solve(K + 0.5 * np.eye(120), K) for K in kernels)
    for found, product in zip(ours.transform(X, Y), (first @ second, second @ first), strict=True):
        values, vectors = linalg.eig(product)
        expected = vectors[:, np.argsort(-values.real)[:3]].real
        assert_equal_up_to_signs(found, expected / expected.std(axis=0), 1e-5)
    np.testing.assert_allclose(ours.correlations_, ours.correlations(X, Y))


def test_linear_cca_and_its_predictions():
    X, Y = views(300)
    Y = 100 + (Y + X @ np.arange(9).reshape(3, 3) / 5) * [1, 1e3, 1e-3]
    ours = kinlearn.RandomizedKernelCCA(3, features="linear", alpha=0).fit(X, Y)
    for found, expected in zip(
        ours.transform(X, Y), CCA(3, tol=1e-14).fit_transform(X, Y), strict=True
    ):
        assert_equal_up_to_signs(found, expected / expected.std(axis=0), 1e-4)
    for found, source, target in ((ours.predict(X), X, Y), (ours.predict_x(Y), Y, X)):
        design = np.column_stack([np.ones(300), source - source.mean(axis=0)])
        np.testing.assert_allclose(found, design @ linalg.lstsq(design, target)[0], atol=1e-6)


def test_the_permutation_test_tells_real_components_from_false():
    model = kinlearn.RandomizedKernelCCA(1, n_features=60, random_state=0).fit(*views(400))
    assert model.permutation_test(*views(100, 1), 199, random_state=0) == [1 / 200]
    null = [
        model.permutation_test(views(50, seed)[0], views(50, 100 + seed)[1], 39, seed)[0]
        for seed in range(60)
    ]
    assert 0.4 < np.mean(null) < 0.6


def test_refinement_finds_the_columns_that_matter():
    train, test = views(2000, width=15), views(1000, 1, width=15)
    gains = []
    for seed in range(3):  # a few rows in the product's tails move a single score by 0.03
        model = kinlearn.RandomizedKernelCCA(1, n_features=200, random_state=seed)
        plain = model.fit(*train).score(*test)
        refined = model.set_params(refine=30).fit(*train)
        gains.append(refined.score(*test) - plain)
    assert min(gains) > 0 and np.mean(gains) > 0.03
    assert 1 < len(refined.held_out_scores_) < 15 and (np.diff(refined.held_out_scores_) > 0).all()
    x_shares, y_shares = refined.input_importances(*test)
    assert x_shares[:2].sum() > 0.95 and y_shares[0] > 0.95


def test_a_further_layer_raises_held_out_correlation():
    X, Y = np.random.default_rng(0).normal(size=(2, 3000, 8))
    Y[:, 0] = X[:, 0] + 0.1 * Y[:, 0]
    scores = [
        kinlearn.RandomizedKernelCCA(4, n_features=60, depth=depth, random_state=0)
        .fit(X[:2000], Y[:2000])
        .score(X[2000:], Y[2000:])
        for depth in (1, 2)
    ]
    assert scores[1] > scores[0] + 0.5


def test_cca_chooses_a_penalty_when_features_outnumber_rows():
    X, Y = np.random.default_rng(0).normal(size=(2, 1200, 15))
    Y[:, :3] += X[:, :3]
    chosen, least = (
        kinlearn.RandomizedKernelCCA(3, alpha=alpha, random_state=0).fit(X[:200], Y[:200])
        for alpha in ("auto", 1e-3)
    )
    assert chosen.score(X[200:], Y[200:]) > max(1.5, least.score(X[200:], Y[200:]) + 0.2)


@pytest.mark.parametrize("kind", ["linear", "nystroem"])
def test_an_outlying_row_is_not_a_component(kind):
    X, Y = np.random.default_rng(0).normal(size=(2, 9000, 3))
    Y[:, 0] += X[:, 0]
    X[:, 2] = Y[:, 2] = 0
    X[0, 2] = Y[0, 2] = 30
    model = kinlearn.RandomizedKernelCCA(1, features=kind, random_state=0)
    model.set_params(landmarks=(X[:50], Y[:50])).fit(X[:8000], Y[:8000])
    assert model.score(X[8000:], Y[8000:]) > 0.65


def test_ridge():
    X, Y = views(150)
    centred = KernelCenterer().fit_transform(rbf_kernel(X, gamma=0.3))
    exact = KernelRidge(0.2, kernel="precomputed").fit(centred, Y - Y.mean(axis=0))
    ours = kinlearn.RandomFeatureRidge(0.2, gamma=0.3).fit(X, Y + 1e6)
    expected = exact.predict(centred) + Y.mean(axis=0)
    np.testing.assert_allclose(ours.predict(X) - 1e6, expected, atol=1e-6)


def test_ridge_chooses_a_penalty_for_each_target():
    (X, Y), (new, truth) = views(300), views(2000, 1)

    def errors(alpha):
        model = kinlearn.RandomFeatureRidge(alpha, random_state=0).fit(X, Y)
        return ((model.predict(new) - truth) ** 2).mean(axis=0)

    best = np.min([errors(alpha) for alpha in np.logspace(-5, 3, 9)], axis=0)
    assert (errors("auto") < 1.15 * best).all()


def test_lda():
    X, Y = views(400)
    y = np.array(["low", "mid", "top"])[np.digitize(Y[:, 0], [-0.2, 0.6])]
    settings = {"n_features": 12, "gamma": 0.5, "landmarks": X[:12]}
    ours = kinlearn.RandomizedKernelLDA(alpha=0, **settings).fit(X, y)
    Z = rbf_kernel(X, X[:12], gamma=0.5)
    exact = LinearDiscriminantAnalysis(solver="eigen").fit(Z, y)
    np.testing.assert_allclose(ours.predict_proba(X), exact.predict_proba(Z), atol=1e-6)
    expected = exact.transform(Z)
    assert_equal_up_to_signs(ours.transform(X), expected - expected.mean(axis=0), 1e-5)


@pytest.mark.parametrize("kind", ["nystroem", "fourier"])
def test_spectral_clustering(kind):
    X, truth = make_moons(1400, noise=0.05, random_state=0)
    ours = kinlearn.RandomizedSpectralClustering(2, features=kind, gamma=25, random_state=0)
    exact = SpectralClustering(2, gamma=25, random_state=0).fit(X[:700])
    if kind == "fourier":  # its noise bridges a narrow gap
        X, truth = make_blobs(1400, centers=[[0, 0], [1, 1]], cluster_std=0.1, random_state=0)
        exact.fit(X[:700])
    assert adjusted_rand_score(ours.fit_predict(X[:700]), exact.labels_) == 1
    assert adjusted_rand_score(ours.predict(X[700:]), truth[700:]) == 1


def test_the_spectral_embedding_is_that_of_the_exact_affinities():
    X, _ = views(100)
    K = rbf_kernel(X, gamma=0.2)
    vectors = linalg.eigh(K / np.sqrt(np.outer(K.sum(axis=0), K.sum(axis=0))))[1][:, :-4:-1]
    found = kinlearn.RandomizedSpectralClustering(3, gamma=0.2).fit_transform(X)
    assert_equal_up_to_signs(found, vectors / linalg.norm(vectors, axis=1)[:, None], 1e-6)


def test_isolated_points_take_no_cluster():
    X, truth = make_blobs(300, centers=[[0, 0], [4, 0], [0, 4]], cluster_std=0.6, random_state=0)
    rows = np.vstack([X, [[500, 0], [0, -900], [70, 70]]])
    model = kinlearn.RandomizedSpectralClustering(3, gamma=0.5, random_state=0).fit(rows)
    assert adjusted_rand_score(model.labels_[:300], truth) > 0.98
    np.testing.assert_allclose(model.transform([[1e4, 1e4]]), 0, atol=1e-12)
    assert model.predict([[1e4, 1e4]])[0] == linalg.norm(model.cluster_centers_, axis=1).argmin()


def test_the_autoencoder_restores_the_mean_and_beats_pca():
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 700))
    X = 1000 + np.column_stack([2 * a, 2 * b, a * b, a**2, np.sin(3 * b) / 2])
    errors = [
        np.abs(model.fit(X[:500]).inverse_transform(model.transform(X[500:])) - X[500:]).mean()
        for model in (kinlearn.RandomizedAutoencoder(2, gamma=0.05, random_state=0), PCA(2))
    ]
    assert errors[0] < errors[1] / 3


def test_privileged_columns_teach_and_are_never_read_later():
    X, Y = views(900)
    frame = pd.DataFrame(X, columns=list("abc")).assign(hint=Y[:, 0])
    y = X[:, 0] * X[:, 1] > 0
    features = kinlearn.PrivilegedFeatures("hint", n_components=3, n_features=150, random_state=0)
    pipeline = make_pipeline(features, LogisticRegression()).fit(frame[:600], y[:600])
    new = frame[600:]
    assert pipeline.score(new.drop(columns="hint"), y[600:]) > 0.85
    for variant in (new.assign(hint=np.nan), new.drop(columns="hint")):
        np.testing.assert_allclose(features.transform(variant), features.transform(new))
    with pytest.raises(ValueError, match="feature names"):
        features.transform(new[["b", "a", "c"]])
    with pytest.raises(ValueError, match="'hunt', which is not a column"):
        features.set_params(privileged_columns=["hunt"]).fit(frame)


@pytest.mark.parametrize("kind", ["linear", "nystroem"])
def test_correlations_fall_and_wide_views_are_warned_of(kind, recwarn):
    X, Y = np.random.default_rng(0).normal(size=(2, 20, 30))
    model = kinlearn.RandomizedKernelCCA(3, features=kind, random_state=0)
    with pytest.warns(UserWarning, match="60 columns and only 20 rows"):
        model.fit(X, Y)
    assert (np.diff(model.correlations_) < 0).all()
    np.testing.assert_allclose(model.correlations(X, Y), model.correlations_)
    model.fit(X[:, :10], Y[:, :10])
    assert not recwarn
