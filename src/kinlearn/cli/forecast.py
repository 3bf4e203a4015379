import sys
from typing import Annotated, Any

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def forecast(
    model: _shared.Model,
    output: _shared.TableOutput = "-",
    horizon: Annotated[
        int | None,
        Option(metavar="N", help="The periods to forecast. By default, those it was fitted for."),
    ] = None,
    future: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A table of what is known of those periods, such as planned prices.",
        ),
    ] = None,
    totals: Annotated[
        str | None,
        Option(metavar="COLUMN|all", help="Give the sums by this grouping, with their intervals."),
    ] = None,
    coverage: _shared.Coverage = 0.9,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: _shared.Report = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Forecast each series' next periods, with intervals."""
    from kinlearn.tables.write import write_csv

    is_piped = output == "-"
    with _shared.progress_bar() as progress:
        options = locals() | {"output": None if is_piped else output}
        frame = _shared.call(kinlearn.forecast, options, progress)
    result: dict[str, Any] = {"n_rows": len(frame), "output": output}
    if not is_piped:
        sentence = f"Wrote {len(frame):,} forecasts to {output}" + f", and {report}" * bool(report)
        _shared.print_done(result, f"{sentence}.", as_json)
    elif as_json:
        times = [each.cast(str) for each in frame if each.dtype.is_temporal()]
        _shared.print_json(
            {"n_rows": len(frame), "forecasts": frame.with_columns(times).to_dicts()}
        )
    else:
        write_csv([frame], sys.stdout.buffer)
