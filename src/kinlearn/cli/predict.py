import sys
from typing import Annotated, Any

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def predict(
    model: _shared.Model,
    data: _shared.Data,
    output: _shared.TableOutput = "-",
    coverage: _shared.Coverage = 0.9,
    groups: Annotated[
        bool,
        Option(
            "--groups/--no-groups",
            help="--no-groups sets a formula's random effects to zero, and gives the interval of "
            "the mean.",
        ),
    ] = True,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    out_of_core: _shared.OutOfCore = None,
    scheduler: _shared.Scheduler = None,
    workers: _shared.Workers = None,
    n_jobs: _shared.NJobs = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Predict each row of a table, and flag new groups."""
    from kinlearn.workflows.predicting import count_predictions

    with _shared.progress_bar() as progress:
        if output == "-" and as_json:
            frame = _shared.call(kinlearn.predict, locals() | {"output": None}, progress)
            result: dict[str, Any] = {**count_predictions(frame), "predictions": frame.to_dicts()}
        else:
            file: Any = sys.stdout.buffer if output == "-" else output
            counts = _shared.call(kinlearn.write_predictions, locals() | {"output": file}, progress)
            result = {**counts, "output": output}
    if as_json or output != "-":
        _shared.print_done(result, f"Wrote {result['n_rows']:,} predictions to {output}.", as_json)
