import json

import numpy as np
import pytest
from components_examples import FIXTURES, MODELS, X, results
from scipy import sparse

import kinlearn


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_gives_the_same_results(name, tmp_path):
    kinlearn.save(model := MODELS[name](), tmp_path / "model.npz")
    loaded = kinlearn.load(tmp_path / "model.npz")
    np.testing.assert_allclose(results(loaded), results(model), atol=1e-12)
    if hasattr(model, "get_params"):
        np.testing.assert_equal(loaded.get_params(), model.get_params())


@pytest.mark.parametrize("name", MODELS)
def test_format_1_files_give_their_pinned_results(name):
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    found = results(kinlearn.load(FIXTURES / f"{name}.npz"))
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_sparse_landmarks_are_saved_and_moments_are_not(tmp_path):
    model = kinlearn.RandomizedKernelPCA(n_features=8).fit(sparse.csr_matrix(X))
    kinlearn.save(model, tmp_path / "model.npz")
    loaded = kinlearn.load(tmp_path / "model.npz")
    np.testing.assert_allclose(results(loaded), results(model), atol=1e-12)
    with pytest.raises(ValueError, match="does not keep the moments"):
        loaded.partial_fit(X)
