from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def backtest(
    data: _shared.Data,
    target: _shared.Target,
    task: _shared.Task = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Order the rows by this, and cut them into ten batches."),
    ] = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", help="Cut into batches of N rows instead.")
    ] = None,
    max_changes: _shared.MaxChanges = None,
    drop: _shared.Drop = None,
    categorical: _shared.Categorical = None,
    target_type: _shared.TargetType = None,
    keep_case: _shared.KeepCase = False,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: _shared.Report = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Replay a table in time order: keep, refresh or refit?"""
    from kinlearn.report.changes import print_backtest

    with _shared.progress_bar() as progress:
        result = _shared.call(kinlearn.backtest, locals(), progress)
    _shared.print_result(result.to_dict(), print_backtest, as_json, report)
