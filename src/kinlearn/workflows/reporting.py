"""`--report`: a command's result as one HTML page, and its plots."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kinlearn.storage.atomic import PathLike, check_output, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_report(path: PathLike | None, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any long work, a report that cannot be written or would replace `inputs`."""
    if path is None:
        return
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"Cannot write {path}: a report's name must end in .html.")
    others = [other for other in inputs if isinstance(other, str | os.PathLike)]
    check_output(path, others)
    if Path(path).resolve() in [Path(other).resolve() for other in others]:
        raise ValueError(f"Cannot write {path}: the command also uses that name for another file.")


def write_report(result: Any, path: PathLike) -> None:
    """Write the result of `fit`, `update`, `backtest`, `embed`, `relate` or `stream` as a page.

    It is what `--report` writes: the verdict, plots and tables, in one file that stands alone.
    """
    check_report(path)
    from matplotlib import style

    from kinlearn.report.page import render
    from kinlearn.workflows.pages import page_of

    title, blocks, drawn = page_of(result)
    with style.context("default"):  # a notebook's dark theme would not suit the page
        text = render(f"kinlearn {title}", blocks, drawn)
    with replacing(path) as file:
        file.write(text.encode())


def plots(result: Any) -> dict[str, "Figure"]:
    """The plots of `write_report` by name, as Matplotlib figures that pyplot does not hold."""
    from kinlearn.workflows.pages import page_of

    return {plot.name: plot.figure for plot in page_of(result).plots}
