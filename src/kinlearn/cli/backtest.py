from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def backtest(
    data: _shared.Data,
    target: _shared.OptionalTarget = None,
    task: _shared.Tasks = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Order the rows by this, and cut them into ten batches."),
    ] = None,
    horizon: _shared.Horizon = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", help="Cut into batches of N rows instead.")
    ] = None,
    max_changes: _shared.MaxChanges = None,
    shared_changes: _shared.SharedChanges = True,
    freeze: _shared.Freeze = None,
    hold_intercepts: _shared.HoldIntercepts = False,
    max_step: _shared.MaxStep = None,
    keep_sign: _shared.KeepSign = None,
    formula: _shared.Formula = None,
    family: _shared.Family = None,
    link: _shared.LinkName = None,
    power: _shared.Power = None,
    exposure: _shared.Exposure = None,
    weight: _shared.Weight = None,
    shape: _shared.Shape = None,
    bands: _shared.Bands = None,
    increasing: _shared.Increasing = None,
    decreasing: _shared.Decreasing = None,
    drop: _shared.Drop = None,
    keep: _shared.Keep = None,
    categorical: _shared.Categorical = None,
    positive: _shared.Positive = None,
    order: _shared.Order = None,
    missing: _shared.Missing = None,
    keep_wild: _shared.KeepWild = False,
    target_type: _shared.TargetType = None,
    keep_case: _shared.KeepCase = False,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: _shared.Report = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Replay a table's history, to test updates or forecasts."""
    from kinlearn.report.changes import print_backtest
    from kinlearn.report.forecasts import print_replay

    with _shared.progress_bar() as progress:
        whole = {"task": tuple(task or ()), "bands": tuple(bands or ())}  # not split at commas
        result = _shared.call(kinlearn.backtest, locals() | whole, progress)
    layout = print_backtest if horizon is None else print_replay
    _shared.print_result(result.to_dict(), layout, as_json, report)
