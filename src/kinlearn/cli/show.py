from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def show(
    model: _shared.Model,
    task: Annotated[
        str | None, Option(metavar="ID", help="Show this task beside the shared model.")
    ] = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Show a model's shared and per-task coefficients."""
    from kinlearn.report import terminal

    summary = kinlearn.show(model, task)
    if as_json:
        _shared.print_json(summary)
    else:
        terminal.print_model(_shared.console(), summary)
