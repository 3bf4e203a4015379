"""Other libraries' arrays give NumPy's results, and stay on their device."""

import pickle
import sys
from functools import cache, partial

import array_api_strict as strict
import numpy as np
import pytest
from component_cases import CASES, X, Y, assert_as_in_memory, fit, in_memory, labels, outputs
from scipy import sparse
from sklearn.base import clone

import kinlearn
from kinlearn._base import arrays
from kinlearn._base.arrays import check_device, to_device, to_numpy
from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.kernels import projection
from kinlearn.kernels.moments import Moments


def on_strict(name, dtype=None):
    """Only the default device converts to NumPy. "no_float64" is like Apple's."""
    device = strict.Device(name)

    def wrap(array):
        is_text, is_float = array.dtype.kind == "U", array.dtype.kind == "f"
        array = array.astype(dtype) if dtype and is_float else array
        return array if is_text else strict.asarray(array, device=device)

    return wrap


def on_library(name):
    """A function that moves arrays of numbers there. The test is skipped if it is not available."""
    if name == "strict":
        return on_strict("device1")
    library, _, device = name.partition(" ")
    module = pytest.importorskip(library)
    if device != "cpu" and not module.cuda.is_available():
        pytest.skip("There is no GPU.")
    move = partial(module.tensor, device=device) if library == "torch" else module.array
    return lambda array: array if array.dtype.kind == "U" else move(array)


@pytest.fixture(params=["strict", "torch cpu", "torch cuda", "cupy"])
def wrap(request):
    return on_library(request.param)


def on_host(found, like):
    """Labels are NumPy's, and all else must be where `like` is."""
    for method, values in found.items():
        if not (isinstance(values, np.ndarray) and values.dtype.kind != "f"):
            assert (type(values), values.device) == (type(like), like.device), method
    return {method: to_numpy(values) for method, values in found.items()}


@pytest.mark.parametrize("name", CASES)
def test_results_are_numpys_and_stay_on_the_device(name, wrap, tmp_path):
    model = fit(name, wrap)
    assert_as_in_memory(name, on_host(outputs(name, model, wrap), wrap(X)))
    assert not any(word in pickle.dumps(model) for word in (b"torch", b"cupy", b"array_api"))
    kinlearn.save(model, tmp_path / "model.npz")
    assert_as_in_memory(name, outputs(name, kinlearn.load(tmp_path / "model.npz")))


@pytest.mark.parametrize(
    "name", ["pca", "autoencoder", "cca linear", "cca", "lda", "spectral", "neighbours"]
)
def test_partitions_on_a_device(name, wrap):
    def in_batches(array):
        if isinstance(array, PartitionedArray):
            return array
        rows = PartitionedArray(Batches.of(np.split(array, [0, 700])), array[:0], [0, 700, 800])
        return rows.map(wrap, wrap(rows.like))

    lazy = outputs(name, fit(name, in_batches), in_batches)
    parts = [{method: rows.batches.collect()[k] for method, rows in lazy.items()} for k in range(3)]
    parts = [on_host(part, wrap(X)) for part in parts]
    assert_as_in_memory(name, {m: np.concatenate([part[m] for part in parts]) for m in lazy})


@pytest.mark.parametrize("name", ["fastfood", "pca", "cca", "ridge", "spectral", "neighbours"])
def test_a_device_without_float64(name):
    wrap = on_strict("no_float64", np.float32)
    found = on_host(outputs(name, fit(name, wrap), wrap), wrap(X))
    for method, expected in outputs(name, in_memory(name)).items():
        assert np.abs(found[method] - expected).mean() < 0.03 * expected.std(), method


