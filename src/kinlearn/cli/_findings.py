"""The options and the output that `means`, `contrasts` and `anova` have in common."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from kinlearn.cli import _shared

Factors = Annotated[
    list[str],
    Argument(
        metavar="FACTOR...", help="The columns for whose levels to find means, such as a treatment."
    ),
]
By = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Do it separately for each level of these columns."),
]
At = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=A,B", help="Values to use in place of a column's mean or its levels."),
]
Coverage = Annotated[float, Option(metavar="P", help="The intervals' confidence level.")]
Output = Annotated[
    str | None,
    Option(
        "--output", "-o", metavar="OUT", help="Also write a .csv, .tsv, .parquet or .xlsx file."
    ),
]


def run(find: Callable[..., Any], options: dict[str, Any]) -> None:
    from kinlearn.report.findings import describe_finding
    from kinlearn.report.terminal import printer

    pairs = [each.partition("=") for each in options.get("at") or ()]
    if odd := [name for name, sign, _ in pairs if not (name and sign)]:
        raise ValueError(f"--at takes COLUMN=VALUE, not {odd[0]!r}.")
    at: dict[str, list[str]] = {}
    for name, _, values in pairs:
        at.setdefault(name.strip(), []).extend(_shared.names([values]))
    # These are not split at commas.
    whole = {name: tuple(options.get(name) or ()) for name in ("factor", "against")}
    found = _shared.call(find, options | whole | {"at": at}, None).to_dict()
    _shared.print_result(found, printer(describe_finding), options["as_json"], options["output"])
