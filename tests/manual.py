"""Run a page of the manual, and set what it shows beside what it prints.

A page's `python` blocks run in order, and so do the `kinlearn` lines of its `sh` blocks. An `output`
block shows what the block before it printed. In it, a line of `...` stands for any lines.
"""

import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from decimal import Decimal

from kinlearn.cli import main

BLOCK = re.compile(r"^```(python|sh|output)\n(.*?)^```", re.DOTALL | re.MULTILINE)
GAP = "..."
# A date, or a name with digits in it, is a word.
_NUMBER = re.compile(r"(?<![\w.-])([-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?%?)(?![\w-]|\.\w)")
_TOLERANCE = Decimal("0.005")


def run(page, namespace):
    """Run the page in the current folder. Gives each `output` block, and the lines printed for it."""
    printed, outputs = [], []
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        kind, code = block.groups()
        if kind == "output":
            outputs.append((block, printed))
            continue
        out, errors = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
        with redirect_stdout(out), redirect_stderr(errors):
            if kind == "python":
                exec(compile(code, str(page), "exec"), namespace)
            else:
                for line in re.findall(r"^kinlearn (.*)", code.replace("\\\n", ""), re.MULTILINE):
                    try:
                        main(shlex.split(line, comments=True))
                    except SystemExit as stop:
                        assert stop.code == 0, f"kinlearn {line}\n{errors.getvalue()}"
        # Of standard error, a page shows the warnings and not the progress.
        printed = re.findall(r"^Warning: .*", errors.getvalue(), re.MULTILINE)
        printed += [line.rstrip() for line in out.buffer.getvalue().decode().splitlines()]
    return outputs


def shows(shown, printed):
    """Whether the lines that are shown are those printed, but for gaps and rounding."""
    reached = {0}
    for line in shown:
        if line == GAP:
            reached = set(range(min(reached), len(printed) + 1))
        else:
            reached = {i + 1 for i in reached if i < len(printed) and _same_line(line, printed[i])}
        if not reached:
            return False
    return len(printed) in reached


def _same_line(shown, printed):
    # A number of another length moves a table's columns, and lengthens its rule.
    first, second = (
        _NUMBER.split(" ".join(re.sub("─+", "─", line).split())) for line in (shown, printed)
    )
    return first[::2] == second[::2] and all(map(_same_number, first[1::2], second[1::2]))


def _same_number(*texts):
    """Equal to the last digit but for one, or within the tolerance. A count or a year must be equal."""
    if all(re.fullmatch(r"\d\d?|(19|20)\d\d", text) for text in texts):
        return texts[0] == texts[1]
    a, b = (Decimal(text.replace(",", "").removesuffix("%")) for text in texts)
    last_digit = Decimal(10) ** min(a.as_tuple().exponent, b.as_tuple().exponent)
    return abs(a - b) <= max(last_digit, _TOLERANCE * abs(a))
