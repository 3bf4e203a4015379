from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def fit(
    data: _shared.Data,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[
        str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    task: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names each row's group.")
    ] = None,
    model: Annotated[
        str,
        Option(
            metavar="auto|npsvm|svm|twin|ridge",
            help="auto is ridge for a number, and for labels the better of npsvm and ridge.",
        ),
    ] = "auto",
    kernel: Annotated[str, Option(metavar="linear|rbf|poly", help="The SVMs' kernel.")] = "linear",
    drop: Annotated[list[str] | None, Option(metavar="A,B", help="Columns to leave out.")] = None,
    categorical: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Columns of codes that only look like numbers or dates."),
    ] = None,
    split: Annotated[
        str,
        Option(
            metavar="random|time:COLUMN|new-tasks",
            help="Which rows to hold out: those most like the ones you will predict.",
        ),
    ] = "random",
    target_type: Annotated[
        str | None,
        Option(metavar="number|label", help="By default, text and two-valued targets are labels."),
    ] = None,
    no_compare: Annotated[
        bool, Option("--no-compare", help="Skip the comparison with simpler models.")
    ] = False,
    keep_case: Annotated[
        bool, Option("--keep-case", help="Keep values apart that differ only by letter case.")
    ] = False,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Fit a model for each group, and say whether sharing helped."""
    from kinlearn.report import terminal

    with _shared.progress_bar() as progress:
        result = kinlearn.fit(
            data,
            target,
            task,
            model=model,
            kernel=kernel,
            drop=_shared.names(drop),
            categorical=_shared.names(categorical),
            split=split,
            target_type=target_type,
            compare=not no_compare,
            keep_case=keep_case,
            encoding=encoding,
            decimal=decimal,
            date_order=date_order,
            seed=seed,
            output=output,
            progress=progress,
        )
    if as_json:
        _shared.print_json(result.to_dict())
    else:
        console = _shared.console()
        terminal.print_fit(console, result.to_dict())
        terminal.say(console)
        terminal.say(console, f"Saved {output}.")
