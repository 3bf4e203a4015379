from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def export(
    model: _shared.Model,
    output: Annotated[str, Option("--output", "-o", metavar="OUT", help="The file to write.")],
    to: Annotated[
        str | None,
        Option(
            metavar="sql|onnx|python|table", help="What to write; by default, as OUT's suffix says."
        ),
    ] = None,
    dialect: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The SQL dialect: duckdb (the default), sqlite, postgres or spark. Others are "
            "untested.",
        ),
    ] = None,
    table: Annotated[
        str | None, Option(metavar="NAME", help="The table that the SQL reads; by default, data.")
    ] = None,
    layout: Annotated[
        str | None,
        Option(
            metavar="terms|rates",
            help="For --to table: a row for each term, or a rate table of factors, levels and "
            "relativities.",
        ),
    ] = None,
    prediction_column: Annotated[
        str | None, Option(metavar="NAME", help="The output's name; by default, prediction.")
    ] = None,
    check: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Also write a test query, which returns any rows where your database differs "
            "from kinlearn.",
        ),
    ] = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Write a model as SQL, ONNX, Python or a table of coefficients."""
    from kinlearn.workflows.exporting import told_by_name

    to = to or told_by_name(output)
    _shared.call(kinlearn.export, locals(), None)
    saved = f"Saved {output} and {check}." if check else f"Saved {output}."
    _shared.print_done(
        {"to": to, "output": output} | ({"check": check} if check else {}), saved, as_json
    )
