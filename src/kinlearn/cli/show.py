from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def show(
    model: _shared.Model,
    task: Annotated[
        str | None,
        Option(metavar="ID", help="Show this group's coefficients beside the shared ones."),
    ] = None,
    rank: Annotated[
        str | None, Option(metavar="GROUPING", help="Order this grouping's levels, with intervals.")
    ] = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Show a model's coefficients, and their uncertainty."""
    from kinlearn.report import terminal

    _shared.print_result(kinlearn.show(model, task, rank=rank), terminal.print_model, as_json)
