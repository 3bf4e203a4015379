"""Run the pages that show output, write what they print into them, and redraw their pictures.

    python benchmarks/walkthroughs.py                 all of them, and the demo's picture
    python benchmarks/walkthroughs.py trial README    those named

The sentences around an output are not rewritten, so read the diff.
"""

import contextlib
import io
import re
import sys
import tempfile
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

from PIL import Image
from walkthrough_pictures import PICTURES, demo

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
import manual  # noqa: E402


def excerpt(shown, printed):
    """The printed lines, with gaps where the page has them.

    The ends of a run of shown lines are taken to be the printed lines that are most like them.
    """

    def words(line):
        return re.sub(r"[-+]?\d[\d,.]*", "0", line).split()

    def likest(line, start):
        def likeness(i):
            pairs = (words(line), words(printed[i])), (line, printed[i])
            return sum(SequenceMatcher(None, *pair).ratio() for pair in pairs)

        return max(range(start, len(printed)), key=likeness, default=start)

    runs = [list(run) for _, run in groupby(shown, lambda line: line == manual.GAP)]
    lines, end = [], 0
    for run in runs:
        if run[0] == manual.GAP:
            lines.append(manual.GAP)
        else:
            start = 0 if run is runs[0] else likest(run[0], end)
            end = len(printed) if run is runs[-1] else likest(run[-1], start) + 1
            lines += printed[start:end]
    return lines or printed


def save(figure, name):
    """Write the figure with a palette, which makes the file a third of the size."""
    figure.savefig(file := io.BytesIO(), format="png", dpi=130)
    picture = Image.open(file).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    picture.save(ROOT / "docs" / "images" / f"{name}.png", optimize=True)


def refresh(page):
    namespace, text = {}, page.read_text("utf-8")
    for block, printed in reversed(manual.run(page, namespace)):
        lines = "".join(f"{line}\n" for line in excerpt(block[2].splitlines(), printed))
        text = text[: block.start(2)] + lines + text[block.end(2) :]
    page.write_text(text, "utf-8")
    for name, draw in PICTURES.get(page.stem, {}).items():
        save(draw(namespace), name)


def main(names):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    pages = [page for page in pages if "```output\n" in page.read_text("utf-8")]
    known = [*(page.stem for page in pages), "demo"]
    if unknown := set(names) - set(known):
        sys.exit(f"No page named {', '.join(unknown)}; there are {', '.join(known)}.")
    for page in pages:
        if page.stem in (names or known):
            print(page.relative_to(ROOT), flush=True)
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                refresh(page)
    if "demo" in (names or known):
        save(demo(), "demo")


if __name__ == "__main__":
    main(sys.argv[1:])
