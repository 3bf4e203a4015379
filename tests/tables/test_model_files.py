"""Model files come back whole, and damaged ones are refused."""

import dataclasses
import errno
import json

import numpy as np
import pandas as pd
import pytest
from damage import damaged, seeded
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from synthetic import related_labels

import kinlearn
from kinlearn.storage import migrations, models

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
    assert_same(vars(loaded), vars(models._without_rows(model)))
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


def test_migrations_run_in_order_from_the_files_version(saved, monkeypatch):
    def rename(old, new):
        return {"MultiTaskSVC": lambda each: each.update({new: each.pop(old)})}

    rewrite(saved, lambda header: rename("C", "cost")["MultiTaskSVC"](header["model"]["state"]))
    with pytest.raises(ValueError, match="damaged"):
        kinlearn.load(saved)
    now = migrations.FORMAT_VERSION
    steps = {now - 1: rename("absent", "C"), now: rename("cost", "c"), now + 1: rename("c", "C")}
    monkeypatch.setattr(migrations, "MIGRATIONS", steps)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", now + 2)
    assert kinlearn.load(saved).C == 1.0


def test_a_newer_format_is_refused(saved):
    rewrite(saved, lambda header: header.update(format=99))
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        kinlearn.load(saved)


@pytest.mark.parametrize(
    ("change", "extra"),
    [
        (lambda header: header["model"].update({"class": "os.system"}), {}),
        (lambda header: header["model"]["state"].pop("planes_"), {}),
        (lambda header: header["model"]["state"].update(C={"array": "array0"}), {}),
        (lambda header: None, {"array0": np.array([print], object)}),
    ],
    ids=["foreign class", "missing field", "an array twice", "pickle"],
)
def test_foreign_content_is_refused(saved, change, extra):
    rewrite(saved, change, **extra)
    with pytest.raises(ValueError, match="damaged"):
        kinlearn.load(saved)


@pytest.mark.parametrize("compress", [True, False])
def test_damage_is_refused_or_harmless(compress, tmp_path):
    """Some arrays are long enough that a reader could stop short of their checksums."""
    model, path = (
        kinlearn.MultiTaskSVC(0, kernel="rbf").fit(*related_labels(n=500)),
        tmp_path / "model.npz",
    )
    kinlearn.save(model, path, compress=compress)
    whole, refusals = path.read_bytes(), []

    @seeded(300)
    @given(damaged(whole, near=[b"PK", b"NUMPY", b"shape"]))
    def check(content):
        path.write_bytes(content)
        try:
            loaded = kinlearn.load(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert_same(vars(loaded), vars(model))

    check()
    assert len(refusals) > 100 and all("damaged" in message for message in refusals)


def test_a_shape_that_has_shrunk_is_refused(tmp_path):
    model, path = (
        kinlearn.MultiTaskSVC(0, kernel="rbf").fit(*related_labels(n=1000)),
        tmp_path / "model.npz",
    )
    kinlearn.save(model, path, compress=False)
    shape = str(model.support_vectors_.shape).encode()
    path.write_bytes(path.read_bytes().replace(shape, shape.replace(b"4)", b"1)")))
    with pytest.raises(ValueError, match="damaged"):
        kinlearn.load(path)


JSON = st.recursive(
    st.none() | st.integers(-1, 3) | st.sampled_from(["array0", "Encoding", "kinlearn", ""]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["array", "tuple", "dict", "objects", "csr", "class", "state"]), inner
        )
    ),
    max_leaves=6,
)


def test_any_header_gives_a_model_or_a_refusal(saved):
    whole = saved.read_bytes()

    @seeded(150)
    @given(st.sampled_from(["format", "model", "planes_", "C"]), JSON)
    def check(field, value):
        def change(header):
            (header if field in header else header["model"]["state"])[field] = value

        saved.write_bytes(whole)
        rewrite(saved, change)
        try:
            assert isinstance(kinlearn.load(saved), kinlearn.MultiTaskSVC)
        except ValueError as error:
            assert "damaged" in str(error) or "upgrade" in str(error)

    check()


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
