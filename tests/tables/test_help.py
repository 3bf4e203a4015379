"""`--help` shows every option once, under a heading, and its examples are real commands."""

import re
import shlex

import pytest
import typer

from kinlearn.cli import _help, app

COMMANDS = typer.main.get_command(app).commands
PAGES = {name: page for pages in _help.PAGES.values() for name, page in pages.items()}


def flags_of(name):
    return {flag for each in COMMANDS[name].params for flag in each.opts}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_parse_and_fit_a_line(name):
    assert PAGES[name].examples and set(PAGES[name].main.split()) <= flags_of(name)
    for example in PAGES[name].examples:
        # This raises for an unknown flag, a value of the wrong type or a missing argument.
        assert COMMANDS[name].make_context(name, shlex.split(example)).params
        assert len(f"  kinlearn {name} {example}") < 80


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_shown_once(name, capsys):
    with pytest.raises(typer.Exit):
        COMMANDS[name].make_context(name, ["--help"])
    shown = re.findall(r"^  (?:-\w, )?(--[\w-]+|-C)\b", capsys.readouterr().out, re.MULTILINE)
    options = (each for each in COMMANDS[name].params if each.param_type_name == "option")
    assert sorted(shown) == sorted([*(each.opts[0] for each in options), "--help"])


def test_the_sections_name_only_real_options():
    listed = " ".join(_help.SECTIONS.values()).split()
    assert len(listed) == len(set(listed))
    assert set(listed) - set().union(*map(flags_of, COMMANDS)) == {"--help"}


@pytest.mark.parametrize("columns", ["80", "100"])
def test_the_first_screen_of_fit_has_what_matters(command, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    screen = command("fit", "--help").out.splitlines()[:24]
    starts = [line.removeprefix("  -o,").split()[0] for line in screen if line]
    assert {"kinlearn", "--target", "--task", "--formula", "--family", "--output"} <= set(starts)
    assert max(map(len, screen)) < 80


def test_the_commands_are_grouped(command):
    text = command("--help").out
    assert sorted(re.findall(r"^  (\w+)  +[A-Z]", text, re.MULTILINE)) == sorted(COMMANDS)
    assert all(f"\n{title}:\n" in text for title in _help.PAGES)
