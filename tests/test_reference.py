"""The manual's pages of thresholds and of messages agree with the source."""

import ast
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
THRESHOLDS = (ROOT / "docs" / "thresholds.md").read_text(encoding="utf-8")
MESSAGES = (ROOT / "docs" / "messages.md").read_text(encoding="utf-8")
FEWEST_WORDS = 3  # a shorter quotation could be of any message


def test_each_threshold_has_the_value_of_its_constant():
    found = re.findall(r"(−?\d[\d,.e-]*)(%?)<!-- ([\w.]+): (.+?) -->", THRESHOLDS)
    assert len(found) == THRESHOLDS.count("<!--") - 1  # the other one explains them
    wrong = {}
    for number, percent, module, expression in found:
        shown = float(number.replace(",", "").replace("−", "-")) / (100 if percent else 1)
        value = eval(expression, dict(vars(import_module(f"kinlearn.{module}"))))
        if shown != pytest.approx(value):
            wrong[f"{module}: {expression}"] = number + percent, value
    assert not wrong


def test_each_row_of_thresholds_names_a_constant():
    tables = re.findall(r"^\| --- .*\n((?:\|.*\n)+)", THRESHOLDS, re.MULTILINE)
    assert tables
    assert not [row for table in tables for row in table.splitlines() if "<!--" not in row]


@cache
def modules():
    paths = sorted((ROOT / "src").rglob("*.py"))
    return {path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8")) for path in paths}


def quotations(page):
    """The code in the first cell of each row, divided where it leaves words out."""
    cells = re.findall(r"^\| (.*?) \|", page, re.MULTILINE)
    quoted = [each for cell in cells for each in re.findall(r"`([^`]+)`", cell)]
    return {part.strip() for each in quoted for part in each.split("…")} - {""}


def texts(node):
    """The strings under a node, but for docstrings. An f-string has … for each field."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def test_the_source_has_every_message_that_the_page_quotes():
    source = "\n".join(text for tree in modules().values() for text in texts(tree))
    assert not sorted(each for each in quotations(MESSAGES) if each not in source)


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def bindings(nodes):
    """What each name is assigned, has appended, loops over, or is passed as a keyword."""
    pairs, found = [], {}
    for node in nodes:
        if isinstance(node, ast.Assign):
            pairs += [(target, node.value) for target in node.targets]
        elif isinstance(node, ast.AugAssign | ast.NamedExpr):
            pairs.append((node.target, node.value))
        elif isinstance(node, ast.For | ast.comprehension):
            pairs.append((node.target, node.iter))
        elif isinstance(node, ast.keyword):
            pairs.append((ast.Name(node.arg), node.value))
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "append":
            pairs += [(node.func.value, value) for value in node.args]
    for target, value in pairs:
        targets = getattr(target, "elts", [target])
        is_paired = isinstance(value, ast.Tuple) and len(value.elts) == len(targets)
        for k, each in enumerate(targets):
            found.setdefault(name_of(each), []).append(value.elts[k] if is_paired else value)
    return found


def wordings(node, known):
    """The strings that an expression may hold. Each name is followed once, and leaves `known`."""
    if isinstance(node, ast.Constant):
        yield from texts(node)
    elif isinstance(node, ast.JoinedStr):
        # A field that is a plain name may hold most of the sentence.
        fields = [part.value for part in node.values if isinstance(part, ast.FormattedValue)]
        names = [each for each in fields if isinstance(each, ast.Name)]
        yield "…".join([*texts(node), *(text for each in names for text in wordings(each, known))])
    elif isinstance(node, ast.Name):
        for value in known.pop(node.id, ()):
            yield from wordings(value, known)
    elif isinstance(node, ast.Subscript) and ast.unparse(node.slice) == "-1":  # the last appended
        earlier = [each for each in known.get(name_of(node.value), ()) if each.lineno < node.lineno]
        for value in sorted(earlier, key=lambda each: each.lineno)[-1:]:
            yield from wordings(value, known)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in known:
        yield from wordings(node.func, known)
    else:
        for child in ast.iter_child_nodes(node):
            yield from wordings(child, known)


def warnings_of(tree, constants):
    """The words of each call that warns, and of each caution that a fit keeps to warn of later."""
    functions = [
        (node.name, list(ast.walk(node)))
        for top in tree.body
        for node in (top.body if isinstance(top, ast.ClassDef) else [top])
        if isinstance(node, ast.FunctionDef)
    ]
    results = {name: [n for n in nodes if isinstance(n, ast.Return)] for name, nodes in functions}
    for _, nodes in functions:
        known = constants | results | bindings(nodes)
        given = [*known.get("caution", ()), *known.get("cautions", ())]
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if name_of(call.func) in ("warn", "warn_unconverged"):
                given += call.args[:1]
            elif name_of(call.func) == "Notice":  # its arguments make one sentence
                yield "…".join(wordings(call, dict(known)))
        for node in given:
            yield from wordings(node, dict(known))


def test_the_page_has_every_warning():
    tops = bindings(node for tree in modules().values() for node in tree.body)
    constants = {name: values for name, values in tops.items() if name.isupper()}
    found = {
        (str(path), text)
        for path, tree in modules().items()
        if re.search("warn|caution|Notice", (ROOT / path).read_text(encoding="utf-8"))
        for text in warnings_of(tree, constants)
        if len(re.findall(r"[a-z]+ ", text)) >= FEWEST_WORDS
    }
    assert len(found) > 60
    # Only the first part counts, lest a new warning pass for some words of a refusal.
    page = MESSAGES.partition("\n## Refusals")[0]
    quoted = [each for each in quotations(page) if len(each.split()) >= FEWEST_WORDS]
    assert not sorted(each for each in found if not any(part in each[1] for part in quoted))
