import sys
from typing import Annotated, Any

from typer import Option

import kinlearn
from kinlearn._base.words import counted
from kinlearn.cli import _shared


def explain(
    model: _shared.Model,
    data: _shared.Data,
    output: _shared.TableOutput = "-",
    plot: Annotated[
        str | None, Option(metavar="FILE.png|svg|pdf", help="Also draw one row as a waterfall.")
    ] = None,
    row: Annotated[int, Option(metavar="N", min=1, help="The row to draw, counted from 1.")] = 1,
    reasons: Annotated[
        int | None, Option(metavar="N", help="Also name the N columns that raise each score most.")
    ] = None,
    label: Annotated[
        str | None,
        Option(metavar="NAME", help="For a stream's model: this label, not each row's likeliest."),
    ] = None,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    out_of_core: _shared.OutOfCore = None,
    n_jobs: _shared.NJobs = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Show how much each column adds to each row's prediction."""
    from kinlearn._base.files import all_or_none
    from kinlearn.tables.write import write_csv
    from kinlearn.workflows.explaining import check_plot, explainer, save_plot

    check_plot(plot, [model, data])
    options, path = locals(), None if output == "-" else output
    with _shared.progress_bar() as progress:
        if plot or (as_json and not path):  # these need the rows in memory
            with all_or_none():
                frame = _shared.call(kinlearn.explain, options | {"output": path}, progress)
                if plot:
                    save_plot(kinlearn.waterfall(frame, row - 1), plot)
            result: dict[str, Any] = {"n_rows": len(frame)}
            if not path and as_json:
                result["rows"] = frame.to_dicts()
            elif not path:
                write_csv([frame], sys.stdout.buffer)
        else:
            more = {
                "model": explainer(model, label, path, reasons),
                "output": path or sys.stdout.buffer,
            }
            more |= {"coverage": 0.9, "groups": True, "scheduler": None, "workers": None}
            result = {
                "n_rows": _shared.call(kinlearn.write_predictions, options | more, progress)[
                    "n_rows"
                ]
            }
    if path or as_json:
        _shared.print_done(
            result | {"output": path},
            f"Explained {counted(result['n_rows'], 'row')} in {path}.",
            as_json,
        )
