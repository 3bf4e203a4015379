import shlex
from typing import Annotated

from typer import Argument, Exit, Option

import kinlearn
from kinlearn.cli import _shared

_INTERRUPTED = 130  # what a shell reports after Ctrl-C


def stream(
    data: Annotated[
        str, Argument(metavar="DATA", help="A table or an svmlight file, or - for standard input.")
    ],
    output: _shared.ModelOutput,
    labels: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMNS",
            help="0/1 columns (A,B or 'label_*'), or one column of lists. Leave out for svmlight.",
        ),
    ] = None,
    text: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMNS", help="Columns of free text. By default, those that hold sentences."
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="Other columns to learn from. By default all, but none if --text is given.",
        ),
    ] = None,
    drop: _shared.Drop = None,
    categorical: _shared.Categorical = None,
    label_separator: Annotated[
        str | None, Option(metavar="MARK", help="What divides a list of labels, if not , ; or |.")
    ] = None,
    norm: Annotated[
        list[str] | None,
        Option(
            metavar="1,2,inf,3-max",
            help="The norm that combines the labels' losses, or several to compare. By default, 2.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="rows|labels|f1",
            help="What chooses the best norm and step: wrong rows (the default), wrong labels or "
            "F1.",
        ),
    ] = None,
    update: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The learning rule: implicit (the default), perceptron or infinite-horizon.",
        ),
    ] = None,
    C: Annotated[
        list[str] | None,
        Option(
            "-C", metavar="4,1", help="The largest step, or several. By default, four are tried."
        ),
    ] = None,
    average: Annotated[
        bool, Option("--average", help="Always predict with the mean of all weights so far.")
    ] = False,
    bits: Annotated[
        int | None,
        Option(metavar="N", help="Hash words and categories to 2^N features. By default N is 18."),
    ] = None,
    holdout: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The share of rows kept back to score the model. By default, 0.05.",
        ),
    ] = None,
    resume: Annotated[
        str | None, Option(metavar="MODEL", help="Go on from this model, with its settings.")
    ] = None,
    checkpoint_every: Annotated[
        int, Option(metavar="ROWS", help="How often to write the model.")
    ] = 100_000,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: _shared.Report = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Learn many labels at once from a stream, in one pass."""
    from kinlearn.report import online, terminal

    with online.running_error() as progress:
        result = _shared.call(kinlearn.stream, locals() | {"average": average or None}, progress)
    if as_json:
        _shared.print_json(result.to_dict() | {"output": output})
    else:
        console = _shared.console()
        online.print_stream(console, result.to_dict())
        advice = f" Interrupted: go on with --resume {shlex.quote(output)}." * result.interrupted
        saved = f"{output} and {report}" if report else output
        terminal.say(console, f"Saved {saved}.{advice}")
    if result.interrupted:
        raise Exit(_INTERRUPTED)