@pytest.mark.parametrize("kind", ["nystroem", "fourier", "fastfood"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_many_blocks_of_other_types(kind, dtype, wrap):
    rows = np.random.default_rng(0).integers(0, [200, 100, 30], (9000, 3)).astype(dtype)
    model = kinlearn.RandomizedKernelPCA(features=kind, n_features=200, random_state=0)
    expected = clone(model).fit(rows).transform(rows)
    found = to_numpy(model.fit_transform(wrap(rows)))
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_map_moves_once_however_many_blocks(monkeypatch):
    moved, wrap = [], on_strict("device1")
    monkeypatch.setattr(
        projection, "beside", lambda array, like: moved.append(array) or arrays.beside(array, like)
    )
    in_memory("pca").transform(wrap(np.tile(X, (9, 1))))
    assert len(moved) == 3  # the landmarks, the weights and the offset


def test_moments(wrap):
    moments = Moments.of([[wrap(X[:99]), wrap(Y[:99])], [wrap(X[99:]), wrap(Y[99:])]])
    np.testing.assert_allclose(to_numpy(moments.scatter) / 1499, np.cov(X.T, Y.T), atol=1e-12)
    np.testing.assert_allclose(moments.mean, np.hstack([X, Y]).mean(axis=0))


def test_inputs_in_different_places(wrap):
    for views in (wrap(X), Y), (X, wrap(Y)), (wrap(X), sparse.csr_array(Y)):
        assert_as_in_memory("cca", outputs("cca", clone(CASES["cca"][0]).fit(*views)))
    found = outputs("pca", fit("pca", sparse.csr_array), wrap)
    assert_as_in_memory("pca", on_host(found, wrap(X)))


def test_scores(wrap):
    for name, y in ("cca", Y), ("ridge", Y[:, 0]), ("lda", labels):
        model = in_memory(name)
        assert model.score(wrap(X), wrap(y)) == pytest.approx(model.score(X, y))
    model = in_memory("cca")
    assert model.permutation_test(wrap(X), wrap(Y), 9).tolist() == [0.1, 0.1]
    shares = model.input_importances(wrap(X), wrap(Y))
    np.testing.assert_allclose(np.hstack(shares), np.hstack(model.input_importances(X, Y)))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.where(X[900, 1] == X, np.nan, X), "NaN"),
        (np.where(X[900, 1] == X, -np.inf, X), "infinity"),
        (X[:, 0], "2D array"),
        (X[:0], "0 sample"),
        (X + 1j, "Complex"),
        (X[:, :4], "has 4 features"),
    ],
)
def test_bad_arrays_are_named(rows, message, wrap):
    with pytest.raises(ValueError, match=message):
        in_memory("pca").transform(wrap(rows))


@pytest.mark.parametrize("library", ["torch cpu", "torch cuda"])
def test_tensors_with_gradients_or_few_digits(library):
    tensor, model = on_library(library)(X), in_memory("pca")
    coarse = tensor.bfloat16()
    found = model.transform(tensor.requires_grad_())
    assert_as_in_memory("pca", {"transform": found.cpu().numpy()})
    expected = model.transform(to_numpy(coarse.float()))
    np.testing.assert_allclose(to_numpy(model.transform(coarse)), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["pca", "cca", "ridge", "lda"])
def test_partial_fit(name, wrap):
    (model, y), found = CASES[name], []
    for move in wrap, np.asarray:
        model = clone(model)
        for rows in slice(700), slice(700, None):
            model.partial_fit(move(X[rows]), None if y is None else move(y[rows]))
        found.append(outputs(name, model))
    for method in {"transform", "predict"} & found[0].keys() - {"predict" if name == "lda" else ""}:
        np.testing.assert_allclose(found[0][method], found[1][method], atol=1e-4)


def related_views(n_rows):
    random = np.random.default_rng(0)
    first = random.normal(size=(n_rows, 3)) * [3, 2, 1] + 100
    second = np.column_stack([np.sin(first[:, 0] / 2), (first[:, 1] - 100) ** 2 / 4])
    return first, second + [0.2, 1] * random.normal(size=second.shape)


LARGE = {
    "pca": kinlearn.RandomizedKernelPCA(2, n_features=300, random_state=0),
    "cca": kinlearn.RandomizedKernelCCA(2, n_features=300, random_state=0),
}


@cache
def in_float64(name):
    """Enough float32 rows for float32 products, and NumPy's result on them as float64."""
    views = [view.astype(np.float32) for view in related_views(21_000)]
    model = clone(LARGE[name]).fit(*(view.astype(float) for view in views))
    return views, model.transform(views[0].astype(float))


