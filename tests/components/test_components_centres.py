"""Landmarks that are no training rows."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import kinlearn
from kinlearn.kernels.centres import row_centres
from kinlearn.kernels.features import FourierMap
from kinlearn.kernels.neighbours import Neighbours


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_the_nearest_points_are_those_of_exact_distances(container):
    rows, points = np.split(np.random.default_rng(0).normal(size=(700, 4)) + 1000, [600])
    exact = cdist(rows, points, "sqeuclidean")
    positions, distances = Neighbours(container(points)).nearest(container(rows), 3)
    np.testing.assert_array_equal(positions, exact.argsort(axis=1)[:, :3])
    ratios = distances / np.sort(exact)[:, :3]
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-4)


@pytest.mark.parametrize("copies", [1, 6])
@pytest.mark.parametrize("count", [30, 1000])
def test_each_centre_is_the_mean_of_five_rows_that_no_other_has(count, copies):
    """Each row has a tiny mark in a column of its own, so a centre shows its rows' shares."""
    random = np.random.default_rng(0)
    rows = np.column_stack([random.standard_t(3, size=(300, 3)), 1e-6 * np.eye(300)])
    centres = row_centres(np.tile(rows, (copies, 1)), count, random)
    shares = 1e6 * centres[:, 3:]
    np.testing.assert_allclose(shares @ rows, centres, atol=1e-9)
    assert (shares > 0).sum(axis=1).min() >= 5 and (shares > 0).sum(axis=0).max() == 1
    assert len(centres) > 0.6 * min(count, 60)


@pytest.mark.parametrize("seed", range(5))
def test_a_stray_row_is_in_no_centre(seed):
    rows = np.random.default_rng(seed).normal(size=(400, 3))
    rows[:3] = 1000 * np.eye(3)
    assert np.abs(row_centres(rows, 1000, np.random.default_rng(seed))).max() < 4


def test_sparse_rows_with_ties_get_the_centres_of_dense_ones():
    rows = np.random.default_rng(0).integers(0, 3, (500, 6)) * 0.3
    plain, packed = (
        row_centres(each, 50, np.random.default_rng(0)) for each in (rows, sparse.csr_array(rows))
    )
    np.testing.assert_allclose(packed.toarray(), plain, atol=1e-12)


def test_centres_give_nearly_the_exact_components():
    rows = np.random.default_rng(0).normal(size=(500, 3)) * [3, 2, 1]
    exact, found = (
        kinlearn.RandomizedKernelPCA(landmarks=kind, random_state=0).fit(rows)
        for kind in ("random", "centres")
    )
    assert cdist(found.projection_.features.landmarks, rows).min() > 1e-3
    np.testing.assert_allclose(found.explained_variance_, exact.explained_variance_, rtol=0.01)


@pytest.mark.parametrize("different", [1, 4, 40])
def test_few_different_rows_get_fourier_features(different):
    rows = np.tile(np.random.default_rng(0).normal(size=(different, 3)), (10, 1))
    model = kinlearn.RandomizedKernelPCA(n_features=100, landmarks="centres", random_state=0)
    assert isinstance(model.fit(rows).projection_.features, FourierMap)
