"""Results as terminal text. Users' names and ids are printed as text, never as markup."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kinlearn.report.blocks import Blocks, Grid, printable
from kinlearn.report.models import describe_fit, describe_model


def plain(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def say(console: Console, message: object = "", style: str = "") -> None:
    console.print(plain(message, style), soft_wrap=True)


def print_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, title in enumerate(header):
        table.add_column(plain(title), justify="right" if place else "left", overflow="fold")
    for row in Grid(header, rows).cells():
        table.add_row(*map(plain, row))
    console.print(table)


def printer(describe: Callable[..., Blocks]) -> Callable[..., None]:
    """A function of a console and of `describe`'s arguments, which prints what it yields."""

    def print_blocks(console: Console, *arguments: Any, **options: Any) -> None:
        for block in describe(*arguments, **options):
            if isinstance(block, Grid):
                print_table(console, *block)
            else:
                style = "bold" if block.role in ("headline", "heading") else ""
                say(console, "  " * (block.role == "note") + block.text, style)

    return print_blocks


print_fit, print_model = printer(describe_fit), printer(describe_model)
