import sys
from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def predict(
    model: _shared.Model,
    data: _shared.Data,
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .tsv or .parquet file, or - for standard output.",
        ),
    ] = "-",
    coverage: Annotated[
        float, Option(metavar="P", help="How often a number's interval should hold it.")
    ] = 0.9,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Predict each row of a table, and flag unseen tasks."""
    from kinlearn.report import terminal
    from kinlearn.storage.write import csv_bytes

    path = None if output == "-" else output
    predictions = kinlearn.predict(
        model,
        data,
        coverage=coverage,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        output=path,
    )
    if as_json:
        unseen = (
            int(predictions["unseen_task"].sum()) if "unseen_task" in predictions.columns else 0
        )
        result = {"output": path} if path else {"predictions": predictions.to_dicts()}
        _shared.print_json({"n_rows": len(predictions), "n_unseen_task_rows": unseen} | result)
    elif path:
        terminal.say(_shared.console(), f"Wrote {len(predictions):,} predictions to {path}.")
    else:
        sys.stdout.buffer.write(csv_bytes(predictions))
