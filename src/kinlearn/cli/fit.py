from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def fit(
    data: _shared.Data,
    *,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None,
    output: _shared.ModelOutput,
    task: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="The column that names each row's group. Repeat it for more; A/B nests B in A.",
        ),
    ] = None,
    formula: Annotated[
        str | None,
        Option(metavar="TEXT", help="Exactly this mixed model, such as 'y ~ x + (1 + x | g)'."),
    ] = None,
    family: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="gaussian, binomial, poisson, negative-binomial, gamma, tweedie, or auto.",
        ),
    ] = None,
    power: Annotated[
        float | None, Option(metavar="P", help="Tweedie's power. By default it is learned.")
    ] = None,
    exposure: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The time or size that a count or cost grows with."),
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="Each row's precision, or a share's trials.")
    ] = None,
    shape: Annotated[
        str,
        Option(
            metavar="linear|smooth|trees|auto",
            help="Add a curve for each number, or boosted trees too; auto tests which is needed.",
        ),
    ] = "linear",
    model: Annotated[
        str,
        Option(
            metavar="auto|npsvm|svm|twin|ridge|lasso|mixed",
            help="auto is ridge for a number, and for labels the better of npsvm and ridge.",
        ),
    ] = "auto",
    kernel: Annotated[str, Option(metavar="linear|rbf|poly", help="The SVMs' kernel.")] = "linear",
    drop: _shared.Drop = None,
    categorical: _shared.Categorical = None,
    split: Annotated[
        str,
        Option(
            metavar="random|time:COLUMN|new-tasks",
            help="Which rows to hold out: those most like the ones you will predict.",
        ),
    ] = "random",
    target_type: _shared.TargetType = None,
    no_compare: Annotated[
        bool, Option("--no-compare", help="Skip the comparison with simpler models.")
    ] = False,
    keep_case: _shared.KeepCase = False,
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    report: _shared.Report = None,
    out_of_core: _shared.OutOfCore = None,
    scheduler: _shared.Scheduler = None,
    workers: _shared.Workers = None,
    n_jobs: _shared.NJobs = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Fit a model for each group, and say whether sharing helped."""
    from kinlearn.report import terminal

    with _shared.progress_bar() as progress:
        result = _shared.call(kinlearn.fit, locals() | {"task": tuple(task or ())}, progress)
    _shared.print_result(result.to_dict(), terminal.print_fit, as_json, output, report)
