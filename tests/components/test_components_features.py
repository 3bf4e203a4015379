"""Feature maps, gradients and moments, against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from kinlearn import RandomFeatures
from kinlearn.kernels.fastfood import FastfoodMap
from kinlearn.kernels.features import NystroemMap
from kinlearn.kernels.functions import Kernel
from kinlearn.kernels.moments import Moments
from kinlearn.kernels.projection import ChainedMap, Projection, gradients

KINDS = ["nystroem", "fourier", "fastfood"]
X = np.random.default_rng(0).normal(size=(150, 5))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("offset", [0, 1e7])
def test_products_approach_the_kernel(kind, offset):
    Z = RandomFeatures(20_000, features=kind, gamma=0.2, random_state=0).fit_transform(X + offset)
    error = np.abs(Z @ Z.T - rbf_kernel(X, gamma=0.2)).max()
    assert error < (1e-6 if kind == "nystroem" else 0.04)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_nystroem_of_a_polynomial_kernel_is_exact(container):
    rows, random = container(X), np.random.default_rng(0)
    Z = NystroemMap.sample(Kernel("poly", 0.5, 2, 1), rows, 40, random).whitened().values(rows)
    assert Z.shape == (150, 21)
    np.testing.assert_allclose(Z @ Z.T, polynomial_kernel(X, None, 2, 0.5, 1), atol=1e-8)


@pytest.mark.parametrize(("inputs", "count"), [(1, 3), (5, 20), (16, 7), (33, 130)])
def test_fastfood_equals_its_matrices(inputs, count):
    random = np.random.default_rng(inputs)
    rows, centre = random.normal(size=(37, inputs)), random.normal(size=inputs)
    fast = FastfoodMap.draw(0.3, centre, count, random)
    H = linalg.hadamard(fast.signs.shape[1])
    parts = zip(fast.scales, fast.gaussians, fast.order, fast.signs, strict=True)
    W = np.vstack([np.diag(S) @ H @ np.diag(G) @ (H @ np.diag(B))[P] for S, G, P, B in parts])
    np.testing.assert_allclose(fast.angles(rows), (rows - centre) @ W[:count, :inputs].T, atol=1e-9)


def test_a_damaged_fastfood_map_is_refused():
    fast = FastfoodMap.draw(1.0, np.zeros(5), 8, np.random.default_rng(0))
    with pytest.raises(ValueError, match="damaged"):
        replace(fast, order=fast.order + 1).values(X)


def test_the_median_ignores_repeated_rows():
    rows = np.vstack([X[:40], np.repeat(X[:1], 200, axis=0)])
    distances = pdist(rows, "sqeuclidean")
    assert RandomFeatures(5).fit(rows).gamma_ == pytest.approx(
        1 / np.median(distances[distances > 0])
    )


def test_landmarks_may_be_given_repeated_or_found_by_kmeans():
    def products(landmarks):
        Z = RandomFeatures(15, gamma=0.1, landmarks=landmarks, random_state=0).fit_transform(X)
        return Z @ Z.T

    np.testing.assert_allclose(products(X[:9]), products(np.tile(X[:9], (3, 1))), atol=1e-8)
    errors = [linalg.norm(products(way) - rbf_kernel(X, gamma=0.1)) for way in ("kmeans", "random")]
    assert errors[0] < errors[1]
    with pytest.raises(ValueError, match="landmarks have 2 columns"):
        products(X[:, :2])


def test_float32_keeps_the_distances_within_far_clusters():
    rows = X + 3000 * (np.arange(150) % 2)[:, None]
    values = NystroemMap(Kernel("rbf", 0.2, 1, 0), rows).values(rows, np.float32)
    np.testing.assert_allclose(values, rbf_kernel(rows, gamma=0.2), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_finite_differences(kind):
    random = np.random.default_rng(1)
    inner = RandomFeatures(12, features=kind, random_state=0).fit(X).map_
    inner = replace(inner, whitening=None) if kind == "nystroem" else inner
    first = Projection(inner, random.normal(size=(12, 3)), np.ones(3))
    chain = ChainedMap(first, NystroemMap(Kernel("rbf", 0.4, 1, 0), first.values(X[:7])))
    mixtures = random.normal(size=(150, 7))
    steps = [chain.values(X + step) - chain.values(X - step) for step in 1e-5 * np.eye(5)]
    expected = np.einsum("jik,ik->ij", steps, mixtures) / 2e-5
    np.testing.assert_allclose(gradients(chain, X, mixtures), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
def test_moments_merge_over_any_division(seed, dtype, tolerance):
    random = np.random.default_rng(seed)
    rows = 1e4 + X
    parts = np.split(rows, np.sort(random.choice(np.arange(1, 150), 3, replace=False)))
    blocks = [[part[:, :2], part[:, 2:]] for part in parts]
    merged = Moments.of(blocks[2:], dtype).merge(Moments.of(blocks[:2], dtype))
    assert merged.n_rows == 150
    np.testing.assert_allclose(merged.mean, rows.mean(axis=0), atol=tolerance, rtol=0)
    np.testing.assert_allclose(merged.scatter, 149 * np.cov(rows.T), atol=tolerance)
