from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def embed(
    data: _shared.Data,
    output: Annotated[
        str,
        Option(
            "--output", "-o", metavar="OUT", help="A .csv, .tsv, .parquet or .xlsx file to write."
        ),
    ],
    components: Annotated[int, Option(metavar="K", help="How many components.")] = 2,
    clusters: Annotated[
        int | None, Option(metavar="K", help="Also divide the rows into this many clusters.")
    ] = None,
    width: Annotated[
        float | None,
        Option(
            metavar="W",
            help="The kernel's width, as a multiple of the median distance between rows. By default, "
            "the one that best keeps similar rows together.",
        ),
    ] = None,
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
    """Reduce each row to a few nonlinear components, or a cluster."""
    from kinlearn.report.components import print_embedding

    with _shared.progress_bar() as progress:
        result = _shared.call(kinlearn.embed, locals(), progress)
    _shared.print_result(result.to_dict(), print_embedding, as_json, output, save_model, report)
