"""Other libraries' arrays give NumPy's results, and stay on their device."""

import pickle
import sys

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


@pytest.fixture(params=["device1", "torch"])
def wrap(request):
    if request.param != "torch":
        return on_strict(request.param)
    torch = pytest.importorskip("torch")
    return lambda array: array if array.dtype.kind == "U" else torch.tensor(array)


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
    assert not any(word in pickle.dumps(model) for word in (b"torch", b"array_api"))
    kinlearn.save(model, tmp_path / "model.npz")
    assert_as_in_memory(name, outputs(name, kinlearn.load(tmp_path / "model.npz")))


@pytest.mark.parametrize("name", ["pca", "autoencoder", "cca linear", "cca", "lda", "spectral"])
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


@pytest.mark.parametrize("name", ["fastfood", "pca", "cca", "ridge", "spectral"])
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
    np.testing.assert_allclose(moments.scatter / 1499, np.cov(X.T, Y.T), atol=1e-12)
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
        (X[:, 0], "2D array"),
        (X[:0], "0 sample"),
        (X + 1j, "Complex"),
        (X[:, :4], "has 4 features"),
    ],
)
def test_bad_arrays_are_named(rows, message, wrap):
    with pytest.raises(ValueError, match=message):
        in_memory("pca").transform(wrap(rows))


def test_tensors_with_gradients_or_few_digits():
    torch = pytest.importorskip("torch")
    found = in_memory("pca").transform(torch.tensor(X, requires_grad=True))
    assert_as_in_memory("pca", {"transform": found.numpy()})
    coarse = torch.tensor(X, dtype=torch.bfloat16)
    expected = in_memory("pca").transform(coarse.float().numpy())
    np.testing.assert_allclose(in_memory("pca").transform(coarse).numpy(), expected, atol=1e-4)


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
