from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def update(
    model: _shared.Model,
    data: _shared.Data,
    output: _shared.ModelOutput,
    max_changes: _shared.MaxChanges = None,
    split: Annotated[
        str, Option(metavar="random|time:COLUMN", help="Which new rows to hold out.")
    ] = "random",
    no_compare: Annotated[
        bool, Option("--no-compare", help="Skip the comparison with refitting.")
    ] = False,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: _shared.Report = None,
    out_of_core: _shared.OutOfCore = None,
    scheduler: _shared.Scheduler = None,
    workers: _shared.Workers = None,
    n_jobs: _shared.NJobs = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Refresh a lasso or ridge model, changing few coefficients."""
    from kinlearn.report.changes import print_update

    with _shared.progress_bar() as progress:
        result = _shared.call(kinlearn.update, locals(), progress)
    _shared.print_result(result.to_dict(), print_update, as_json, output, report)
