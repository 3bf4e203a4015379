"""Clusters from a graph of neighbours, and how well components keep held-out rows' neighbours."""

from pathlib import Path

import dask.array as da
import numpy as np
import polars as pl
import pytest
from scipy import linalg, sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import kinlearn
from kinlearn import RandomizedSpectralClustering
from kinlearn.components import _spectral
from kinlearn.kernels.near_copies import one_of_each_source
from kinlearn.report.components import describe_embedding
from kinlearn.tables import source

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format3_clusters"
RINGS, RING = make_circles(2000, noise=0.05, factor=0.4, random_state=0)


def said(result):
    return " ".join(getattr(each, "text", "") for each in describe_embedding(result.to_dict()))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, 300)])
@pytest.mark.parametrize(("X", "y"), [(RINGS, RING), make_moons(2000, noise=0.05, random_state=0)])
def test_thin_shapes_are_followed_in_new_rows_too(X, y, form):
    model = RandomizedSpectralClustering(2, random_state=0).fit(form(X[:1000]))
    assert model.gamma_ is None and adjusted_rand_score(model.predict(X), y) > 0.99


def test_the_embedding_is_that_of_the_rows_own_graph():
    random = np.random.default_rng(0)
    X, anchors = (random.normal(size=(n, 2)) * [2, 1] for n in (200, 25))
    distances = cdist(X, anchors, "sqeuclidean")
    links = np.maximum(np.sort(distances)[:, [3]] - distances, 0)
    links /= links.sum(axis=1, keepdims=True)
    vectors = linalg.eigh(links / links.sum(axis=0) @ links.T)[1][:, -3:]
    vectors /= linalg.norm(vectors, axis=1, keepdims=True)
    found = RandomizedSpectralClustering(3, landmarks=anchors, random_state=0).fit_transform(X)
    np.testing.assert_allclose(found @ found.T, vectors @ vectors.T, atol=1e-3)


