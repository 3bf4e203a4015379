"""Imports point one way, and only at scikit-learn's public API."""

import ast
from pathlib import Path

import pytest

import kinlearn

PACKAGE = Path(kinlearn.__file__).parent
LAYERS = [
    ["_base"],
    ["glm"],
    ["kernels", "mixed"],
    ["multitask", "components", "online"],
    ["transfer"],
    ["tabular"],
    ["scoring"],
    ["selection"],
    ["evaluation", "storage"],
    ["report"],
    ["workflows"],
    ["cli"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("package", sorted({path.parent.name for path in PACKAGE.glob("*/*.py")}))
def test_imports(package):
    for path in (PACKAGE / package).rglob("*.py"):
        for top, *rest in imported(path):
            if top == "kinlearn" and rest and rest[0] != package:
                assert HEIGHT[rest[0]] < HEIGHT[package], f"{path.name} imports {rest[0]}"
            assert top != "sklearn" or not any(part.startswith("_") for part in rest), path.name


@pytest.mark.parametrize("name", kinlearn.__all__)
def test_public_names_resolve_and_are_documented(name):
    assert getattr(kinlearn, name).__doc__
