from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def export(
    model: _shared.Model,
    to: Annotated[str, Option(metavar="sql|onnx|python|table", help="What to write.")],
    output: Annotated[str, Option("--output", "-o", metavar="OUT", help="The file to write.")],
    dialect: Annotated[
        str | None,
        Option(
            metavar="NAME", help="duckdb (the default), sqlite, postgres, or an untested other."
        ),
    ] = None,
    table: Annotated[
        str | None, Option(metavar="NAME", help="The table that the SQL reads; by default, data.")
    ] = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Write a model as SQL, ONNX, Python or a table of coefficients."""
    _shared.call(kinlearn.export, locals(), None)
    _shared.print_done({"to": to, "output": output}, f"Saved {output}.", as_json)
