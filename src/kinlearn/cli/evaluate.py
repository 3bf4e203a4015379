from typing import Annotated

from typer import Exit, Option

import kinlearn
from kinlearn.cli import _shared


def evaluate(
    model: _shared.Model,
    data: _shared.Data,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="Compare actual and predicted totals by these columns. By default, the model's "
            "own.",
        ),
    ] = None,
    against: Annotated[
        str | None, Option(metavar="MODEL2", help="Compare with this model, on the same rows.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN|none", help="The table's time. By default, the model's.")
    ] = None,
    cluster: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="Further columns within whose levels the errors may be correlated, which widens "
            "the intervals.",
        ),
    ] = None,
    coverage: Annotated[
        float, Option(metavar="P", help="The share of outcomes that the intervals should contain.")
    ] = 0.9,
    tolerance: Annotated[
        float,
        Option(metavar="SHARE", help="Do not flag a relative error that is smaller than this."),
    ] = 0.05,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="A,B|any",
            help="Exit with status 3 if one of these checks fails: bias, calibration, levels, "
            "coverage, against or drift.",
        ),
    ] = None,
    missing: _shared.Missing = None,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: Annotated[
        list[str] | None,
        Option(metavar="FILE.html|FILE.xlsx", help="Also write a page with plots, or a workbook."),
    ] = None,
    out_of_core: _shared.OutOfCore = None,
    scheduler: _shared.Scheduler = None,
    workers: _shared.Workers = None,
    n_jobs: _shared.NJobs = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Judge a model on new rows, and say which columns have drifted."""
    from kinlearn.report.evaluation import describe_evaluation
    from kinlearn.report.terminal import printer

    with _shared.progress_bar() as progress:
        result = _shared.call(
            kinlearn.evaluate, locals() | {"report": tuple(report or ())}, progress
        )
    _shared.print_result(result.to_dict(), printer(describe_evaluation), as_json, *report or ())
    raise Exit(result.status)