def assert_as_in_float64(name, wrap):
    views, expected = in_float64(name)
    found = to_numpy(clone(LARGE[name]).fit(*map(wrap, views)).transform(wrap(views[0])))
    assert found.dtype == np.float32
    found *= np.sign((found * expected).sum(axis=0))  # a component's sign is arbitrary
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error < {"pca": 2e-5, "cca": 1e-2}[name]


@pytest.mark.parametrize("name", LARGE)
def test_float32_products_in_several_blocks(name, wrap):
    assert_as_in_float64(name, wrap)


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_autocast_costs_no_digits(name, device):
    wrap = on_library(f"torch {device}")
    with sys.modules["torch"].autocast(device):
        assert_as_in_float64(name, wrap)


@pytest.mark.parametrize("name", LARGE)
def test_tf32_costs_no_digits_and_stays_on(name, monkeypatch):
    wrap = on_library("torch cuda")
    settings = sys.modules["torch"].backends.cuda.matmul
    monkeypatch.setattr(settings, "allow_tf32", True)
    assert_as_in_float64(name, wrap)
    assert settings.allow_tf32


def test_exact_float32_products_are_used(wrap):
    assert arrays.product_precision(np.float32, wrap(X)) == np.float32


AWKWARD = {
    "far outliers": np.where(np.arange(1, 301)[:, None] % 50, X[:300], 1e4 * X[:300]),
    "far from the origin": X[:300] + 1e7,
    "three distinct rows": np.tile(X[:3], (100, 1)),
    "one distinct row": np.tile(X[:1], (300, 1)),
}


@pytest.mark.parametrize(
    ("model", "strengths"),
    [
        (LARGE["pca"], "explained_variance_"),
        # The penalty is given, since these rows' held-out scores can tie.
        (clone(LARGE["cca"]).set_params(alpha=1e-3), "correlations_"),
    ],
    ids=["pca", "cca"],
)
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_rows_are_solved_as_on_the_host(model, strengths, kind, wrap):
    views = AWKWARD[kind], AWKWARD[kind][:, :2] + Y[:300, :2]
    expected, found = clone(model).fit(*views), clone(model).fit(*map(wrap, views))
    np.testing.assert_allclose(getattr(found, strengths), getattr(expected, strengths), atol=1e-4)


@pytest.mark.parametrize("out_of_core", [False, True])
@pytest.mark.parametrize("library", ["torch cpu", "torch cuda", "cupy"])
def test_the_workflows_device(library, out_of_core, monkeypatch, tmp_path):
    on_library(library)
    if library == "cupy":  # PyTorch is preferred where both are installed
        monkeypatch.setattr(arrays, "find_spec", lambda name: name == "cupy")
    table, device = tmp_path / "table.csv", "cpu" if library == "torch cpu" else "cuda"
    np.savetxt(table, np.hstack([X, Y]), delimiter=",", header="a,b,c,d,e,u,v,w", comments="")
    options, found = {"n_features": 40, "out_of_core": out_of_core}, []
    for place in device, None:
        kinlearn.embed(table, clusters=3, output=tmp_path / f"{place}.csv", device=place, **options)
        related = kinlearn.relate(table, x=["d", "e"], y=["u", "v"], device=place, **options)
        correlations = [component["correlation"] for component in related.components]
        found.append(
            [np.loadtxt(tmp_path / f"{place}.csv", delimiter=",", skiprows=1), correlations]
        )
    for on_device, expected in zip(*found, strict=True):
        np.testing.assert_allclose(on_device, expected, atol=1e-3)


def test_to_device():
    assert to_device(X, None) is X and to_numpy(X) is X
    torch = pytest.importorskip("torch")
    tensor = to_device(X[::-1], "cpu")
    assert isinstance(tensor, torch.Tensor)
    np.testing.assert_array_equal(to_numpy(tensor), X[::-1])
    with pytest.raises(ValueError, match="finds no device cuda:99"):
        check_device("cuda:99")


def test_a_device_that_cannot_be_used_is_named(monkeypatch):
    with pytest.raises(ValueError, match="must be cpu, cuda"):
        check_device("gpu")
    for library in ("torch", "cupy"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ValueError, match="needs PyTorch or CuPy"):
        check_device("cuda")
