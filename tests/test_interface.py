"""What the manual shows stays there. Anything may be added.

`fixtures/interface.json` pins it. After a release, or a break that the changelog gives the upgrade
step for, pin the manual again with `python tests/test_interface.py`.
"""

import inspect
import json
import re
from pathlib import Path

import typer

import kinlearn
from kinlearn.cli import app

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "fixtures" / "interface.json"


def parameters(function):
    """As `data@0` for one that may be given by its position, which must then stay."""
    found = inspect.signature(function).parameters.values()
    named = [each for each in found if not each.name.startswith("_") and each.name != "self"]
    by_place = [each.name for each in named if each.kind == each.POSITIONAL_OR_KEYWORD]
    by_name = [each.name for each in named if each.kind == each.KEYWORD_ONLY]
    return [f"{name}@{place}" for place, name in enumerate(by_place)] + by_name


def class_interface(name, cls):
    """Members start with a dot. A method has its own entry, for its parameters."""
    found = {name: parameters(cls) if is_made_by_users(name) else []}
    bases = [base for base in cls.__mro__ if base.__module__.startswith("kinlearn.")]
    members = {each for base in bases for each in [*vars(base), *inspect.get_annotations(base)]}
    if hasattr(cls, "get_params"):
        source = "".join(inspect.getsource(inspect.getmodule(base)) for base in bases)
        members = members - set(cls._get_param_names()) | learned_attributes(source)
    for member in sorted(each for each in members if not re.match(r"_|set_\w+_request", each)):
        if inspect.isfunction(method := getattr(cls, member, None)):
            found[f"{name}.{member}"] = parameters(method)
        else:
            found[name].append(f".{member}")
    return found


def is_made_by_users(name):
    return not name.endswith(("Warning", "Result", "Model"))


def learned_attributes(source):
    """They exist only after a fit, so the source is searched for them."""
    return set(re.findall(r"\bself\.(\w+_)\b", source))


def command_interface(command):
    """Flags, as `--to=sql` for each choice in the help; and arguments, as `@0`."""
    found = []
    for place, each in enumerate(command.params):
        flags = [flag for flag in each.opts + each.secondary_opts if flag.startswith("-")]
        choices = each.metavar.split("|") if flags and "|" in (each.metavar or "") else []
        found += flags or [f"@{place}"]
        found += [
            f"{flags[0]}={choice}" for choice in choices if re.fullmatch(r"[a-z-]+\d?", choice)
        ]
    return found


def interface():
    found = {}
    for name in kinlearn.__all__:
        value = getattr(kinlearn, name)
        is_class = inspect.isclass(value)
        found |= class_interface(name, value) if is_class else {name: parameters(value)}
    commands = typer.main.get_command(app).commands
    return found | {f"kinlearn {name}": command_interface(each) for name, each in commands.items()}


def shown():
    """The part of the interface that is in the manual, whose API page has signatures and docstrings."""
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages if page.name != "architecture.md")
    words, listed = set(re.findall(r"[\w-]+", text)), re.findall(r"::: kinlearn\.(\w+)", text)

    def has_member(name, member):
        cls = getattr(kinlearn, name)
        if member in inspect.get_annotations(cls) or member in vars(cls):
            return True
        if hasattr(cls, "get_params"):
            described = re.findall(r"\w+_\b", inspect.getdoc(cls))
            return member in described or inspect.isfunction(getattr(cls, member, None))
        return name.endswith("Result") and f"result.{member}" in text

    def has_entry(key, entry):
        if key.startswith("kinlearn "):
            return entry.startswith("@") or set(entry.split("=")) <= words
        return not entry.startswith(".") or has_member(key, entry[1:])

    def has_key(key):
        name, _, method = key.partition(".")
        if key.startswith("kinlearn "):
            return key.split()[1] in words
        return name in listed and (not method or has_member(name, method))

    return {
        key: [entry for entry in entries if has_entry(key, entry)]
        for key, entries in interface().items()
        if has_key(key)
    }


def lacking(pinned, found):
    keys = [key for key in pinned if key not in found]
    entries = ((key, entry) for key in pinned.keys() & found.keys() for entry in pinned[key])
    return keys + [f"{key}: {entry}" for key, entry in entries if entry not in found[key]]


def test_what_the_manual_has_shown_remains():
    assert not lacking(json.loads(PINNED.read_text()), interface())


def test_only_what_the_manual_shows_is_pinned():
    assert not lacking(json.loads(PINNED.read_text()), shown())


def test_a_break_is_noticed_and_an_addition_is_not():
    def lacks_with(function):
        return lacking({"diff": ["old@0", "new@1"]}, {"diff": parameters(function)})

    assert not lacks_with(lambda old, new, extra=1, *, other=2: None)
    assert lacks_with(lambda old, newer: None) == ["diff: new@1"]
    assert lacks_with(lambda old, extra, new: None) == ["diff: new@1"]
    assert lacking({"diff": []}, {}) == ["diff"]


if __name__ == "__main__":
    lines = (f" {json.dumps(key)}: {json.dumps(entries)}" for key, entries in shown().items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
