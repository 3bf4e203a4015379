"""Awkward inputs, batches and memory, for every estimator."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import kinlearn
from kinlearn.kernels.functions import Kernel

NAMES = [
    "RandomFeatures",
    "RandomizedKernelPCA",
    "RandomizedAutoencoder",
    "RandomizedKernelCCA",
    "RandomizedKernelLDA",
    "RandomizedSpectralClustering",
    "RandomFeatureRidge",
    "PrivilegedFeatures",
]
ONE_PASS = [
    "RandomizedKernelPCA",
    "RandomizedKernelCCA",
    "RandomizedKernelLDA",
    "RandomFeatureRidge",
]
X = np.random.default_rng(0).normal(size=(120, 4)).round(2).clip(0) * [1, 2, 3, 4]
y = np.digitize(X[:, 0] + X[:, 1], [0.3, 1.5])


def make(name, **settings):
    model = getattr(kinlearn, name)(n_features=25, random_state=0)
    small = {"n_clusters": 2, "n_components": 2}
    return model.set_params(**{k: v for k, v in small.items() if hasattr(model, k)} | settings)


def output(model, rows):
    result = model.transform(rows) if hasattr(model, "transform") else model.predict(rows)
    return result @ result.T if isinstance(model, kinlearn.RandomFeatures) else result


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", ["nystroem", "fourier", "fastfood"])
def test_the_container_does_not_matter(name, kind):
    whole = (100 * X).astype(np.int16)
    dense = make(name, features=kind).fit(whole.astype(float), y)
    expected = output(dense, whole.astype(float))
    for rows in (sparse.csr_array(whole), sparse.csc_matrix(whole.astype(float)), whole):
        np.testing.assert_allclose(output(clone(dense).fit(rows, y), whole), expected, atol=1e-4)
        np.testing.assert_allclose(output(dense, rows), expected, atol=1e-6)
    np.testing.assert_allclose(output(dense, whole.astype(np.float32)), expected, atol=0.02)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "rows",
    [
        np.ones((120, 3)),
        X[:, [0, 0, 1, 1]],
        np.c_[X, np.full(120, 7)],
        X * 1e100,
        X * 1e-100,
        X > 0,
    ],
    ids=["constant", "collinear", "constant column", "huge", "tiny", "boolean"],
)
def test_degenerate_columns_give_finite_results(name, rows):
    assert np.isfinite(output(make(name).fit(rows, y), rows)).all()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": np.nan}, "gamma must be"),
        ({"gamma": "auto"}, "'median'"),
        ({"features": "sines"}, "features must be"),
        ({"n_features": 0}, "n_features must be"),
        ({"landmarks": "first"}, "'kmeans'"),
        ({"n_features": 10**9, "features": "fourier"}, "GB of memory"),
    ],
)
def test_bad_settings_are_named(name, settings, message):
    with pytest.raises(ValueError, match=message):
        make(name, **settings).fit(X, y)


@pytest.mark.parametrize("factor", [1e6, 1e18])
def test_a_far_row_does_no_more_harm_for_coming_first(factor):
    rows = np.random.default_rng(0).normal(size=(300, 5))
    rows[0] *= factor
    first, later = (
        kinlearn.RandomizedKernelPCA(random_state=0).fit(order)
        for order in (rows, np.roll(rows, 7, axis=0))
    )
    assert first.gamma_ == pytest.approx(later.gamma_)
    np.testing.assert_allclose(first.explained_variance_, later.explained_variance_, rtol=1e-3)
    expected = np.exp(-0.1 * ((rows[1:, None] - rows[1:]) ** 2).sum(axis=2))
    found = Kernel("rbf", 0.1, 1, 0.0).matrix(rows, rows)
    np.testing.assert_allclose(found[1:, 1:], expected, atol=1e-12)


def test_overflow_is_named():
    with pytest.raises(ValueError, match="overflow"):
        make("RandomizedKernelPCA").fit(X * 1e200)


@pytest.mark.parametrize("name", ["RandomizedKernelPCA", "RandomizedKernelCCA"])
@pytest.mark.parametrize("repeats", [1, 40, 20_000])
def test_components_past_the_rank_are_zero(name, repeats):
    rows = np.tile([[0.0, 1], [1, 3], [2, 0]], (repeats, 1))
    codes = make(name, n_components=30, n_features=100).fit(rows, rows).transform(rows[:3])
    assert (codes[:, :2].std(axis=0) > 0.1).all()
    np.testing.assert_allclose(codes[:, 2:], 0, atol=1e-3)


@pytest.mark.parametrize("kind", ["nystroem", "fourier"])
def test_rounding_of_repeated_rows_is_not_a_component(kind):
    first, second = np.random.default_rng(0).integers(0, 3, (2, 20_000, 2))
    model = make("RandomizedKernelCCA", features=kind, n_features=300).fit(first, second)
    assert model.correlations_.max() < 0.06


def test_one_row_and_a_constant_target():
    np.testing.assert_allclose(make("RandomizedKernelPCA").fit_transform(X[:1]), 0, atol=1e-12)
    for rows in (X[:1], X):
        constant = np.full(len(rows), 0.1)
        np.testing.assert_allclose(make("RandomFeatureRidge").fit(rows, constant).predict(X), 0.1)
        assert make("RandomizedKernelCCA").fit(rows, constant).score(X, y) == 0


@pytest.mark.parametrize("name", ONE_PASS)
def test_batches_equal_one_fit(name):
    model = make(name, gamma=0.1, landmarks=X[:20])
    if name == "RandomizedKernelCCA":
        model.set_params(alpha=0.1, landmarks=(X[:20], [[0], [1], [2]]))
    batches, order = clone(model), np.argsort(y)  # the first batch lacks two of the classes
    extra = {"classes": [0, 1, 2]} if name == "RandomizedKernelLDA" else {}
    for part in np.split(order, [10, 11, 70]):
        batches.partial_fit(X[part], y[part], **extra)
    model.fit(X, y)
    assert batches.n_samples_seen_ == 120
    np.testing.assert_allclose(output(batches, X), output(model, X), atol=1e-6)
    if hasattr(model, "predict"):
        np.testing.assert_allclose(batches.predict(X), model.predict(X), atol=1e-6)


def test_a_refused_batch_changes_nothing():
    model = make("RandomizedKernelLDA").partial_fit(X[y < 2], y[y < 2])
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="label 2"):
        model.partial_fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("name", ONE_PASS)
def test_working_memory_does_not_grow_with_rows(name):
    rows = np.random.default_rng(0).normal(size=(60_000, 4))
    target, peaks = rows[:, 0] > 0, []
    for count in (10_000, 60_000):
        model = make(name, n_features=200)
        tracemalloc.start()
        model.fit(rows[:count], target[:count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


@pytest.mark.parametrize("name", [name for name in NAMES if name != "RandomFeatureRidge"])
def test_data_frames_in_and_out(name):
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(120) + 5)
    model = make(name).set_output(transform="pandas").fit(frame, y)
    result = model.transform(frame)
    assert result.columns[1] == f"{name.lower()}1" and result.index.equals(frame.index)
    if hasattr(model, "predict"):
        np.testing.assert_allclose(model.predict(frame), make(name).fit(X, y).predict(X), atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[list("bacd")])


def test_the_second_view_is_checked():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = make("RandomizedKernelCCA").fit(X, frame)
    with pytest.raises(ValueError, match="same order"):
        model.transform(X, frame[list("bacd")])
    with pytest.raises(ValueError, match="y has 3 columns"):
        model.predict_x(X[:, :3])


@pytest.mark.parametrize("kind", ["nystroem", "fourier", "fastfood"])
def test_refinement_takes_sparse_views(kind):
    model = make("RandomizedKernelCCA", features=kind, refine=2, depth=2, n_components=1)
    expected = clone(model).fit(X[:, :3], X[:, 2:]).score(X[:, :3], X[:, 2:])
    views = sparse.csr_array(X[:, :3]), sparse.csr_array(X[:, 2:])
    assert model.fit(*views).score(*views) == pytest.approx(expected, abs=1e-3)
    assert expected > 0.98
