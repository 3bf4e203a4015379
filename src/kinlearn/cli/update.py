from functools import partial
from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def update(
    model: _shared.Model,
    data: _shared.Data,
    output: _shared.ModelOutput,
    max_changes: _shared.MaxChanges = None,
    shared_changes: _shared.SharedChanges = True,
    freeze: _shared.Freeze = None,
    hold_intercepts: _shared.HoldIntercepts = False,
    max_step: _shared.MaxStep = None,
    keep_sign: _shared.KeepSign = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Also show how the predictions change, by these columns."),
    ] = None,
    split: Annotated[
        str, Option(metavar="auto|random|time:COLUMN", help="Which new rows to hold out.")
    ] = "auto",
    time: _shared.Time = None,
    no_compare: Annotated[
        bool, Option("--no-compare", help="Skip the comparison with refitting.")
    ] = False,
    missing: _shared.Missing = None,
    keep_wild: _shared.KeepWild = False,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: Annotated[
        list[str] | None,
        Option(metavar="FILE.html|FILE.xlsx", help="Also write the reviewer's page or workbook."),
    ] = None,
    out_of_core: _shared.OutOfCore = None,
    scheduler: _shared.Scheduler = None,
    workers: _shared.Workers = None,
    n_jobs: _shared.NJobs = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Update a model with new rows, changing few coefficients."""
    from kinlearn.report.changes import print_update

    with _shared.progress_bar() as progress:
        result = _shared.call(kinlearn.update, locals() | {"report": tuple(report or ())}, progress)
    layout = partial(print_update, has_report=bool(report))
    _shared.print_result(result.to_dict(), layout, as_json, output, *report or ())
