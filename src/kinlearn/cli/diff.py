from typing import Annotated

from typer import Argument

import kinlearn
from kinlearn.cli import _shared


def diff(
    old: _shared.Model,
    new: Annotated[str, Argument(metavar="MODEL2", help="The model to compare it with.")],
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """List the coefficients in which two models differ."""
    from kinlearn.report.changes import print_diff

    _shared.print_result(kinlearn.diff(old, new).to_dict(), print_diff, as_json)
