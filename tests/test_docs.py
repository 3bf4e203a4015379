"""The manual's examples run, its links lead somewhere, and it builds as a site."""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import kinlearn
from kinlearn.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TEXT = "".join(page.read_text(encoding="utf-8") for page in PAGES)
FLAGS = {
    name: {flag for each in command.params for flag in each.opts + each.secondary_opts}
    for name, command in typer.main.get_command(app).commands.items()
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(page, command, few_folds):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    namespace = {}
    for kind, block in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if kind == "python":
            exec(compile(block, str(page), "exec"), namespace)
        for line in re.findall(r"^kinlearn (.*)", block, re.MULTILINE) if kind == "sh" else ():
            status, _, errors = command(*shlex.split(line, comments=True))
            assert status == 0, errors


def test_synopses_have_real_flags_and_every_flag_is_in_the_manual():
    for name, rest in re.findall(rf"kinlearn ({'|'.join(FLAGS)}) ([^`\n]*)", TEXT):
        assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", rest)) <= FLAGS[name], rest
    flags = {flag for each in FLAGS.values() for flag in each if flag.startswith("--")}
    assert not [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", TEXT)]


def test_the_site_builds_with_every_public_name(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    page = (tmp_path / "api.html").read_text(encoding="utf-8")
    assert not [name for name in kinlearn.__all__ if f'id="kinlearn.{name}"' not in page]


def test_the_estimators_own_methods_describe_each_parameter_and_the_result():
    classes = [getattr(kinlearn, name) for name in kinlearn.__all__]
    methods = [
        method
        for cls in classes
        if hasattr(cls, "get_params")
        for name, method in inspect.getmembers(cls, inspect.isroutine)
        if not name.startswith("_") and method.__module__.startswith("kinlearn.")
    ]
    assert len(methods) > 80
    for method in methods:
        text = inspect.getdoc(method)
        summary, parameters, result = re.split(r"\n(?:Parameters|Returns)\n-+\n", text)
        names = set(inspect.signature(method).parameters) - {"self"}
        assert summary.strip() and result.strip(), method
        assert names == set(re.findall(r"^\**(\w+)", parameters, re.MULTILINE)), method
