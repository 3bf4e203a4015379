"""The manual's examples run and print what it shows, its links lead somewhere, and it builds."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import manual
import pytest
import typer

import kinlearn
from kinlearn.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TEXT = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
ADVICE = "If that is right, run benchmarks/walkthroughs.py, and reread the page's sentences."
FLAGS = {
    name: {flag for each in command.params for flag in each.opts + each.secondary_opts}
    for name, command in typer.main.get_command(app).commands.items()
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(page, request, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    if "```output" not in text:  # output that is shown must be that of the defaults
        request.getfixturevalue("few_folds")
    monkeypatch.chdir(tmp_path)
    for block, printed in manual.run(page, {}):
        assert manual.shows(block[2].splitlines(), printed), "\n".join(
            ["The page shows", block[2], "but this was printed:", *printed, "", ADVICE]
        )


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        ("Sharing helps.\n2 of 1,900 rows in 2014-01: gain +0.0132\nSaved.", True),
        ("...\n2 of  1,900 rows in 2014-01: gain +0.0133\n...", True),
        ("Sharing helps.\n...\nSaved.", True),
        ("Sharing helps.\nSaved.", False),
        ("Sharing helps.", False),
        ("Sharing hurts.\n...", False),
        ("...\nSaved.\n...\nSharing helps.\n...", False),
        ("...\n2 of 1,900 rows in 2014-01: gain -0.0132\n...", False),
        ("...\n2 of 1,900 rows in 2014-01: gain +0.0135\n...", False),
        ("...\n3 of 1,900 rows in 2014-01: gain +0.0132\n...", False),
        ("...\n2 of 1,950 rows in 2014-01: gain +0.0132\n...", False),
        ("...\n2 of 1,900 rows in 2013-01: gain +0.0132\n...", False),
    ],
)
def test_shown_output_may_differ_only_by_gaps_and_rounding(shown, is_true):
    printed = ["Sharing helps.", "2 of 1,900 rows in 2014-01: gain +0.0132", "Saved."]
    assert manual.shows(shown.splitlines(), printed) == is_true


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
