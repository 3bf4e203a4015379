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
        Option(
            metavar="'~ TERMS'",
            help="For counts with too many zeros: what the chance of an extra zero depends on, "
            "such as '~ 1'.",
        ),
    ] = None,
    dispersion: Annotated[
        str | None,
        Option(metavar="'~ TERMS'", help="What the target's spread depends on, such as '~ arm'."),
    ] = None,
    order: _shared.Order = None,
    exposure: _shared.Exposure = None,
    weight: _shared.Weight = None,
    residual: Annotated[
        str | None,
        Option(
            metavar="TERM",
            help="Correlate the errors within a group g: unstructured, us(visit | g); equally, "
            "cs(visit | g); or fading with time, ar1(t | g).",
        ),
    ] = None,
    ml: Annotated[
        bool,
        Option(
            "--ml",
            help="Fit by maximum likelihood and not REML, as a comparison of fixed effects needs.",
        ),
    ] = False,
    inference: Annotated[
        str,
        Option(
            metavar="auto|kenward-roger|satterthwaite|wald",
            help="The method of the intervals and p-values.",
        ),
    ] = "auto",
    quadrature: Annotated[
        str,
        Option(
            metavar="auto|N",
            help="Points for integrating over each group's effect, if the family is not "
            "gaussian. 1 is Laplace's approximation.",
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
            help="auto is a ridge regression, logistic for labels, whose groups borrow from each "
            "other. npsvm, svm and twin are support vector machines.",
        ),
    ] = "auto",
    kernel: Annotated[
        str, Option(metavar="linear|rbf|poly", help="The kernel of a support vector machine.")
    ] = "linear",
    landmarks: Annotated[
        int | None,
        Option(metavar="N", help="Approximate the kernel by its values to N training rows."),
    ] = None,
    drop: _shared.Drop = None,
    keep: _shared.Keep = None,
    categorical: _shared.Categorical = None,
    base: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=LEVEL",
            help="The reference level, which a category's other levels are compared with.",
        ),
    ] = None,
    positive: _shared.Positive = None,
    threshold: _shared.Threshold = None,
    missing: _shared.Missing = None,
    keep_wild: _shared.KeepWild = False,
    split: Annotated[
        str,
        Option(
            metavar="auto|random|time:COLUMN|new-tasks",
            help="Which rows to hold out for testing. auto takes the latest if the table has a "
            "time; new-tasks takes whole groups.",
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
    """Fit a model of grouped rows, and compare it with simpler models."""
    from kinlearn.report import terminal

    with _shared.progress_bar() as progress:
        whole = {"task": tuple(task or ()), "base": tuple(base or ())}  # not split at commas
        whole["bands"] = tuple(bands or ())
        result = _shared.call(kinlearn.fit, locals() | whole | {"reml": not ml}, progress)
    _shared.print_result(result.to_dict(), terminal.print_fit, as_json, output, report)
