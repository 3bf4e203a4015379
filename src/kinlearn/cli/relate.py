from functools import partial
from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def relate(
    data: _shared.Data,
    x: Annotated[
        list[str] | None,
        Option(
            "--x",
            metavar="A,B",
            help="The first of two sets of columns to relate; * matches any text. Without it, "
            "all pairs are ranked.",
        ),
    ] = None,
    y: Annotated[
        list[str] | None, Option("--y", metavar="A,B", help="The second set of columns.")
    ] = None,
    task: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The column that names rows that belong together."),
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN|none", help="The table's time, which is otherwise found."),
    ] = None,
    top: Annotated[int, Option(metavar="N", min=1, help="How many pairs to show.")] = 20,
    components: Annotated[
        int, Option(metavar="K", help="How many components the two sets share.")
    ] = 3,
    refine: Annotated[
        int, Option(metavar="N", help="Rounds of learning which columns of the two sets matter.")
    ] = 0,
    n_features: _shared.NFeatures = 1000,
    save_model: _shared.SaveModel = None,
    drop: _shared.Drop = None,
    categorical: _shared.Categorical = None,
    keep_case: _shared.KeepCase = False,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: _shared.Report = None,
    out_of_core: _shared.OutOfCore = None,
    scheduler: _shared.Scheduler = None,
    workers: _shared.Workers = None,
    n_jobs: _shared.NJobs = None,
    device: _shared.Device = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Find which columns, or two sets of them, depend on each other."""
    from kinlearn.report.components import print_pairs, print_views

    with _shared.progress_bar() as progress:
        result = _shared.call(kinlearn.relate, locals(), progress)
    layout = print_views if result.pairs is None else partial(print_pairs, top=top)
    _shared.print_result(result.to_dict(), layout, as_json, save_model, report)