def test_of_more_pieces_than_clusters_the_near_ones_go_together():
    X, piece = make_blobs(800, centers=[[0, 0], [0, 20], [100, 0], [100, 20]], random_state=0)
    found = RandomizedSpectralClustering(2, random_state=0).fit_predict(X)
    assert adjusted_rand_score(found, piece // 2) == 1


def test_stray_rows_take_no_cluster():
    X, truth = make_blobs(600, centers=[[0, 0], [5, 0], [0, 5]], cluster_std=0.6, random_state=0)
    rows = np.vstack([X, [[500, 0], [0, -900], [70, 70]]])
    found = RandomizedSpectralClustering(3, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(found[:600], truth) > 0.98


def test_a_sample_of_many_rows_places_them_all(monkeypatch):
    monkeypatch.setattr(_spectral, "KMEANS_ROWS", 1200)
    model = RandomizedSpectralClustering(2, n_features=150, random_state=0).fit(RINGS)
    assert adjusted_rand_score(model.labels_, RING) > 0.99


def test_too_few_rows_for_a_graph():
    X, truth = make_blobs(24, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    result = kinlearn.embed(pl.from_numpy(X), clusters=3)
    assert adjusted_rand_score(result.embedding["cluster"], truth) == 1
    assert "those of a Gaussian kernel" in said(result) and "too few rows to check" in said(result)
    with pytest.raises(ValueError, match="3 clusters need 9 anchors"):
        RandomizedSpectralClustering(3, affinity="neighbours").fit(X)
    with pytest.raises(ValueError, match="neighbours have neither"):
        RandomizedSpectralClustering(3, affinity="neighbours", gamma=1.0).fit(X)


@pytest.mark.parametrize("out_of_core", [False, True])
def test_embed_separates_rings_by_default(out_of_core, monkeypatch):
    monkeypatch.setattr(source, "MOST_ROWS", 300)
    result = kinlearn.embed(pl.from_numpy(RINGS[:1000]), clusters=2, out_of_core=out_of_core)
    assert adjusted_rand_score(result.embedding["cluster"], RING[:1000]) > 0.99


@pytest.mark.parametrize("n_rows", [4, 60, 500])
def test_a_saved_model_holds_no_row(n_rows, tmp_path):
    X = np.random.default_rng(0).lognormal(size=(n_rows, 7))
    kinlearn.embed(pl.from_numpy(X), clusters=2, save_model=tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz") as file:
        arrays = [file[name] for name in file.files if file[name].dtype.kind in "fi"]
    assert not any(n_rows in each.shape for each in arrays)
    points = np.vstack([each for each in arrays if each.ndim and each.shape[-1] == 7])
    assert min(cdist(points, rows).min() for rows in (X, scale(X))) > 0.05


def curved(seed, n_rows):
    """Twelve clusters, which two linear components lay on top of each other."""
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(0).normal(size=(12, 8))
    return centres[random.integers(12, size=n_rows)] + random.normal(0, 0.3, (n_rows, 8))


def kept(rows, new, codes, new_codes, count):
    before, after = (
        np.argsort(cdist(*each))[:, :count] for each in [(new, rows), (new_codes, codes)]
    )
    return (before[:, :, None] == after[:, None]).sum() / before.size


def test_the_neighbours_kept_hold_for_the_saved_model_on_fresh_rows():
    X, fresh = curved(1, 1500), curved(2, 1000)
    result = kinlearn.embed(pl.from_numpy(X), components=3, n_features=100)
    stated, codes = result.neighbours, result.predict(pl.from_numpy(fresh)).to_numpy()
    rows, new = ((each - X.mean(axis=0)) / X.std(axis=0) for each in (X[: stated.n_fitted], fresh))
    ours = kept(rows, new, result.embedding.to_numpy()[: len(rows)], codes, stated.n_neighbours)
    pca = PCA(3).fit(rows)
    linear = kept(rows, new, pca.transform(rows), pca.transform(new), stated.n_neighbours)
    assert (stated.kernel, stated.linear) == pytest.approx((ours, linear), abs=0.04)
    assert stated.chance == pytest.approx(stated.n_neighbours / stated.n_fitted)


def test_the_width_that_keeps_most_is_chosen():
    """A helix: linear components fold its turns together, or lose its length."""
    angle = np.random.default_rng(0).uniform(0, 1, 1000)
    waves = [f(k * np.pi * angle) for k in (2, 4, 6) for f in (np.sin, np.cos)]
    table = pl.from_numpy(np.column_stack(waves))
    chosen, *given = (kinlearn.embed(table, n_features=100, width=w) for w in (None, 8, 1, 0.25))
    assert chosen.neighbours.kernel >= max(each.neighbours.kernel for each in given) - 0.02
    assert "better than linear PCA" in said(chosen) and given[0].width == 8


def test_in_noise_the_kernel_is_no_better():
    X = np.random.default_rng(0).normal(size=(1000, 6))
    assert "no clear difference" in said(kinlearn.embed(pl.from_numpy(X), n_features=100))


def test_a_file_of_format_3_gives_what_it_gave():
    found = kinlearn.load(FIXTURES / "neighbours.npz").transform([[0.9, 0.1], [0.0, -0.4]])
    np.testing.assert_allclose(found, [[0.70838, 0.70583], [0.72195, -0.69194]], atol=1e-4)


def repeated(kind, n_people, times):
    """Five attributes of each person, and a table with several rows for each."""
    random = np.random.default_rng(0)
    people = random.normal(size=(n_people, 5))
    rows = np.repeat(people, times, axis=0)
    if kind == "near copies":
        rows += random.normal(0, 0.02, rows.shape)
    if kind == "measures":
        rows = np.column_stack([rows, random.normal(size=len(rows))])
    return people, random.permutation(rows)


@pytest.mark.parametrize("kind", ["copies", "near copies", "measures"])
def test_a_persons_rows_count_once(kind):
    people, rows = repeated(kind, 150, 10)
    result = kinlearn.embed(pl.from_numpy(rows), clusters=2, width=1)
    assert result.neighbours.n_fitted == 90 and "leaves 150 rows" in said(result)
    anchors = result.model.clustering.projection_.anchors * rows.std(axis=0) + rows.mean(axis=0)
    assert cdist(anchors[:, :5], people).min() > 0.1


@pytest.mark.parametrize("width", [1, 2, 5])
def test_unrelated_rows_all_count(width):
    X = np.random.default_rng(0).normal(size=(3000, width))
    for rows in (X, np.exp(2 * X), np.column_stack([np.round(5 * X), X[::-1, 0]])):
        assert len(one_of_each_source(rows)) == 3000


@pytest.mark.parametrize("seed", range(3))
def test_a_small_far_cluster_is_found(seed):
    X, truth = make_blobs([500, 500, 12], centers=[[0, 0], [10, 0], [5, 20]], random_state=seed)
    result = kinlearn.embed(pl.from_numpy(X), clusters=3, width=1)
    assert adjusted_rand_score(result.embedding["cluster"], truth) == 1


def test_more_clusters_than_different_rows_are_refused():
    table = pl.DataFrame({"a": list("xyz") * 100, "b": list("pq") * 150})
    assert kinlearn.embed(table, clusters=6).cluster_sizes == [50] * 6
    with pytest.raises(ValueError, match="6 different rows, too few for 8 clusters"):
        kinlearn.embed(table, clusters=8)


@pytest.mark.parametrize("views", [(), ("a", "b")])
def test_a_far_number_gets_a_warning(views, tmp_path):
    table = pl.from_numpy(np.random.default_rng(0).normal(size=(80, 2)), ["a", "b"])
    command = kinlearn.relate if views else kinlearn.embed
    command(table, *views, n_features=30, save_model=tmp_path / "m.npz")
    with pytest.warns(UserWarning, match="'a' is far outside its range in training.* 1 row"):
        kinlearn.predict(tmp_path / "m.npz", pl.DataFrame({"a": [0.0, 1e3], "b": [0.0, 1.0]}))
