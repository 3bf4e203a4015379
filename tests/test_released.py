"""A saved model always opens, and gives the results that it gave."""

import json
from pathlib import Path

import numpy as np
import pytest
from synthetic import related_labels, shops

import kinlearn
from kinlearn.storage.formats import CLASS_NAMES

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = {
    f"{folder}/{name}": results
    for folder in ("format1/multitask", "format2", "format3", "format3_row_space")
    for name, results in json.loads((FIXTURES / folder / "expected.json").read_text()).items()
}


def outputs(model):
    if hasattr(model, "columns"):
        return kinlearn.predict(model, shops(6)).select("^(score.*|prob.*|lower|upper)$").to_numpy()
    return getattr(model, "decision_function", model.predict)(related_labels(n=6, d=2)[0])


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_files_give_their_results(name):
    np.testing.assert_allclose(outputs(kinlearn.load(FIXTURES / name)), EXPECTED[name], atol=1e-9)


def test_every_class_that_can_be_saved_is_in_a_fixture():
    headers = b"".join(np.load(path)["kinlearn"].tobytes() for path in FIXTURES.rglob("*.npz"))
    assert not [name for name in CLASS_NAMES if f'"class": "{name}"'.encode() not in headers]
