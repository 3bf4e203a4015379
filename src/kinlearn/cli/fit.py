from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def fit(
    data: _shared.Data,
    *,
    target: _shared.OptionalTarget = None,
    output: _shared.ModelOutput,
    task: _shared.Tasks = None,
    formula: _shared.Formula = None,
    family: _shared.Family = None,
    link: _shared.LinkName = None,
    power: _shared.Power = None,
    zero_inflation: Annotated[
        str | None,
        Option(metavar="'~ TERMS'", help="A formula's equation for the log odds of an extra zero."),
    ] = None,
    dispersion: Annotated[
        str | None, Option(metavar="'~ TERMS'", help="A formula's equation for its dispersion.")
    ] = None,
    order: _shared.Order = None,
    exposure: _shared.Exposure = None,
    weight: _shared.Weight = None,
    residual: Annotated[
        str | None,
        Option(
            metavar="TERM",
            help="A formula's correlated noise: us(visit | g), cs(visit | g) or ar1(t | g).",
        ),
    ] = None,
    ml: Annotated[
        bool, Option("--ml", help="Fit a formula by maximum likelihood, and not by REML.")
    ] = False,
    inference: Annotated[
        str,
        Option(
            metavar="auto|kenward-roger|satterthwaite|wald",
            help="The method behind a formula's intervals and p-values.",
        ),
    ] = "auto",
    quadrature: Annotated[
        str,
        Option(
            metavar="auto|N",
            help="Points of adaptive quadrature, for a formula that is not Gaussian. 1 is Laplace's.",
        ),
    ] = "auto",
    shape: _shared.Shape = None,
    horizon: _shared.Horizon = None,
    bands: _shared.Bands = None,
    increasing: _shared.Increasing = None,
    decreasing: _shared.Decreasing = None,
    model: Annotated[
        str,
        Option(
            metavar="auto|npsvm|svm|twin|ridge|lasso|mixed",
            help="auto is the multi-task ridge, which for labels is a logistic model.",
        ),
    ] = "auto",
    kernel: Annotated[str, Option(metavar="linear|rbf|poly", help="The SVMs' kernel.")] = "linear",
    landmarks: Annotated[
        int | None,
        Option(metavar="N", help="Approximate the kernel by its values to N training rows."),
    ] = None,
    drop: _shared.Drop = None,
    keep: _shared.Keep = None,
    categorical: _shared.Categorical = None,
    base: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LEVEL", help="The level that a category's others are set against."),
    ] = None,
    positive: _shared.Positive = None,
    threshold: _shared.Threshold = None,
    missing: _shared.Missing = None,
    keep_wild: _shared.KeepWild = False,
    split: Annotated[
        str,
        Option(
            metavar="auto|random|time:COLUMN|new-tasks",
            help="Which rows to hold out. auto takes later ones if the table has a time.",
        ),
    ] = "auto",
    time: _shared.Time = None,
    target_type: _shared.TargetType = None,
    compare: Annotated[
        bool | None,
        Option(
            "--compare/--no-compare",
            help="Compare with simpler models. By default, unless there is a formula.",
            show_default=False,
        ),
    ] = None,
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
        whole = {"task": tuple(task or ()), "base": tuple(base or ())}  # not split at commas
        whole["bands"] = tuple(bands or ())
        result = _shared.call(kinlearn.fit, locals() | whole | {"reml": not ml}, progress)
    _shared.print_result(result.to_dict(), terminal.print_fit, as_json, output, report)
