"""The two promises: released calls keep working, and released model files keep opening."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import typer
from synthetic import related_labels, shops

import kinlearn
from kinlearn.cli import app
from kinlearn.storage.formats import CLASS_NAMES

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = {
    f"{folder}/{name}": results
    for folder in ("format1/multitask", "format2")
    for name, results in json.loads((FIXTURES / folder / "expected.json").read_text()).items()
}


def interface():
    """Each public name's parameters, in order, and each command's flags."""
    found = {}
    for name in kinlearn.__all__:
        is_called = not name.endswith(("Warning", "Result", "Model"))
        found[name] = (
            list(inspect.signature(getattr(kinlearn, name)).parameters) if is_called else []
        )
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for each in command.params for flag in each.opts + each.secondary_opts]
        flags = [flag for flag in flags if flag.startswith("-")]
        found[f"kinlearn {name}"] = flags
    return found


def test_released_names_parameters_and_flags_remain():
    today, pinned = interface(), json.loads((FIXTURES / "interface.json").read_text())
    assert today.keys() == pinned.keys(), "A new name goes into interface.json, and none leaves it."
    for name, released in pinned.items():
        assert [each for each in today[name] if each in released] == released, name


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
