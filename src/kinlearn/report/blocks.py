"""What a result says, as lines and tables. The terminal and the page each lay out the same ones."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from kinlearn._base.words import figure, ratio_figure

_LEAST_P = 1e-300  # a p-value underflows to 0 not far below it


class Line(NamedTuple):
    """A line of text. A page puts "headline" and "verdict" first and "note" last, and omits "hint"."""

    text: str = ""
    role: Literal["text", "headline", "verdict", "heading", "note", "hint"] = "text"


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Iterable[Sequence[object]]

    def cells(self) -> Iterator[list[str]]:
        for row in self.rows:
            yield [_text(cell) for cell in row]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return figure(cell)
    return f"{cell:,}" if type(cell) is int else str(cell)


def cell_of(name: str, value: object) -> object:
    """The cell for a result's field, where a plain figure would mislead."""
    if not isinstance(value, int | float):
        return "" if value is None else value
    if name == "p_value" and value < _LEAST_P:
        return f"<{_LEAST_P:g}"
    if name in ("time", "from", "to") and abs(value) < 1e4:  # it may be a year
        return f"{value:.4g}"
    return ratio_figure(value) if name.startswith("ratio") else value


Blocks = Iterator[Line | Grid]


def printable(value: object) -> str:
    """Text with control characters escaped, so that a cell cannot send codes to a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def notes(texts: Iterable[str]) -> Blocks:
    return (Line(text, "note") for text in texts)


def verdict(sentences: Sequence[str]) -> Blocks:
    return (Line(text, "verdict" if k else "headline") for k, text in enumerate(sentences))
