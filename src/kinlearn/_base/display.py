"""Short HTML for notebooks, in which users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

_MOST_ROWS = 20


def brief_html(
    title: str, lines: Iterable[str], header: Sequence[str] = (), rows: Iterable[Sequence[str]] = ()
) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    shown = list(islice(rows, _MOST_ROWS + 1))
    shown[_MOST_ROWS:] = [["…"] * len(header)] * (len(shown) > _MOST_ROWS)
    table = row(header, "th") + "".join(row(each, "td") for each in shown)
    text = f"<p><b>{escape(title)}</b></p>" + "".join(f"<p>{escape(line)}</p>" for line in lines)
    # The class keeps a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore">{text}{f"<table>{table}</table>" if shown else ""}</div>'
