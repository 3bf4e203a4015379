"""Model files come back whole, and damaged ones are refused."""

import dataclasses
import errno
import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from synthetic import related_labels

import kinlearn

MODELS = [
    kinlearn.MultiTaskSVC(0, sharing=np.array([0.1, 0.2, 0.3, 0.4])),
    kinlearn.MultiTaskNPSVC(0, C={"a": 1, "b": 2.0, "c": 3}, kernel="rbf", class_weight="balanced"),
    kinlearn.MultiTaskTwinSVC(0, kernel="poly", degree=2),
    kinlearn.MultiTaskRidgeClassifier(0, class_weight={"a": 2}, loss="logistic"),
    kinlearn.MultiTaskSVC(0, kernel="rbf", n_features=10, random_state=0),
    kinlearn.MultiTaskRidge(0),
]


def assert_same(left, right):
    if dataclasses.is_dataclass(left):
        assert_same(vars(left), vars(right))
    elif isinstance(left, dict):
        assert left.keys() == right.keys()
        for key in left:
            assert_same(left[key], right[key])
    else:
        np.testing.assert_array_equal(
            *(v.toarray() if sparse.issparse(v) else v for v in (left, right))
        )


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize(
    "form", [sparse.csr_array, lambda X: pd.DataFrame(X, columns=list("tabcd"))]
)
def test_round_trip(model, form, tmp_path):
    X, y = related_labels(n_classes=3)
    X, y = form(X), np.array(list("abc"), object)[y] if hasattr(model, "class_weight") else y
    kinlearn.save(model.fit(X, y), tmp_path / "model")
    loaded = kinlearn.load(tmp_path / "model")
    assert_same(vars(loaded), vars(model))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.fixture
def saved(tmp_path):
    kinlearn.save(kinlearn.MultiTaskSVC(0).fit(*related_labels(n=20)), tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, change, **extra):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["kinlearn"].tobytes())
    change(header)
    np.savez(
        path, **arrays | extra | {"kinlearn": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    )


def test_a_newer_format_is_refused(saved):
    rewrite(saved, lambda header: header.update(format=99))
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        kinlearn.load(saved)


@pytest.mark.parametrize(
    ("change", "extra"),
    [
        (lambda header: header["model"].update({"class": "os.system"}), {}),
        (lambda header: header["model"]["state"].pop("planes_"), {}),
        (lambda header: None, {"array0": np.array([print], object)}),
    ],
    ids=["foreign class", "missing field", "pickle"],
)
def test_foreign_content_is_refused(saved, change, extra):
    rewrite(saved, change, **extra)
    with pytest.raises(ValueError, match="damaged"):
        kinlearn.load(saved)


def test_damage_is_refused_or_harmless(saved):
    whole, expected, rng = saved.read_bytes(), vars(kinlearn.load(saved)), np.random.default_rng(0)
    refused = 0
    for trial in range(300):
        content, place = bytearray(whole), rng.integers(len(whole))
        content[place] ^= 1 << rng.integers(8)
        saved.write_bytes(content if trial % 5 else content[:place])
        try:
            loaded = kinlearn.load(saved)
        except ValueError as error:
            refused += "damaged" in str(error)
        else:
            assert_same(vars(loaded), expected)
    assert refused > 150


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    before, model = saved.read_bytes(), kinlearn.load(saved)
    with pytest.raises(ValueError, match="has not been fitted"):
        kinlearn.save(kinlearn.MultiTaskSVC(), saved)
    with pytest.raises(ValueError, match="never code"):
        kinlearn.save(kinlearn.load(saved).set_params(kernel=lambda a, b: 0), saved)

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        kinlearn.save(model, saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
